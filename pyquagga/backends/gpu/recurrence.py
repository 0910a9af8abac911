"""Recurrent layers: a product and a fused cell for each step."""

from __future__ import annotations

from pyquagga.backends._arguments import Cell, Recurrence, RecurrenceGradients
from pyquagga.backends.gpu.elementwise import elementwise
from pyquagga.backends.gpu.gemm import gemm
from pyquagga.backends.gpu.memory import as_c, copy, temporary
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def recurrence_path(
    device_id: int, cell: Cell, dtype: str, precision: str, batch: int, hidden: int
) -> tuple[str, str]:
    return "per-step", "one product and one cell for each step"


def recurrence_forward(stream: Stream, layer: Recurrence) -> None:
    if not layer.h.size:
        return
    c_layer = _layer_as_c(layer)
    steps = layer.h.shape[0]
    copy(stream, layer.history.step(steps if layer.reverse else 0), layer.initial_h)
    product = temporary(stream, "recurrence", layer.gates.shape[1:], layer.gates.dtype, alignment=4)
    c_product = as_c(product)
    for t in _order(layer):
        gemm(stream, product, layer.history.step(t + layer.reverse), layer.R, "NN", 1.0, 0.0, layer.precision)
        _kernels.call("step_forward", stream.target, c_layer, t, c_product)


def recurrence_backward(stream: Stream, layer: Recurrence, gradients: RecurrenceGradients) -> None:
    if not layer.h.size:
        for initial in filter(None, (gradients.initial_h, gradients.initial_c)):
            elementwise(stream, "copy", initial, (), 0.0, 0.0)
        return
    c_layer = _layer_as_c(layer)
    c_gradients = _kernels.RecurrenceGradients(gradients.clip, *map(as_c, gradients[1:]))
    for t in reversed(_order(layer)):
        _kernels.call("step_backward", stream.target, c_layer, c_gradients, t)
        gemm(
            stream, gradients.initial_h, gradients.recurrent.step(t), layer.R, "NT", 1.0, 1.0, layer.precision
        )


def _order(layer: Recurrence) -> range:
    return range(layer.h.shape[0])[:: -1 if layer.reverse else 1]


def _layer_as_c(layer: Recurrence) -> _kernels.Recurrence:
    return _kernels.Recurrence(
        _kernels.CellKind[layer.cell.name.upper()], layer.reverse, *map(as_c, layer[3:])
    )
