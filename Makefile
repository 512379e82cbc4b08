PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup test pytest lint demo bench

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint pytest

pytest: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

demo: setup
	$(BIN)/posbias profile distilbert/distilgpt2 --prompts 64 --out results/demo --overwrite

bench: setup
	$(BIN)/python -m benchmarks $(ONLY)
