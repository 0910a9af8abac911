"""Recurrent layers: one persistent kernel where it fits, or else a product and a cell for each step."""

from __future__ import annotations

import ctypes

from pyquagga.backends._arguments import Cell, Path, Recurrence, RecurrenceGradients
from pyquagga.backends.gpu.elementwise import elementwise
from pyquagga.backends.gpu.gemm import gemm
from pyquagga.backends.gpu.memory import DTYPES, as_c, call_with_scratch, copy, temporary
from pyquagga.cuda import _kernels
from pyquagga.cuda._kernels import CellKind, Fit
from pyquagga.cuda._stream import Stream

_FEWEST_STEPS = 3
_PATHS = {
    Fit.FITS: Path("persistent", "R fits on chip, so one launch runs every step"),
    Fit.CARD_TOO_OLD: Path("per-step", "the persistent kernels need a card and a build of sm_80 or later"),
    Fit.TOO_WIDE: Path("per-step", "at this hidden size and precision, R does not fit on chip"),
    Fit.TOO_MANY_ROWS: Path("per-step", "the batch is large enough for cuBLAS to do better"),
}


def recurrence_path(
    stream: Stream, cell: Cell, operand_dtype: str, precision: str, shape: tuple[int, ...]
) -> Path:
    steps, batch, hidden = shape
    if precision == "fp32" or operand_dtype == "float64":
        return Path(
            "per-step", "the persistent kernels use tensor cores, which need 'tf32' or 'mixed' on float32"
        )
    if steps < _FEWEST_STEPS or not batch:
        return Path("per-step", "so little work would not repay loading R on chip")
    fit = ctypes.c_int32()
    _kernels.call("persistent_fit", CellKind[cell.name.upper()], DTYPES[operand_dtype], batch, hidden, fit)
    return _PATHS[Fit(fit.value)]


def recurrence_forward(stream: Stream, layer: Recurrence) -> None:
    c_layer = _layer_as_c(layer)
    if _is_persistent(stream, layer):
        call_with_scratch("persistent_forward", stream, c_layer)
    elif layer.h.size:
        copy(stream, layer.history.step(layer.h.shape[0] if layer.reverse else 0), layer.initial_h)
        product = temporary(stream, "recurrence", layer.gates.shape[1:], layer.gates.dtype, alignment=4)
        for t in _order(layer):
            gemm(
                stream,
                product,
                layer.history.step(t + layer.reverse),
                layer.R,
                "NN",
                1.0,
                0.0,
                layer.precision,
            )
            _kernels.call("step_forward", stream.target, c_layer, t, as_c(product))


def recurrence_backward(stream: Stream, layer: Recurrence, gradients: RecurrenceGradients) -> None:
    c_layer = _layer_as_c(layer)
    c_gradients = _kernels.RecurrenceGradients(gradients.clip, *map(as_c, gradients[1:]))
    if _is_persistent(stream, layer):
        call_with_scratch("persistent_backward", stream, c_layer, c_gradients)
    elif layer.h.size:
        for t in reversed(_order(layer)):
            _kernels.call("step_backward", stream.target, c_layer, c_gradients, t)
            gemm(
                stream,
                gradients.initial_h,
                gradients.recurrent.step(t),
                layer.R,
                "NT",
                1.0,
                1.0,
                layer.precision,
            )
    else:
        for initial in filter(None, (gradients.initial_h, gradients.initial_c)):
            elementwise(stream, "copy", initial, (), 0.0, 0.0)


def _is_persistent(stream: Stream, layer: Recurrence) -> bool:
    return (
        recurrence_path(stream, layer.cell, layer.R.dtype, layer.precision, layer.h.shape) is _PATHS[Fit.FITS]
    )


def _order(layer: Recurrence) -> range:
    return range(layer.h.shape[0])[:: -1 if layer.reverse else 1]


def _layer_as_c(layer: Recurrence) -> _kernels.Recurrence:
    return _kernels.Recurrence(CellKind[layer.cell.name.upper()], layer.reverse, *map(as_c, layer[3:]))
