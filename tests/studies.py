"""A study that trains in a second, and a way to drive the command line in this process."""

import json
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from safetensors.torch import load_file

from ablate.cli.main import main

MICRO = """
model: {layers: 2, width: 32, heads: 2, kv_heads: 2, mlp_width: 64, window: 16}
match: {tolerance: 1%}
sources:
  toy_short: {toy: {documents: 200, length: 32}, validation_share: 10%}
  toy_long: {toy: {documents: 100, length: 64}, validation_share: 10%}
pretrain: {length: 32, batch_tokens: 128, tokens: 1024, warmup_steps: 2}
extend: {length: 64, batch_tokens: 128, tokens: 512, warmup_steps: 1}
eval: {lengths: [32, 64], samples: 12}
runtime: {peak_tflops: 1}
wandb: {mode: disabled}
"""
COMMAND = [sys.executable, "-m", "ablate"]


@dataclass
class Reply:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@dataclass
class Workspace:
    """A working folder that holds micro.yaml."""

    folder: Path
    capture: pytest.CaptureFixture

    def __call__(self, *arguments, code=0):
        self.capture.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        reply = Reply(stop.value.code, *self.capture.readouterr())
        assert reply.code == code, reply.err + reply.out
        return reply

    def study(self, name, text):
        (self.folder / f"{name}.yaml").write_text(f"defaults: [micro]\n{text}")
        return f"{name}.yaml"

    def prelude(self, code):
        """An environment in which every Python process runs `code` first."""
        (self.folder / "prelude").mkdir()
        (self.folder / "prelude" / "sitecustomize.py").write_text(textwrap.dedent(code))
        return {"PYTHONPATH": str(self.folder / "prelude")}

    def keys(self, *arguments, kind=None):
        stages = self("plan", *arguments, "--json").json["stages"]
        return [stage["key"] for stage in stages if kind in (None, stage["kind"])]

    def finished(self, root="runs/micro", kind="*"):
        """When each stage's result was written."""
        results = (self.folder / root).glob(f"stages/{kind}-*/result.json")
        return {path.parent.name: path.stat().st_mtime_ns for path in results}

    def stage(self, kind, root="runs/micro"):
        [folder] = (self.folder / root).glob(f"stages/{kind}-*")
        return folder

    def states(self, root="runs/micro"):
        return [stage["state"] for stage in self("status", root, "--json").json]


def start(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **options)


def outcomes(root):
    """Every stage's weights or scores, by key."""
    found = {}
    for result in Path(root).glob("stages/*/result.json"):
        weights = result.parent / "model" / "weights.safetensors"
        scores = json.loads(result.read_text()).get("scores")
        found[result.parent.name] = (
            load_file(weights)
            if scores is None
            else {f"{s['task']} {s['length']} {s['metric']}": s["value"] for s in scores}
        )
    assert found
    return found


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)
