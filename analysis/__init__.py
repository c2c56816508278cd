"""From result files to effects, figures and a report. Imports without torch."""

from analysis.errors import AnalysisError
from analysis.front import Analysis
from analysis.results import Results
from analysis.sources import load

__all__ = ["Analysis", "AnalysisError", "Results", "load"]
