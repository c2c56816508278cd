import logging
import os

import pytest
import torch

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MPLBACKEND="agg")

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture
def ablate(tmp_path, monkeypatch, capfd):
    # Imported here, so that the model and training tests run without the study stack.
    from tests.studies import MICRO, Workspace

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "micro.yaml").write_text(MICRO)
    yield Workspace(tmp_path, capfd)
    logging.getLogger().handlers.clear()  # They hold this test's captured stream.
    for package in ("ablate", "evals", "analysis"):
        logging.getLogger(package).setLevel(logging.NOTSET)
