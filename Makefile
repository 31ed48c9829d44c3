PYTHON ?= python3
BIN := .venv/bin
NOTEBOOK_OUTPUT ?= --inplace

.PHONY: demo test test-slow lint notebooks bench

demo: .venv/.installed
	$(BIN)/exactbayes linear notebooks/data/cars.csv "dist ~ speed" --seed 1

test: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not slow"

test-slow: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow

# mypy and import-linter cannot follow the editable install's import hook, so they get the installed layout as links.
lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .venv/typed/exactbayes
	ln -sf $(addprefix ../../../,models inference cli) .venv/typed/exactbayes/
	PYTHONPATH=.venv/typed $(BIN)/lint-imports --no-cache
	MYPYPATH=.venv/typed $(BIN)/mypy -p exactbayes

notebooks: .venv/.installed-dev
	$(BIN)/jupyter nbconvert --to notebook --execute $(NOTEBOOK_OUTPUT) \
		--ExecutePreprocessor.record_timing=False notebooks/*.ipynb

bench: .venv/.installed-peers
	$(BIN)/python -m benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "exactbayes needs Python 3.12 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@ .venv/.installed
