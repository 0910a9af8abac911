"""Convolution along time.

The steps of a (T, B, D) buffer are rows of one matrix, so shifting it in time only moves its start. The
convolution is then a matrix product for each tap of the kernel, with no im2col.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

from pyquagga._base import settings, tracing
from pyquagga._base.layout import Layout
from pyquagga.blocks._core.block import Input, call_each
from pyquagga.blocks._sequences.carried_state import CarriedState
from pyquagga.blocks._sequences.over_steps import ReadsSteps, Steps
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.utils import List

PADDINGS = ("same", "causal")


def steps_before(kernel: int, dilation: int, padding: str) -> int:
    """How far a window reaches back from its step."""
    span = dilation * (kernel - 1)
    return span if padding == "causal" else span // 2


class SequentialConvolutionBlock(ReadsSteps):
    """``output[t] = Σ x[t * stride + k * dilation - before] @ W[k] + b``, with zeros beyond the ends of x.

    `output` has the form of x, with ``ceil(T / stride)`` steps of (B, N).

    Args:
        W: The kernel, (taps, D, N).
        b: The bias, (1, N), or None.
        x: The sequence: a List of (B, D), or one (T, B, D) Connector.
        mask: (B, T), or a sequence of (B, 1). Steps where it is 0 count as zeros, and may hold anything.
        device_id: The block's device; None means the current one.
        stride: The distance between the steps of x that get a result.
        dilation: The distance between the taps.
        padding: Under 'causal', `before` is ``dilation * (taps - 1)``, so that no later step counts. Under
            'same' it is half of that, rounded down.
    """

    capturable = True

    def __init__(
        self,
        W: Input,
        b: Input | None,
        x: Steps,
        mask: Steps | None = None,
        device_id: SupportsIndex | None = None,
        *,
        stride: SupportsIndex = 1,
        dilation: SupportsIndex = 1,
        padding: str = "same",
    ) -> None:
        super().__init__(x, mask, device_id, "x")
        self.W, self.dL_dW = self._variable("W", W, self.x.dtype)
        self.b, self.dL_db = self._optional("b", b, self.x.dtype)
        self._stride, self._dilation = operator.index(stride), operator.index(dilation)
        if min(self._stride, self._dilation) < 1:
            raise self._error(f"stride and dilation must be 1 or more, not {stride} and {dilation}")
        self._is_causal = (
            settings.one_of("SequentialConvolutionBlock: padding", padding, PADDINGS) == "causal"
        )
        self._check_shapes()
        self._kernels = [self.W[k] for k in range(self.W.shape[0])]
        self._before = steps_before(len(self._kernels), self._dilation, padding)
        self._steps = self._length if stride == 1 else (self._length + (self._stride - 1)) // self._stride
        self._result = self._new_output((self._steps, self._batch, self.W._sizes[2]), self.x.dtype)
        self.output: Any = (
            List._of_steps(self._result) if isinstance(x, (List, list, tuple)) else self._result
        )
        self._padded, self._taps = self._new_padded(self.x._operand_format(self._precision)[0])
        if self.dL_dx is not None:
            self._dL_dpadded, self._dL_dtaps = self._new_padded(self.x.dtype)
        self._carried: CarriedState | None = None

    def fprop(self) -> None:
        self._check_mask()
        self._check_shapes()
        call_each(self._stacks, "fprop")
        context, y, end = self.x._context_for(self.context), self._result._matrix, self._end
        self._padded[end:].fill(context, 0.0)
        self._copy_real_steps(context, self._padded[self._before : end], self.x, 0.0)
        if self._carried is None:
            self._padded[: self._before].fill(context, 0.0)
        else:
            self._carry(context, self._carried)
        for k, (tap, kernel) in enumerate(zip(self._taps, self._kernels, strict=True)):
            y._product(context, tap, kernel, "NN", self._precision, beta=float(k > 0))
        if self.b is not None:
            y.add(context, self.b)
        self._result.fprop()

    def bprop(self) -> None:
        if not self._has_gradients:
            return
        context, dy = self.x._context_for(self.context), self._result._dense_gradient
        if self.dL_dx is not None:
            # Without a stride the first tap covers the first T steps, so it can assign them.
            assigned = self.x.shape[0] if self._stride == 1 else 0
            self._dL_dpadded[assigned:].fill(context, 0.0)
            for k, (tap, kernel) in enumerate(zip(self._dL_dtaps, self._kernels, strict=True)):
                tap._product(context, dy, kernel, "NT", self._precision, beta=float(k > 0 or not assigned))
            self._copy_real_steps(context, self.dL_dx, self._dL_dpadded[self._before : self._end], 1.0)
            call_each(self._stacks, "bprop")
        with tracing.side_stream(self.dL_dx is not None):
            if self.dL_dW is not None:
                for k, tap in enumerate(self._taps):
                    self.dL_dW[k]._product(context, tap, dy, "TN", self._precision, beta=1.0)
            if self.dL_db is not None:
                self.dL_db._sum_of(context, dy, beta=1.0)

    def _mixed_sizes(self) -> Sequence[ShapeElement]:
        return [] if len(self._kernels) == self._stride == 1 else super()._mixed_sizes()

    @property
    def _end(self) -> int:
        return self._before + self.x.shape[0]

    def _go_on_from(self, carried: CarriedState) -> None:
        """Have that (B, before * D) state hold each row's last steps, in place of the zeros before x."""
        self._carried = carried
        self._constant(carried.output)
        self._recent = self._new_matrix(carried.output._matrix._sizes, self.x.dtype)

    def _carry(self, context: Context, carried: CarriedState) -> None:
        (T, B, D), before = self.x.shape, self._before
        self._padded[:before]._apply(context, "copy", self._by_step(carried.output._matrix))
        if self._mask is None:
            self._by_step(self._recent)._apply(context, "copy", self._padded[T : T + before])
        else:  # Row b of the padded steps from its length on, which is row (length + i) * B + b of them all.
            lengths, places = (
                self.x._temporary("lengths", (B, 1)),
                self.x._temporary("places", (before, B), "int"),
            )
            lengths._sum_of(context, self._mask)
            spread = lengths._read(context, places._spread(lengths._transposed()))
            context._launch(self.x._backend.elementwise, "copy", places._write(context), (spread,), B, 0.0)
            places.add(
                context, places._count_up(context, before * B)._with_layout(Layout.packed((before, B)))
            )
            rows = self._padded._with_layout(
                Layout(0, ((T + before) * B, D), self._padded._layout().strides[1:])
            )
            found = rows._temporary("recent", (before, B, D))
            rows.slice_rows(context, places, found)
            self._by_step(self._recent)._apply(context, "copy", found)
        carried.keep(self._recent)

    def _by_step(self, state: Matrix) -> Matrix:
        offset, (B, _), (pitch, _) = state._layout()
        D = self.x.shape[2]
        return state._with_layout(Layout(offset, (self._before, B, D), (D, pitch, 1)))

    def _new_padded(self, dtype: str) -> tuple[Matrix, list[Matrix]]:
        """Room for x between its zeros, and the view of that which each tap multiplies."""
        _, alignment = self.x._operand_format(self._precision)
        sizes = (self._length + self._dilation * (len(self._kernels) - 1), *self.x._sizes[1:])
        padded = self._matrix_kind._zeros(sizes, dtype, self.device_id, packed_to=alignment)._matrix
        starts = (padded[k * self._dilation :: self._stride] for k in range(len(self._kernels)))
        return padded, [each._with(_sizes=(self._steps, *sizes[1:])) for each in starts]

    def _copy_real_steps(self, context: Context, out: Matrix, x: Matrix, beta: float) -> None:
        if self._mask is None:
            out._apply(context, "copy", x, beta=beta)
        else:
            out._apply(context, "select", self._mask, x, beta=beta, options=(0, 0))

    def _check_shapes(self) -> None:
        if self.W.ndim != 3 or not self.W.shape[0] or self.W.shape[1] != self.x.shape[2]:
            raise self._error(f"W must have the shape (taps, {self.x.shape[2]}, N), not {self.W.shape}")
        self._expect("b", self.b, (1, self.W.shape[2]), (self.W.shape[2],))
