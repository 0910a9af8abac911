"""The criteria that read class labels."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import DeviceArray, as_c, call_with_scratch
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def nll_forward(
    stream: Stream,
    losses: DeviceArray,
    weights: DeviceArray,
    x: DeviceArray,
    labels: DeviceArray,
    class_weights: DeviceArray | None,
    mask: DeviceArray | None,
) -> None:
    arrays = map(as_c, (losses, weights, x, labels, class_weights, mask))
    _kernels.call("nll_forward", stream.target, *arrays, stream.bad_index)


def nll_backward(
    stream: Stream, dx: DeviceArray, labels: DeviceArray, weights: DeviceArray, alpha: float
) -> None:
    _kernels.call("nll_backward", stream.target, *map(as_c, (dx, labels, weights)), alpha, stream.bad_index)


def multilabel_margin(
    stream: Stream,
    losses: DeviceArray,
    slopes: DeviceArray,
    x: DeviceArray,
    labels: DeviceArray,
    mask: DeviceArray | None,
) -> None:
    arrays = map(as_c, (losses, slopes, x, labels, mask))
    call_with_scratch("multilabel_margin", stream, *arrays, stream.bad_index)
