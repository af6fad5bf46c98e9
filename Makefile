# Every target makes the environment that it needs: .venv, or .venv-frameworks, which has NumPy 1.26.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check

# Those of MXNet and MindSpore that have wheels for this machine and this Python.
FRAMEWORKS ?= $(shell $(PYTHON) -m tests.frameworks.wheels)
FRAMEWORKS_BIN := .venv-frameworks/bin
FRAMEWORKS_INSTALL := $(FRAMEWORKS_BIN)/python -m pip install --disable-pip-version-check

.PHONY: demo test test-frameworks lint check-installs

demo: .venv/hf.installed
	$(BIN)/featherweight demo

test: .venv/dev.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-frameworks: .venv-frameworks/installed
	FRAMEWORKS='$(FRAMEWORKS)' $(FRAMEWORKS_BIN)/python -m pytest -o cache_dir=.venv-frameworks/pytest_cache \
		tests/engine/backends/test_contract.py tests/frameworks tests/promises/test_surface.py

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src
	$(BIN)/lint-imports

# Slow, and needs the package index. PYTHONS='python3.13 python3.14' tries those too; ONLY=openvino picks checks by name.
check-installs: .venv/dev.installed
	PYTHONS='$(PYTHONS)' $(BIN)/python -m pytest -v -s -k '$(ONLY)' tests/install/check_installs.py

.venv/created:
	$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	touch $@

# torch goes first and alone, so that no other package picks its version.
.venv/%.installed: .venv/created pyproject.toml
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable '.[$*]'
	touch $@

# The extra has both frameworks, so a machine with one of them gets that and the extra's other parts.
.venv-frameworks/installed: pyproject.toml
	@test -n '$(FRAMEWORKS)' || { echo "Neither MXNet nor MindSpore has a wheel for this machine and Python. Both have for x86-64 Linux: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv-frameworks
	$(FRAMEWORKS_INSTALL) torch==2.13.0
	$(FRAMEWORKS_INSTALL) --editable $(if $(word 2,$(FRAMEWORKS)),'.[frameworks-dev]','.[$(FRAMEWORKS),torch,tensorboard]' hypothesis pytest pytest-xdist)
	touch $@
