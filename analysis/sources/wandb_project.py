"""A wandb project that studies were mirrored to."""

import json
import os
from dataclasses import replace
from typing import Any

from ablate_base.errors import UsageError
from ablate_base.files import Json, checked_record
from analysis.errors import AnalysisError
from analysis.results import Results
from analysis.sources.records import from_records

_PAGE_RUNS = 50


def read_project(address: str) -> Results:
    """`address` is ENTITY/PROJECT, then /STUDY if the project holds several."""
    parts = address.split("/", 2)
    if len(parts) < 2:
        raise AnalysisError(f"wandb:{address} names no project; write wandb:ENTITY/PROJECT")
    studies = _studies("/".join(parts[:2]), parts[2] if len(parts) == 3 else None)
    if len(studies) != 1:
        found = f"the studies {', '.join(sorted(studies))}" if studies else "no run of ours"
        raise AnalysisError(f"wandb:{address} holds {found}; write wandb:ENTITY/PROJECT/STUDY")
    [(name, records)] = studies.items()
    records.sort(key=lambda record: record["time"])
    comparable = [record for record in records if record["version"] == records[-1]["version"]]
    newest = list({record["run"]["label"]: record for record in comparable}.values())
    levels = {
        factor: [level for record in reversed(newest) for level in record["levels"][factor]]
        for factor in records[-1]["levels"]
    }
    results = {
        key: result for record in newest for key, result in record["results"].items() if result
    }
    notes = [
        "wandb holds no item scores, so intervals cover seed noise only; the run root has both."
    ]
    if older := len(records) - len(newest):
        notes.append(f"{older} runs with other settings than the last one sent are left out.")
    runs = [record["run"] for record in newest]
    table = from_records(name, levels, runs, lambda key: results.get(key, {}))
    return replace(table, notes=tuple(notes))


def _studies(project: str, study: str | None) -> dict[str, list[Json]]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    filters: dict[str, Any] = {"jobType": "cell"} | ({"group": study} if study else {})
    studies: dict[str, list[Json]] = {}
    try:
        if not wandb.login(prompt=False, verify=False):
            raise AnalysisError("you are not logged in to wandb; run `wandb login`")
        for run in wandb.Api().runs(
            project, filters, "+created_at", per_page=_PAGE_RUNS, lazy=False
        ):
            if record := run.summary_metrics.get("record"):
                studies.setdefault(run.group, []).append(
                    checked_record(json.loads(record), run.name)
                )
    except UsageError:
        raise
    except Exception as error:  # The client raises from several families.
        raise AnalysisError(
            f"cannot read the wandb project {project} ({error}); check its name and your login"
        ) from error
    return studies
