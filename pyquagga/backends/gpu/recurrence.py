"""The built-in recurrent layers: one kernel for each pass where that is faster, or else `steps`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from pyquagga.backends._arguments import Cell, Path, Recurrence, RecurrenceGradients
from pyquagga.backends.gpu import steps
from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.backends.gpu.persistent import pipelined, planner
from pyquagga.backends.gpu.persistent.launching import add_bias_gradients, prepare
from pyquagga.backends.gpu.persistent.planner import Plan
from pyquagga.backends.gpu.persistent.tilings import Program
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
    passes = programs(cell, precision, gpu.architecture)
    choices = [planner.choose(gpu, each, *shape) for each in passes]
    plans = [each for each in choices if isinstance(each, Plan)]
    pipelines = [pipelined.choose(gpu, each, *shape) for each in passes]
    if_pipelined = sum(math.inf if each is None else each.microseconds for each in pipelines)
    if plans == choices and planner.repays(gpu, plans, shape[1], if_pipelined):
        return Path("persistent", "R fits on chip, so one launch runs every step")
    if all(pipelines) and if_pipelined < sum(planner.per_step_time(gpu, each, *shape[1:]) for each in passes):
        return Path("pipelined", "one launch runs every step, with many rows passing through each SM")
    obstacles = (each for each in choices if isinstance(each, str))
    return Path("per-step", next(obstacles, "the batch is large enough for cuBLAS to do better"))


@functools.cache
def programs(cell: Cell, precision: str, architecture: int = 90) -> tuple[Program, Program]:
    """The forward pass and the backward one."""
    forward, backward = _FORMATS[precision]
    if precision == "mixed" and architecture < planner.FIRST_WITH_EVERY_FORMAT:
        forward = backward = Format.FORMAT_SCALED_FLOAT16
    biases = 2 if cell.has_recurrent_bias else 1
    return Program(True, forward, (cell.gates,)), Program(
        False, backward, (cell.gates,), accumulators=biases * cell.gates
    )


def share_of_gpu(stream: Stream, layer: Recurrence) -> float:
    """The fraction of the SMs that a persistent or pipelined layer must have all at once."""
    gpu = planner.describe(stream.gpu)
    if pipeline := _pipeline(stream, layer):
        return pipeline.blocks * pipeline.groups / gpu.processors
    return _plan(stream, layer).share_of(gpu)


def recurrence_forward(stream: Stream, layer: Recurrence) -> None:
    if layer.persistent:
        _run_persistent(stream, layer)
    else:
        steps.forward(stream, layer, _layer_as_c(layer), _pipeline(stream, layer))


def recurrence_backward(stream: Stream, layer: Recurrence, gradients: RecurrenceGradients) -> None:
    if layer.persistent:
        _run_persistent(stream, layer, gradients)
    else:
        arrays = _layer_as_c(layer), _gradients_as_c(gradients)
        steps.backward(stream, layer, gradients, *arrays, _pipeline(stream, layer))


def _program(gpu: planner.Gpu, layer: Recurrence) -> Program:
    forward, backward = programs(layer.cell, layer.precision, gpu.architecture)
    return backward if layer.inputs is None else forward


def _pipeline(stream: Stream, layer: Recurrence) -> pipelined.Plan | None:
    if layer.path != "pipelined":
        return None
    gpu = planner.describe(stream.gpu)
    return pipelined.choose(gpu, _program(gpu, layer), *layer.shape)


def _plan(stream: Stream, layer: Recurrence) -> Plan:
    gpu = planner.describe(stream.gpu)
    plan = planner.choose(gpu, _program(gpu, layer), *layer.shape)
    assert isinstance(plan, Plan)
    return plan


def _run_persistent(stream: Stream, layer: Recurrence, gradients: RecurrenceGradients | None = None) -> None:
    (length, batch, hidden), places = layer.shape, _places(layer)
    gates = _column_blocks(layer.R, hidden)
    plan, launch, accumulated = prepare(
        stream, _plan(stream, layer), length, batch, [[gates[i] for i in places]]
    )
    arrays = _layer_as_c(layer), gradients and _gradients_as_c(gradients)
    _kernels.call("persistent", stream.target, plan, launch, *arrays)
    if gradients is not None:
        add_bias_gradients(stream, gradients, accumulated, places)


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


def _gradients_as_c(gradients: RecurrenceGradients) -> _kernels.RecurrenceGradients:
    views = _views(gradients, _kernels.RecurrenceGradients._fields_[1:])
    return _kernels.RecurrenceGradients(gradients.clip, **views)


def _views(arguments: Recurrence | RecurrenceGradients, fields: Sequence[Any]) -> dict[str, _kernels.View]:
    arrays = ((name, getattr(arguments, name)) for name, _ in fields)
    return {name: as_c(array) for name, array in arrays if array is not None}


def _places(layer: Recurrence) -> tuple[int, ...]:
    return tuple(map((layer.order or layer.cell.order).index, layer.cell.order))
