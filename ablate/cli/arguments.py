"""Every command's arguments."""

import argparse
import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from ablate.study.settings.bundled import SWEEPS, names_in

if TYPE_CHECKING:
    from ablate.study.settings.composer import Composer


def _study(parser: ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="STUDY | KEY=VALUE",
        help=f"a YAML file or one of {', '.join(names_in(SWEEPS))}; then Hydra overrides",
    )
    parser.add_argument(
        "-m",
        "--multirun",
        action="store_true",
        help="read KEY=A,B as a factor, even for a list setting",
    )


def _data(parser: ArgumentParser) -> None:
    _study(parser)
    parser.add_argument("--json", action="store_true", help="print each source's counts as JSON")


def _plan(parser: ArgumentParser) -> None:
    _study(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--card", default="h100", help="the GPU to price on (default: h100)")
    parser.add_argument(
        "--mfu", type=float, default=0.4, help="the share of its peak to assume (default: 0.4)"
    )


def _run(parser: ArgumentParser) -> None:
    _study(parser)
    parser.add_argument(
        "--detach", action="store_true", help="return once the Slurm jobs are queued"
    )
    parser.add_argument(
        "-c", "--cfg", choices=["job", "hydra", "all"], help="show the config instead of running"
    )
    parser.add_argument("-p", "--package", help="with --cfg, the part to show")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    kinds = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
    parser.add_argument(
        "-i", "--info", nargs="?", const="all", choices=kinds, help="show Hydra's information"
    )


def _status(parser: ArgumentParser) -> None:
    parser.add_argument(
        "root", nargs="?", metavar="ROOT", help="a run root (default: the newest under runs/)"
    )
    parser.add_argument("--all", action="store_true", help="list each stage, with its folder")
    parser.add_argument("--json", action="store_true", help="print JSON")


def _cancel(parser: ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOT", help="a run root")
    parser.add_argument(
        "--wait",
        type=float,
        default=120,
        metavar="SECONDS",
        help="how long running jobs get to save (default: 120)",
    )


def _report(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a run root, a CSV file, a folder of HELMET, RULER or lm-eval results, "
        "wandb:ENTITY/PROJECT[/STUDY] or olmpool",
    )
    parser.add_argument("--out", metavar="DIR", help="default: ROOT/report, or ./report")
    parser.add_argument("--metric", help="default: the headline score")
    parser.add_argument("--factors", metavar="A,B", default="", help="default: all")
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="FACTOR=A,B",
        help="keep only these levels, with the first as the reference",
    )
    parser.add_argument(
        "--slice",
        action="append",
        default=[],
        metavar="FIELD=A,B",
        help="keep only the rows of your own task that have these values",
    )
    parser.add_argument("--formula", help="a regression, such as 'swa*gqa + qk'")
    parser.add_argument("--stage", help="default: each run's last")
    parser.add_argument("--length", help="default: the longest")
    parser.add_argument("--category", help="only this category's tasks")
    parser.add_argument("--task", help="only this task")
    parser.add_argument(
        "--effect-size",
        type=float,
        metavar="POINTS",
        help="count the seeds that would resolve this",
    )


def _eval(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a stored stage, a transformers folder or a hub name"
    )
    parser.add_argument(
        "words",
        nargs="*",
        metavar="MODEL | KEY=VALUE",
        help="more models; settings such as eval=ruler 'eval.lengths=[8k]'",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def _inspect(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a preset, a model or a config.json")
    parser.add_argument("words", nargs="*", metavar="KEY=VALUE", help="such as model.kv_heads=4")
    parser.add_argument("--tokens", default="32k", help="the length of a sequence (default: 32k)")
    parser.add_argument("--batch", type=int, default=1, help="sequences in the cache (default: 1)")
    parser.add_argument(
        "--dtype",
        default="bf16",
        type=str.lower,
        choices=["fp32", "bf16", "fp16", "int8", "int4"],
        help="of the cache (default: bf16)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def _export(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="STAGE", help="a stage's folder, from `ablate status --all`"
    )
    parser.add_argument("out", metavar="DIR", help="a new folder")
    parser.add_argument("words", nargs="*", metavar="KEY=VALUE", help="such as model.window=8k")
    parser.add_argument(
        "--dtype",
        default="fp32",
        type=str.lower,
        choices=["fp32", "bf16"],
        help="default: fp32, as trained",
    )


def _tasks(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model whose tokenizer fits the prompts")
    parser.add_argument("out", metavar="DIR", help="a new folder")
    parser.add_argument("words", nargs="*", metavar="KEY=VALUE", help="such as eval=ruler")


def _prune(parser: ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOT", help="a run root")
    parser.add_argument(
        "--weights", action="store_true", help="also delete weights that no unfinished stage needs"
    )
    parser.add_argument(
        "--abandoned", action="store_true", help="also prune the stages of earlier settings"
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be freed")


_COMMANDS: dict[str, tuple[str, Callable[[ArgumentParser], None]]] = {
    "plan": ("Validate and price a study, without training", _plan),
    "data": ("Fetch and tokenise a study's data ahead of time", _data),
    "run": ("Run what a study lacks, then print its interaction table", _run),
    "status": ("Show the state of each run, and why it stopped", _status),
    "cancel": ("Stop a root's jobs, once each has saved", _cancel),
    "report": ("Write the HTML report, tables and figures", _report),
    "eval": ("Score and compare stored checkpoints or transformers models", _eval),
    "inspect": ("Show a model's size, FLOPs and KV cache", _inspect),
    "export": ("Write a checkpoint as a transformers folder", _export),
    "tasks": ("Write our tasks for lm-eval's own command line", _tasks),
    "prune": ("Free disk space, keeping every result", _prune),
}


class _Version(argparse.Action):
    def __call__(self, parser: ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"longablate {version('longablate')}")
        parser.exit()


def parse(arguments: list[str]) -> Namespace:
    parser = ArgumentParser(
        "ablate", description="Long-context ablations: a YAML study in, an interaction table out."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_arguments) in _COMMANDS.items():
        add_arguments(commands.add_parser(name, help=summary, description=f"{summary}."))
    if arguments and arguments[0] in _COMMANDS:  # Flags may stand among the overrides.
        command = commands.choices[arguments[0]]
        return command.parse_intermixed_args(arguments[1:], Namespace(command=arguments[0]))
    return parser.parse_args(arguments or ["--help"])


def is_override(word: str) -> bool:
    """Hydra reads `~key` as an override too. A path may hold an equals sign."""
    return bool(re.search(r"=|^~(?!/)", word)) and not os.path.exists(word)  # noqa: PTH110


def composer_of(options: Namespace) -> "Composer":
    from ablate.study.settings.composer import Composer
    from ablate.study.settings.studyfile import read_study

    words = list(options.words)
    name = words.pop(0) if words and not is_override(words[0]) else None
    return Composer(read_study(name), words, options.multirun)
