# Each target sets up what it needs. For another Python: make test PYTHON=python3.9 VENV=.venv39
export PYTHON ?= python3
export VENV ?= .venv
RUN = $(VENV)/bin/python
# One worker more than there are cores, since many tests wait for a time limit or a download.
PYTEST = $(RUN) -m pytest -n $$(($$(nproc) + 1)) --dist worksteal

.PHONY: demo test test-oldest test-real bench lint setup setup-real

demo: setup
	$(RUN) examples/demo.py

test: setup
	$(PYTEST) -m "not real"

test-oldest:
	$(MAKE) test PYTHON="$$(bash scripts/python39)" VENV=.venv39

test-real: setup-real
	$(PYTEST) -m real

bench:
	@bash scripts/setup bench
	$(RUN) benchmarks/run.py $(ONLY)

lint: setup
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(VENV)/bin/lint-imports --no-cache

setup:
	@bash scripts/setup

setup-real:
	@bash scripts/setup real
