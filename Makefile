# PIP_ARGS goes to `pip install`, as in PIP_ARGS="--extra-index-url https://download.pytorch.org/whl/cpu".
PYTHON ?= python3
PIP_ARGS ?=
# Builds the tests' second environment. NumPy 1 has wheels for Python 3.12 and older.
OTHER_PYTHON ?= $(PYTHON)
ACTIVE = PATH="$(CURDIR)/.venv/bin:$$PATH"

.PHONY: run test lint install

run: .venv/installed
	$(ACTIVE) dvc repro

test: install
	$(ACTIVE) pytest -n 2 --dist loadgroup

lint: install
	$(ACTIVE) ruff check .
	$(ACTIVE) ruff format --check .
	$(ACTIVE) mypy
	$(ACTIVE) lint-imports

install: .venv/installed .venv/other/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install $(PIP_ARGS) -c constraints.txt -e ".[dev]"
	touch $@

# The tests of Task(python=...) step environments here, under pins that conflict with ours.
.venv/other/installed: | .venv/installed
	$(OTHER_PYTHON) -m venv .venv/other
	.venv/other/bin/python -m pip install $(PIP_ARGS) "gymnasium==0.29.1" "numpy<2"
	touch $@
