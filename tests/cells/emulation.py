"""Running the GPU backend's code for cells on the CPU's matrices, with its kernels compiled as host C++.

Persistent kernels need `tests.emulator`. The others need only `host.h`, which compiles in far less time.
"""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

from pyquagga import cudart
from pyquagga._native import driver
from pyquagga.backends import cpu
from pyquagga.backends.gpu import compiled, unfused
from pyquagga.backends.gpu.memory import DeviceArray
from pyquagga.backends.gpu.persistent.planner import Gpu
from pyquagga.context._cpu import HostStream
from pyquagga.cuda import _jit
from tests.emulator import running

H100, T4 = running.H100, Gpu(40, 64 << 10, 75)
_PERSISTENT = """
#include "common/common.cuh"
{}
extern "C" int start(int blocks, int groups, int threads, void** given, int shared_bytes, bool together) {{
    cudaLaunchAttribute cooperative;
    return launch_with(together ? &cooperative : nullptr, shared_bytes, run, dim3(blocks, groups), threads,
                       nullptr, *static_cast<Launch*>(given[0]), *static_cast<Arrays*>(given[1]));
}}
"""


@functools.cache
def host_kernel(source, gpu):
    if "PersistentKernel" in source:
        return running.compiled(_PERSISTENT.format(source)).start
    with tempfile.TemporaryDirectory() as folder:
        library, prelude = Path(folder, "kernel.so"), Path(__file__).with_name("host.h")
        flags = ["-std=c++17", "-shared", "-fPIC", "-fno-gnu-unique", "-include", prelude, "-I", _jit.HEADERS]
        source += "static void run_thread() { call(run); }"
        subprocess.run(["g++", *flags, "-xc++", "-", "-o", library], input=source, text=True, check=True)
        return ctypes.CDLL(str(library)).start


def launch(kernel, grid, threads, stream, *parameters, shared_bytes=0, cooperative=False, in_clusters=False):
    addresses = (ctypes.c_void_p * len(parameters))(*map(ctypes.addressof, parameters))
    assert kernel(*grid, threads, addresses, shared_bytes, cooperative or in_clusters) == 0


def on_host(primitive):
    def as_host(value):
        if isinstance(value, list):
            return list(map(as_host, value))
        return running.as_host(value) if isinstance(value, DeviceArray) else value

    host = HostStream()
    return lambda _, *arguments: host.run(primitive, list(map(as_host, arguments)))


def emulate(monkeypatch, gpu=T4):
    """Make the CPU backend run cells and formulas as that GPU would."""
    running.emulate_gpu(monkeypatch, gpu, ["pack"])
    for name in ("compiled_path", "run_compiled"):
        monkeypatch.setattr(cpu, name, running.emulated(getattr(compiled, name)))
    for name in ("gemm", "elementwise", "reduce_sum", "ufunc"):
        monkeypatch.setattr(unfused, name, on_host(getattr(cpu, name)))
    monkeypatch.setattr(compiled, "elementwise", on_host(cpu.elementwise))
    monkeypatch.setattr(cudart, "cuda_set_device", lambda gpu: None)
    monkeypatch.setattr(_jit, "problem", lambda: None)
    monkeypatch.setattr(_jit, "kernel", host_kernel)
    monkeypatch.setattr(driver, "launch", launch)
