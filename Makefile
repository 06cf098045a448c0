# PIP_ARGS goes to `pip install`, as in PIP_ARGS="--extra-index-url https://download.pytorch.org/whl/cpu".
PIP_ARGS ?=
# The MuJoCo that Meta-World's tasks are pinned to has no wheels for Python 3.14.
SUPPORTED = -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' 2>/dev/null
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11; do $$name $(SUPPORTED) && break; done; echo $$name)
ACTIVE = PATH="$(CURDIR)/.venv/bin:$$PATH"
# Python compiles a module when it is first imported, and most never are. It must be allowed to keep the result.
unexport PYTHONDONTWRITEBYTECODE
INSTALL = .venv/bin/python -m pip install --no-compile $(PIP_ARGS) -c constraints.txt
PYTEST = $(ACTIVE) pytest -n 2 --dist worksteal

.PHONY: run test test-mjlab quick lint install system
.NOTPARALLEL:

run: .venv/installed
	$(ACTIVE) python -m rewardsmith.project.unlock
	$(ACTIVE) dvc repro

test: install
	$(PYTEST)

# mjlab takes 2 GB, so nothing else installs it.
test-mjlab: .venv/dev-installed .venv/mjlab/installed
	$(ACTIVE) pytest tests/with_mjlab/test_mjlab.py

quick: .venv/dev-installed .venv/other/installed
	$(PYTEST) -m "not slow"

lint: .venv/dev-installed
	$(ACTIVE) ruff check .
	$(ACTIVE) ruff format --check .
	$(ACTIVE) mypy
	$(ACTIVE) lint-imports

# All that the tests need. The step that may be refused comes first.
install: system .venv/dev-installed .venv/other/installed

system:
	@tests/system.sh

.venv/bin/pip:
	@[ "$(OS)" != Windows_NT ] || { echo "rewardsmith does not run on Windows itself. Use WSL 2." >&2; exit 1; }
	@$(PYTHON) $(SUPPORTED) || { echo "Python 3.11, 3.12 or 3.13 is needed. Install one, and name it if it is not on PATH: make PYTHON=/path/to/python3.13" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) -e .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) -e ".[dev]"
	touch $@ .venv/installed

.venv/other/installed: tests/other-requirements.txt
.venv/mjlab/installed: tests/with_mjlab/requirements.txt
.venv/other/installed .venv/mjlab/installed: | .venv/bin/pip
	.venv/bin/python -m venv $(@D)
	$(@D)/bin/python -m pip install $(PIP_ARGS) -r $<
	touch $@
