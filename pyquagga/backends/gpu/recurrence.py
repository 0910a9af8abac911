"""Recurrent layers: one persistent kernel where it fits, or else a product and a cell for each step."""

from __future__ import annotations

import ctypes

from pyquagga import cudart
from pyquagga.backends._arguments import Cell, Path, Recurrence, RecurrenceGradients
from pyquagga.backends.gpu.elementwise import elementwise
from pyquagga.backends.gpu.gemm import gemm
from pyquagga.backends.gpu.memory import DTYPES, DeviceArray, as_c, call_with_scratch, copy, temporary
from pyquagga.cuda import _kernels
from pyquagga.cuda._kernels import CellKind, Fit
from pyquagga.cuda._stream import Stream

_MIN_STEPS = 3
_PATHS = {
    Fit.FITS: Path("persistent", "R fits on chip, so one launch runs every step"),
    Fit.GPU_TOO_OLD: Path("per-step", "the persistent kernels need a card and a build of sm_80 or later"),
    Fit.TOO_WIDE: Path("per-step", "at this hidden size and precision, R does not fit on chip"),
    Fit.TOO_MANY_ROWS: Path("per-step", "the batch is large enough for cuBLAS to do better"),
}


def recurrence_path(
    stream: Stream, cell: Cell, operand_dtype: str, precision: str, shape: tuple[int, ...]
) -> Path:
    steps, batch, _ = shape
    if precision == "fp32" or operand_dtype == "float64":
        return Path("per-step", "the persistent kernels need 'tf32' or 'mixed', on float32 matrices")
    if steps < _MIN_STEPS or not batch:
        return Path("per-step", "so little work would not repay loading R on chip")
    return _PATHS[_plan(cell, operand_dtype, shape)[0]]


def share_of_gpu(stream: Stream, layer: Recurrence) -> float:
    """The fraction of the SMs that a persistent layer occupies."""
    _, blocks = _plan(layer.cell, layer.history.dtype, layer.h.shape)
    return blocks / cudart.cuda_device_get_attribute("multiprocessor_count", stream.card)


def recurrence_forward(stream: Stream, layer: Recurrence) -> None:
    c_layer = _layer_as_c(layer)
    steps, batch, _ = layer.h.shape
    if layer.persistent:
        call_with_scratch("persistent_forward", stream, c_layer)
    elif layer.h.size:
        copy(stream, layer.history.step(steps if layer.reverse else 0), layer.initial_h)
        product = temporary(stream, "recurrence", (batch, layer.R.shape[1]), layer.h.dtype)
        for count in range(steps):
            h = _widened(layer.history.step(steps - count if layer.reverse else count), layer.R.shape[0])
            gemm(stream, product, h, layer.R, "NN", 1.0, 0.0, layer.precision)
            _kernels.call("step_forward", stream.target, c_layer, count, as_c(product))


def recurrence_backward(stream: Stream, layer: Recurrence, gradients: RecurrenceGradients) -> None:
    c_layer = _layer_as_c(layer)
    c_gradients = _kernels.RecurrenceGradients(gradients.clip, *map(as_c, gradients[1:]))
    steps = layer.h.shape[0]
    if layer.persistent:
        call_with_scratch("persistent_backward", stream, c_layer, c_gradients)
    elif layer.h.size:
        dh = _widened(gradients.initial_h, layer.R.shape[0])
        for count in reversed(range(steps)):
            _kernels.call("step_backward", stream.target, c_layer, c_gradients, count)
            d_product = gradients.products.step(steps - 1 - count if layer.reverse else count)
            gemm(stream, dh, _widened(d_product, layer.R.shape[1]), layer.R, "NT", 1.0, 1.0, layer.precision)
    else:
        for initial in filter(None, (gradients.initial_h, gradients.initial_c)):
            elementwise(stream, "copy", initial, (), 0.0, 0.0)


def _plan(cell: Cell, operand_dtype: str, shape: tuple[int, ...]) -> tuple[Fit, int]:
    fit, blocks = ctypes.c_int32(), ctypes.c_int32()
    _kernels.call(
        "persistent_fit", CellKind[cell.name.upper()], DTYPES[operand_dtype], *shape[1:], fit, blocks
    )
    return Fit(fit.value), blocks.value


def _widened(rows: DeviceArray, width: int) -> DeviceArray:
    """Packed rows together with their margin."""
    return rows._replace(shape=(rows.shape[0], width))


def _layer_as_c(layer: Recurrence) -> _kernels.Recurrence:
    arrays = (as_c(getattr(layer, name)) for name, *_ in _kernels.Recurrence._fields_[2:])
    return _kernels.Recurrence(CellKind[layer.cell.name.upper()], layer.reverse, *arrays)
