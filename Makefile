# PIP_ARGS goes to `pip install`, as in PIP_ARGS="--extra-index-url https://download.pytorch.org/whl/cpu".
PYTHON ?= python3
PIP_ARGS ?=
ACTIVE = PATH="$(CURDIR)/.venv/bin:$$PATH"

.PHONY: run test lint install

run: install
	$(ACTIVE) dvc repro

test: install
	$(ACTIVE) pytest -n 2 --dist loadgroup

lint: install
	$(ACTIVE) ruff check .
	$(ACTIVE) ruff format --check .
	$(ACTIVE) mypy
	$(ACTIVE) lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install $(PIP_ARGS) -c constraints.txt -e ".[dev]"
	touch $@
