"""What turns a convolution into matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_int64
from typing import Any

from pyquagga.backends.gpu.memory import Array, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def repack(stream: Stream, out: Array, x: Array, bias: Array | None, beta: float) -> None:
    _kernels.call("repack", stream.target, as_c(out), as_c(x), as_c(bias), beta)


def unfold(
    stream: Stream,
    windows: Array,
    image: Array,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> None:
    _kernels.call(
        "unfold", stream.target, as_c(windows), as_c(image), *map(_ints, (stride, padding, dilation))
    )


def fold(
    stream: Stream,
    image: Array,
    windows: Array,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> None:
    _kernels.call("fold", stream.target, as_c(image), as_c(windows), *map(_ints, (stride, padding, dilation)))


def _ints(values: Sequence[int]) -> Any:
    return (c_int64 * len(values))(*values)
