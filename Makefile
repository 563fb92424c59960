PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench install

demo: install
	$(BIN)/petvit demo

test: install
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ANTsPy holds back numpy and scipy, so it gets an environment of its own.
bench: install .venv-ants/installed
	$(BIN)/python -m benchmarks.speed .venv-ants/bin/python

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "petvit needs Python 3.11 or later; name one with make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

.venv-ants/installed:
	$(PYTHON) -m venv .venv-ants
	.venv-ants/bin/pip install antspyx
	touch $@
