from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import analysis

NOTEBOOKS = sorted(Path(analysis.__file__).parent.glob("notebooks/*.ipynb"))


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_a_figure(path, ablate, monkeypatch):
    if "ABLATE_SOURCE" in path.read_text():
        ablate("run", "micro", "model.kv_heads=2,1", "model.window_ratio=0,0.5", "seed=0,1")
        monkeypatch.setenv("ABLATE_SOURCE", str(ablate.folder / "runs/micro"))
    notebook = NotebookClient(nbformat.read(path, 4)).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
