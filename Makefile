# make         build the CUDA kernels (cuda_src/Makefile lists the variables, such as ARCHS)
# make demo    train a language model on TEXT=file, by default Python's language reference, and sample it
# make test    run the tests; ARGS="-k lstm" goes to pytest
# make test-oldest
#              the same, with every dependency at its declared floor; BASE_PYTHON must be Python 3.10
# make lint    run ruff, mypy and import-linter
# make wheel   build a wheel for all GPUs, and an sdist, into dist/; NVCC must be CUDA 12's
# make clean   remove what was built, but neither .venv nor trained models
#
# demo, test, lint and wheel install into .venv. With PYTHON=/path/to/python they use that interpreter and
# its packages instead, and need no network.

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
BASE_PYTHON ?= python3
TEXT ?= build/python-reference.txt
# About a minute on two cores. On a GPU the command's own default is used.
CPU_STEPS ?= 900
# A new folder each time, since a new run never overwrites a model.
DEMO_DIR := runs/demo-$(shell date +%Y%m%d-%H%M%S)

ifeq ($(PYTHON),)
override PYTHON := .venv/bin/python
FOR_DEMO := .venv/.installed
FOR_TEST := .venv/.installed-test
FOR_LINT := .venv/.installed-dev
endif

ON_GPU = $(PYTHON) -c 'import pyquagga, sys; sys.exit(pyquagga.processor_type != "gpu")' 2>/dev/null

# A Jetson may have no nvidia-smi.
HAS_GPU := $(shell nvidia-smi --list-gpus 2>/dev/null | grep ^GPU)$(wildcard /dev/nvidia[0-9]* /dev/nvhost-gpu /dev/nvgpu)

.PHONY: kernels demo test test-oldest lint wheel clean
.DELETE_ON_ERROR:

# With no GPU the tests only load the kernels, so one architecture saves minutes.
test: export NO_GPU_ARCHS := 80

kernels:
	@$(MAKE) --no-print-directory -C cuda_src $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

demo: $(if $(HAS_GPU),kernels) $(FOR_DEMO) $(filter build/python-reference.txt,$(TEXT))
	$(PYTHON) -m pyquagga train lm "$(TEXT)" --out $(DEMO_DIR) $(shell $(ON_GPU) || echo --steps $(CPU_STEPS))
	$(PYTHON) -m pyquagga sample $(DEMO_DIR)

test: kernels $(FOR_TEST)
	$(PYTHON) -m pytest $(ARGS)

test-oldest: pyproject.toml
	$(BASE_PYTHON) -m venv build/oldest
	grep -oE '"[a-z0-9-]+>=[0-9.]+' $< | tr -d '"' | sed 's/>=/==/' | sort -u > build/oldest/floors.txt
	NVCC= build/oldest/bin/python -m pip install --quiet --constraint build/oldest/floors.txt --editable '.[test]'
	build/oldest/bin/python -m pytest $(ARGS)

lint: $(FOR_LINT)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command as lint; lint()' --no-cache

# Kernels from CUDA 12 run under the drivers of 12 and 13 alike; those from 13 need driver 580.
# setuptools never empties build/lib, so files that have left the source would stay in the wheel.
wheel: $(FOR_LINT)
	@$(or $(NVCC),nvcc) --version | grep -q 'release 12\.' || { echo "Set NVCC to the nvcc of CUDA 12." >&2; exit 1; }
	rm -rf build/lib build/lib.*
	ARCHS="$(or $(ARCHS),all)" NVCC="$(or $(NVCC),nvcc)" $(PYTHON) -m build --no-isolation --sdist --wheel

clean:
	rm -rf build dist *.egg-info pyquagga/cuda/libquagga.so .hypothesis .mypy_cache .pytest_cache .ruff_cache
	find . -name .venv -prune -o -name __pycache__ -prune -exec rm -rf {} +

build/python-reference.txt: | $(FOR_DEMO)
	@mkdir -p build
	$(PYTHON) -X utf8 -c 'from pydoc_data.topics import topics; print(*topics.values(), sep="\n")' > $@

.venv/bin/pip:
	$(BASE_PYTHON) -m venv .venv

# With no NVCC, installing leaves the kernels to the targets that need them.
.venv/.installed: pyproject.toml | .venv/bin/pip
	NVCC= $(PYTHON) -m pip install --quiet --editable .
	@touch $@

.venv/.installed-%: pyproject.toml | .venv/.installed
	NVCC= $(PYTHON) -m pip install --quiet --editable '.[$*]'
	@touch $@
