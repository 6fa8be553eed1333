SHELL := bash
PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
OLDEST_VENV ?= $(VENV)/oldest
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: install demo test test-quick test-oldest test-slow lint check-wheel

install: $(READY)

$(READY): pyproject.toml $(CONSTRAINTS)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c $(CONSTRAINTS) -e '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/harness bench demo --search

test: $(READY)
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadfile $(TESTS)

test-quick: $(READY)
	$(BIN)/pytest tests/*.py tests/config tests/data/test_tables.py tests/storage/test_{keys,sources}.py \
		tests/plugins/test_{metrics,samplers,heads,components}.py

test-oldest:
	$(MAKE) test VENV=$(OLDEST_VENV) CONSTRAINTS=constraints-oldest.txt

test-slow: $(READY)
	$(BIN)/pytest -m slow -s --timeout 0

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

check-wheel: $(READY)
	PYTHON=$(BIN)/python bash .ci/check-wheel
