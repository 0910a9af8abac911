"""Softmax along the last axis, alone and with cross-entropy."""

from __future__ import annotations

from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def softmax(stream: Stream, out: DeviceArray, x: DeviceArray, in_logs: bool) -> None:
    _kernels.call("softmax", stream.target, as_c(out), as_c(x), in_logs)


def softmax_backward(
    stream: Stream, dx: DeviceArray, y: DeviceArray, dy: DeviceArray, in_logs: bool, beta: float
) -> None:
    _kernels.call("softmax_backward", stream.target, as_c(dx), as_c(y), as_c(dy), in_logs, beta)


def softmax_ce_forward(
    stream: Stream,
    rows: DeviceArray,
    x: DeviceArray,
    labels: DeviceArray,
    mask: DeviceArray | None,
    smoothing: float,
) -> None:
    arrays = map(as_c, (rows, x, labels, mask))
    _kernels.call("softmax_ce_forward", stream.target, *arrays, smoothing, stream.bad_index)


def softmax_ce_backward(
    stream: Stream,
    dx: DeviceArray,
    rows: DeviceArray,
    x: DeviceArray,
    labels: DeviceArray,
    scale: float,
    divisor: DeviceArray | None,
    beta: float,
    smoothing: float,
) -> None:
    arrays = map(as_c, (dx, rows, x, labels))
    address = None if divisor is None else divisor.address
    _kernels.call(
        "softmax_ce_backward", stream.target, *arrays, scale, address, beta, smoothing, stream.bad_index
    )


def classify(
    stream: Stream,
    losses: DeviceArray,
    probabilities: DeviceArray,
    best: DeviceArray,
    x: DeviceArray,
    bias: DeviceArray | None,
    labels: DeviceArray,
) -> None:
    arrays = map(as_c, (losses, probabilities, best, x, bias, labels))
    _kernels.call("classify", stream.target, *arrays, stream.bad_index)
