"""A study from Python."""

from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from ablate.study import results
from ablate.study.launch.driver import run_study
from ablate.study.launch.logs import showing_progress
from ablate.study.plan.plan import Plan
from ablate.study.plan.planner import make_plan
from ablate.study.plan.summary import summary_of
from ablate.study.settings.composer import Composer
from ablate.study.settings.studyfile import read_study
from ablate_base.files import Json

if TYPE_CHECKING:
    import pandas as pd

    from ablate.model.decoder import Decoder
    from analysis import Analysis


class StudyError(RuntimeError):
    """Some stages did not finish. The others' results are stored."""


class Study:
    """A YAML file or a bundled study, with overrides as on the command line.

    The settings are fixed here. Each call looks afresh at the code, the inputs and the root.
    """

    def __init__(
        self, study: str | PathLike[str] | None = None, *overrides: str, multirun: bool = False
    ) -> None:
        self._words = [*([] if study is None else [fspath(study)]), *overrides]
        file = read_study(None if study is None else fspath(study))
        self._composer = Composer(file, overrides, multirun)

    def __repr__(self) -> str:
        return f"Study({', '.join(map(repr, self._words))})"

    def plan(self, card: str = "h100", mfu: float = 0.4) -> Json:
        """What `ablate plan --json` prints. It checks every cell, and stores nothing."""
        return summary_of(self._plan(), card, mfu)

    def run(self) -> "Analysis":
        """Run what the root lacks. Raises StudyError once the rest is done, if a stage failed."""
        with showing_progress():
            plan, work = run_study(lambda: self._plan(download=True))
        if left := work.left:
            key = next((key for key in left if work.statuses[key].reason), left[0])
            state, reason, log = work.statuses[key]
            raise StudyError(
                f"{len(left)} stages did not finish; {key} is {state}: {reason} (log: {log}). "
                "`analysis()` has the other runs"
            )
        return results.published(plan)

    def submit(self) -> None:
        """Queue what the root lacks on Slurm, and return at once."""
        with showing_progress():
            run_study(lambda: self._plan(download=True), detach=True)

    def analysis(self, **choices: Any) -> "Analysis":
        """Of what has finished, with the keywords of `Analysis`. It runs nothing."""
        return results.analysis_of(self._plan(), **choices)

    def model(self, *, stage: str | None = None, **levels: Any) -> "Decoder":
        """One run's decoder, in fp32 on the CPU, as in `model(kv_heads=1, seed=0)`.

        `stage` is a name such as `pretrain`, or `initial` for the values that pretraining starts
        from. By default it is the last.
        """
        return results.model_of(self._plan(), stage, levels)

    def items(
        self,
        *,
        stage: str | None = None,
        task: str | None = None,
        length: int | str | None = None,
        **levels: Any,
    ) -> "pd.DataFrame":
        """A row for each run and item, with its prompt, reply, answers and scores.

        By default it holds every run, task and length after the last stage.
        """
        return results.items_of(self._plan(), stage, task, length, levels)

    def _plan(self, download: bool = False) -> Plan:
        return make_plan(self._composer, download)
