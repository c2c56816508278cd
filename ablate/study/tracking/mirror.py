"""One cell at one seed, as a wandb run."""

import json
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ablate.study.plan.plan import Plan
from ablate.study.plan.run import Run
from ablate.study.settings.config import Wandb
from ablate.study.store.keys import key_of
from ablate.study.store.root import RunRoot
from ablate.study.tracking.client import mode_of
from ablate_base.files import FORMAT_VERSION
from ablate_base.runs import run_state


@dataclass(frozen=True)
class Mirror:
    study: str
    root: RunRoot
    settings: Wandb
    record: dict[str, Any]
    config: dict[str, Any]
    design: dict[str, Any]
    """The study's version and levels, which a report from wandb needs."""

    @property
    def id(self) -> str:
        return key_of(self.study, self.record["label"], self.record["stages"][-1]["weights"])

    @property
    def marker(self) -> Path:
        return self.root.path / "wandb" / "mirrored" / f"{self.id}.json"

    def state(self) -> str:
        """Changes when there is something new to send, or a new place to send it."""
        stages = [stage[part] for stage in self.record["stages"] for part in ("weights", "eval")]
        done = [key for key in stages if self.root.has_result(key)]
        return key_of(
            done,
            self.design["version"],
            mode_of(self.settings.mode),
            self.settings.project,
            self.settings.entity,
        )

    def has_ended(self) -> bool:
        return run_state(self.record, self.root.result)[0] != "unfinished"

    def summary(self) -> dict[str, Any]:
        """Scores by name, and the whole record as JSON, from which `ablate report` works."""
        root, stages = self.root, self.record["stages"]
        results = {
            stage[part]: root.result(stage[part])
            for stage in stages
            for part in ("weights", "eval")
        }
        summary: dict[str, Any] = {
            "/".join(
                str(part)
                for part in (stage["name"], row["task"], row["length"], row["metric"])
                if part
            ): row["value"]
            for stage in stages
            for row in results[stage["eval"]].get("scores", [])
        }
        summary["state"] = run_state(self.record, results.__getitem__)[0]
        kept = {
            key: {part: result[part] for part in ("state", "reason", "scores") if part in result}
            for key, result in results.items()
        }
        summary["record"] = json.dumps(
            {
                "format": FORMAT_VERSION,
                "time": time.time(),
                **self.design,
                "run": self.record,
                "results": kept,
            }
        )
        return summary


def mirror_of(plan: Plan, run: Run) -> Mirror:
    settings = json.loads(json.dumps(asdict(run.config)))
    for private in ("root", "data_root", "wandb"):
        del settings[private]
    settings["runtime"] = {k: v for k, v in settings["runtime"].items() if not isinstance(v, dict)}
    settings["eval"]["judge"] = run.config.eval.judge and run.config.eval.judge.model
    config = settings | {"factors": run.cell.factors, "parameters": run.parameters}
    return Mirror(
        plan.name,
        plan.root,
        run.config.wandb,
        run.record(),
        config,
        {"version": plan.version, "levels": plan.levels},
    )
