"""Users' cells and formulas without a compiler: each operation is one of the library's own kernels."""

from __future__ import annotations

from pyquagga._base import dtypes
from pyquagga._compiler.graph import Buffer, Node
from pyquagga._compiler.steps import Store
from pyquagga._compiler.ufuncs import Schedule
from pyquagga.backends._compiled import CompiledCall, Gemm
from pyquagga.backends.gpu.elementwise import elementwise
from pyquagga.backends.gpu.gemm import gemm
from pyquagga.backends.gpu.memory import DeviceArray, temporary
from pyquagga.backends.gpu.reduce import reduce_sum
from pyquagga.backends.gpu.ufunc import ufunc
from pyquagga.cuda._stream import Stream


def run_gemm(stream: Stream, call: Gemm, precision: str, t: int) -> None:
    out, a = (each.step(t % each.shape[0]) for each in (call.out, call.a))
    gemm(stream, out, a, call.b, call.operations, 1.0, call.beta, precision)


def run_unfused(stream: Stream, call: CompiledCall) -> None:
    schedule, arrays = Schedule(call.stages), call.by_buffer()
    gemms = dict(zip(call.stages, call.gemms, strict=True))
    leading = (call.steps if call.path == "map" else 1, call.rows)
    # A leaf has a place if it is a number, or must be converted before the primitives can take it.
    leaves = [
        node for node in schedule.leaves if node.op == "constant" or arrays[node.source].dtype != call.dtype
    ]
    places = schedule.places | {node: node for node in leaves}
    memory = {
        node: temporary(stream, f"unfused {i}", (*leading, node.width), call.dtype)
        for i, node in enumerate(dict.fromkeys(places.values()))
    }
    zero = temporary(stream, "unfused zero", (1, 1, 1), call.dtype)._replace(strides=(0, 0, 0))
    elementwise(stream, "copy", zero, (), 0.0, 0.0)
    for node in leaves:
        if node.op == "constant":
            elementwise(stream, "copy", memory[node], (), node.source, 0.0)

    def columns(buffer: Buffer, start: int, width: int, t: int) -> DeviceArray:
        array: DeviceArray = arrays[buffer]
        address = array.step(t % array.shape[0]).address + start * dtypes.ITEMSIZE[array.dtype]
        return array._replace(address=address, shape=(*leading, width))

    def value(node: Node, width: int, t: int) -> DeviceArray:
        array = columns(node.source, node.start, node.width, t) if node.op == "read" else memory[places[node]]
        if array.dtype != call.dtype:
            elementwise(stream, "copy", memory[node], [array], 1.0, 0.0)
            array = memory[node]
        return (
            array
            if width == node.width
            else array._replace(shape=(*leading, width), strides=(*array.strides[:2], 0))
        )

    for t in [0] if call.path == "map" else call.times:
        for action in schedule.actions:
            if isinstance(action, Store):
                buffer, start, node = action
                elementwise(
                    stream,
                    "copy",
                    columns(buffer, start, node.width, t),
                    [value(node, node.width, t)],
                    1.0,
                    0.0,
                )
            elif isinstance(action, Node):
                args = [value(each, max(each.width, action.width), t) for each in action.args]
                _compute(stream, action.op, memory[places[action]], args, zero)
            else:
                for each in gemms[action]:
                    run_gemm(stream, each, call.precision, t)


def _compute(stream: Stream, op: str, out: DeviceArray, args: list[DeviceArray], zero: DeviceArray) -> None:
    if op == "sum":
        reduce_sum(stream, out, args[0], 0.0)
    elif op == "where":  # a where the condition is not 0, and then b added where it is
        condition, a, b = args
        elementwise(stream, "select", out, [condition, a], 1.0, 0.0, 0.0, 0.0)
        elementwise(stream, "match", out, [condition, zero._replace(shape=out.shape), b], 1.0, 1.0)
    else:
        ufunc(stream, "copy" if op == "broadcast" else op, out.dtype, out, args)
