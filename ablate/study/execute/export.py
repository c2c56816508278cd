"""A stored model as a transformers folder, with its tokenizer and lineage."""

from pathlib import Path
from typing import Any

from ablate.model.devices import DTYPES
from ablate.model.export import export_model
from ablate.model.folders import LINEAGE_FILE
from ablate.model.initialisation import build_model
from ablate.study.execute.engines import outside_weights
from ablate.study.plan.stages.weights import Given
from ablate_base.errors import require
from ablate_base.files import atomically, require_new, write_record


def export(given: Given, folder: Path, precision: str) -> tuple[str, float]:
    """Returns the transformers class, and the largest error in a logit after reloading."""
    require(given.model, f"only our decoder is exported, and {given.outside.why_not_ours}")
    require_new(folder)
    tokenizer = given.vocabulary.load()
    read = outside_weights(given.outside)
    model = build_model(
        given.architecture, lambda *which: read(*which).to(DTYPES[precision], copy=True)
    )
    given.outside.verify()
    ends = list(dict.fromkeys([tokenizer.eos, *given.end_tokens]))
    options: dict[str, Any] = {
        "eos_token_id": ends if ends[1:] else ends[0],
        "bos_token_id": next(iter(tokenizer.prefix), None),
    }
    if given.trained_length:
        options["max_position_embeddings"] = given.trained_length
    with atomically(folder) as scratch:
        tokenizer.save_for_transformers(scratch)
        write_record(scratch / LINEAGE_FILE, given.lineage_record(bool(tokenizer.prefix)))
        return export_model(model, scratch, **options)
