"""What turns a convolution into matrix products, and the products that gather their own windows.

An image is (N, *lengths, C) and its windows are (N, *grid, *taps, C), both contiguous and with C a multiple
of the alignment of `operand_format`. A tap may lie outside the image at either end.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pyquagga.backends._arguments import Sliding
from pyquagga.backends.cpu.elementwise import blend
from pyquagga.backends.cpu.memory import HostArray, temporary
from pyquagga.context._cpu import HostStream


def repack(stream: HostStream, out: HostArray, x: HostArray, bias: HostArray | None, beta: float) -> None:
    """``out = x + bias + beta * out``, between arrays that may differ in which axis is contiguous.

    If beta is 0, `out` may be an operand: of that dtype, and with a margin on its last axis, which is zeroed.
    """
    channels = x.shape[-1]
    blend(out[..., :channels], x, 1.0, beta)
    out[..., channels:] = 0
    if bias is not None:
        out[..., :channels] += bias


def unfold(stream: HostStream, windows: HostArray, image: HostArray, sliding: Sliding) -> None:
    """Copy each window out of the image, with zeros for what lies outside."""
    np.copyto(windows, _windows(stream, image, windows.shape, sliding))


def fold(stream: HostStream, image: HostArray, windows: HostArray, sliding: Sliding) -> None:
    """Assign each element of the image the sum of the taps that lie on it. Windows may be operands."""
    inside, seen = _padded(stream, image, windows.shape, sliding)
    for tap in np.ndindex(windows.shape[image.ndim - 1 : -1]):  # No two windows have one tap in one place.
        everywhere = (..., *tap, slice(None))
        np.add(seen[everywhere], windows[everywhere], out=seen[everywhere])
    np.copyto(image, inside)


def convolve(
    stream: HostStream,
    out: HostArray,
    image: HostArray,
    filters: HostArray,
    bias: HostArray | None,
    sliding: Sliding,
    beta: float,
) -> None:
    """``out = windows @ filtersᵀ + bias + beta * out``, for out (N, *grid, O) and bias (O,) of any strides.

    The filters are an operand (O, *taps, C), like the image.
    """
    windows = _windows(stream, image, (*out.shape[:-1], *filters.shape[1:]), sliding)
    product = np.tensordot(windows, np.moveaxis(filters, 0, -1).astype(out.dtype), filters.ndim - 1)
    blend(out, product if bias is None else product + bias, 1.0, beta)


def filter_gradient(
    stream: HostStream, parts: HostArray, grid: HostArray, image: HostArray, sliding: Sliding
) -> None:
    """Fill `parts` (shares, O, *taps, C) so that they add up to ``gridᵀ @ windows``, of two operands."""
    windows = _windows(stream, image, (*grid.shape[:-1], *parts.shape[2:]), sliding)
    parts[0] = np.tensordot(np.moveaxis(grid, -1, 0).astype(parts.dtype), windows, grid.ndim - 1)
    parts[1:] = 0


def _windows(stream: HostStream, image: HostArray, shape: tuple[int, ...], sliding: Sliding) -> HostArray:
    """A negative padding crops the image."""
    image = image[(slice(None), *(slice(max(-p, 0), None) for p in sliding.padding))]
    inside, seen = _padded(
        stream, image, shape, sliding._replace(padding=tuple(max(p, 0) for p in sliding.padding))
    )
    inside[...] = image
    return seen


def _padded(
    stream: HostStream, image: HostArray, shape: tuple[int, ...], sliding: Sliding
) -> tuple[HostArray, HostArray]:
    """Two views of one array of zeros: the image's place in it, and its windows, which have `shape`."""
    stride, padding, dilation = sliding
    lengths, grid, taps = image.shape[1:-1], shape[1 : 1 + len(stride)], shape[1 + len(stride) : -1]
    reaches = [(o - 1) * s + (k - 1) * d + 1 for o, s, k, d in zip(grid, stride, taps, dilation, strict=True)]
    room = [max(reach, p + n) for reach, p, n in zip(reaches, padding, lengths, strict=True)]
    padded = temporary(stream, "padded", (shape[0], *room, shape[-1]), image.dtype)
    padded.fill(0)
    sample, *steps, channel = padded.strides
    strides = (sample, *np.multiply(steps, stride), *np.multiply(steps, dilation), channel)
    inside = (slice(p, p + n) for p, n in zip(padding, lengths, strict=True))
    return padded[(slice(None), *inside)], as_strided(padded, shape, strides)
