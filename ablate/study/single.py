"""A study of one model that exists already, for the commands that take a MODEL."""

from collections.abc import Sequence
from pathlib import Path

from ablate.errors import require
from ablate.files import atomically, write_record
from ablate.model.folders import LINEAGE_FILE
from ablate.study.lineage import lineage_record
from ablate.study.prepare import load_tokenizer
from ablate.study.stages import Given
from ablate.study.study import Study, load_study
from ablate.study.studyfile import StudyFile


def study_of(
    model: str, overrides: Sequence[str], suite: str = "recall", download: bool = True
) -> Study:
    settings = {"start": {"model": model.replace("${", "\\${")}, "extend": {"enabled": False}}
    file = StudyFile("eval", groups={"eval": suite}, settings=settings)
    return load_study(file, overrides, download=download)


def only_model(study: Study) -> Given:
    given = study.runs[0].evaluations[-1].parent
    require(
        len(study.runs) == 1 and isinstance(given, Given),
        "this command takes one model as it is; drop the sweep or the training",
    )
    assert isinstance(given, Given)
    return given


def require_new(folder: Path) -> None:
    require(
        not folder.exists() or (folder.is_dir() and not any(folder.iterdir())),
        f"{folder} exists; name a new folder",
    )


def export(given: Given, folder: Path, precision: str) -> tuple[str, float]:
    """Returns the transformers class, and the largest error in a logit after reloading."""
    from ablate.model.devices import DTYPES
    from ablate.model.export import export_model
    from ablate.model.initialisation import build_model
    from ablate.model.weights import stored_weights

    require(given.model, f"only our decoder is exported, and {given.outside.why_not_ours}")
    require_new(folder)
    tokenizer = load_tokenizer(given.vocabulary.config)
    read = stored_weights(given.outside.folder, given.architecture)
    model = build_model(given.architecture, lambda *which: read(*which).to(DTYPES[precision]))
    options = {"eos_token_id": tokenizer.eos, "bos_token_id": next(iter(tokenizer.prefix), None)}
    if given.trained_length:
        options["max_position_embeddings"] = given.trained_length
    with atomically(folder) as scratch:
        tokenizer.save_for_transformers(scratch)
        write_record(scratch / LINEAGE_FILE, lineage_record(given, bool(tokenizer.prefix)))
        return export_model(model, scratch, **options)
