"""The CUDA layer. Its public part is the two raw bindings."""

import sys

from pyquagga import cublas, cudart

__all__ = ["cublas", "cudart"]

# So that `from pyquagga.cuda.cudart import cuda_malloc` works too.
sys.modules[f"{__name__}.cudart"] = cudart
sys.modules[f"{__name__}.cublas"] = cublas
