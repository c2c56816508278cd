"""A study of one model that exists already, for the commands that take a MODEL."""

from collections.abc import Sequence

from ablate.errors import require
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
