"""The built-in recurrent layers: a persistent kernel for each pass where that is faster, or else `steps`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from pyquagga.backends._arguments import Cell, Path, Recurrence, RecurrenceGradients
from pyquagga.backends.gpu import steps
from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.backends.gpu.persistent import planner
from pyquagga.backends.gpu.persistent.launching import Prepared, prepare
from pyquagga.backends.gpu.persistent.planner import Plan
from pyquagga.backends.gpu.persistent.tilings import Program
from pyquagga.backends.gpu.reduce import reduce_sum
from pyquagga.cuda import _kernels
from pyquagga.cuda._kernels import CellKind, Format
from pyquagga.cuda._stream import Stream

# Forward and backward. h lies within ±1, so float16 has range enough for it; gradients need bfloat16's.
_FORMATS = {
    "mixed": (Format.FORMAT_FLOAT16, Format.FORMAT_BFLOAT16),
    "tf32": (Format.FORMAT_TF32, Format.FORMAT_TF32),
    "fp32": (Format.FORMAT_FLOAT32, Format.FORMAT_FLOAT32),
}


def recurrence_path(
    stream: Stream, cell: Cell, operand_dtype: str, precision: str, shape: tuple[int, ...]
) -> Path:
    if operand_dtype == "float64":
        return Path("per-step", "the persistent kernels need float32 matrices")
    return path_on(planner.describe(stream.gpu), cell, precision, shape)


def path_on(gpu: planner.Gpu, cell: Cell, precision: str, shape: tuple[int, ...]) -> Path:
    plans = []
    for program in programs(cell, precision):
        plan = planner.choose(gpu, program, *shape)
        if isinstance(plan, str):
            return Path("per-step", plan)
        plans.append(plan)
    if not planner.repays(gpu, plans, shape[1]):
        return Path("per-step", "the batch is large enough for cuBLAS to do better")
    return Path("persistent", "R fits on chip, so one launch runs every step")


@functools.cache
def programs(cell: Cell, precision: str) -> tuple[Program, Program]:
    """The forward pass and the backward one."""
    forward, backward = _FORMATS[precision]
    biases = 2 if cell.has_recurrent_bias else 1
    return Program(True, forward, (cell.gates,)), Program(
        False, backward, (cell.gates,), accumulators=biases * cell.gates
    )


def share_of_gpu(stream: Stream, layer: Recurrence) -> float:
    """The fraction of the SMs that a persistent layer must have all at once."""
    return _plan(stream, layer).share_of(planner.describe(stream.gpu))


def recurrence_forward(stream: Stream, layer: Recurrence) -> None:
    if layer.persistent:
        _run_persistent(stream, layer, None)
    else:
        steps.forward(stream, layer, _layer_as_c(layer))


def recurrence_backward(stream: Stream, layer: Recurrence, gradients: RecurrenceGradients) -> None:
    views = _views(gradients, _kernels.RecurrenceGradients._fields_[1:])
    c_gradients = _kernels.RecurrenceGradients(gradients.clip, **views)
    if not layer.persistent:
        steps.backward(stream, layer, gradients, _layer_as_c(layer), c_gradients)
        return
    accumulated = _run_persistent(stream, layer, c_gradients).accumulated
    parts = _column_blocks(accumulated, layer.R.shape[1])
    for wanted, part in zip((gradients.bias, gradients.recurrent_bias), parts, strict=False):
        if wanted is not None:
            out, beta = wanted
            reduce_sum(
                stream, out._replace(shape=(1, out.size), strides=(out.size, *out.strides)), part, beta
            )


def _plan(stream: Stream, layer: Recurrence) -> Plan:
    forward, backward = programs(layer.cell, layer.precision)
    plan = planner.choose(
        planner.describe(stream.gpu), backward if layer.inputs is None else forward, *layer.h.shape
    )
    assert isinstance(plan, Plan)
    return plan


def _run_persistent(
    stream: Stream, layer: Recurrence, gradients: _kernels.RecurrenceGradients | None
) -> Prepared:
    length, batch, hidden = layer.h.shape
    gates = _column_blocks(layer.R, hidden)
    prepared = prepare(stream, _plan(stream, layer), length, batch, [[gates[i] for i in _places(layer)]])
    _kernels.call("persistent", stream.target, prepared.plan, prepared.launch, _layer_as_c(layer), gradients)
    return prepared


def _column_blocks(matrix: DeviceArray, width: int) -> list[DeviceArray]:
    """A float32 matrix, cut into parts of `width` columns."""
    rows, columns = matrix.shape
    return [
        DeviceArray(matrix.address + 4 * first * matrix.strides[1], "float", (rows, width), *matrix[3:])
        for first in range(0, columns, width)
    ]


def _layer_as_c(layer: Recurrence) -> _kernels.Recurrence:
    kind = CellKind[layer.cell.name.upper()]
    return _kernels.Recurrence(
        kind, layer.reverse, _places(layer), **_views(layer, _kernels.Recurrence._fields_[3:])
    )


def _views(arguments: Recurrence | RecurrenceGradients, fields: Sequence[Any]) -> dict[str, _kernels.View]:
    arrays = ((name, getattr(arguments, name)) for name, _ in fields)
    return {name: as_c(array) for name, array in arrays if array is not None}


def _places(layer: Recurrence) -> tuple[int, ...]:
    return tuple(map((layer.order or layer.cell.order).index, layer.cell.order))
