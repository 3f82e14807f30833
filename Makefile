PYTHON ?= python3
BIN := .venv/bin
# One thread each: OpenMP's threads spin while they wait, and would starve the other workers.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile
CSRC := swin_backbone/backends/native/csrc
KERNELS := $(wildcard $(CSRC)/*.h $(CSRC)/*.cpp)
PACKAGE := setup.cfg setup.py tools/build_kernels.py $(KERNELS)
WARNINGS := -std=c++17 -Wall -Wextra -Werror
VECTORS := $(if $(filter x86_64,$(shell uname -m)),-mavx2 -mfma)
# uv is several times quicker. It does not read pip's settings, so pip serves those who need them.
# Given this package with the others, it compiles the kernels while it downloads torch.
install = $(BIN)/uv pip install --python $(BIN)/python --reinstall-package swin-backbone -r $(1) -e . \
	|| { $(BIN)/python -m ensurepip && $(BIN)/python -m pip install -r $(1) -e .; }
# uv compiles no bytecode. Without any, each process would spend seconds compiling torch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-full test-gpu test-install test-torch test-windows wheels lint setup

demo: .venv/demo-packages .venv/mmcv
	$(BIN)/swin-backbone demo

test: setup
	$(PYTEST) -m 'not slow'

test-full: setup wheels .venv/emulators
	$(PYTEST)

test-windows: setup wheels .venv/emulators
	$(BIN)/pytest tests/systems/test_windows.py

# Their compiler is zig's, which the usual set-up does without.
wheels: .venv/packages
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements-wheels.txt \
		|| $(BIN)/python -m pip install --quiet -r requirements-wheels.txt
	$(BIN)/python tools/build_wheels.py

# It installs nothing. To use an environment of your own: make test-gpu GPU_PYTHON=python
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))
test-gpu:
	$(GPU_PYTHON) -m tests.proof

test-install:
	PYTHON='$(PYTHON)' tests/try_install.sh

# The backbone's tests on another torch: make test-torch TORCH=2.1.2
test-torch:
	PYTHON='$(PYTHON)' tests/try_torch.sh '$(TORCH)'

lint: .venv/packages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(KERNELS)
	$(BIN)/clang-tidy --quiet $(CSRC)/kernels.cpp -- $(WARNINGS) $(VECTORS)
	$(CXX) -O3 -c -o /dev/null $(WARNINGS) $(VECTORS) $(CSRC)/kernels.cpp

setup: .venv/packages .venv/mmcv .venv/copies

# To give the environment a pip of its own first would take several seconds.
$(BIN)/uv:
	$(PYTHON) -m venv --without-pip .venv
	$(PYTHON) -m pip --python $(BIN)/python install --quiet uv \
		|| { $(BIN)/python -m ensurepip && $(BIN)/python -m pip install --quiet uv; }

.venv/demo-packages: requirements-demo.txt $(PACKAGE) | $(BIN)/uv
	$(call install,$<)
	touch $@

.venv/packages: requirements.txt requirements-demo.txt $(PACKAGE) | $(BIN)/uv
	$(call install,$<)
	touch .venv/demo-packages $@

.venv/copies: requirements-copies.txt | .venv/packages
	rm -rf $@
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --target $@ -r $<

# While `setup` compiles torch's bytecode, another core compiles that of the other large imports.
.venv/mmcv: requirements-demo.txt | .venv/demo-packages
	$(BIN)/python -c 'import sympy, scipy.optimize, scipy.signal, matplotlib.pyplot' & \
		$(BIN)/swin-backbone setup --no-check && wait
	touch $@

# Wine and qemu, from Debian's packages. Their Pythons come through micromamba.
EMULATORS := wine wine64 qemu-user g++-aarch64-linux-gnu
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
.venv/emulators: | $(BIN)/uv
	@command -v micromamba >/dev/null || { echo 'These tests need micromamba on the path'; false; }
	dpkg -s $(EMULATORS) >/dev/null 2>&1 || { $(AS_ROOT) apt-get update \
		&& $(AS_ROOT) apt-get install -y --no-install-recommends $(EMULATORS); }
	touch $@
