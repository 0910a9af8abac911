# Builds the kernels into one shared library. Run with -j to compile the files in parallel.
#
#   ARCHS="80 90"   architectures, or "all"; by default the local GPUs', or NO_GPU_ARCHS where there is none
#   NVCC=path       the compiler; by default from PATH, CUDA_HOME or /usr/local/cuda
#   NVCCFLAGS=...   more flags for it
#   BUILD, OUTPUT   where the objects and the library go

# Code for sm_80 also runs on 86 and 89.
PORTABLE_ARCHS := 75 80 90 100 120
NO_GPU_ARCHS ?= $(PORTABLE_ARCHS)
BUILD ?= ../build/kernels
OUTPUT ?= ../pyquagga/cuda/libquagga.so
ifeq ($(origin NVCC),undefined)
NVCC := $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc))
endif

# pyquagga/cuda/_library.py computes the same digest to detect a stale library.
SOURCES := $(sort Makefile $(wildcard *.cu *.cuh *.h */*.cu */*.cuh */*.h))
DIGEST := $(shell sha256sum $(SOURCES) | sha256sum | cut -c-64)

.PHONY: all digest clean
.DELETE_ON_ERROR:

ifeq ($(NVCC),)

all:
	@echo "nvcc was not found, so the CUDA kernels are not built and pyquagga will run on the CPU only."
	@echo "For the GPU, install a CUDA 12 or 13 toolkit and build again."

else

KNOWN := $(filter-out 5% 6% 70 72,$(patsubst compute_%,%,$(shell $(NVCC) --list-gpu-arch)))
LOCAL := $(subst .,,$(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null))
WANTED := $(or $(ARCHS:all=$(PORTABLE_ARCHS)),$(filter $(KNOWN),$(LOCAL)),$(if $(LOCAL),$(PORTABLE_ARCHS),$(NO_GPU_ARCHS)))
TARGETS := $(shell printf '%s\n' $(filter $(KNOWN),$(WANTED)) | sort -nu)
ifeq ($(TARGETS),)
$(error $(NVCC) can build for none of "$(WANTED)"; choose ARCHS from: $(KNOWN))
endif

# PTX for the newest architecture lets the driver compile for GPUs that came later.
GENCODE := $(foreach arch,$(TARGETS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
           -gencode arch=compute_$(lastword $(TARGETS)),code=compute_$(lastword $(TARGETS))
FLAGS := -O3 -std=c++17 -I. -lineinfo -Xfatbin -compress-all -Xcompiler -fPIC,-fvisibility=hidden $(GENCODE) $(NVCCFLAGS)
# The runtime is linked in and kept private, so it cannot clash with a libcudart in the same process.
# NVIDIA's wheels keep it in lib, where their nvcc does not look.
LINK_FLAGS := -shared -cudart static -Xlinker --exclude-libs,ALL -Xlinker --no-undefined \
              -L$(dir $(shell command -v $(NVCC)))../lib $(GENCODE)

# Timestamps do not survive copying a tree, so each product is named after a hash of all that goes into
# it, and is up to date exactly when it exists.
COMPILER := $(shell { $(NVCC) --version; echo $(FLAGS); } | sha256sum | cut -c-16)
PRODUCTS := $(BUILD)/$(COMPILER)
hash = $(shell sha256sum $1 | sha256sum | cut -c-16)
# Includes name their header from this folder.
included = $(wildcard $(shell sed -n 's/^ *. *include *"\([^"]*\)".*/\1/p' $1))
with_headers = $(if $(filter-out $1,$(call included,$1)),$(call with_headers,$(sort $1 $(call included,$1))),$1)

KERNELS := $(filter-out library,$(basename $(filter %.cu,$(SOURCES))))
OBJECTS := $(foreach name,$(KERNELS),$(PRODUCTS)/$(name).$(call hash,$(call with_headers,$(name).cu)).o)
IDENTITY := $(PRODUCTS)/library.$(call hash,$(SOURCES)).o
LINKED := $(IDENTITY:.o=.so)

# Renaming, unlike overwriting, does not disturb a process that has the old library loaded.
all: $(LINKED)
	@cmp -s $< "$(OUTPUT)" || { cp $< "$(OUTPUT).new" && mv "$(OUTPUT).new" "$(OUTPUT)"; }
	@echo "The kernels are built for $(addprefix sm_,$(TARGETS))."

$(LINKED): $(IDENTITY) $(OBJECTS)
	@rm -f $(PRODUCTS)/library.*.so
	@$(NVCC) $(LINK_FLAGS) $^ -o $@

$(IDENTITY): FLAGS += -DQUAGGA_SOURCE_DIGEST='"$(DIGEST)"' -DQUAGGA_ARCHITECTURES='"$(TARGETS)"'

# Hopper's wgmma exists only in a target of its own, whose code runs on every sm_90 GPU.
SM_90 := arch=compute_90,code=sm_90
SM_90A := arch=compute_90a,code=sm_90a
$(PRODUCTS)/products/%.o $(PRODUCTS)/recurrent/pipelined.%.o: FLAGS := $(patsubst $(SM_90),$(SM_90A),$(FLAGS))

$(PRODUCTS)/%.o:
	@echo "nvcc $(basename $*).cu"
	@mkdir -p $(@D) && rm -f $(PRODUCTS)/$(basename $*).*.o
	@$(NVCC) $(FLAGS) -c $(basename $*).cu -o $@

endif

digest:
	@echo $(DIGEST)

clean:
	rm -rf $(BUILD) "$(OUTPUT)"
