"""Users' cells and formulas as machine code, where there is a C++ compiler and enough work to repay it.

numpy passes over memory once for each operation, and such code once for all of a stage's.
"""

from __future__ import annotations

import ctypes
import functools
import os
import shlex
import struct
import subprocess
import tempfile
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pyquagga._compiler import cuda
from pyquagga._compiler.steps import Map
from pyquagga.backends._compiled import CompiledCall
from pyquagga.cuda import _jit

MIN_ELEMENTS = 1 << 16  # of the widest value, over all steps
# None of these changes a result, as -ffast-math would.
_FLAGS = ("-std=c++17", "-O2", "-march=native", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math")
_functions: weakref.WeakKeyDictionary[Map, Callable[..., None]] = weakref.WeakKeyDictionary()


def is_worth_compiling(step: Map, dtype: str, steps: int, rows: int) -> bool:
    return dtype == "float" and steps * rows * max(node.width for node in step.nodes) >= MIN_ELEMENTS


def can_run(call: CompiledCall) -> bool:
    if not is_worth_compiling(call.step, call.dtype, call.steps, call.rows):
        return False
    suits = all(each.dtype == np.float32 and max(map(abs, each.strides)) < 1 << 33 for each in call.arrays)
    return suits and target() is not None


def launcher(call: CompiledCall, step: Map, steps: int) -> Callable[[int], None]:
    """A function that runs `steps` steps, from the one that it is given."""
    if step not in _functions:
        signature = cuda.Signature(tuple(step.buffers), ("float",) * len(step.buffers), "float", False)
        _functions[step] = _load(cuda.host_map_source(step, signature))
    arrays = map(call.by_buffer().__getitem__, step.buffers)
    packed = b"".join(struct.pack("Q2i", x.ctypes.data, x.strides[0] // 4, x.strides[1] // 4) for x in arrays)
    return functools.partial(_functions[step], packed, call.rows, steps)


@functools.cache
def target() -> str | None:
    """The compiler's predefined macros, which tell its version and this CPU. None if it is not usable."""
    try:
        macros = _compiler("", "-E", "-dM")
        _load_for(macros, '#include "compiled/host_names.cuh"\nextern "C" void run() {}\n')
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or error
        message = (
            f"cells and formulas run on numpy, and faster with a C++ compiler, which CXX can name: {cause}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None
    return macros


@functools.cache
def _load(source: str) -> Callable[..., None]:
    return _load_for(target(), source)


def _load_for(macros: str | None, source: str) -> Callable[..., None]:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "cell.so")

        def build() -> bytes:
            _compiler(source, "-shared", "-fPIC", f"-I{_jit.HEADERS}", "-o", str(library))
            return library.read_bytes()

        library.write_bytes(_jit.cached(source, (macros, _FLAGS), build))
        function = ctypes.CDLL(str(library)).run
    function.argtypes, function.restype = [ctypes.c_char_p, *[ctypes.c_int] * 3], None
    return function


def _compiler(source: str, *arguments: str) -> str:
    command = [*shlex.split(os.environ.get("CXX") or "c++"), *_FLAGS, *arguments, "-x", "c++", "-"]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
