"""A plan's steps as the arguments of primitives, on whatever memory holds its buffers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from pyquagga._base.layout import Layout
from pyquagga._compiler.graph import Buffer, Extent
from pyquagga._compiler.stages import stages_of
from pyquagga._compiler.steps import Loop, Map, Multiply, Step, WeightGradient
from pyquagga.backends._compiled import CompiledCall, Gemm


class Memory(Protocol):
    dtype: str
    precision: str

    def layout(self, buffer: Buffer) -> Layout: ...

    def array(self, buffer: Buffer, layout: Layout, *, writes: bool = False) -> Any:
        """A view of the buffer's memory, for a backend."""

    def factor(self, weights: Buffer, *, by_head: bool = False) -> Any:
        """The weights in an operand's dtype. Unless `by_head`, they are one matrix with its margins."""

    def with_margin(self, layout: Layout) -> Layout: ...


def compiled_call(
    memory: Memory, step: Map, sizes: Sequence[int], path: str = "map", reverse: bool = False
) -> CompiledCall:
    """`sizes` are T and B. A Loop needs its `path`, and whether the layer runs in `reverse`."""
    steps, rows = sizes if isinstance(step.extent, Extent) else (1, 1, *step.extent)[-2:]
    stages: tuple[Map | Multiply, ...] = (step,)
    if isinstance(step, Loop):
        stages, reverse = stages_of(step) if path == "per-step" else (), reverse != step.is_backward
    maps = [each for each in stages or [step] if isinstance(each, Map)]
    buffers = dict.fromkeys(buffer for each in maps for buffer in each.buffers)
    if isinstance(step, Loop):
        buffers |= dict.fromkeys(buffer for carry in step.carries for buffer in carry)
    written = {buffer for each in maps for buffer in each.written}
    arrays = []
    for buffer in buffers:
        layout = memory.layout(buffer).broadcast_to(
            (2 if buffer.extent is Extent.PAIR else steps, rows, buffer.width)
        )
        assert layout is not None
        arrays.append(memory.array(buffer, layout, writes=buffer in written))
    if path == "persistent":
        assert isinstance(step, Loop)
        weights = dict.fromkeys(buffer for each in step.multiplies.values() for buffer in each.weights)
        arrays += [memory.array(buffer, memory.layout(buffer)) for buffer in weights]
        buffers |= weights
    gemms = [tuple(_within_a_loop(memory, each)) if isinstance(each, Multiply) else () for each in stages]
    settings = (path, steps, rows, reverse, memory.dtype, memory.precision)
    return CompiledCall(step, *settings, tuple(buffers), tuple(arrays), stages, tuple(gemms))


def gemms_by_head(memory: Memory, step: Multiply) -> Iterator[Gemm]:
    """A block-diagonal product over all steps."""
    return _by_head(memory, step, *(_as_rows(memory.layout(each)) for each in (step.operand, step.result)))


def factors_by_head(memory: Memory, step: WeightGradient) -> tuple[Any, Any]:
    """Those of the gradient of block-diagonal weights, which is ``aᵀ @ b`` for each head."""
    forward = step.forward
    a = _heads(_as_rows(memory.layout(forward.operand)), forward.heads)
    b = _heads(_as_rows(memory.layout(step.d_result)), forward.heads, forward.weights, step.index)
    return memory.array(forward.operand, a), memory.array(step.d_result, b)


def buffers_of(step: Step) -> list[Buffer]:
    """With those of a Loop's stages."""
    if isinstance(step, Loop):
        return [*step.buffers, *(buffer for stage in stages_of(step) for buffer in buffers_of(stage))]
    if isinstance(step, Map):
        return step.buffers
    if isinstance(step, Multiply):
        return [step.result, step.operand, *step.weights]
    if isinstance(step, WeightGradient):
        return [step.gradient, step.forward.operand, step.d_result]
    return [step.total, step.terms]


def _within_a_loop(memory: Memory, step: Multiply) -> Iterator[Gemm]:
    operand, result = memory.layout(step.operand), memory.layout(step.result)
    if step.heads > 1:
        yield from _by_head(memory, step, operand, result)
        return
    yield Gemm(
        memory.array(step.result, memory.with_margin(result), writes=True),
        memory.array(step.operand, memory.with_margin(operand)),
        memory.factor(step.weights[0]),
        "NT" if step.transposed else "NN",
        float(step.adds),
    )


def _by_head(memory: Memory, step: Multiply, operand: Layout, result: Layout) -> Iterator[Gemm]:
    """A block-diagonal product, as a batch of products for each of the weights."""
    narrow, wide = (result, operand) if step.transposed else (operand, result)
    for index, weights in enumerate(step.weights):
        sides = _heads(narrow, step.heads), _heads(wide, step.heads, step.weights, index)
        a, out = reversed(sides) if step.transposed else sides
        yield Gemm(
            memory.array(step.result, out, writes=True),
            memory.array(step.operand, a),
            memory.factor(weights, by_head=True),
            "NT" if step.transposed else "NN",
            float(step.adds or (step.transposed and index > 0)),
        )


def _as_rows(packed: Layout) -> Layout:
    offset, (steps, rows, width), (_, pitch, _) = packed
    return Layout(offset, (steps * rows, width), (pitch, 1))


def _heads(rows: Layout, heads: int, weights: Sequence[Buffer] = (), index: int = 0) -> Layout:
    """(..., heads, rows, size) from all the columns, or from those that belong to ``weights[index]``."""
    start = heads * sum(each.width for each in weights[:index])
    size = weights[index].width if weights else rows.shape[-1] // heads
    shape = (*rows.shape[:-2], heads, rows.shape[-2], size)
    return Layout(rows.offset + start, shape, (*rows.strides[:-2], size, rows.strides[-2], 1))
