# Needs only Python 3.11+ and make. Each target builds the environments that it uses.
PYTHON ?= python3
VENVS := .venvs
UV := $(VENVS)/uv/bin/uv
BIN := $(VENVS)/default/bin
PINS := tests/environments
# One more than there are cores, since many tests wait for a timer or a process.
WORKERS = $(shell $(PYTHON) -c 'import os; print(os.cpu_count() + 1)')
NEWEST_PYTHON := 3.15
NEWEST := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/wakeline/python-$(NEWEST_PYTHON)

.PHONY: test-oldest-sdk test-newest-python test-package
.PHONY: demo serve test test-frameworks test-lowest lint test-stack rig dashboards

demo: $(VENVS)/default/.ready
	@$(BIN)/wakeline demo $(ARGS)

serve: $(VENVS)/default/.ready
	@$(BIN)/wakeline serve $(ARGS)

# Many tests start a process, and without bytecode each would compile the package again.
test: $(VENVS)/default/.ready
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n $(WORKERS) $(ARGS)

# One scenario, and the gates, on every framework.
test-frameworks: $(VENVS)/frameworks/.ready $(VENVS)/instrumentors/.ready \
		$(VENVS)/plugins/.ready $(VENVS)/crewai/.ready $(VENVS)/clients/.ready
	$(VENVS)/frameworks/bin/pytest -q -n auto tests/frameworks $(ARGS)
	$(VENVS)/plugins/bin/pytest -q -n auto tests/frameworks $(ARGS)
	$(VENVS)/crewai/bin/pytest -q -n auto tests/frameworks $(ARGS)
	$(VENVS)/instrumentors/bin/pytest -q tests/instrumentors tests/frameworks/test_mcp.py $(ARGS)
	$(VENVS)/clients/bin/pytest -q tests/clients $(ARGS)

# Old clients refuse some fields of the recorded Gemini and Bedrock requests, and never send them.
test-lowest: $(VENVS)/lowest/.ready $(VENVS)/lowest-langchain/.ready
	$(VENVS)/lowest/bin/pytest -q -k "not (recorded_exchange and (gemini or bedrock))" \
		tests/providers $(ARGS)
	$(VENVS)/lowest/bin/pytest -q tests/frameworks/test_litellm.py $(ARGS)
	$(VENVS)/lowest-langchain/bin/pytest -q -k "langchain or langgraph" tests/frameworks/test_lang*.py \
		tests/frameworks/test_conformance.py tests/frameworks/test_gates.py $(ARGS)

# The folders whose tests reach the SDK's spans, metrics, logs or exporters.
SDK_TESTS := adoption bootstrap content events export metrics pipeline tracing
test-oldest-sdk: $(VENVS)/oldest-sdk/.ready
	$(VENVS)/oldest-sdk/bin/python -m compileall -q src
	$(VENVS)/oldest-sdk/bin/pytest -q -n auto $(SDK_TESTS:%=tests/%) $(ARGS)

test-newest-python: $(VENVS)/newest-python/.ready
	$(VENVS)/newest-python/bin/python -m compileall -q src
	$(VENVS)/newest-python/bin/pytest -q -n $(WORKERS) $(ARGS)

# A wheel, the guides, an install from git, and the check of the public API itself.
test-package: $(VENVS)/default/.ready
	$(BIN)/pytest -q --timeout 600 tests/package $(ARGS)

lint: $(VENVS)/default/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src tests/typing/api.py
	$(BIN)/lint-imports --no-logo
	$(BIN)/python .ci/check_api.py

# The web app in Chromium, on SQLite and on PostgreSQL.
.PHONY: test-browser
test-browser: $(VENVS)/browser/.ready
	@tests/stack/rig/install.sh debian
	$(VENVS)/browser/bin/pytest -q tests/browser $(ARGS)

# Real servers and a real model. The first run builds them, into ~/.cache/wakeline.
test-stack: $(VENVS)/default/.ready $(VENVS)/frameworks/.ready $(VENVS)/job-queues/.ready rig
	$(BIN)/pytest -q --timeout 300 tests/stack $(ARGS)
	$(VENVS)/frameworks/bin/pytest -q --timeout 300 tests/stack/frameworks $(ARGS)
	$(VENVS)/job-queues/bin/pytest -q --timeout 300 tests/stack/job_queues $(ARGS)

.PHONY: bench
PEERS := official openllmetry openinference langfuse release
bench: $(VENVS)/default/.ready $(PEERS:%=$(VENVS)/peer-%/.ready)
	@$(BIN)/python benchmarks/overhead $(ARGS)

rig:
	@tests/stack/rig/install.sh

dashboards: $(VENVS)/default/.ready
	$(BIN)/python grafana-dashboards/generator

$(UV):
	$(PYTHON) -m venv $(VENVS)/uv
	$(VENVS)/uv/bin/pip install --quiet --disable-pip-version-check uv

# Builds the target's environment from the pins in its first prerequisite, with the given Python.
define build-environment
	$(UV) venv --quiet --allow-existing --python $(1) $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) -r $< -e .
	@touch $@
endef

$(VENVS)/%/.ready: $(PINS)/%.txt pyproject.toml | $(UV)
	$(call build-environment,$(PYTHON))

$(VENVS)/newest-python/.ready: $(PINS)/default.txt pyproject.toml | $(UV) $(NEWEST)
	$(call build-environment,$(NEWEST)/bin/python)

# The peers that `make bench` measures. Each has an environment without wakeline.
$(VENVS)/peer-%/.ready: $(PINS)/peer-%.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) -r $<
	@touch $@

$(VENVS)/peer-release/.ready: $(PINS)/default.txt .ci/api-baseline | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) -r $< \
		"git+file://$(CURDIR)@$(shell cat .ci/api-baseline)"
	@touch $@

$(NEWEST):
	micromamba create -qy -p $@ -c conda-forge python=$(NEWEST_PYTHON)

# `make pin-default` resolves tests/environments/default.in again.
pin-%: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		$(if $(filter peer-%,$*),,pyproject.toml) $(PINS)/$*.in -o $(PINS)/$*.txt
