"""Where a model's weights came from."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ablate.study.plan.stages import Conversion, Given, Training, Weights


def lineage_record(stage: Weights, add_bos: bool) -> dict[str, Any]:
    return {"trained_length": stage.trained_length, "add_bos": add_bos, "stages": _lineage(stage)}


def _lineage(stage: Weights | None) -> list[dict[str, Any]]:
    """Free of paths, since an exported model carries it."""
    if stage is None:
        return []
    entry: dict[str, Any] = {"id": stage.id, "name": stage.name}
    if isinstance(stage, Given):
        name = Path(str(stage.outside.start.model))
        entry["model"] = name.name if name.is_absolute() else str(name)
        return [*stage.outside.lineage.get("stages", []), entry]
    if isinstance(stage, Conversion):
        entry["method"] = stage.method
    if isinstance(stage, Training):
        entry |= {"steps": stage.stop_step, "batches": stage.batch_stream, **asdict(stage.settings)}
        entry["corpora"] = {name: corpus.key for name, corpus in stage.data.corpora.items()}
    return [*_lineage(stage.parent), entry]
