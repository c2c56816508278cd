"""`ablate report`."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from ablate.cli.display import print_sentences, print_table
from ablate_base.errors import require
from analysis import Analysis

_MOST_ROWS = 40


def execute(options: Namespace) -> int:
    source = Path(options.source).expanduser()
    folder = Path(options.out or (source / "report" if source.is_dir() else "report")).expanduser()
    require(
        not (
            source.is_file()
            and source.resolve().parent in (folder.resolve(), folder.resolve() / "tables")
            and (folder / "report.html").exists()
        ),
        f"the report would replace its source, {source}; choose another --out",
    )
    choices = ("metric", "factors", "formula", "stage", "length", "category", "task")
    analysis = Analysis(
        options.source,
        where=_rules(options.where, "--where as kv_heads=8,1"),
        slice=_rules(options.slice, "--slice as language=de,fr"),
        **{name: getattr(options, name) for name in choices},
    )
    page = analysis.write_report(folder, options.effect_size)
    print_analysis(analysis)
    if options.effect_size is not None:
        _print(analysis, "Seeds needed", analysis.seeds_needed(options.effect_size))
    print(f"\nWrote {page}")
    return 0


def _rules(written: list[str], example: str) -> dict[str, list[str]]:
    require(all("=" in rule for rule in written), f"write {example}")
    rules = (rule.partition("=") for rule in written)
    return {name.strip(): values.split(",") for name, _, values in rules}


def print_analysis(analysis: Analysis) -> None:
    _print(
        analysis,
        f"Cell means: {analysis.outcome.title} (* beyond the trained length)",
        analysis.overview,
    )
    effects = analysis.effects.drop(columns=["df", "seed_error", "item_error", "p_value"])
    _print(analysis, "Main effects and interactions (95% intervals)", effects)
    print_sentences("Findings", analysis.findings())
    print_sentences("Read with care", analysis.caveats())


def _print(analysis: Analysis, title: str, table: pd.DataFrame) -> None:
    if len(table) > _MOST_ROWS:
        title += f"; the first {_MOST_ROWS} of {len(table)} rows"
    if len(table):
        text = analysis.as_text(table.head(_MOST_ROWS))
        if not any(str(name).endswith("*") for name in text):
            title = title.replace(" (* beyond the trained length)", "")
        print_table(title, list(text), text.to_numpy())
