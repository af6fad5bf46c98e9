# Every target makes the environment that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check

.PHONY: demo test lint

demo: .venv/hf.installed
	$(BIN)/featherweight demo

test: .venv/dev.installed
	$(BIN)/python -m pytest

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

.venv/created:
	$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	touch $@

# torch goes first and alone, so that no other package picks its version.
.venv/%.installed: .venv/created pyproject.toml
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable '.[$*]'
	touch $@
