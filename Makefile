# Needs only Python 3.11+ and make. Each target builds the environments that it uses.
PYTHON ?= python3
VENVS := .venvs
UV := $(VENVS)/uv/bin/uv
BIN := $(VENVS)/default/bin
PINS := tests/environments

.PHONY: demo test test-frameworks test-lowest lint test-stack rig dashboards

demo: $(VENVS)/default/.ready
	@$(BIN)/wakeline demo $(ARGS)

test: $(VENVS)/default/.ready
	$(BIN)/pytest -q -n auto $(ARGS)

# One scenario, and the gates, on every framework.
test-frameworks: $(VENVS)/frameworks/.ready
	$(VENVS)/frameworks/bin/pytest -q tests/frameworks $(ARGS)

# Old clients refuse some fields of the recorded Gemini and Bedrock requests, and never send them.
test-lowest: $(VENVS)/lowest/.ready
	$(VENVS)/lowest/bin/pytest -q -k "not (recorded_exchange and (gemini or bedrock))" \
		tests/providers $(ARGS)
	$(VENVS)/lowest/bin/pytest -q tests/frameworks/test_litellm.py $(ARGS)

lint: $(VENVS)/default/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src tests/typing/api.py
	$(BIN)/lint-imports

# Real servers and a real model. The first run builds them, into ~/.cache/wakeline.
test-stack: $(VENVS)/default/.ready rig
	$(BIN)/pytest -q --timeout 300 tests/stack $(ARGS)

rig:
	@tests/stack/rig/install.sh

dashboards: $(VENVS)/default/.ready
	$(BIN)/python grafana-dashboards/generator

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
