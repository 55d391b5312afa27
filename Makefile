PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-all lint benchmark

demo: .venv/product
	$(BIN)/fedfit demo

test: .venv/tools
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-all: .venv/tools
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/tools .venv-peers/peers
	$(BIN)/python -m benchmarks $(ONLY)

.venv/product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --editable .
	touch $@

# Dependency groups need pip 25.1.
.venv/tools: .venv/product
	$(BIN)/python $(INSTALL) "pip>=25.1"
	$(BIN)/python $(INSTALL) --editable ".[postgres,dask,experiments]" --group dev
	touch $@

# The peers pin other versions of libraries that fedfit uses, so they live apart.
.venv-peers/peers: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet "pip>=25.1"
	.venv-peers/bin/python -m pip install --quiet --group peers
	touch $@
