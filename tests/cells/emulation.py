"""Running the GPU backend's code for cells on the CPU's matrices, with its kernels compiled as host C++."""

import ctypes
import functools
import subprocess
import tempfile
import types
from pathlib import Path

import numpy as np

from pyquagga import cudart
from pyquagga._base import dtypes
from pyquagga._native import driver
from pyquagga.backends import cpu
from pyquagga.backends.gpu import compiled, unfused
from pyquagga.backends.gpu.memory import DeviceArray
from pyquagga.cuda import _jit

ENTRY = "static void run_thread() { call(run); }\n"
NAMES = {np.dtype(np.float32): "float", np.dtype(np.float64): "float64", np.dtype(np.float16): "bfloat16"}


@functools.cache
def host_kernel(source, gpu=None):
    # The `precision` fixture has float16 stand in for bfloat16.
    source = source.replace("op::Bfloat16", "_Float16")
    with tempfile.TemporaryDirectory() as folder:
        library, prelude = Path(folder, "kernel.so"), Path(__file__).with_name("host.h")
        flags = ["-std=c++17", "-shared", "-fPIC", "-fno-gnu-unique", "-include", prelude, "-I", _jit.HEADERS]
        subprocess.run(
            ["g++", *flags, "-xc++", "-", "-o", library], input=source + ENTRY, text=True, check=True
        )
        return ctypes.CDLL(str(library)).launch


def launch(kernel, grid, threads, stream, *parameters):
    kernel(*grid, threads, (ctypes.c_void_p * len(parameters))(*map(ctypes.addressof, parameters)))


def converted(value):
    """`value`, with each numpy array as a DeviceArray at the same address, and the other way round."""
    if isinstance(value, np.ndarray):
        strides = tuple(stride // value.itemsize for stride in value.strides)
        return DeviceArray(value.ctypes.data, NAMES[value.dtype], value.shape, strides, None)
    if isinstance(value, DeviceArray):
        kind = dtypes.NUMPY[value.dtype]
        first = np.frombuffer((ctypes.c_char * kind.itemsize).from_address(value.address), kind)
        return np.lib.stride_tricks.as_strided(first, value.shape, [s * kind.itemsize for s in value.strides])
    if isinstance(value, (tuple, list)):
        parts = [converted(each) for each in value]
        return type(value)(*parts) if hasattr(value, "_fields") else parts
    return value


def emulate(monkeypatch, *, has_nvrtc=True):
    def on_host(primitive):
        return lambda stream, *arguments: primitive(stream.host, *converted(arguments))

    def as_gpu(stream):
        return types.SimpleNamespace(host=stream, gpu=0, target=None, scratch=stream.scratch)

    def run_compiled(stream, call):
        compiled.run_compiled(as_gpu(stream), converted(call))

    for name in ("gemm", "elementwise", "reduce_sum", "ufunc"):
        monkeypatch.setattr(unfused, name, on_host(getattr(cpu, name)))
    monkeypatch.setattr(cpu, "run_compiled", run_compiled)
    monkeypatch.setattr(
        cpu, "compiled_path", lambda stream, *rest: compiled.compiled_path(as_gpu(stream), *rest)
    )
    monkeypatch.setattr(cudart, "cuda_set_device", lambda gpu: None)
    monkeypatch.setattr(_jit, "problem", lambda: None if has_nvrtc else "it is not installed")
    monkeypatch.setattr(_jit, "kernel", host_kernel)
    monkeypatch.setattr(driver, "launch", launch)
