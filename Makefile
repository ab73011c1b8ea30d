# Each target sets up what it needs: a virtual environment here, and HTCondor's daemons (see docs/development.md).
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: test demo bench bench-sizing lint daemons

test: daemons
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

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
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

# Apart, since it brings rich, which structlog would then import at every start of the tests and benchmarks.
.venv-imports/ready:
	$(PYTHON) -m venv .venv-imports
	.venv-imports/bin/pip install --quiet --disable-pip-version-check import-linter
	@touch $@
