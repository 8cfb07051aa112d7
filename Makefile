PYTHON ?= python3
VENV ?= .venv
PINS ?=  # such as jax==0.10.2
BIN := $(VENV)/bin
SOURCES := ir dialects parser printer runtime passes frontend advice editor cli

.PHONY: demo install test lint typed-tree docs bench clean

demo: $(VENV)/.installed
	$(BIN)/meshir-opt samples/mlp.mlir --sdy-propagation-pipeline

install: $(VENV)/.installed-dev

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.installed-dev typed-tree
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --strict -p meshir
	cd build/typed && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --strict ../../benchmarks/*.py ../../docs/*.py

docs: $(VENV)/.installed
	$(BIN)/python docs/generate.py docs

bench: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/run.py

# mypy cannot follow the package-dir mapping, so it reads the folders through links.
typed-tree:
	@rm -rf build/typed/meshir && mkdir -p build/typed/meshir
	@for path in $(SOURCES) api/*.py api/*.pyi api/py.typed; do ln -s ../../../$$path build/typed/meshir/; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@$(BIN)/python -m compileall -q api $(SOURCES)
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]" $(PINS)
	@$(BIN)/python -m compileall -q api $(SOURCES)
	@touch $@ $(VENV)/.installed

clean:
	rm -rf build dist *.egg-info $(VENV)
