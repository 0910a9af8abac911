"""Users' cells and formulas, as kernels that are generated for them and compiled at first use."""

from __future__ import annotations

import ctypes
import functools
import struct
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pyquagga import cudart
from pyquagga._base.layout import round_up
from pyquagga._compiler import cuda, program
from pyquagga._compiler.graph import Buffer, Extent
from pyquagga._compiler.steps import Loop, Map
from pyquagga._compiler.units import Units, units_of
from pyquagga._native import driver
from pyquagga._native.ffi import check_ints
from pyquagga.backends._arguments import Path
from pyquagga.backends._compiled import CompiledCall
from pyquagga.backends.gpu.memory import DeviceArray
from pyquagga.backends.gpu.unfused import run_gemm, run_unfused
from pyquagga.cuda import _jit
from pyquagga.cuda._stream import Stream

_WARP = 32
_MAX_BLOCKS_IN_A_ROW = 64
_sources: weakref.WeakKeyDictionary[Map, dict[object, str]] = weakref.WeakKeyDictionary()


def compiled_path(
    stream: Stream, loop: Loop, dtype: str, precision: str, steps: int, rows: int, elements: int = 0
) -> Path:
    units = units_of(loop)
    if _jit.problem() is not None:
        return Path("per-step", "NVRTC is missing, so each operation is a launch of its own")
    if units.obstacle:
        return Path("per-step", units.obstacle)
    if elements >= 2**31:
        return Path("per-step", "the kernels that run every step index a sequence with 32 bits")
    if not units.collectives:
        return Path("scan", "its units never meet, so one launch runs every step")
    return Path("per-step", "it has a product or a sum of a state")


def run_compiled(stream: Stream, call: CompiledCall) -> None:
    if not call.steps * call.rows:
        return
    if _jit.problem() is not None:
        _warn_of_slowness()
        run_unfused(stream, call)
        return
    cudart.cuda_set_device(stream.gpu)  # The driver needs a current context, which a new thread lacks.
    if call.path == "map":
        _map_launcher(stream, call, call.step, call.steps)(0)
    elif call.path == "scan":
        _run_scan(stream, call)
    else:
        work: list[Callable[[int], None]] = []
        for stage, gemms in zip(call.stages, call.gemms, strict=True):
            work += [functools.partial(run_gemm, stream, each, call.precision) for each in gemms]
            work += [_map_launcher(stream, call, stage, 1)] if isinstance(stage, Map) else []
        for t in call.times:
            for launch in work:
                launch(t)


def _map_launcher(stream: Stream, call: CompiledCall, step: Map, steps: int) -> Callable[[int], None]:
    """A function that runs `steps` steps, from the one that it is given."""
    function = _kernel(stream, call, step, step.buffers, cuda.map_source, step)
    rows, arrays = ctypes.c_int(call.rows), _as_bytes(map(call.by_buffer().__getitem__, step.buffers))
    widest = max(node.width for node in step.nodes)
    threads = min(round_up(widest, _WARP), cuda.MAX_THREADS)
    # One step has too few rows to fill the GPU, unless several blocks share each. Sums need one block.
    shares_rows = steps == 1 and not any(node.op == "sum" for node in step.nodes)
    grid = (steps * call.rows, min(-(-widest // threads), _MAX_BLOCKS_IN_A_ROW) if shares_rows else 1)
    check_ints(*grid)
    return lambda t: driver.launch(function, grid, threads, stream.target, ctypes.c_int(t), rows, arrays)


def _run_scan(stream: Stream, call: CompiledCall) -> None:
    assert isinstance(call.step, Loop)
    units, threads = units_of(call.step), program.SCAN_THREADS
    function = _kernel(stream, call, call.step, call.buffers, program.scan_source, units)
    sizes = ctypes.c_int(call.steps), ctypes.c_int(call.rows)
    grid = (-(-call.rows * units.width // threads), 1)
    driver.launch(function, grid, threads, stream.target, *sizes, _program_arrays(call, call.buffers))


def _kernel(
    stream: Stream,
    call: CompiledCall,
    step: Map,
    buffers: Sequence[Buffer],
    write: Callable[..., str],
    subject: Map | Units,
    *settings: Any,
) -> ctypes.c_void_p:
    """That of ``write(subject, signature, *settings)``, which is called once for each signature of `step`."""
    arrays, fast_math = call.by_buffer(), call.dtype == "float" and call.precision != "fp32"
    dtypes = tuple(arrays[each].dtype for each in buffers)
    signature = cuda.Signature(tuple(buffers), dtypes, call.dtype, fast_math)
    sources, key = _sources.setdefault(step, {}), (write, signature, settings)
    if key not in sources:
        sources[key] = write(subject, signature, *settings)
    return _jit.kernel(sources[key], stream.gpu)


def _program_arrays(call: CompiledCall, buffers: Sequence[Buffer]) -> Any:
    """Each starts at the first step of the pass, but for a state's gradient, which ends up at the last."""
    assert isinstance(call.step, Loop)
    arrays, times, afters = call.by_buffer(), call.times, [carry.after for carry in call.step.carries]
    views = []
    for buffer in buffers:
        array: DeviceArray = arrays[buffer]
        t = times[-1] if buffer.extent is Extent.PAIR and buffer in afters else times[0]
        strides = (times.step * array.strides[0], *array.strides[1:])
        views.append(array._replace(address=array.step(t % array.shape[0]).address, strides=strides))
    return _as_bytes(views)


def _as_bytes(arrays: Iterable[DeviceArray]) -> Any:
    """A kernel's `Arrays`."""
    parts = []
    for array in arrays:
        check_ints(*array.strides)
        parts.append(struct.pack("Q2i", array.address, *array.strides[:2]))
    return ctypes.create_string_buffer(b"".join(parts))


@functools.cache
def _warn_of_slowness() -> None:
    message = f"Cells and Formulas run slowly, with a launch for each operation, because {_jit.problem()}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)
