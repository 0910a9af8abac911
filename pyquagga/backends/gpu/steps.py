"""The per-step path of recurrent layers: a product and a cell for each step, at any size and precision."""

from __future__ import annotations

from pyquagga.backends._arguments import Recurrence, RecurrenceGradients
from pyquagga.backends.gpu.elementwise import elementwise
from pyquagga.backends.gpu.gemm import gemm, sliced_gemm
from pyquagga.backends.gpu.memory import DeviceArray, as_c, copy, temporary
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def forward(stream: Stream, layer: Recurrence, c_layer: _kernels.Recurrence) -> None:
    if 0 in layer.shape:
        return
    steps = layer.shape[0]
    copy(stream, layer.history.step(steps if layer.reverse else 0), layer.initial_h)
    if layer.c is not None and layer.initial_c is not None and layer.c.dtype == "bfloat16":
        carried = temporary(stream, "carried c", layer.shape[1:], "float")
        copy(stream, carried, layer.initial_c)
        c_layer.initial_c = as_c(carried)
    for count in range(steps):
        h = _widened(layer.history.step(steps - count if layer.reverse else count), layer.R.shape[0])
        product = sliced_gemm(stream, h, layer.R, "NN", layer.precision, layer.R.dtype)  # rounded as x @ W is
        _kernels.call("step_forward", stream.target, c_layer, count, as_c(product))


def backward(
    stream: Stream,
    layer: Recurrence,
    gradients: RecurrenceGradients,
    c_layer: _kernels.Recurrence,
    c_gradients: _kernels.RecurrenceGradients,
) -> None:
    if 0 in layer.shape:
        for initial in filter(None, (gradients.initial_h, gradients.initial_c)):
            elementwise(stream, "copy", initial, (), 0.0, 0.0)
        return
    steps, product = layer.shape[0], None
    for count in reversed(range(steps)):
        _kernels.call("step_backward", stream.target, c_layer, c_gradients, count, as_c(product))
        time = steps - 1 - count if layer.reverse else count
        d_product = _widened(gradients.products.step(time), layer.R.shape[1])
        if count:
            product = sliced_gemm(stream, d_product, layer.R, "NT", layer.precision, layer.initial_h.dtype)
    dh = _widened(gradients.initial_h, layer.R.shape[0])
    gemm(stream, dh, d_product, layer.R, "NT", 1.0, 1.0, layer.precision)


def _widened(rows: DeviceArray, width: int) -> DeviceArray:
    """Packed rows together with their margin."""
    return rows._replace(shape=(rows.shape[0], width))
