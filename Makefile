PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-all lint bench install

demo: .venv/installed
	$(BIN)/petvit demo

test: install
	$(PYTEST) -m 'not slow'

test-all: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ANTsPy holds back numpy and scipy, so it gets an environment of its own.
bench: install .venv-ants/installed
	$(BIN)/python -m benchmarks.speed .venv-ants/bin/python

install: .venv/installed-dev

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "petvit needs Python 3.11 or later; name one with make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --editable '.[dev]'
	touch $@

.venv-ants/installed:
	$(PYTHON) -m venv .venv-ants
	.venv-ants/bin/pip install antspyx
	touch $@
