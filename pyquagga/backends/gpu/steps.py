"""The per-step path of recurrent layers: a product and a cell for each step, at any size and precision.

Given a `pipeline`, one kernel takes all those steps instead, on the same arrays.
"""

from __future__ import annotations

from pyquagga.backends._arguments import Recurrence, RecurrenceGradients
from pyquagga.backends.gpu.elementwise import elementwise
from pyquagga.backends.gpu.gemm import gemm, sliced_gemm
from pyquagga.backends.gpu.memory import DeviceArray, as_c, copy, temporary
from pyquagga.backends.gpu.persistent import pipelined
from pyquagga.backends.gpu.persistent.pipelined import Plan
from pyquagga.backends.gpu.reduce import reduce_sum
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def forward(stream: Stream, layer: Recurrence, c_layer: _kernels.Recurrence, pipeline: Plan | None) -> None:
    if 0 in layer.shape:
        return
    steps = layer.shape[0]
    copy(stream, layer.history.step(steps if layer.reverse else 0), layer.initial_h)
    if pipeline is not None and pipelined.forward(stream, pipeline, c_layer):
        return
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
    pipeline: Plan | None,
) -> None:
    if 0 in layer.shape:
        for initial in filter(None, (gradients.initial_h, gradients.initial_c)):
            elementwise(stream, "copy", initial, (), 0.0, 0.0)
        return
    steps, product = layer.shape[0], None

    def d_product(count: int) -> DeviceArray:
        time = steps - 1 - count if layer.reverse else count
        return _widened(gradients.products.step(time), layer.R.shape[1])

    if pipeline is None or not pipelined.backward(stream, pipeline, layer, gradients, c_layer, c_gradients):
        for count in reversed(range(steps)):
            _kernels.call("step_backward", stream.target, c_layer, c_gradients, count, as_c(product))
            if count:
                product = sliced_gemm(
                    stream, d_product(count), layer.R, "NT", layer.precision, layer.initial_h.dtype
                )
        for terms, bias in (gradients.inputs, gradients.bias), (gradients.products, gradients.recurrent_bias):
            if bias is not None:
                _add_sum(stream, terms, *bias)
    dh = _widened(gradients.initial_h, layer.R.shape[0])
    gemm(stream, dh, d_product(0), layer.R, "NT", 1.0, 1.0, layer.precision)


def _add_sum(stream: Stream, terms: DeviceArray, total: DeviceArray, beta: float) -> None:
    reduce_sum(
        stream, total._replace(shape=(1, 1, *total.shape), strides=(0, 0, *total.strides)), terms, beta
    )


def _widened(rows: DeviceArray, width: int) -> DeviceArray:
    """Packed rows together with their margin."""
    return rows._replace(shape=(rows.shape[0], width))
