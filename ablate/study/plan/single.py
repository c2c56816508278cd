"""A study of models that exist already, for the commands that take a MODEL."""

from collections.abc import Sequence
from pathlib import Path

from ablate.study.plan.plan import Plan
from ablate.study.plan.planner import MODEL_FACTOR
from ablate.study.plan.stages.weights import Given
from ablate.study.settings.composer import Composer
from ablate.study.settings.studyfile import StudyFile
from ablate_base.errors import UsageError, require


def study_of(models: Sequence[str], overrides: Sequence[str], suite: str = "recall") -> Composer:
    """The model is a factor, so that a root's tables name and keep each one that it has scored."""
    for model in models:
        require(
            not model.endswith((".yaml", ".yml")),
            f"{model} is not a model; to use a study's tasks, save its `eval` section as "
            "eval/mine.yaml, and add eval=mine",
        )
    file = StudyFile(
        "eval",
        Path.cwd(),
        groups={"eval": suite},
        settings={"extend": {"enabled": False}},
        sweep={"factors": {MODEL_FACTOR: [model.replace("${", "\\${") for model in models]}},
    )
    return Composer(file, overrides)


def only_model(plan: Plan) -> Given:
    given = plan.runs[0].evaluations[-1].parent
    if len(plan.runs) > 1 or not isinstance(given, Given):
        raise UsageError("this command takes one model as it is; drop the sweep or the training")
    return given
