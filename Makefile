# Every target installs what it needs into .venv. Set PYTHON to choose the interpreter.
BIN := .venv/bin
RUNTIME := .venv/.runtime-installed
DEV := .venv/.dev-installed
PEERS ?= ../shared/peers
PEERS_INSTALLED ?= .venv/peers
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PROTOC := PATH="$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -I protos protos/flowkeel/v1/*.proto
generate_into = $(PROTOC) --python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) \
	&& $(BIN)/python tools/generate_blocking.py $(1)

.PHONY: help install demo test test-upgrade test-nats test-deploy test-consumers servers nats-versions lint format gen gen-check conformance chaos simulate bench bench-wide bench-isolation constraints

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-15s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(RUNTIME) ## Install Flowkeel into .venv

demo: $(RUNTIME) ## Run an order that ships, then one that fails and is undone
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/order/demo.sh

test: $(DEV) servers ## Run the tests; ARGS goes to pytest
	$(BIN)/python -m pytest $(ARGS)

test-upgrade: $(DEV) servers ## Upgrade a loaded cluster from the last release, which git's history must hold
	@sh tests/upgrade/install-release.sh
	$(BIN)/python -m pytest tests/upgrade/*_cases.py $(ARGS)

test-nats: $(DEV) nats-versions ## Test the bus on clusters of newer NATS versions; needs Debian
	NATS_VERSIONS="2.10 current" $(BIN)/python -m pytest tests/bus/test_cluster.py $(ARGS)

test-deploy: $(DEV) servers ## Test the Helm chart, compose file and backups; needs micromamba
	@sh tools/install-conda.sh kubernetes kubernetes-helm=4 kubernetes-client=1.34 kubernetes-server=1.34 etcd=3
	$(BIN)/python -m pytest tests/deploy $(ARGS)

test-consumers: $(DEV) servers ## Test the Node and grpcurl examples, alerts and AsyncAPI; needs micromamba
	@sh tools/install-conda.sh consumers grpcurl prometheus nodejs=22
	@for folder in examples/node tests/consumers; do PATH="$(CURDIR)/.venv/consumers/bin:$$PATH" \
		npm install --prefix $$folder --silent --no-package-lock --no-audit --no-fund --ignore-scripts || exit; done
	$(BIN)/python -m pytest tests/consumers $(ARGS)

servers:
	@sh tools/install-servers.sh

nats-versions:
	@sh tools/install-nats.sh trixie forky

lint: $(DEV) gen-check ## Check style, types, layers, protos and gen/
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos

format: $(DEV) ## Format the code and sort its imports
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

gen: $(DEV) ## Generate gen/ from protos/
	$(call generate_into,gen)

gen-check: $(DEV)
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(call generate_into,"$$fresh") && \
		{ diff -rq -x __pycache__ gen "$$fresh" || { echo "gen/ is stale: run make gen" >&2; exit 1; }; }

conformance: $(DEV) ## Run the public conformance cases in FIXTURES=DIR
	@test -d "$(FIXTURES)" || { echo "expected a folder of cases: make conformance FIXTURES=DIR" >&2; exit 2; }
	FIXTURES="$$(cd "$(FIXTURES)" && pwd)" $(BIN)/python -m pytest tests/conformance/*_cases.py $(ARGS)

simulate: $(DEV) ## Run the deterministic simulation; ARGS as in --seeds 10000
	$(BIN)/python -m tests.simulation $(ARGS)

chaos: $(DEV) servers ## Kill, freeze, restart and partition everything under load; ARGS as in --runs 5000 --faults 10
	$(BIN)/python -m tests.chaos $(ARGS)

bench: $(DEV) servers ## Time the headline workloads, beside the peers whose drivers are in PEERS=DIR
	@if [ -d "$(PEERS)" ] && [ ! -f $(PEERS_INSTALLED)/env.sh ]; then $(PIP) uv && \
		PATH="$(CURDIR)/$(BIN):$$PATH" bash "$(PEERS)/setup.sh" $(PEERS_INSTALLED) restate dbos; fi
	$(BIN)/python -m benchmarks.compare "$(PEERS)" $(PEERS_INSTALLED) $(ARGS)

bench-wide: $(DEV) servers ## Time other shapes, interfaces and deployments
	$(BIN)/python -m benchmarks.wide $(ARGS)

bench-isolation: $(DEV) servers ## Time small runs beside another tenant's large ones
	$(BIN)/python -m benchmarks.isolation $(ARGS)

constraints: $(DEV) ## Pin constraints.txt to what is installed
	$(BIN)/python tools/pin.py > constraints.txt

$(BIN)/pip:
	@PYTHON="$(PYTHON)" sh tools/make-venv.sh

$(RUNTIME): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Flowkeel into .venv"
	@$(PIP) --editable .
	@$(BIN)/python -m compileall -q services gen
	@touch $@

$(DEV): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Flowkeel and its development tools into .venv"
	@$(PIP) --editable '.[dev]'
	@$(BIN)/python -m compileall -q services gen
	@touch $@ $(RUNTIME)
