"""Tokenising through `ablate data`, against datatrove if it is there, and opening a huge store."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from ablate.data.tokenizer import Tokenizer
from ablate_base.files import remove, write_record
from benchmarks.measure import Options, Row, ratio_row

_TOKENIZER = "HuggingFaceTB/SmolLM2-135M"
_FILES = 8
_DOCUMENT_CHARACTERS = 4000
_DATATROVE = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer
if __name__ == "__main__":
    options = {"eos_token": "<|endoftext|>", "shuffle_documents": False, "batch_size": 1000}
    writer = DocumentTokenizer("out/tokens", "tokenizer/tokenizer.json", **options)
    pipeline, cores = [JsonlReader("corpus"), writer], int(sys.argv[1])
    LocalPipelineExecutor(pipeline, tasks=cores, workers=cores, logging_dir="out/logs").run()
"""
_OPENING = """
import sys, time
from pathlib import Path
from ablate.data.config import Ingredient
from ablate.data.mixture import Mixture
from ablate.data.store import TokenStore
start = time.perf_counter()
stores = {"a": TokenStore(Path(sys.argv[1]))}
Mixture([Ingredient("a")], stores, 8192, False, "0").batch(range(10**7, 10**7 + 8))
print(time.perf_counter() - start)
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def _texts(megabytes: int) -> Iterator[str]:
    """Python's own library, over and over."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = "".join(path.read_text(encoding="utf-8") for path in paths)
    starts = cycle(range(0, len(text) - _DOCUMENT_CHARACTERS, _DOCUMENT_CHARACTERS))
    for number in range(megabytes * 10**6 // _DOCUMENT_CHARACTERS):
        yield f"{number} {text[(start := next(starts)) : start + _DOCUMENT_CHARACTERS]}"


def _write_corpus(folder: Path, megabytes: int, is_one_document: bool = False) -> None:
    remove(corpus := folder / "corpus")
    corpus.mkdir()
    Tokenizer.load(_TOKENIZER).backend.save_pretrained(folder / "tokenizer")
    for shard in range(1 if is_one_document else _FILES):
        texts = _texts(megabytes if is_one_document else megabytes // _FILES)
        lines = (json.dumps({"text": f"{shard} {text}", "id": "0"}) + "\n" for text in texts)
        name = "all.txt" if is_one_document else f"{shard}.jsonl"
        with (corpus / name).open("w", encoding="utf-8") as file:
            file.writelines(texts if is_one_document else lines)


class _Measured(NamedTuple):
    seconds: float
    stage_seconds: float
    """From the claim on a source to its store, without the command's start-up."""
    worker_gb: float


def _measured(command: list[str], folder: Path, cores: int, **variables: str) -> _Measured:
    remove(folder / "out")
    allowed, start, peak = sorted(os.sched_getaffinity(0))[:cores], time.perf_counter(), 0.0
    in_stage = []
    process = subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": str(cores)} | variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            for child in psutil.Process(process.pid).children(recursive=True):
                status = Path(f"/proc/{child.pid}/status").read_text()
                if "popen_loky" in " ".join(child.cmdline()):
                    peak = max(peak, int(status.split("VmHWM:")[1].split()[0]) / 1e6)
        if any(folder.glob("out/data/stages/tokens-*/claims")):
            in_stage.append(time.perf_counter())
        time.sleep(0.25)
    assert process.returncode == 0, command
    return _Measured(time.perf_counter() - start, np.ptp(in_stage or [0]), peak)


def _ours(folder: Path, cores: int) -> _Measured:
    settings = ["data=local", "eval=none", "extend.enabled=false", "sources.train.files=corpus"]
    settings += ["tokenizer.name=tokenizer", "model.vocab_size=49152", "root=out"]
    return _measured([sys.executable, "-m", "ablate", "data", *settings], folder, cores)


def tokenising(_: Options) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        _write_corpus(folder := Path(name), 200)
        one, two = _ours(folder, 1), _ours(folder, 2)
        yield {"case": "stage_on_two_cores"} | ratio_row(two.stage_seconds, one.stage_seconds, "s")
        yield {"case": "command_on_two_cores"} | ratio_row(two.seconds, one.seconds, "s")
        if find_spec("datatrove"):
            (folder / "peer.py").write_text(_DATATROVE)
            peer = _measured([sys.executable, "peer.py", "2"], folder, 2, RAYON_NUM_THREADS="1")
            yield {"case": "command_against_datatrove"} | ratio_row(two.seconds, peer.seconds, "s")


def tokenising_memory(_: Options) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        for megabytes, is_one_document in ((200, False), (2000, False), (200, True)):
            _write_corpus(Path(name), megabytes, is_one_document)
            shape = {"megabytes": megabytes, "is_one_document": is_one_document}
            yield shape | _ours(Path(name), 2)._asdict()


def opening(_: Options, documents: int = 150_000_000) -> Row:
    """Up to a batch from the middle of the epoch, in a new process. The token file is sparse."""
    with tempfile.TemporaryDirectory() as name:
        folder, generator = Path(name), np.random.default_rng(0)
        offsets = generator.integers(20, 2000, documents + 1).cumsum()
        np.save(folder / "offsets.npy", offsets - offsets[0])
        np.save(folder / "held_out.npy", generator.random(documents, np.float32) < 0.001)
        with (folder / "tokens.bin").open("wb") as tokens:
            tokens.truncate(2 * int(offsets[-1]))
        write_record(folder / "store.json", {"dtype": "<u2", "digest": ""})
        seconds, kilobytes = subprocess.check_output([sys.executable, "-c", _OPENING, name]).split()
    return {"documents": documents, "seconds": float(seconds), "gb": int(kilobytes) / 1e6}
