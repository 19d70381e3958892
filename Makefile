# Needs only Python 3.11+ and make. Each target builds the environments that it uses.
PYTHON ?= python3
VENVS := .venvs
UV := $(VENVS)/uv/bin/uv
BIN := $(VENVS)/default/bin
PINS := tests/environments

.PHONY: demo test lint test-stack

demo: $(VENVS)/default/.ready
	@$(BIN)/wakeline demo $(ARGS)

test: $(VENVS)/default/.ready
	$(BIN)/pytest -q -n auto $(ARGS)

lint: $(VENVS)/default/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(UV):
	$(PYTHON) -m venv $(VENVS)/uv
	$(VENVS)/uv/bin/pip install --quiet --disable-pip-version-check uv

$(VENVS)/%/.ready: $(PINS)/%.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(VENVS)/$*
	$(UV) pip install --quiet --compile-bytecode --python $(VENVS)/$* -r $< -e .
	@touch $@

# `make pin-default` resolves tests/environments/default.in again.
pin-%: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml $(PINS)/$*.in -o $(PINS)/$*.txt
