"""Users' cells and formulas, as `native` code or as numpy calls over temporaries that stay in the cache."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from pyquagga._base import dtypes
from pyquagga._compiler.graph import Node
from pyquagga._compiler.steps import Loop, Map, Store
from pyquagga._compiler.ufuncs import Schedule
from pyquagga.backends._arguments import Path
from pyquagga.backends._compiled import CompiledCall, Gemm
from pyquagga.backends.cpu import native
from pyquagga.backends.cpu.gemm import gemm
from pyquagga.backends.cpu.memory import HostArray, temporary
from pyquagga.context._cpu import HostStream

_ELEMENTS_AT_ONCE = 1 << 15  # of a Map's widest value
_MIN_STEPS_TO_TRANSPOSE = 48  # BLAS takes a fifth longer with transposed weights, and a copy many steps.
_schedules: weakref.WeakKeyDictionary[Map, Schedule] = weakref.WeakKeyDictionary()


def compiled_path(
    stream: HostStream, loop: Loop, dtype: str, precision: str, steps: int, rows: int, elements: int = 0
) -> Path:
    """The implementation that a loop gets at these sizes, if its largest array has that many `elements`."""
    if native.is_worth_compiling(loop, dtype, steps, rows) and native.target() is not None:
        return Path("per-step", "the CPU runs each step's products, with compiled code between them")
    return Path("per-step", "the CPU runs each step's products and numpy's functions in turn")


def run_compiled(stream: HostStream, call: CompiledCall) -> None:
    """Make the stores of a Map for every row, or those of a Loop for one step after another."""
    if not call.steps * call.rows:
        return
    if native.can_run(call):
        _run_native(stream, call)
        return
    if call.step not in _schedules:
        _schedules[call.step] = Schedule(call.stages)
    schedule = _schedules[call.step]
    if call.path != "map":
        _run(stream, call, schedule, call.times, 1)
        return
    widest = max(node.width for node in call.step.nodes)
    length = min(max(_ELEMENTS_AT_ONCE // (call.rows * widest), 1), call.steps)
    whole, rest = divmod(call.steps, length)
    _run(stream, call, schedule, range(0, whole * length, length), length)
    if rest:
        _run(stream, call, schedule, range(whole * length, whole * length + 1), rest)


def _run_native(stream: HostStream, call: CompiledCall) -> None:
    if call.path == "map":
        native.launcher(call, call.step, call.steps)(0)
        return
    work: list[Callable[[int], None]] = []
    for stage, gemms in zip(call.stages, call.gemms, strict=True):
        work += [_gemm_launcher(stream, call, each) for each in gemms]
        work += [native.launcher(call, stage, 1)] if isinstance(stage, Map) else []
    for t in call.times:
        for run in work:
            run(t)


def _run(stream: HostStream, call: CompiledCall, schedule: Schedule, starts: range, length: int) -> None:
    """Run `length` steps at once, from each of `starts`."""
    real, arrays = dtypes.NUMPY[call.dtype], call.by_buffer()
    values: dict[object, Any] = _temporaries(stream, schedule, (length, call.rows), real)
    moving: dict[object, HostArray] = {}  # Whole arrays, of which `values` has the present steps.
    work: list[tuple[Callable[..., Any], tuple[object, ...]]] = []

    def argument(node: Node) -> object:
        if node in schedule.places:
            return schedule.places[node]
        if node.op == "constant":
            values[node] = np.array(node.source).astype(real)
            return node
        columns = arrays[node.source][..., node.start : node.start + node.width]
        if node.is_invariant:
            values[node] = columns[:1, :1]
            return node
        moving[node] = columns
        if columns.dtype == real:
            return node
        values[node, real] = np.empty((length, call.rows, node.width), real)
        work.append((_copy, (node, (node, real))))
        return node, real

    gemms = dict(zip(call.stages, call.gemms, strict=True))
    for action in schedule.actions:
        if isinstance(action, Node):
            work.append((_function(action.op), (*map(argument, action.args), argument(action))))
        elif isinstance(action, Store):
            moving[action] = arrays[action.buffer][..., action.start : action.start + action.value.width]
            work.append((_copy, (argument(action.value), action)))
        else:
            work += [(_gemm_launcher(stream, call, each), ("t",)) for each in gemms[action]]

    for t in starts:
        values["t"] = t
        for key, array in moving.items():
            first = t % len(array)
            values[key] = array[first : first + length]
        for function, keys in work:
            function(*[values[key] for key in keys])


def _temporaries(
    stream: HostStream, schedule: Schedule, leading: tuple[int, int], real: np.dtype[Any]
) -> dict[object, HostArray]:
    shapes = {
        node: (*((1, 1) if node.is_invariant else leading), node.width) for node in schedule.places.values()
    }
    memory = temporary(stream, "compiled", (sum(map(math.prod, shapes.values())),), real)
    arrays: dict[object, HostArray] = {}
    for node, shape in shapes.items():
        arrays[node], memory = memory[: math.prod(shape)].reshape(shape), memory[math.prod(shape) :]
    return arrays


def _gemm_launcher(stream: HostStream, call: CompiledCall, product: Gemm) -> Callable[[int], None]:
    out, a, b, operations = product[:4]
    if operations == "NT" and call.steps >= _MIN_STEPS_TO_TRANSPOSE:
        b, operations = np.ascontiguousarray(b.swapaxes(-1, -2)), "NN"
    settings = operations, 1.0, product.beta, call.precision
    return lambda t: gemm(stream, out[t % len(out)], a[t % len(a)], b, *settings)


def _copy(x: HostArray, out: HostArray) -> None:
    out[...] = x


def _sum(x: HostArray, out: HostArray) -> None:
    np.add.reduce(x, -1, out=out, keepdims=True)


def _where(condition: HostArray, a: HostArray, b: HostArray, out: HostArray) -> None:
    if condition.shape[-1:] != out.shape[-1:]:  # It chooses whole rows, as a mask does.
        out[...] = a
        if not condition.all():
            np.copyto(out, b, where=condition == 0)
        return
    # On the bits, b ^ ((a ^ b) * condition). numpy's own would mispredict a branch at every other element.
    a, b, out = (x.view(f"i{out.itemsize}") for x in (a, b, out))
    np.bitwise_xor(a, b, out)
    np.multiply(out, condition != 0, out)
    np.bitwise_xor(out, b, out)


def _function(op: str) -> Callable[..., Any]:
    """It takes the arguments, and then the result."""
    own: dict[str, Callable[..., Any]] = {
        "broadcast": _copy,
        "sum": _sum,
        "where": _where,
        "maximum": lambda a, b, out: np.maximum(a, b, out=out),  # These two want `out` by name.
        "minimum": lambda a, b, out: np.minimum(a, b, out=out),
    }
    return own.get(op) or getattr(np, op)
