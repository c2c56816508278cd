"""A whole study from the command line, against a script on transformers and lm-eval.

The script takes our initial weights, batches and prompts, so that the two must agree.
"""

import json
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lm_eval.models.huggingface import HFLM

from ablate.data.mixture import Mixture
from ablate.model.devices import compute_dtype, resolve_device
from ablate.model.initialisation import build_model, initial_weights
from ablate.model.weights import from_transformers, given_weights, to_transformers
from ablate.study.execute.workplace import stored_tokenizer
from ablate.study.plan.planner import make_plan
from ablate.study.settings.composer import Composer
from ablate.study.settings.studyfile import read_study
from ablate.study.store.root import RunRoot
from benchmarks.evaluation import peer_outputs
from benchmarks.measure import Options, Row, command_seconds, ratio_row
from benchmarks.training import transformers_step
from evals.kinds.base import LIKELIHOOD

STUDY = str(Path(__file__).with_suffix(".yaml"))


def whole_study(options: Options) -> Row:
    """One run of each, after the data has been prepared for both."""
    with tempfile.TemporaryDirectory() as root:
        corpus = f"{sysconfig.get_path('stdlib')}/*.py"
        overrides = [
            f"root={root}",
            f"sources.train.files={corpus}",
            f"runtime.device={options.device.type}",
        ]
        command_seconds("ablate", "data", STUDY, *overrides)
        ours = command_seconds("ablate", "run", STUDY, *overrides)
        peer = command_seconds(__name__, *overrides)
        study = make_plan(Composer(read_study(STUDY), overrides))
        scores = [study.root.result(run.evaluations[-1].id)["scores"] for run in study.runs]
        actual = [row["value"] for rows in scores for row in rows if row["metric"] == LIKELIHOOD]
        expected = json.loads(Path(root, "peer.json").read_text())
    np.testing.assert_allclose(actual, expected, rtol=0.02)
    return ratio_row(ours, peer, "s") | {
        "log_likelihood_difference": np.abs(np.subtract(actual, expected)).max()
    }


def _peer_study(overrides: list[str]) -> None:
    study = make_plan(Composer(read_study(STUDY), overrides))
    root, device = study.root, resolve_device(study.runs[0].config.runtime.device)

    @cache
    def trained(key: str) -> Any:
        stage: Any = study.stages[key]
        if stage.parent:
            weights = given_weights(from_transformers(trained(stage.parent.id)).state_dict())
        else:
            weights = initial_weights(stage.draw.stream, stage.draw.std)
        model = to_transformers(build_model(stage.trained_model, weights)).to(device).train()
        return _train(model, stage, root)

    means = []
    for evaluation in (run.evaluations[-1] for run in study.runs):
        [exam], tokenizer = evaluation.exams, stored_tokenizer(evaluation.parent.vocabulary, root)
        model = trained(evaluation.parent.id).to(compute_dtype("bf16", device)).eval()
        peer = HFLM(model, tokenizer=tokenizer.backend, max_length=exam.items.questions.length)
        texts = [
            (tokenizer.decode(i.prompt), tokenizer.decode(i.gold)) for i in exam.items.open(root)
        ]
        means.append(np.mean(peer_outputs(peer, exam.items.questions.task, texts)[1]))
    (study.root.path / "peer.json").write_text(json.dumps(means))


def _train(model: Any, stage: Any, root: RunRoot) -> Any:
    settings, rows = stage.settings, stage.settings.rows_per_step
    mixture = Mixture(
        settings.mixture,
        stage.data.stores(root),
        settings.length,
        settings.document_masking,
        stage.batch_stream,
    )
    optimizer = torch.optim.AdamW(
        model.parameters(), betas=settings.betas, weight_decay=settings.weight_decay, fused=True
    )
    for step in range(stage.stop_step):
        optimizer.param_groups[0]["lr"] = settings.learning_rate(step)
        transformers_step(
            model, optimizer, [mixture.batch(range(step * rows, (step + 1) * rows))], rows
        )
    return model


if __name__ == "__main__":
    _peer_study(sys.argv[1:])
