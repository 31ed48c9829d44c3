PYTHON ?= python3
BIN := .venv/bin
NOTEBOOK_OUTPUT ?= --inplace

.PHONY: demo test test-slow lint docs notebooks bench

demo: .venv/.installed
	$(BIN)/exactbayes linear notebooks/data/cars.csv "dist ~ speed" --seed 1

test: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not slow"

test-slow: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow

lint: .venv/.installed-dev .venv/typed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHONPATH=.venv/typed $(BIN)/lint-imports --no-cache
	MYPYPATH=.venv/typed $(BIN)/mypy -p exactbayes

docs: .venv/.installed-dev .venv/typed
	$(BIN)/mkdocs build --strict

notebooks: .venv/.installed-dev
	$(BIN)/jupyter nbconvert --to notebook --execute $(NOTEBOOK_OUTPUT) \
		--ExecutePreprocessor.record_timing=False notebooks/*.ipynb

bench: .venv/.installed-peers
	$(BIN)/python -m benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "exactbayes needs Python 3.12 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# mypy, import-linter and MkDocs cannot follow the editable install's import hook, so they get the installed layout as links.
.venv/typed: | $(BIN)/python
	mkdir -p $@/exactbayes
	ln -sf $(addprefix ../../../,models inference cli) $@/exactbayes/

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@ .venv/.installed
