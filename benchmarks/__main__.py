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
    "gpu_kernels": ("gpu.kernels", "kernel_rates", ()),
    "gpu_train_8k": ("gpu.training", "step_time", ("1b", 8192)),
    "gpu_train_64k": ("gpu.training", "step_time", ("1b", 65_536)),
    "gpu_train_window_64k": ("gpu.training", "step_time", ("1b_windowed", 65_536)),
    "gpu_eval_1b": ("gpu.generation", "answering", ("1b", 8, 1)),
    "gpu_eval_7b_mha": ("gpu.generation", "answering", ("7b_mha", 1, 1)),
    "gpu_eval_7b_gqa": ("gpu.generation", "answering", ("7b_gqa", 6, 1)),
    "gpu_eval_7b_shared": ("gpu.generation", "answering", ("7b_gqa", 1, 16)),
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
    parser.add_argument("--kernel", default="auto", help="runtime.kernel, for the GPU cases")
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
    compiles = is_gpu if arguments.compile is None else arguments.compile
    options = Options(device, arguments.repeats, compiles, arguments.kernel)
    rows = []
    for case in arguments.cases or (GPU_CASES if is_gpu else CASES):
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
