"""Pooling over windows. A window is a box, so it is reduced along one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyquagga.backends._arguments import Pooling
from pyquagga.backends.cpu.elementwise import blend, weigh
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def pool(
    stream: HostStream, pooling: Pooling, y: HostArray, indices: HostArray | None, x: HostArray, beta: float
) -> None:
    """``y = rule(windows of x) + beta * y``. Only 'max' and 'chosen' have `indices`, shaped like y."""
    if not y.size:
        return
    if indices is not None and pooling.rule == "max":
        result, indices[...] = _highest(pooling, x, y.shape)
    elif indices is not None:
        result = x.take(_flat_places(indices, x.shape))
    elif pooling.rule == "norm":
        result = _sums(pooling, x**pooling.power, y.shape) ** (1 / pooling.power)
    else:
        result = _averaged(pooling, _sums(pooling, x, y.shape), x.shape)
    blend(y, result, 1.0, beta)


def pool_backward(
    stream: HostStream,
    pooling: Pooling,
    dx: HostArray,
    dy: HostArray,
    indices: HostArray | None,
    x: HostArray | None,
    y: HostArray | None,
    beta: float,
) -> None:
    """``dx = the gradient of pool + beta * dx``. Only 'norm' has x and y, and gives 0 where y is 0.

    Where several windows have one index, 'max' adds their dy, and 'chosen' takes that of the last.
    """
    result: HostArray
    if indices is not None and pooling.rule == "max":
        result = np.bincount(_flat_places(indices, dx.shape).ravel(), dy.ravel(), dx.size).reshape(dx.shape)
    elif indices is not None:
        result = np.zeros_like(dx)
        result.put(_flat_places(indices, dx.shape), dy)
    elif x is not None and y is not None:  # dy/dx = (x / y)^(power - 1)
        shares = np.where(y == 0, 0, dy / y ** (pooling.power - 1))
        result = weigh(_spread(pooling, shares, dx.shape), x ** (pooling.power - 1))
    else:
        result = _spread(pooling, _averaged(pooling, dy, dx.shape), dx.shape)
    blend(dx, result, 1.0, beta)


def _bounds(pooling: Pooling, axis: int, n: int, count: int) -> tuple[HostArray, HostArray]:
    """Where the windows begin and end, with any padding that counts, in arrays that broadcast to y."""
    i = np.arange(count).reshape([count if each == axis else 1 for each in range(5)])
    size, stride, padding = (each[axis - 2] for each in (pooling.size, pooling.stride, pooling.padding))
    if pooling.windows == "adaptive":
        return i * n // count, -(-(i + 1) * n // count)
    if pooling.windows == "sliding":
        margin = padding if pooling.rule == "padded_mean" else 0
        return np.maximum(i * stride - padding, -margin), np.minimum(i * stride - padding + size, n + margin)
    begin = np.full_like(i, n - size)
    if count > 1 and pooling.samples is not None:
        u = np.fmin(np.fmax(pooling.samples[..., 4 - axis, None, None, None], 0), 1).astype(np.float64)
        spacing = (n - size) / (count - 1)
        drawn = ((i + u) * spacing).astype(int) - (u * spacing).astype(int)
        begin = np.where(i < count - 1, np.minimum(drawn, begin), begin)
    return begin, begin + size


def _highest(pooling: Pooling, x: HostArray, shape: tuple[int, ...]) -> tuple[HostArray, HostArray]:
    """The last axis goes first, so that the first of a tie in row-major order wins."""
    values, places = x, np.arange(math.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:])
    for axis in (4, 3, 2):
        if x.shape[axis] == shape[axis] == 1:
            continue
        begin, end = _bounds(pooling, axis, x.shape[axis], shape[axis])
        best, best_places = _take(values, begin, axis), _take(places, begin, axis)
        for tap in range(1, (end - begin).max()):
            at = np.minimum(begin + tap, end - 1)  # A shorter window repeats its last element.
            rivals = _take(values, at, axis)
            wins = ~(rivals <= best) & (best == best)
            best = np.maximum(best, rivals)
            best_places = best_places + wins * (_take(places, at, axis) - best_places)
        values, places = best, best_places
    return values, places


def _take(x: HostArray, at: HostArray, axis: int) -> HostArray:
    """It is several times faster where all planes have the same windows."""
    return x.take(at.ravel(), axis) if at.shape[:2] == (1, 1) else np.take_along_axis(x, at, axis)


def _flat_places(indices: HostArray, shape: tuple[int, ...]) -> HostArray:
    """From places in a plane to places in the whole of an array of that shape."""
    planes = np.arange(shape[0] * shape[1]).reshape(*shape[:2], 1, 1, 1)
    places: HostArray = planes * math.prod(shape[2:]) + indices
    return places


def _taps(pooling: Pooling, axis: int, n: int, count: int) -> Iterator[tuple[Any, Any]]:
    """For each place in a sliding window, indexes of the windows that have an element there, and of those."""
    size, stride, padding = (each[axis - 2] for each in (pooling.size, pooling.stride, pooling.padding))
    before = (slice(None),) * axis
    for shift in range(-padding, min(size - padding, n)):
        first, stop = max(-(shift // stride), 0), min((n - 1 - shift) // stride + 1, count)
        if first < stop:
            elements = slice(first * stride + shift, (stop - 1) * stride + shift + 1, stride)
            yield (*before, slice(first, stop)), (*before, elements)


def _sums(pooling: Pooling, x: HostArray, shape: tuple[int, ...]) -> HostArray:
    for axis in (2, 3, 4):
        if (x.shape[axis], shape[axis]) != (1, 1):
            total = np.zeros((*shape[: axis + 1], *x.shape[axis + 1 :]), x.dtype)
            for windows, elements in _taps(pooling, axis, x.shape[axis], shape[axis]):
                total[windows] += x[elements]
            x = total
    return x


def _spread(pooling: Pooling, y: HostArray, shape: tuple[int, ...]) -> HostArray:
    """The adjoint of `_sums`."""
    for axis in (4, 3, 2):
        if (y.shape[axis], shape[axis]) != (1, 1):
            total = np.zeros((*y.shape[:axis], *shape[axis:]), y.dtype)
            for windows, elements in _taps(pooling, axis, shape[axis], y.shape[axis]):
                total[elements] += y[windows]
            y = total
    return y


def _averaged(pooling: Pooling, y: HostArray, shape: tuple[int, ...]) -> HostArray:
    """y over the sizes of its windows in an array of that shape, unless the rule is 'sum'."""
    if pooling.rule == "sum":
        return y
    bounds = (_bounds(pooling, axis, shape[axis], y.shape[axis]) for axis in (2, 3, 4))
    depth, height, width = ((end - begin).astype(y.dtype) for begin, end in bounds)
    means: HostArray = y / (depth * height * width)
    return means
