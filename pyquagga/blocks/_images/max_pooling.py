"""The maxima of sliding, adaptive and fractional windows, and the way back."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, SupportsIndex

from pyquagga._ops.pooling import Windows
from pyquagga.blocks._core.block import Block, Input
from pyquagga.blocks._images.spatial import PerAxis, WindowedBlock
from pyquagga.matrix import ShapeElement


class _MaxPooling(WindowedBlock):
    def __init__(self, x: Input, device_id: SupportsIndex | None) -> None:
        super().__init__(x, device_id)
        self.x, self.dL_dx = self._variable("x", x)

    def fprop(self) -> None:
        self._windows.pool(self.context, self.output._matrix, self.x, self.indices._matrix)
        self.output.fprop()
        self.indices.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self._windows.spread(self.context, self.dL_dx, self.output._dense_gradient, self.indices._matrix)

    def _make_outputs(self, sizes: Sequence[ShapeElement]) -> None:
        lengths = self.x._capacities[: -1 if self._windows.channels_last else None][
            -len(self._windows.size) :
        ]
        self.output = self._new_output(sizes, self.x.dtype)
        self.indices = self._new_constant(sizes, "int" if math.prod(lengths) < 2**31 else "int64")


class MaxPoolingBlock(_MaxPooling):
    """`output` is the maximum of each window, and `indices` has its flat position within the lengths.

    A length n becomes ``(n + 2 * padding - kernel_size) // stride + 1``. Padding never wins, NaN is highest,
    and the first of a tie wins. Each option is one number, or a tuple with one for each length, and then x
    may lack N.

    Args:
        x: The input, (N, C, *lengths), with one to three lengths.
        kernel_size: The window.
        stride: The distance between windows. None means `kernel_size`.
        padding: What is added at each end of a length: at most half the window.
        ceil_mode: Rounds the number of windows up, as long as the last starts before the end of the input.
        channels_last: Whether x is (N, *lengths, C), and the outputs likewise.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(
        self,
        x: Input,
        kernel_size: PerAxis,
        *,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        channels_last: bool = False,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(x, device_id)
        options = kernel_size, stride, padding, ceil_mode
        self._make_outputs(self._slide(self.x, "max", *options, channels_last=bool(channels_last)))


class AdaptiveMaxPoolingBlock(_MaxPooling):
    """Max pooling to a fixed size, with `output` and `indices` as in MaxPoolingBlock.

    Of a length n cut into o windows, number i is ``floor(i * n / o) : ceil((i + 1) * n / o)``.

    Args:
        x: The input, (N, C, *lengths), with one to three lengths.
        output_size: o: one number, or a tuple with one for each length.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(self, x: Input, output_size: PerAxis, *, device_id: SupportsIndex | None = None) -> None:
        super().__init__(x, device_id)
        counts = self._per_axis("output_size", output_size, self._rank_of(self.x, output_size))
        self._windows = Windows("max", "adaptive", (1,) * len(counts))
        sizes = self._sizes_from(self.x, lambda axis, n: counts[axis] if n else 0, f"output_size {counts}")
        self._make_outputs(sizes)


class FractionalMaxPoolingBlock(_MaxPooling):
    """Max pooling with uneven strides, with `output` and `indices` as in MaxPoolingBlock.

    Of o windows of size k along a length n, number i starts at ``floor((i + u) * a) - floor(u * a)``, where
    ``a = (n - k) / (o - 1)``, but the last at n - k.

    Args:
        x: The input, (N, C, *lengths), with one to three lengths.
        kernel_size: The window: one number, or a tuple with one for each length.
        output_size, output_ratio: Give one: o itself, or the ratio in ``o = floor(n * output_ratio)``.
        random_samples: Each u, in [0, 1): (N, C, number of lengths), with the last length first. Unless
            given, they are drawn at every `fprop`, in testing too.
        seed: Seeds its random numbers. Blocks of one Model draw different ones even if their seeds are equal.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(
        self,
        x: Input,
        kernel_size: PerAxis,
        *,
        output_size: PerAxis | None = None,
        output_ratio: float | Sequence[float] | None = None,
        random_samples: Input | None = None,
        seed: SupportsIndex = 42,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(x, device_id)
        if (output_size is None) == (output_ratio is None):
            raise self._error("give either output_size or output_ratio")
        rank = self._rank_of(self.x, kernel_size, output_size, output_ratio)
        size = self._per_axis("kernel_size", kernel_size, rank)
        counts = () if output_size is None else self._per_axis("output_size", output_size, rank)
        ratios = () if output_ratio is None else self._ratios(output_ratio, rank)

        def count(axis: int, n: int) -> int:
            wanted = counts[axis] if counts else math.floor(n * ratios[axis])
            return wanted if wanted + size[axis] - 1 <= n else 0

        self.generator = self._new_generator(seed) if random_samples is None else None
        if random_samples is None:
            self.random_samples = self._new_matrix((*self.x._sizes[:-rank], rank), self.x.dtype)
        else:
            self.random_samples = self._constant(random_samples)
            self.random_samples._require(f"{type(self).__name__}: random_samples", self.x.dtype)
        self._windows = Windows("max", "fractional", size, samples=self.random_samples)
        self._check_samples()
        target = f"output_size {counts}" if counts else f"output_ratio {ratios}"
        self._make_outputs(self._sizes_from(self.x, count, f"kernel_size {size} and {target}"))

    def fprop(self) -> None:
        self._check_samples()
        if self.generator is not None and self._may_draw:
            self.random_samples._draw(self.context, self.generator, "uniform")
        elif self.generator is not None:
            self.random_samples.fill(self.context, 0.5)
        super().fprop()

    def _ratios(self, given: Any, rank: int) -> tuple[float, ...]:
        ratios = given if isinstance(given, (tuple, list)) else [given] * rank
        if len(ratios) != rank or not all(isinstance(r, numbers.Real) and 0 < float(r) <= 1 for r in ratios):
            raise self._error(
                f"output_ratio must be above 0 and at most 1 in each of {rank} dimensions, not {given!r}"
            )
        return tuple(map(float, ratios))

    def _check_samples(self) -> None:
        rank = len(self._windows.size)
        shape = (*self.x.shape[:-rank], rank)
        self._expect("random_samples", self.random_samples, shape, (1, *shape)[-3:])


class MaxUnpoolingBlock(Block):
    """`output` is zeros shaped like a max pooling's input, with x at the positions that its `indices` name.

    Where overlapping windows name one position, the last of them fills it and, as in PyTorch, each gets its
    gradient.

    Args:
        x: The values, shaped like the pooling's output.
        pooling: A MaxPoolingBlock, AdaptiveMaxPoolingBlock or FractionalMaxPoolingBlock.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(self, x: Input, pooling: _MaxPooling, *, device_id: SupportsIndex | None = None) -> None:
        super().__init__(x, device_id)
        if not isinstance(pooling, _MaxPooling):
            raise TypeError(f"{type(self).__name__} undoes a max pooling block, not {type(pooling).__name__}")
        self.x, self.dL_dx = self._variable("x", x)
        self.indices = self._constant(pooling.indices)
        self._expect("x", self.x, self.indices.shape)
        self._windows = pooling._windows._replace(rule="chosen", samples=None)
        self.output = self._new_output(pooling.x._sizes, self.x.dtype)

    def fprop(self) -> None:
        self._expect("x", self.x, self.indices.shape)
        self._windows.spread(self.context, self.output._matrix, self.x, self.indices, beta=0.0)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self._windows.pool(self.context, self.dL_dx, self.output._dense_gradient, self.indices, beta=1.0)
