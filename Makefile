PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup test pytest test-simulated test-gpu test-oldest lint demo bench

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

test: pytest lint test-simulated

pytest: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-simulated: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/on_device

DEVICE ?= cuda
test-gpu: setup
	HF_HUB_OFFLINE=1 $(BIN)/pytest tests/on_device --device $(DEVICE)
	HF_HUB_OFFLINE=1 $(BIN)/python -m benchmarks.device $(DEVICE)

.venv-oldest/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	$(PYTHON) scripts/oldest.py > .venv-oldest/constraints.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/constraints.txt --editable ".[all,dev]"
	touch $@

test-oldest: .venv-oldest/.installed
	$(MAKE) BIN=.venv-oldest/bin --assume-old=setup pytest test-simulated

demo: setup
	$(BIN)/posbias retrieve --trials 24 --influence-trials 0 --out results/demo --overwrite

bench: setup
	$(BIN)/python -m benchmarks $(ONLY)
