PYTHON ?= python3
VENV ?= .venv
TESTS ?= --numprocesses 2 --dist loadfile
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test soak test-browsers test-versions check diagrams constraints

run: $(VENV)/.run  ## The demo, on a real model
	@$(BIN)/python scripts/run_demo.py

test: $(VENV)/.dev  ## The tests, those against a real Ollama and Postgres included
	$(BIN)/python -m pytest $(TESTS)

soak: $(VENV)/.dev  ## Short runs of both soaks: kills, races, steers and stops
	$(BIN)/python -m pytest benchmarks/test_soak.py

test-browsers: $(VENV)/.dev  ## The page of a run, in Firefox and WebKit
	$(INSTALL) --group browsers
	xvfb-run --auto-servernum $(BIN)/python -m pytest tests/diagrams/other_browsers.py

test-versions: $(VENV)/.dev  ## The tests on the lowest versions that we allow, then on the newest
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/python scripts/floors.py > $(VENV)/lowest.txt
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/lowest
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --constraint $(VENV)/lowest.txt \
		--editable ".[all]" --group dev
	$(VENV)/lowest/bin/python -m pytest $(TESTS)
	$(BIN)/python scripts/newest_python.py $(VENV)/newest
	$(VENV)/newest/bin/python -m pytest $(TESTS)

check: $(VENV)/.dev  ## Lint, format, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

diagrams: $(VENV)/.dev  ## The pictures in diagrams/pictures
	$(BIN)/python scripts/make_diagrams.py

constraints: $(VENV)/.dev  ## Pin what is installed now
	$(BIN)/python -m pip list --format freeze --exclude glassloop --exclude pip \
		--exclude setuptools > constraints.txt

$(VENV)/.pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"glassloop needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	@touch $@

$(VENV)/.run: $(VENV)/.pip pyproject.toml constraints.txt
	$(INSTALL) --editable ".[draw]" --group bootstrap
	@touch $@

$(VENV)/.dev: $(VENV)/.pip pyproject.toml constraints.txt
	$(INSTALL) --editable ".[all]" --group dev
	@touch $@ $(VENV)/.run
