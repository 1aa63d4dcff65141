PYTHON ?= python3
BIN := .venv/bin
# The interpreter for `make gpu`: one that already has a CUDA build of torch.
GPU_PYTHON ?= $(PYTHON)

.PHONY: demo test lint docs gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@

demo: .venv/examples.installed
	$(BIN)/python examples/demo.py

test: .venv/dev.installed
	$(BIN)/pytest

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/dev.installed
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build

gpu:
	$(GPU_PYTHON) -c 'import torch; torch.zeros(1, device="cuda")'
	$(GPU_PYTHON) -m pip install --quiet -e '.[test]'
	$(GPU_PYTHON) -m pytest -k cuda
	$(GPU_PYTHON) benchmarks/edge_kernel.py speed bandwidth small --device cuda
	$(GPU_PYTHON) benchmarks/all_pairs.py loss scaling --device cuda
