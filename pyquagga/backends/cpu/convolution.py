"""What turns a convolution into matrix products.

An image is (N, *lengths, C) and its windows are (N, *grid, *taps, C), both contiguous and with C a multiple
of the alignment of `operand_format`. Along each axis, tap k of window i lies at
``i * stride + k * dilation - padding``, which may be outside the image at either end.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pyquagga.backends.cpu.elementwise import blend
from pyquagga.backends.cpu.memory import Array, temporary
from pyquagga.context._cpu import HostStream


def repack(stream: HostStream, out: Array, x: Array, bias: Array | None, beta: float) -> None:
    """``out = x + bias + beta * out``, between arrays that may differ in which axis is contiguous.

    If beta is 0, `out` may be an operand: of that dtype, and with a margin on its last axis, which is zeroed.
    """
    channels = x.shape[-1]
    blend(out[..., :channels], x, 1.0, beta)
    out[..., channels:] = 0
    if bias is not None:
        out[..., :channels] += bias


def unfold(
    stream: HostStream,
    windows: Array,
    image: Array,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> None:
    """Copy each window out of the image, with zeros for what lies outside."""
    inside, seen = _padded(stream, image, windows.shape, stride, padding, dilation)
    inside[...] = image
    np.copyto(windows, seen)


def fold(
    stream: HostStream,
    image: Array,
    windows: Array,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> None:
    """Assign each element of the image the sum of the taps that lie on it. Windows may be operands."""
    inside, seen = _padded(stream, image, windows.shape, stride, padding, dilation)
    for tap in np.ndindex(windows.shape[1 + len(stride) : -1]):  # No two windows have one tap in one place.
        everywhere = (..., *tap, slice(None))
        np.add(seen[everywhere], windows[everywhere], out=seen[everywhere])
    np.copyto(image, inside)


def _padded(
    stream: HostStream,
    image: Array,
    shape: tuple[int, ...],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> tuple[Array, Array]:
    """Two views of one array of zeros: the image's place in it, and its windows, which have `shape`."""
    lengths, grid, taps = image.shape[1:-1], shape[1 : 1 + len(stride)], shape[1 + len(stride) : -1]
    reaches = [(o - 1) * s + (k - 1) * d + 1 for o, s, k, d in zip(grid, stride, taps, dilation, strict=True)]
    room = [max(reach, p + n) for reach, p, n in zip(reaches, padding, lengths, strict=True)]
    padded = temporary(stream, "padded", (shape[0], *room, shape[-1]), image.dtype)
    padded.fill(0)
    sample, *steps, channel = padded.strides
    strides = (sample, *np.multiply(steps, stride), *np.multiply(steps, dilation), channel)
    inside = (slice(p, p + n) for p, n in zip(padding, lengths, strict=True))
    return padded[(slice(None), *inside)], as_strided(padded, shape, strides)
