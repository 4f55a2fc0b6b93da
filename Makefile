PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

# Each has a sandbox of its own. The tests mostly wait, so two cores carry more than one.
WORKERS ?= 3

.PHONY: demo test test-system lint bench soak

demo: $(INSTALLED)
	$(BIN)/vacate demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal -m "not system" $(ARGS)

test-system: $(INSTALLED)
	$(BIN)/pytest -m system $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(INSTALLED)
	$(BIN)/python -m tests.simulation --steps 1000000
	$(BIN)/python -m tests.faults --faults 200

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("vacate needs Python 3.11 or newer: try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@
