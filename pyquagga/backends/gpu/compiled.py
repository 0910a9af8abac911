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
from pyquagga._compiler.units import UnitProduct, Units, units_of
from pyquagga._native import driver, nvrtc
from pyquagga._native.ffi import check_ints
from pyquagga.backends._arguments import Path
from pyquagga.backends._compiled import CompiledCall
from pyquagga.backends.gpu.elementwise import elementwise
from pyquagga.backends.gpu.memory import DeviceArray, temporary
from pyquagga.backends.gpu.persistent import planner, tilings
from pyquagga.backends.gpu.persistent.launching import prepare
from pyquagga.backends.gpu.unfused import run_gemm, run_unfused
from pyquagga.cuda import _jit
from pyquagga.cuda._kernels import Format
from pyquagga.cuda._stream import Stream

_WARP = 32
_MAX_BLOCKS_IN_A_ROW = 64
_MIN_CHUNKED_STEPS, _MAX_CHUNKED_STATES = 256, 2
_MAX_CHUNKED_ELEMENTS = 64  # for each SM
# A cell's values may have any size, so 16 bits are bfloat16 and never float16.
_FORMATS = {
    "mixed": (Format.FORMAT_BFLOAT16, "Bfloat16"),
    "tf32": (Format.FORMAT_TF32, "Tf32"),
    "fp32": (Format.FORMAT_FLOAT32, "Float32"),
}
_REGISTERS_OF_AN_LSTM = 12  # for an element, as `live_registers` counts
_COST_OF_A_GENERATED_STEP = 1.5  # The planner's per-step path has two launches a step, and this one three.
_FIRST_NVRTC_WITH_CLUSTERS = (12, 1)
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
    if _runs_in_chunks(stream, units, steps, rows):
        return Path(
            "scan", "its units never meet and are affine, so one launch runs chunks of time in parallel"
        )
    if not units.collectives:
        return Path("scan", "its units never meet, so one launch runs every step")
    if not units.products:
        return Path("per-step", "it sums a state over its units, and has no product for a persistent kernel")
    if dtype == "float64":
        return Path("per-step", "the persistent kernels need float32 matrices")
    plan = _plan(stream, loop, precision, steps, rows)
    if isinstance(plan, str):
        return Path("per-step", plan)
    in_proportion = plan._replace(microseconds=plan.microseconds / _COST_OF_A_GENERATED_STEP)
    if not planner.repays(planner.describe(stream.gpu), [in_proportion], rows):
        return Path("per-step", "the batch is large enough for cuBLAS to do better")
    return Path("persistent", "its recurrent weights fit on chip, so one launch runs every step")


def compiled_share_of_gpu(stream: Stream, call: CompiledCall) -> float:
    """The fraction of the SMs that a persistent loop must have all at once."""
    return _plan_of(stream, call).share_of(planner.describe(stream.gpu))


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
    elif call.path == "persistent":
        _run_persistent(stream, call)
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
    units = units_of(call.step)
    in_chunks = _runs_in_chunks(stream, units, call.steps, call.rows)
    function = _kernel(stream, call, call.step, call.buffers, program.scan_source, units, in_chunks)
    elements = program.CHUNK_LANES if in_chunks else program.SCAN_THREADS  # of a block
    grid, threads = (
        (-(-call.rows * units.width // elements), 1),
        elements * (program.CHUNKS if in_chunks else 1),
    )
    sizes = ctypes.c_int(call.steps), ctypes.c_int(call.rows)
    driver.launch(function, grid, threads, stream.target, *sizes, _program_arrays(call, call.buffers))


def _runs_in_chunks(stream: Stream, units: Units, steps: int, rows: int) -> bool:
    """Chunks read the inputs twice, which repays only where the elements cannot fill the GPU."""
    is_small = rows * units.width <= _MAX_CHUNKED_ELEMENTS * planner.describe(stream.gpu).processors
    is_simple = units.linear is not None and len(units.states) <= _MAX_CHUNKED_STATES
    return is_simple and is_small and steps >= _MIN_CHUNKED_STEPS


def _run_persistent(stream: Stream, call: CompiledCall) -> None:
    assert isinstance(call.step, Loop)
    units, plan = units_of(call.step), _plan_of(stream, call)
    layout, tiling, arrays = plan.layout, plan.layout.tiling, call.by_buffer()
    weights = [
        _gate_matrices(
            stream, product, [arrays[each] for each in product.multiply.weights], units.width, number
        )
        for number, product in enumerate(units.products)
    ]
    prepared = prepare(stream, plan, call.steps, call.rows, weights)
    buffers = [each for each in call.buffers if isinstance(each.extent, Extent) or each in call.step.buffers]
    # The kernel is compiled for this width alone, so it needs no registers for weights that are not there.
    register_tiles = min(layout.register_tiles, len(layout.products) * max(p.tiles for p in layout.products))
    arguments = (_FORMATS[call.precision][1], (*tiling, register_tiles))
    function = _kernel(stream, call, call.step, buffers, program.persistent_source, units, *arguments)
    driver.launch(
        function,
        (layout.blocks, plan.groups),
        tilings.THREADS,
        stream.target,
        prepared.launch,
        _program_arrays(call, buffers),
        shared_bytes=layout.shared_bytes,
        cooperative=tiling.through_l2,
        in_clusters=tiling.cluster,
    )


def _gpu(stream: Stream) -> planner.Gpu:
    """As NVRTC can use it."""
    gpu = planner.describe(stream.gpu)
    return gpu._replace(clusters=()) if gpu.clusters and nvrtc.version() < _FIRST_NVRTC_WITH_CLUSTERS else gpu


def _plan(stream: Stream, loop: Loop, precision: str, steps: int, rows: int) -> planner.Plan | str:
    units = units_of(loop)
    outline = tilings.Program(
        forward=not loop.is_backward,
        format=_FORMATS[precision][0],
        gates=tuple(len(each.gates) for each in units.products),
        row_sums=units.sums,
        row_exchanges=len(units.collectives) - len(units.products),
        spare_registers=max(program.live_registers(units) - _REGISTERS_OF_AN_LSTM, 0),
        is_generated=True,
    )
    return planner.choose(_gpu(stream), outline, steps, rows, units.width)


def _plan_of(stream: Stream, call: CompiledCall) -> planner.Plan:
    assert isinstance(call.step, Loop)
    plan = _plan(stream, call.step, call.precision, call.steps, call.rows)
    assert isinstance(plan, planner.Plan)
    return plan


def _gate_matrices(
    stream: Stream, product: UnitProduct, parts: Sequence[DeviceArray], units: int, number: int
) -> list[DeviceArray]:
    """A result of width 1 must reach every unit, so its column or row of the weights is repeated."""
    matrix = parts[0] if product.multiply.heads == 1 else _dense(stream, parts, f"dense weights {number}")
    (rows, _), (pitch, _) = matrix.shape[-2:], matrix.strides[-2:]
    gates = []
    for start, width in product.gates:
        shape, strides = (rows, width), (pitch, 1)
        if product.multiply.transposed and rows == 1:
            shape, strides = (units, width), (0, 1)
        elif not product.multiply.transposed and width == 1:
            shape, strides = (rows, units), (pitch, 0)
        gates.append(matrix._replace(address=matrix.address + 4 * start, shape=shape, strides=strides))
    return gates


def _dense(stream: Stream, parts: Sequence[DeviceArray], slot: str) -> DeviceArray:
    """Block-diagonal float32 weights side by side, with their zeros. Gates need not end where heads do."""
    heads, rows, _ = parts[0].shape
    columns = heads * sum(part.shape[2] for part in parts)
    matrix = temporary(stream, slot, (heads * rows, columns), "float")
    elementwise(stream, "copy", matrix, (), 0.0, 0.0)
    address = matrix.address
    for part in parts:
        strides = (rows * columns + part.shape[2], columns, 1)
        elementwise(
            stream,
            "copy",
            matrix._replace(address=address, shape=part.shape, strides=strides),
            [part],
            1.0,
            0.0,
        )
        address += 4 * heads * part.shape[2]
    return matrix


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
