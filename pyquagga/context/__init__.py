"""Queues of work: a CUDA stream on the GPU, immediate execution on the CPU."""

from pyquagga.context._context import Context
from pyquagga.context._cpu import CpuContext
from pyquagga.context._gpu import GpuContext

__all__ = ["Context", "CpuContext", "GpuContext"]
