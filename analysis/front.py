"""`Analysis`: the estimates, with the report's sentences, figures and page as methods."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from analysis.errors import AnalysisError
from analysis.estimates import Estimates
from analysis.report.caveats import caveats
from analysis.report.findings import findings
from analysis.report.tables import as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Analysis(Estimates):
    """By default, of the headline score after each run's last stage, at the longest length."""

    def as_text(self, table: pd.DataFrame) -> pd.DataFrame:
        """One of the tables, rounded and with short names."""
        return as_text(self, table)

    def findings(self) -> list[str]:
        return list(findings(self))

    def caveats(self) -> list[str]:
        return list(caveats(self))

    def figure(self, name: str) -> "Figure":
        """One of the report's figures, such as `interactions`."""
        from analysis.report.figures import draw  # matplotlib is slow to import.

        if (figure := draw(self, name)) is None:
            raise AnalysisError(f"these results hold nothing for the figure {name}")
        return figure

    def write_report(self, folder: str | Path, effect_size: float | None = None) -> Path:
        from analysis.report.page import write_report

        return write_report(self, Path(folder), effect_size)
