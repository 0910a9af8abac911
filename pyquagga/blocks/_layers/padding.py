"""Padding and cropping, as copies between views."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, SupportsFloat, SupportsIndex

from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix._core.shape_element import derive

_MODES = ("constant", "reflect", "replicate")


class PaddingBlock(Block):
    """`output` is x with some axes lengthened or cropped.

    Args:
        x: The input, of any shape.
        pad: Flat (before, after) pairs, the last axis first. Negative ones crop.
        mode: 'constant' fills with `value`, and 'replicate' repeats the edge. 'reflect' mirrors x about the
            edge, which is not repeated, so that the padding must be shorter than the axis.
        value: The number for 'constant'.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(
        self,
        x: Input,
        pad: Sequence[SupportsIndex],
        *,
        mode: str = "constant",
        value: float = 0,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(x, device_id)
        self.x, self.dL_dx = self._variable("x", x)
        if mode not in _MODES:
            raise self._error(f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
        if not isinstance(value, SupportsFloat) or (value and mode != "constant"):
            raise self._error(f"value must be a number, and 0 unless mode is 'constant', not {value!r}")
        self._mode, self._value, self._pairs = mode, float(value), self._by_axis(pad)
        sizes = list(self.x._sizes)
        for axis, pair in enumerate(self._pairs):
            if any(pair):
                sizes[axis] = derive(partial(self._length, *pair), sizes[axis])
                if not sizes[axis].capacity:
                    raise self._error(f"x of shape {self.x.shape} is too small for {mode!r} pad {tuple(pad)}")
        self.output = self._new_output(sizes, self.x.dtype)

    def fprop(self) -> None:
        y = self.output._matrix
        if self._mode == "constant" and y.nelems:
            for axis, (n, (before, after)) in enumerate(zip(y.shape, self._pairs, strict=True)):
                for margin in filter(None, (range(min(before, n)), range(max(n - after, 0), n))):
                    y._sliced(axis, _as_slice(margin, n)).fill(self.context, self._value)
        for target, source in self._boxes():
            y[target]._apply(self.context, "copy", self.x[source])
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is None:
            return
        dL_dy = self.output._dense_gradient
        for target, source in self._boxes():
            total, terms = self.dL_dx[source], dL_dy[target]
            if total.shape == terms.shape:
                total.add(self.context, terms)
            else:
                total._sum_of(self.context, terms, beta=1.0)

    def _by_axis(self, pad: Any) -> list[tuple[int, int]]:
        try:
            flat = list(map(operator.index, pad))
        except TypeError:
            flat = None
        if flat is None or len(flat) % 2 or len(flat) > 2 * self.x.ndim:
            raise self._error(
                f"pad must be two whole numbers for each of some last axes of x {self.x.shape}, not {pad!r}"
            )
        flat += [0] * (2 * self.x.ndim - len(flat))
        return list(zip(flat[::2], flat[1::2], strict=True))[::-1]

    def _length(self, before: int, after: int, n: int) -> int:
        """0 while n is too short."""
        min_length = {"constant": 0, "replicate": 1, "reflect": max(before, after) + 1}[self._mode]
        return max(before + n + after, 0) if n >= min_length else 0

    def _boxes(self) -> Iterator[tuple[tuple[slice, ...], ...]]:
        """Parts of the output, the middle first, each with the part of x that broadcasts to it."""
        if self.output.nelems:
            runs = (self._runs(n, *pair) for n, pair in zip(self.x.shape, self._pairs, strict=True))
            yield from (tuple(zip(*box, strict=True)) for box in itertools.product(*runs))

    def _runs(self, n: int, before: int, after: int) -> Iterator[tuple[slice, slice]]:
        """The same along one axis, where the output has the places of x from -before up to n + after."""
        start, stop = -before, n + after
        left, right = range(start, min(stop, 0)), range(max(start, n), stop)
        middle = range(max(start, 0), min(stop, n))
        runs = [(middle, middle)]
        for side, edge in ((left, 0), (right, n - 1)):
            if self._mode == "reflect":
                runs.append((side, range(2 * edge - side.start, 2 * edge - side.stop, -1)))
            elif self._mode == "replicate":
                runs.append((side, range(edge, edge + 1)))
        for places, sources in runs:
            if places:
                shifted = range(places.start - start, places.stop - start)
                yield _as_slice(shifted, stop - start), _as_slice(sources, n)


def _as_slice(places: range, n: int) -> slice:
    """A whole axis is spelled so, since the first write to the whole of a gradient need not read it."""
    if places == range(n):
        return slice(None)
    return slice(places.start, places.stop if places.stop >= 0 else None, places.step)
