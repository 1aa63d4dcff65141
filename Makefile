PYTHON ?= python3
BIN := .venv/bin
# The interpreter for `make gpu`: one that already has a CUDA build of torch.
GPU_PYTHON ?= $(PYTHON)
TRITONS ?= 3.0.0 3.1.0 3.2.0 3.3.1 3.4.0 3.5.1 3.6.0 3.7.1 3.8.0 3.9.0
SPARSE_PACKAGES := python=3.11 pytorch_sparse=0.6.18 'pytorch=2.8.*=cpu*' pytorch_geometric 'numba<0.69' \
	scipy networkx pandas scikit-learn matplotlib-base pytest hypothesis
WORKERS ?= 2
# The warning of a fallback is an error in the processes that tests start, too.
TEST_ENV := OMP_NUM_THREADS=1 PYTHONWARNINGS='error:Plain torch takes over'
# The tests of the kernels and of the tables.
OLDEST_TESTS ?= $(patsubst %,tests/test_%.py,*kernel* all_pairs_loss softmax_loss ranking fallback process \
	tables containers)

.PHONY: demo test test-all lint docs results speed papers gpu gpu-builds test-oldest test-sparse

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@

demo: .venv/examples.installed
	$(BIN)/python examples/demo.py
	$(BIN)/python examples/demo_links.py
	$(BIN)/python examples/recommend.py

test: .venv/dev.installed
	$(TEST_ENV) $(BIN)/pytest -n $(WORKERS) -m 'not slow'

test-all: test
	$(TEST_ENV) $(BIN)/pytest -n $(WORKERS) -m slow

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/dev.installed
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build

# These measure the manual's tables of accuracy, of time and of the two papers,
# and write them into docs/. DATA is the folder of data sets. They resume.
results speed papers: .venv/benchmarks.installed
	$(BIN)/python -m benchmarks $@ --cores $(WORKERS) $(if $(DATA),--root $(DATA))

# Builds every width on each Triton in TRITONS, and for sm_120 on the installed
# one. It needs no GPU. With DATA, a data root, it also trains on Cora.
gpu-builds: .venv/dev.installed $(TRITONS:%=.venv/triton-%)
	TRITON_INTERPRET=1 $(BIN)/python tests/gpu_builds.py --sm 75 --sm 80 --sm 86 --sm 90 $(TRITONS:%=.venv/triton-%)
	TRITON_INTERPRET=1 $(BIN)/python tests/gpu_builds.py --sm 120 $(if $(DATA),--root $(DATA))

.venv/triton-%: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --target $@ triton==$*

# Installing the package must leave the oldest versions as they are. That
# Triton's interpreter cannot run the kernels; `gpu-builds` compiles them on it.
test-oldest:
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/pip install --quiet -r oldest.txt
	.venv/oldest/bin/pip install --quiet .
	test "$$(.venv/oldest/bin/pip freeze | grep -cxFf oldest.txt)" = "$$(grep -c == oldest.txt)"
	.venv/oldest/bin/pip install --quiet -c oldest.txt '.[test]'
	$(TEST_ENV) .venv/oldest/bin/pytest -n $(WORKERS) -k 'not triton' $(OLDEST_TESTS)

# PyPI has no wheel of torch-sparse, and conda-forge has one. This runs the
# tests that have `torch_sparse` or `SparseTensor` in their names.
test-sparse: .venv/sparse/installed
	.venv/sparse/bin/python -c 'import torch_sparse'
	$(TEST_ENV) .venv/sparse/bin/python -m pytest -k 'torch_sparse or SparseTensor' $$(grep -lE 'torch_sparse|SparseTensor' tests/test_*.py)

.venv/sparse/installed:
	@command -v micromamba >/dev/null || { echo "make test-sparse needs micromamba, which is not on the PATH: see https://mamba.readthedocs.io" >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/sparse --override-channels --channel conda-forge $(SPARSE_PACKAGES)
	touch $@

gpu:
	$(GPU_PYTHON) -c 'import torch; torch.zeros(1, device="cuda")'
	$(GPU_PYTHON) -m pip install --quiet -e '.[test]'
	$(GPU_PYTHON) -m pytest -k 'cuda or triton'
	$(GPU_PYTHON) -m benchmarks single_calls all_pairs --device cuda --pages out
