"""A study of models that exist already, for the commands that take a MODEL."""

from collections.abc import Sequence
from pathlib import Path

from ablate.study.plan.stages import Given
from ablate.study.plan.study import MODEL_FACTOR, Study, load_study
from ablate.study.settings.studyfile import StudyFile
from ablate_base.errors import require


def study_of(
    models: Sequence[str], overrides: Sequence[str], suite: str = "recall", download: bool = True
) -> Study:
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
    return load_study(file, overrides, download=download)


def only_model(study: Study) -> Given:
    given = study.runs[0].evaluations[-1].parent
    require(
        len(study.runs) == 1 and isinstance(given, Given),
        "this command takes one model as it is; drop the sweep or the training",
    )
    assert isinstance(given, Given)
    return given
