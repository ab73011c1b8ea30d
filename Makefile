# Each target sets up what it needs: a virtual environment here, and HTCondor's daemons (see docs/development.md).
PYTHON ?=
FIND_PYTHON = $(or $(PYTHON),$$(deploy/find-python))
export PYTHON PREFIX DESTDIR
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: venv install uninstall test test-quick test-all demo bench bench-sizing picture lint daemons

venv: $(VENV)/ready

install uninstall:
	@deploy/install $@

# Most tests on real daemons wait for jobs, so there are more workers than cores.
PYTEST = pytest -n 8 --dist worksteal
OLD_BINDINGS = .venv-oldest

test: $(VENV)/ready
	$(BIN)/$(PYTEST) -m "not large and not other_version" $(ARGS)

test-quick: $(VENV)/ready
	$(BIN)/pytest -n 2 -m "not large" tests/core tests/offline $(ARGS)

# What `make test` leaves out. HTCondor runs the snippets itself, so they need no round with the old bindings.
test-all: $(VENV)/ready $(OLD_BINDINGS)/ready
	$(BIN)/$(PYTEST) -m "large or other_version" $(ARGS)
	$(BIN)/pytest -n 2 --dist worksteal tests/system
	$(OLD_BINDINGS)/bin/$(PYTEST) -m "daemons and not large and not other_version" --ignore tests/daemons/test_snippets.py

demo: daemons
	@$(BIN)/python -m testpool.demo

bench: daemons
	@$(BIN)/python -m benchmarks.speed $(ARGS)

bench-sizing: $(VENV)/ready
	@$(BIN)/python -m benchmarks.sizing "$(TRACES)"

picture: $(VENV)/ready
	$(BIN)/python -m testpool.picture docs/report.png

lint: $(VENV)/ready .venv-imports/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	! $(BIN)/radon cc --min C --show-complexity autorelease benchmarks testpool | grep .
	.venv-imports/bin/lint-imports --no-logo

daemons: $(VENV)/ready
	@$(BIN)/python -m testpool.daemons

$(VENV)/ready: pyproject.toml
	@python=$(FIND_PYTHON) && "$$python" -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint deploy/requirements.txt --editable '.[dev]'
	@touch $@

$(OLD_BINDINGS)/ready: pyproject.toml
	@python=$(FIND_PYTHON) && "$$python" -m venv $(OLD_BINDINGS)
	$(OLD_BINDINGS)/bin/pip install --quiet --disable-pip-version-check 'htcondor==24.0.*' --editable '.[dev]'
	@touch $@

# Apart, since it brings rich, which structlog would then import at every start of the tests and benchmarks.
.venv-imports/ready:
	@python=$(FIND_PYTHON) && "$$python" -m venv .venv-imports
	.venv-imports/bin/pip install --quiet --disable-pip-version-check import-linter
	@touch $@
