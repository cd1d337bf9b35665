PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

DEVICE ?= gpu
DATA ?=
CUDA_VENV ?= .venv-cuda

.PHONY: demo test lint device gpu-compile install

demo: install
	$(BIN)/gmh demo

# SLOW=1 adds the tests that train end to end, compile whole updates or start a process.
test: install
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal $(if $(SLOW),,-m "not slow")

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy gmh_jax launch data_prep
	$(BIN)/lint-imports

# Tests and benchmarks on this machine's GPU, in under 8 minutes. DATA is a directory of benchmarks.
device: install
	$(BIN)/python -c "import jax; print(jax.devices('$(DEVICE)'))"
	$(BIN)/python launch/device_job.py --tests=$(DEVICE:cpu=accelerator) $(DATA:%=--data_root=%)

# Compiles every model for an H100, which needs the CUDA wheels but no GPU.
gpu-compile: $(CUDA_VENV)/.cuda
	$(CUDA_VENV)/bin/python launch/compile_for_gpu.py $(DATA:%=--data_root=%)

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

$(VENV)/.lint: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet -e ".[lint]"
	touch $@

$(CUDA_VENV)/.cuda: pyproject.toml
	$(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/python -m pip install --quiet -e ".[cuda]"
	touch $@
