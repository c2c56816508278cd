PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-gpu lint

demo: .venv/installed
	$(BIN)/ablate run quickstart

test: .venv/installed
	$(BIN)/pytest -q -n 2 -m "not slow"

test-slow: .venv/installed
	$(BIN)/pytest -q -n 2 -m "slow and not slurm"

# With the machine's own Python: it needs only torch, transformers and pytest.
test-gpu:
	$(PYTHON) -m pytest -q -m gpu tests/model/test_attention.py tests/train tests/infer \
		tests/study/test_gpu.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@
