PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder
CONSOLE := $(BIN)/python controlplane/console/bundle.py

.PHONY: console demo test test-fast soak chaos fuzz lint bench reference messages lock

demo: .venv/.base console ## Run Duto with a real Kafka and PostgreSQL, and watch orders arrive
	@exec $(BIN)/duto demo

test: .venv/.dev console ## Run the tests, against real servers
	$(PYTEST) -m 'not soak'

test-fast: .venv/.dev ## Run the tests that start no server or other process
	env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal --no-servers -m 'not soak' -rfE

soak: .venv/.dev console ## Run the long scenarios of traffic, kills and restarts
	$(PYTEST) -m soak

chaos: .venv/.dev ## Run 240 random faults over five seeds; ARGS="7 --faults 10" for others
	$(BIN)/python -m tests.chaos $(ARGS)

fuzz: .venv/.dev ## Send far more bad input than `make test` does; SEED=N repeats a run
	$(BIN)/pytest tests/fuzz --hypothesis-profile long $(if $(SEED),--hypothesis-seed $(SEED)) $(ARGS)

lint: .venv/.dev ## Check style, types and the package layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m duto_controlplane.api > controlplane/console/openapi.json
	$(CONSOLE) run --silent types
	$(CONSOLE) run --silent check

console: .venv/.base ## Build the web console, if its sources have changed
	@$(CONSOLE)

bench: .venv/.dev ## Measure Duto beside its peers and bare baselines; ARGS=peers for the first alone
	PYTHONPATH=$(CURDIR)/tests/support/sqlserver/driver $(BIN)/python -m bench $(ARGS)

reference: .venv/.dev ## Write the reference pages of the nodes and the CLI from the source
	$(BIN)/python -m duto_controlplane.cli.reference docs

messages: .venv/.dev ## Write the message catalogue from the source
	$(BIN)/python i18n/extract.py

lock: ## Pin every dependency anew; needs uv
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate pyproject.toml -o constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Duto needs Python 3.11 or later: run make with PYTHON=path/to/python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Duto into .venv"
	@$(PIP) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Duto and its test tools into .venv"
	@$(PIP) --editable '.[dev]'
	@touch $@ .venv/.base
