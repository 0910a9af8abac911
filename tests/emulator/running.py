"""Running the recurrent and softmax kernels' own source on the CPU, in place of their numpy twins.

The headers in `include` stand in for CUDA's. Planning, packing and launching are the GPU backend's code.
"""

import ctypes
import functools
import hashlib
import math
import os
import subprocess
import types
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from pyquagga._base import dtypes
from pyquagga.backends import cpu
from pyquagga.backends.gpu import recurrence, softmax_ce_backward, softmax_ce_forward, steps
from pyquagga.backends.gpu.memory import DeviceArray, temporary
from pyquagga.backends.gpu.persistent import planner
from pyquagga.context._cpu import HostStream
from pyquagga.cuda import _kernels

ROOT = Path(__file__).resolve().parents[2]
INCLUDES = [Path(__file__).with_name("include"), ROOT / "cuda_src"]
_FLAGS = [
    "-std=c++17",
    "-w",
    "-U_FORTIFY_SOURCE",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fPIC",
    "-shared",
]
_FILES = ["pack", "builtin", "builtin_float16", "builtin_bfloat16", "builtin_tf32", "builtin_float32"]
_FILES += ["builtin_scaled_float16"]
_GUARD = 4096
H100 = planner.Gpu(132, 227 << 10, 90, (132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7), True)
NO_PERSISTENT_KERNELS = planner.Gpu(0, 0, 80)


@functools.cache
def compiled(source):
    """A library from C++ that includes the kernels. It is kept in build/ until they change."""
    command = ["g++", *_FLAGS, *(f"-I{folder}" for folder in INCLUDES), "-x", "c++", "-"]
    text = subprocess.run(
        [*command, "-E", "-P"], input=source.encode(), capture_output=True, check=True
    ).stdout
    library = ROOT / "build" / "emulator" / f"{hashlib.sha256(text).hexdigest()[:16]}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        unfinished = library.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-o", unfinished], input=source.encode(), check=True)
        unfinished.replace(library)
    return ctypes.CDLL(str(library))


class Stream:
    """Its scratch memory starts as NaN, and must not be overrun."""

    gpu, target, bad_index = 0, None, None

    def __init__(self):
        self._memory = []

    def scratch(self, slot, nbytes):
        self._memory.append(np.full(nbytes + _GUARD, 0xFF, np.uint8))
        return types.SimpleNamespace(address=self._memory[-1].ctypes.data, nbytes=nbytes)

    def check(self):
        assert all((memory[-_GUARD:] == 0xFF).all() for memory in self._memory)


def as_device(value):
    """The same memory as the GPU backend describes it, also within a bundle of arguments."""
    if isinstance(value, np.ndarray):
        name = next(name for name, dtype in dtypes.NUMPY.items() if dtype == value.dtype)
        strides = tuple(stride // value.itemsize for stride in value.strides)
        return DeviceArray(value.ctypes.data, name, value.shape, strides, None)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(as_device, value))
    return value


def as_host(array):
    dtype = dtypes.NUMPY[array.dtype]
    first = (ctypes.c_char * dtype.itemsize).from_address(array.address)
    strides = [dtype.itemsize * stride for stride in array.strides]
    bits = np.lib.stride_tricks.as_strided(np.frombuffer(first, f"u{dtype.itemsize}"), array.shape, strides)
    return bits.view(dtype)


def emulated(primitive):
    """A primitive of the GPU backend as one of the CPU's."""

    @functools.wraps(primitive)
    def run(_, *arguments):
        stream = Stream()
        result = primitive(stream, *as_device(arguments))
        stream.check()
        return result

    return run


def use_kernels(monkeypatch, source):
    """Send the GPU backend's calls to this C++."""

    def call(name, *arguments):
        function = getattr(compiled(source), f"quagga_{name}")
        function.argtypes = _kernels.PROTOTYPES[f"quagga_{name}"]
        status = function(*arguments)
        takes_scratch = any(isinstance(each, _kernels.Scratch) for each in arguments)
        assert status == 0 or (takes_scratch and status == _kernels.Status.NEEDS_SCRATCH)
        return status == 0

    monkeypatch.setattr(_kernels, "call", call)


def emulate_softmax_ce(monkeypatch):
    """Make the CPU backend run the cross-entropy's kernels."""
    use_kernels(monkeypatch, '#define THREADS_COOPERATE true\n#include "losses/softmax.cu"\n')
    for primitive in (softmax_ce_forward, softmax_ce_backward):
        monkeypatch.setattr(cpu, primitive.__name__, emulated(primitive))


def emulate_operands(monkeypatch, has_bfloat16=True):
    """Make the CPU backend want the operands of tensor cores."""
    forms = {("float", "mixed"): ("bfloat16", 8), ("float", "tf32"): ("float", 4)} if has_bfloat16 else {}
    monkeypatch.setitem(dtypes.NUMPY, "bfloat16", np.dtype(ml_dtypes.bfloat16))
    monkeypatch.setattr(cpu, "operand_format", lambda _, *wanted: forms.get(wanted, (wanted[0], 1)))


def emulate_gpu(monkeypatch, gpu, files, *, has_bfloat16=True):
    """Give the CPU backend that GPU's operands and plans, and the kernels of these `files`."""
    use_kernels(monkeypatch, "".join(f'#include "recurrent/{name}.cu"\n' for name in files))
    emulate_operands(monkeypatch, has_bfloat16)
    monkeypatch.setattr(planner, "describe", lambda _: gpu)


def emulate(monkeypatch, gpu):
    """Make the CPU backend run recurrent layers as that GPU would. They must take the persistent path."""
    emulate_gpu(monkeypatch, gpu, _FILES, has_bfloat16=gpu.architecture >= 80)
    for name in ("recurrence_path", "recurrence_forward", "recurrence_backward"):
        monkeypatch.setattr(cpu, name, emulated(getattr(recurrence, name)))


def emulate_per_step(monkeypatch, gpu=NO_PERSISTENT_KERNELS):
    """Make it run them step by step or pipelined, with numpy for cuBLAS."""

    def gemm(_, out, a, b, *settings):
        for each in (out, a, b):
            assert each.strides[-2] >= each.shape[-1], "cuBLAS refuses rows that overlap"
        cpu.gemm(HostStream(), *map(as_host, (out, a, b)), *settings)

    def sliced_gemm(stream, a, b, operations, precision, dtype):
        out = temporary(stream, "slices", (1, a.shape[0], b.shape[operations == "NN"]), dtype)
        gemm(stream, out.step(0), a, b, operations, 1.0, 0.0, precision)
        return out

    def reduce_sum(_, out, x, beta):
        cpu.reduce_sum(HostStream(), as_host(out), as_host(x).astype(np.float32), beta)

    emulate_gpu(monkeypatch, gpu, ["steps", "pack", "pipelined"])
    monkeypatch.setattr(steps, "gemm", gemm)
    monkeypatch.setattr(steps, "sliced_gemm", sliced_gemm)
    monkeypatch.setattr(steps, "reduce_sum", reduce_sum)
    monkeypatch.setattr(steps, "copy", lambda _, out, x: np.copyto(as_host(out), as_host(x)))
    for name in ("recurrence_path", "recurrence_forward", "recurrence_backward"):
        monkeypatch.setattr(cpu, name, emulated(getattr(recurrence, name)))


def prefer_pipelined(monkeypatch, backend):
    """Make recurrent layers take that path wherever they can, in the emulator on the CPU. Return the GPU."""
    if backend == "cpu":
        emulate_per_step(monkeypatch, H100)
    if planner.describe(0).architecture != 90:
        pytest.skip("the pipelined kernels need sm_90")
    monkeypatch.setattr(planner, "repays", lambda *_: False)
    monkeypatch.setattr(planner, "per_step_time", lambda *_: math.inf)
    return planner.describe(0)
