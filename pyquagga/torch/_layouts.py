"""Tensors' shapes and strides, as the primitives expect them."""

from __future__ import annotations

import functools
import math
from typing import Any

from pyquagga._base.layout import Layout


def layout_of(tensor: Any) -> Layout:
    return _layout(tensor.shape, tensor.stride())


@functools.lru_cache(maxsize=4096)
def _layout(shape: tuple[int, ...], given_strides: tuple[int, ...]) -> Layout:
    """PyTorch leaves any stride on an axis of length 1, where the primitives expect that of packed memory."""
    strides = list(given_strides)
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            strides[axis] = (
                1 if axis == len(shape) - 1 else max(strides[axis], shape[axis + 1] * strides[axis + 1])
            )
    return Layout(0, tuple(shape), tuple(strides))


@functools.lru_cache(maxsize=4096)
def item_layout(whole: tuple[int, ...], given_strides: tuple[int, ...], index: int, width: int) -> Layout:
    _, shape, strides = _layout(whole, given_strides)
    return Layout(index * strides[0], (*shape[1:-1], width), strides[1:])


@functools.lru_cache(maxsize=4096)
def rows_layout(shape: tuple[int, ...], given_strides: tuple[int, ...]) -> Layout:
    _, (*leading, width), strides = _layout(shape, given_strides)
    # The stride of an axis of length 1 says nothing of where the next row is.
    pitches = [stride for length, stride in zip(leading, strides, strict=False) if length > 1]
    pitch = pitches[-1] if pitches else strides[-2] if leading else width
    return Layout(0, (math.prod(leading), width), (pitch, 1))
