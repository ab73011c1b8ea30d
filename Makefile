# Each target sets up what it needs: a virtual environment here, and HTCondor's daemons (see docs/development.md).
PYTHON ?=
FIND_PYTHON = $(or $(PYTHON),$$(deploy/find-python))
export PYTHON PREFIX DESTDIR
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: venv install uninstall test test-quick test-system demo bench bench-sizing lint daemons

venv: $(VENV)/ready

install uninstall:
	@deploy/install $@

test: daemons
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

test-quick: $(VENV)/ready
	$(BIN)/pytest -n 2 -m "not slow" tests/core tests/offline $(ARGS)

test-system: $(VENV)/ready
	$(BIN)/pytest tests/system $(ARGS)

demo: daemons
	@$(BIN)/python -m testpool.demo

bench: daemons
	@$(BIN)/python -m benchmarks.speed $(ARGS)

bench-sizing: $(VENV)/ready
	@$(BIN)/python -m benchmarks.sizing "$(TRACES)"

lint: $(VENV)/ready .venv-imports/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	.venv-imports/bin/lint-imports --no-logo

daemons: $(VENV)/ready
	@$(BIN)/python -m testpool.daemons

$(VENV)/ready: pyproject.toml
	@python=$(FIND_PYTHON) && "$$python" -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint deploy/requirements.txt --editable '.[dev]'
	@touch $@

# Apart, since it brings rich, which structlog would then import at every start of the tests and benchmarks.
.venv-imports/ready:
	@python=$(FIND_PYTHON) && "$$python" -m venv .venv-imports
	.venv-imports/bin/pip install --quiet --disable-pip-version-check import-linter
	@touch $@
