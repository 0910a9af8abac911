"""What turns a convolution into matrix products, and the products that gather their own windows."""

from __future__ import annotations

from pyquagga.backends._arguments import Sliding
from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def repack(stream: Stream, out: DeviceArray, x: DeviceArray, bias: DeviceArray | None, beta: float) -> None:
    _kernels.call("repack", stream.target, as_c(out), as_c(x), as_c(bias), beta)


def unfold(stream: Stream, windows: DeviceArray, image: DeviceArray, sliding: Sliding) -> None:
    _kernels.call("unfold", stream.target, as_c(windows), as_c(image), _kernels.Sliding(*sliding))


def fold(stream: Stream, image: DeviceArray, windows: DeviceArray, sliding: Sliding) -> None:
    _kernels.call("fold", stream.target, as_c(image), as_c(windows), _kernels.Sliding(*sliding))


def convolve(
    stream: Stream,
    out: DeviceArray,
    image: DeviceArray,
    filters: DeviceArray,
    bias: DeviceArray | None,
    sliding: Sliding,
    beta: float,
) -> None:
    arrays = map(as_c, (out, image, filters, bias))
    _kernels.call("convolve", stream.target, *arrays, _kernels.Sliding(*sliding), beta)


def filter_gradient(
    stream: Stream, parts: DeviceArray, grid: DeviceArray, image: DeviceArray, sliding: Sliding
) -> None:
    arrays = map(as_c, (parts, grid, image))
    _kernels.call("filter_gradient", stream.target, *arrays, _kernels.Sliding(*sliding))
