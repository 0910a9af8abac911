"""Recurrent layers: one persistent kernel where it fits, or else a product and a cell for each step."""

from __future__ import annotations

import ctypes

from pyquagga import cudart
from pyquagga.backends._arguments import Cell, Path, Recurrence, RecurrenceGradients
from pyquagga.backends.gpu import steps
from pyquagga.backends.gpu.memory import DTYPES, as_c, call_with_scratch
from pyquagga.cuda import _kernels
from pyquagga.cuda._kernels import CellKind, Fit
from pyquagga.cuda._stream import Stream

_MIN_STEPS = 3
_PATHS = {
    Fit.FITS: Path("persistent", "R fits on chip, so one launch runs every step"),
    Fit.GPU_TOO_OLD: Path("per-step", "the persistent kernels need a GPU and a build of sm_80 or later"),
    Fit.TOO_WIDE: Path("per-step", "at this hidden size and precision, R does not fit on chip"),
    Fit.TOO_MANY_ROWS: Path("per-step", "the batch is large enough for cuBLAS to do better"),
}


def recurrence_path(
    stream: Stream, cell: Cell, operand_dtype: str, precision: str, shape: tuple[int, ...]
) -> Path:
    length, batch, _ = shape
    if precision == "fp32" or operand_dtype == "float64":
        return Path("per-step", "the persistent kernels need 'tf32' or 'mixed', on float32 matrices")
    if length < _MIN_STEPS or not batch:
        return Path("per-step", "so little work would not repay loading R on chip")
    return _PATHS[_plan(cell, operand_dtype, shape)[0]]


def share_of_gpu(stream: Stream, layer: Recurrence) -> float:
    """The fraction of the SMs that a persistent layer occupies."""
    _, blocks = _plan(layer.cell, layer.history.dtype, layer.h.shape)
    return blocks / cudart.cuda_device_get_attribute("multiprocessor_count", stream.gpu)


def recurrence_forward(stream: Stream, layer: Recurrence) -> None:
    c_layer = _layer_as_c(layer)
    if layer.persistent:
        call_with_scratch("persistent_forward", stream, c_layer)
    else:
        steps.forward(stream, layer, c_layer)


def recurrence_backward(stream: Stream, layer: Recurrence, gradients: RecurrenceGradients) -> None:
    c_layer = _layer_as_c(layer)
    c_gradients = _kernels.RecurrenceGradients(gradients.clip, *map(as_c, gradients[1:]))
    if layer.persistent:
        call_with_scratch("persistent_backward", stream, c_layer, c_gradients)
    else:
        steps.backward(stream, layer, gradients, c_layer, c_gradients)


def _plan(cell: Cell, operand_dtype: str, shape: tuple[int, ...]) -> tuple[Fit, int]:
    fit, blocks = ctypes.c_int32(), ctypes.c_int32()
    _kernels.call(
        "persistent_fit", CellKind[cell.name.upper()], DTYPES[operand_dtype], *shape[1:], fit, blocks
    )
    return Fit(fit.value), blocks.value


def _layer_as_c(layer: Recurrence) -> _kernels.Recurrence:
    arrays = (as_c(getattr(layer, name)) for name, *_ in _kernels.Recurrence._fields_[2:])
    return _kernels.Recurrence(CellKind[layer.cell.name.upper()], layer.reverse, *arrays)
