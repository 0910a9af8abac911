"""Normalisation: over the batch, over a row, and across nearby channels."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any, SupportsIndex

from pyquagga._base import tracing
from pyquagga._base.tracing import Tracked, TrackedAttribute
from pyquagga._ops.normalization import Normalizer, ResponseNormalizer
from pyquagga.blocks._core.block import Block, Input, Modes
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._stateful import State


class _Normalizing(Block):
    def __init__(self, x: Input, min_axes: int, device_id: SupportsIndex | None) -> None:
        super().__init__(x, device_id)
        self.x, self.dL_dx = self._variable("x", x)
        if self.x.ndim < min_axes:
            raise self._error(f"x must have {min_axes} or more axes, not shape {self.x.shape}")

    def _number(self, name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
        if not (isinstance(value, numbers.Real) and math.isfinite(value) and low <= float(value) <= high):
            raise self._error(f"{name} must be a finite number in [{low}, {high}], not {value!r}")
        return float(value)


class _Standardizing(_Normalizing):
    """``W * (x - mean) / sqrt(variance + eps) + b``, with W and b along `axis`."""

    def __init__(
        self, W: Input | None, b: Input | None, x: Input, axis: int, device_id: SupportsIndex | None
    ) -> None:
        super().__init__(x, 2 if axis == 1 else 1, device_id)
        self.W, self.dL_dW = self._optional("W", W, self.x.dtype)
        self.b, self.dL_db = self._optional("b", b, self.x.dtype)
        self._axis = axis % self.x.ndim
        self._check_shapes()
        self.output = self._new_output(self.x._sizes, self.x.dtype)

    def _normalizer(self, over: str, groups: int, eps: float) -> Normalizer:
        statistics = self._new_matrix((groups, 2), self.x.dtype)
        return Normalizer(over, self._axis, self.x, self.W, self.b, statistics, self._number("eps", eps))

    def _check_shapes(self) -> None:
        channels = self.x.shape[self._axis]
        self._expect("W", self.W, (channels,), (1, channels))
        self._expect("b", self.b, (channels,), (1, channels))


class BatchNormBlock(_Standardizing, Modes):
    """Batch normalisation: ``output = W * (x - mean) / sqrt(variance + eps) + b`` in each channel.

    Training mode uses the batch's mean and biased variance, and moves the running values towards that mean
    and the unbiased variance. A batch with one value in each channel has no such variance, and raises
    ValueError. Testing mode uses the running values.

    Args:
        W, b: The scale and the shift. Each is (C,), (1, C) or None.
        x: The input, (N, C, ...).
        running_mean, running_var: Matrices or frozen parameters (C,), which are updated in place. By default
            the block makes its own, at 0 and 1. Its state includes them, unless they are parameters.
        momentum: How far each batch moves them, from 0 to 1. It may be assigned between steps.
        eps: Is added to the variance.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _forgets_output = True

    momentum = TrackedAttribute[float]()

    def __init__(
        self,
        W: Input | None,
        b: Input | None,
        x: Input,
        *,
        running_mean: Input | None = None,
        running_var: Input | None = None,
        momentum: float = 0.1,
        eps: float = 1e-5,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(W, b, x, 1, device_id)
        self.momentum = self._number("momentum", momentum, high=1)
        self._kept: State = {}
        self.running_mean = self._running("running_mean", running_mean, 0.0)
        self.running_var = self._running("running_var", running_var, 1.0)
        if self.running_mean is self.running_var:
            raise self._error("running_mean and running_var must be two matrices, not one")
        self._layer = self._normalizer("batch", self.x._capacities[1], eps)
        self._over = Tracked("batch")  # in the latest fprop
        self._min_rows = 2 if math.prod(self.x.shape[2:]) == 1 else 1  # A variance needs two values.
        self.set_training_mode()

    def fprop(self) -> None:
        self._check_shapes()
        self._expect("running_mean", self.running_mean, self.x.shape[1:2])
        self._expect("running_var", self.running_var, self.x.shape[1:2])
        if self.training_mode and math.prod(self.x._shape_across(1)) == 1:
            raise self._error(
                f"x of shape {self.x.shape} has one value in each channel, and so no variance; "
                "train on larger batches, or call set_testing_mode()"
            )
        self._over._set("batch" if self.training_mode else "history")
        running, momentum = (
            (self.running_mean, self.running_var),
            self._number("momentum", self.momentum, high=1),
        )
        self._latest().forward(self.context, self.output._matrix, running, momentum)
        self.output.fprop()

    def bprop(self) -> None:
        if self._has_gradients:
            dL_dy = self.output._dense_gradient
            self._latest().backward(self.context, dL_dy, self.dL_dW, self.dL_db, self.dL_dx)

    def _latest(self) -> Normalizer:
        return self._layer._replace(over=self._over._get())

    def _state(self) -> State:
        return dict(self._kept)

    def _running(self, name: str, given: Input | None, start: float) -> Matrix:
        if given is None:
            given = self._matrix_kind._zeros(self.x._sizes[1:2], self.x.dtype, self.device_id)
            given._at_capacity().fill(self.context, start)
        if self._connector(given).bpropagable or given.device_id != self.device_id:
            raise self._error(
                f"{name} is updated in place, so it must be a Matrix or a parameter that is not trainable, "
                f"on device {self.device_id}, not {given!r}"
            )
        matrix, _ = self._variable(name, given, self.x.dtype)
        self._expect(name, matrix, self.x.shape[1:2])
        if isinstance(given, Matrix):
            self._kept[name] = matrix
        return matrix


class LayerNormBlock(_Standardizing):
    """Layer normalisation: ``output = W * (x - mean) / sqrt(variance + eps) + b``.

    The mean and the biased variance are along the last axis.

    Args:
        W, b: The scale and the shift. Each is (D,), (1, D) or None.
        x: The input, (..., D).
        eps: Is added to the variance.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    _per_step_arguments = ("x",)

    def __init__(
        self,
        W: Input | None,
        b: Input | None,
        x: Input,
        *,
        eps: float = 1e-5,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(W, b, x, -1, device_id)
        self._layer = self._normalizer("channels", math.prod(self.x._capacities[:-1]), eps)

    def fprop(self) -> None:
        self._check_shapes()
        self._layer.forward(self.context, self.output._matrix)
        self.output.fprop()

    def bprop(self) -> None:
        if not self._has_gradients:
            return
        dL_dy = self.output._dense_gradient
        self._layer.backward(self.context, dL_dy, None, None, self.dL_dx)
        with tracing.side_stream():  # In a recurrent cell, the step before waits only for dx.
            self._layer.backward(self.context, dL_dy, self.dL_dW, self.dL_db, None)

    def _mixed_sizes(self) -> Sequence[ShapeElement]:
        return self.x._sizes[-1:]


class LocalResponseNormBlock(_Normalizing):
    """Local response normalisation: ``output = x * (k + alpha / size * Σ x²)^-beta``.

    Args:
        x: The input, (N, C, ...).
        size: For channel c, the sum is over those from ``c - size // 2`` to ``c + (size - 1) // 2``.
        alpha, beta, k: The formula's numbers.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(
        self,
        x: Input,
        size: SupportsIndex,
        *,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(x, 2, device_id)
        if not isinstance(size, SupportsIndex) or not 1 <= int(size) < 2**31:
            raise self._error(f"size must be a whole number from 1 to below 2³¹, not {size!r}")
        options = self._number("alpha", alpha) / int(size), self._number("beta", beta), self._number("k", k)
        self.output = self._new_output(self.x._sizes, self.x.dtype)
        bases = self._new_matrix(self.x._sizes, self.x.dtype)
        self._layer = ResponseNormalizer(self.x, self.output._matrix, bases, int(size), *options)

    def fprop(self) -> None:
        self._layer.forward(self.context)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self._layer.backward(self.context, self.output._dense_gradient, self.dL_dx)

    def _mixed_sizes(self) -> Sequence[ShapeElement]:
        return self.x._sizes[1:2]
