"""Find a source's files, and say what each is. A suffix or a setting tells; nothing is guessed."""

import glob
import re
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from ablate.data.config import Source
from ablate_base.errors import UsageError, require

_ZSTD = "compression.zstd"
# Each of these modules raises on a stream that is cut short.
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": _ZSTD, ".zstd": _ZSTD}
_TEXT = """
txt text md markdown rst tex bib org adoc log raw tokens srt vtt html htm xml css yaml yml toml ini
cfg py pyi c h cc cpp cxx hpp cu cs java kt scala go rs swift js jsx ts tsx rb php pl lua r hs ml
lean sh sql
"""
_FORMATS = {
    **{f".{suffix}": "text" for suffix in _TEXT.split()},
    **dict.fromkeys((".jsonl", ".ndjson", ".json", ".jl"), "jsonl"),
    **dict.fromkeys((".npy", ".ds"), "tokens"),
    ".parquet": "parquet",
    ".arrow": "arrow",
}
IN_PLACE = ("tokens", "megatron")
_ABOUT_THE_DATA = re.compile(
    r"((readme|licen[cs]e)([-_.][\w-]+)?|copying|notice|citation)(\.(md|txt|rst|cff))?"
    r"|(dataset_infos?|dataset_dict|state)\.json|_success",
    re.IGNORECASE,
)
_LFS_POINTER = b"version https://git-lfs"


class DataFile(NamedTuple):
    path: Path
    format: str

    @property
    def sidecars(self) -> list[Path]:
        """What its tool writes beside a token file, where that exists."""
        names = [Path(f"{self.path}.{end}") for end in ("index", "metadata", "loss")]
        names += [self.path.with_suffix(".idx")] * (self.format == "megatron")
        return [path for path in names if self.format in IN_PLACE and path.is_file()]


def find_files(patterns: Iterable[str]) -> list[Path]:
    """Each pattern's files in name order. Raises FileNotFoundError if a pattern has none."""
    found: dict[Path, None] = {}
    for pattern in patterns:
        path = Path(pattern).expanduser()
        if path.is_dir():
            path = Path(glob.escape(str(path))) / "**"
        names = [str(path)] if path.is_file() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        files = [Path(name).absolute() for name in sorted(names) if Path(name).is_file()]
        if not files:
            raise FileNotFoundError(f"no file matches {pattern}")
        found.update(dict.fromkeys(files))
    return list(found)


def data_files(source: Source) -> list[DataFile]:
    """Without a data set's card and licence, unless they are named alone, and without sidecars."""
    paths: dict[Path, None] = {}
    for pattern in source.files:
        found = find_files([pattern])
        paths |= dict.fromkeys([path for path in found if not _is_about_the_data(path)] or found)
    files = [DataFile(path, _format_of(path, source)) for path in paths if not _is_sidecar(path)]
    require(files, f"{', '.join(source.files)} holds only index files; name the token files")
    require(
        len({file.format in IN_PLACE for file in files}) == 1,
        f"{', '.join(source.files)} holds both token files and others; make them two sources",
    )
    return files


def _is_about_the_data(path: Path) -> bool:
    is_shard = suffix_format(path) not in (None, "text") and path.suffix != ".json"
    return bool(_ABOUT_THE_DATA.fullmatch(path.name)) and not is_shard


def _is_sidecar(path: Path) -> bool:
    if path.name.endswith(".csv.gz"):  # OLMo's list of documents.
        return path.with_name(path.name.removesuffix("csv.gz") + "npy").exists()
    if path.suffix == ".idx":
        return path.with_suffix(".bin").exists()
    return path.name.endswith((".ds.index", ".ds.metadata", ".ds.loss"))


def _format_of(path: Path, source: Source) -> str:
    is_indexed = path.suffix == ".bin" and path.with_suffix(".idx").exists()
    name = source.format or ("megatron" if is_indexed else suffix_format(path))
    if not name:
        raise UsageError(
            f"the name of {path} does not say what it holds; set the source's `format` to text, "
            "jsonl, parquet, arrow, tokens or megatron, or leave it out with a glob pattern"
        )
    size = path.stat().st_size
    is_pointer = size < 1024 and path.read_bytes().startswith(_LFS_POINTER)
    require(not is_pointer, f"{path} is a Git LFS pointer; run `git lfs pull`")
    require(size or not codec_of(path), f"{path} is empty; download it again")
    require(
        name in ("text", "jsonl") or not codec_of(path),
        f"{path} is compressed, and is read out of order; decompress it",
    )
    return name


def suffix_format(path: PurePath) -> str | None:
    return _FORMATS.get((path.with_suffix("") if codec_of(path) else path).suffix.lower())


def codec_of(path: PurePath) -> str | None:
    return _CODECS.get(path.suffix.lower())


def decompressed(stream: IO[bytes], path: PurePath) -> IO[bytes]:
    return import_module(codec).open(stream) if (codec := codec_of(path)) else stream
