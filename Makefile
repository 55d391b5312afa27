RECENT := import sys; assert sys.version_info >= (3, 14); print(sys.executable)
# 3.14 first, since cvxpy has no build for 3.15. In this folder pyenv may offer only what
# .python-version names, so look from outside it too.
PYTHON ?= $(or $(shell for folder in . /; do for name in python3.14 python3.15 python3; do \
	(cd $$folder && $$name -c '$(RECENT)') 2>/dev/null && exit; done; done), \
	$(error fedfit needs Python 3.14 or later. Put it on the PATH, or give PYTHON=FILE))
BIN := .venv/bin
INSTALL := -m pip install --quiet --only-binary :all:
EVERYTHING := --editable ".[postgres,dask,experiments]" --group dev

.PHONY: demo test test-all lint docs benchmark constraints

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

docs: .venv/product
	$(BIN)/python docs/generate.py

benchmark: .venv/tools .venv-peers/peers
	$(BIN)/python -m benchmarks $(ONLY)

# Pins the latest releases that fit together. Run it on 3.14, which has them all.
constraints:
	"$(PYTHON)" -m venv --clear .venv-latest
	.venv-latest/bin/python $(INSTALL) --only-final :all: $(EVERYTHING)
	.venv-latest/bin/python -m pip freeze --exclude-editable > constraints.txt
	rm -r .venv-latest

.venv/product: pyproject.toml constraints.txt
	$(BIN)/python -c '$(RECENT)' >/dev/null 2>&1 || "$(PYTHON)" -m venv --clear .venv
	$(BIN)/python $(INSTALL) --constraint constraints.txt --editable .
	touch $@

.venv/tools: .venv/product
	$(BIN)/python $(INSTALL) --constraint constraints.txt $(EVERYTHING)
	touch $@

# The peers pin other versions of libraries that fedfit uses, so they live apart.
.venv-peers/peers: pyproject.toml
	"$(PYTHON)" -m venv --clear .venv-peers
	.venv-peers/bin/python $(INSTALL) --group peers
	touch $@
