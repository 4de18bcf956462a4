# Each target sets up what it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet
ARGS ?=

# Imports take several times as long where bytecode may not be kept.
export PYTHONDONTWRITEBYTECODE :=

.PHONY: demo test lint fuzz bench scaling clean
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-core
	@$(BIN)/python examples/lynx_hare.py

test: lint
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: $(VENV)/has-dev
	PYTHONPATH=tests $(BIN)/python -m fuzzing $(ARGS)

bench: $(VENV)/has-bench
	@$(BIN)/python -m benchmarks $(ARGS)

scaling: $(VENV)/has-bench
	@$(BIN)/python -m benchmarks.scaling $(ARGS)

clean:
	rm -rf $(VENV) .mypy_cache .ruff_cache .pytest_cache .import_linter_cache

$(VENV)/has-python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Croton needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/has-core: pyproject.toml | $(VENV)/has-python
	$(INSTALL) --editable .
	@touch $@

# The package with one of its extras.
$(VENV)/has-%: pyproject.toml | $(VENV)/has-python
	$(INSTALL) --editable ".[$*]"
	@touch $@
