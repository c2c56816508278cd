"""python -m benchmarks [CASE ...] [--json]. A ratio above 1 means that we are better."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

from ablate.model.devices import device_name, resolve_device
from benchmarks.measure import Options
from benchmarks.training import EIGHT_DOCUMENTS

CASES: dict[str, tuple[str, str, tuple[Any, ...]]] = {
    "train_window_32k": ("training", "step_time", (True, (32_768,))),
    "train_packed_32k": ("training", "step_time", (True, EIGHT_DOCUMENTS)),
    "train_full_8k": ("training", "step_time", (False, (8192,))),
    "train_memory_32k": ("training", "step_memory", ()),
    "eval_shared": ("evaluation", "smol_items", (1, 4)),
    "eval_unshared": ("evaluation", "smol_items", (2, 1)),
    "decode": ("evaluation", "decoding", ()),
    "eval_window_32k": ("evaluation", "windowed_items", ()),
    "study": ("study", "whole_study", ()),
}
GPU_CASES = {
    "train_full_32k": ("training", "step_time", (False, (32_768,))),
    "train_full_64k": ("training", "step_time", (False, (65_536,))),
    "train_window_64k": ("training", "step_time", (True, (65_536,))),
}
NAMED_ONLY = {
    "pairing": ("pairing", "pairing", ()),
    "commands": ("commands", "commands", ()),
    **{name: ("data", name, ()) for name in ("tokenising", "tokenising_memory", "opening")},
}


def main() -> None:
    known = CASES | GPU_CASES | NAMED_ONLY
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(known))
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--repeats", type=int, default=3, help="timed rounds after the warm-up")
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        help="torch.compile on both sides (default: on a GPU)",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(known):
        parser.error(f"there is no case {unknown.pop()}")
    device = resolve_device(arguments.device)
    is_gpu = device.type == "cuda"
    options = Options(
        device, arguments.repeats, is_gpu if arguments.compile is None else arguments.compile
    )
    rows = []
    for case in arguments.cases or (CASES | GPU_CASES if is_gpu else CASES):
        module, function, inputs = known[case]
        try:
            measure = getattr(import_module(f"benchmarks.{module}"), function)
        except ModuleNotFoundError as error:
            print(f"{case}: not run, as {error.name} is not installed", file=sys.stderr)
            continue
        with redirect_stdout(sys.stderr):
            measured = measure(*inputs, options)
        for row in [measured] if isinstance(measured, dict) else measured:
            rows.append(
                {"case": case, **row, "device": device_name(device), "dtype": str(options.dtype)}
            )
            shown = (
                f"{key} {v:.3g}" if isinstance(v, float) else f"{key} {v}"
                for key, v in rows[-1].items()
            )
            print(", ".join(shown), file=sys.stderr if arguments.json else sys.stdout, flush=True)
    if arguments.json:
        print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
