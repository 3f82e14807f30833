PYTHON ?= python3
BIN := .venv/bin
# One thread each: OpenMP's threads spin while they wait, and would starve the other workers.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-full test-gpu test-install test-torch lint setup

demo: setup
	$(BIN)/swin-backbone demo

test: setup
	$(PYTEST) -m 'not slow'

test-full: setup
	$(PYTEST)

# Needs no compiled mmcv. To use an environment of your own: make test-gpu GPU_PYTHON=python
GPU_PYTHON ?= $(BIN)/python
test-gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),.venv/gpu-peers)
	$(GPU_PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU")'
	$(GPU_PYTHON) -m pytest tests/backends --ignore tests/backends/triton/test_compile.py
	$(GPU_PYTHON) -m swin_backbone benchmark --compile timm ours
	$(GPU_PYTHON) -m swin_backbone benchmark --model L --window 12 --compile none --out work_dirs/benchmark-L

test-install:
	PYTHON='$(PYTHON)' tests/try_install.sh

# The backbone's tests on another torch: make test-torch TORCH=2.1.2
test-torch:
	PYTHON='$(PYTHON)' tests/try_torch.sh '$(TORCH)'

lint: .venv/packages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

setup: .venv/mmcv

.venv/packages: requirements.txt setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements.txt
	$(BIN)/pip install --no-deps --no-build-isolation -e .
	touch $@

.venv/mmcv: .venv/packages
	$(BIN)/swin-backbone setup
	touch $@

.venv/gpu-peers: .venv/packages
	$(BIN)/pip show -q mmcv || $(BIN)/pip install --no-deps mmcv-lite==2.1.0
	touch $@
