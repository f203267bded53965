PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo demo-loop test lint bench check-deploy

# Installed again only when what it is made from changes.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "clickrate needs Python 3.11 or newer: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[train,dev]'
	touch $@

install: .venv/installed

demo: install
	$(BIN)/clickrate demo

demo-loop: install
	$(BIN)/clickrate demo --loop

test: install
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: install
	$(BIN)/python benchmarks/race.py $(RACE)

check-deploy: install
	$(BIN)/python service/deploy/check.py $(CHECK)
