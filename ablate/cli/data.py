"""`ablate data`."""

from argparse import Namespace
from dataclasses import asdict

from ablate.cli.arguments import composer_of, is_override
from ablate.cli.display import print_json, print_table
from ablate.study.launch.checks import fetch_helpers, require_data
from ablate.study.launch.driver import prepare
from ablate.study.plan.plan import Plan
from ablate.study.plan.planner import make_plan
from ablate.study.plan.stages.items import Items
from ablate.study.plan.stages.tokens import Tokens
from ablate_base.spelling import format_count, format_length
from evals.assets import fetch

_FOR_FETCHING = {"eval", "root", "data_root"}


def execute(options: Namespace) -> int:
    composer = composer_of(options)
    plan = make_plan(composer, download=True)
    if missing := plan.missing_assets():
        for folder in set(missing.values()):
            fetch([asset for asset in missing if missing[asset] == folder], folder)
        plan = make_plan(composer, download=True)  # The files' contents enter the keys.
    require_data(plan)
    if _is_only_benchmarks(options.words):
        fetch_helpers(plan, plan.graph)
        folders = {str(items.questions.data) for items in plan.stages_like(Items)}
        if options.json:
            print_json({"sources": []})
        else:
            print(f"The benchmark files are ready in {', '.join(sorted(folders)) or 'the cache'}")
        return 0
    prepare(plan, builds_data=True)
    stored = (each for each in plan.stages_like(Tokens) if plan.root.has_result(each.id))
    sources = [{"name": each.corpus.name, **each.open(plan.root).totals} for each in stored]
    if options.json:
        parts = [
            {"stage": s.name, **asdict(p)} for s in plan.data_uses for p in s.summary(plan.root)
        ]
        print_json({"sources": sources, "mixtures": parts, "data_root": str(plan.root.data)})
        return 0
    if rows := [[name, *map("{:,}".format, counts)] for name, *counts in map(dict.values, sources)]:
        print_table("Sources", ["source", "documents", "tokens", "held-out tokens"], rows)
    _print_data(plan)
    print(f"\nThe data is ready in {plan.root.data}")
    return 0


def _is_only_benchmarks(words: list[str]) -> bool:
    """Without a study there is no tokenizer or length to build items for."""
    settings = [
        word.partition("=")[0].lstrip("+").split(".")[0] for word in words if is_override(word)
    ]
    return len(settings) == len(words) and "eval" in settings and {*settings} <= _FOR_FETCHING


def _print_data(plan: Plan) -> None:
    rows = [
        [
            f"{stage.name} at {format_length(stage.settings.length)}",
            part.label,
            f"{part.share:.0%}",
            f"{part.documents:,}",
            format_count(part.tokens),
            f"{part.median_length:,}",
            f"{part.longest:,}",
            f"{part.long_share:.0%}",
            f"{part.epochs:.2f}",
        ]
        for stage in plan.data_uses
        for part in stage.summary(plan.root)
    ]
    if rows:
        columns = [
            "stage",
            "source",
            "share",
            "documents",
            "tokens",
            "median",
            "longest",
            "in long documents",
            "epochs",
        ]
        print_table("Data (a long document fills half a row or more)", columns, rows)
