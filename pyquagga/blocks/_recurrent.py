"""Recurrent cells. Each runs one step on (B, D) inputs, or a whole sequence on (T, B, D) ones.

Whatever does not depend on the previous step is one product over all steps: x @ W going forward,
and the gradients of W, R and x going back. Only the recurrence itself is sequential.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar, SupportsIndex

from pyquagga._tracing import TrackedAttribute
from pyquagga.backends._arguments import GRU, LSTM, RNN, Cell, Path, Recurrence, RecurrenceGradients
from pyquagga.blocks._block import Block, Input
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.matrix._shape_element import ONE


class _RecurrentBlock(Block):
    _cell: ClassVar[Cell]

    grad_clipping = TrackedAttribute[Any]()

    def __init__(
        self,
        weights: tuple[Input, Input, Input | None, Input | None],
        grad_clipping: float | None,
        x: Input,
        mask: Input | None,
        prev_c: Input | None,
        prev_h: Input,
        device_id: SupportsIndex | None,
        reverse: bool,
    ) -> None:
        W, R, b, recurrent_bias = weights
        super().__init__(R, device_id)
        if grad_clipping and not grad_clipping > 0:
            raise self._error(f"grad_clipping must be positive or None, not {grad_clipping}")
        self.grad_clipping, self._reverse = grad_clipping, bool(reverse)
        self.R, self.dL_dR = self._variable("R", R)
        dtype = self.R.dtype
        self.W, self.dL_dW = self._variable("W", W, dtype)
        self.b, self.dL_db = self._optional("b", b, dtype)
        self.recurrent_bias, self.dL_drecurrent_bias = self._optional("recurrent_bias", recurrent_bias, dtype)
        self.x, self.dL_dx = self._variable("x", x, dtype)
        self.mask = None if mask is None else self._constant(mask)
        self.prev_c, self.dL_dprev_c = self._optional("prev_c", prev_c, dtype)
        self.prev_h, self.dL_dprev_h = self._variable("prev_h", prev_h, dtype)
        self._check_shapes()

        self._operand_format = self.R._operand_format(self._precision)
        self._steps = self.x._sizes[0] if self.x.ndim == 3 else ONE
        self._batch = self.x._sizes[-2]
        self._state_sizes = (*self.x._sizes[:-1], self.R.nrows)
        self.h = self._new_output(self._state_sizes, dtype)
        self._c: Connector | None = None  # The second value that a cell keeps for each step, if any.
        self._gates = self._packed(self._steps, self.R.ncols, dtype)
        self._history = self._packed(self._steps + 1, self.R.nrows)
        early, late = self._history[: self._steps], self._history[1:]
        self._previous_h, h_copy = (late, early) if reverse else (early, late)
        if self.x.ndim == 3:  # The next layer's product can read the history instead of casting h.
            self.h._matrix._copies[self._operand_format] = h_copy
        if self._has_gradients:
            self._d_gates = self._d_recurrent = self._packed(self._steps, self.R.ncols)
            if self._cell is GRU:
                self._d_recurrent = self._packed(self._steps, self.R.ncols)
            self._d_initial = {name: self._packed(ONE, self.R.nrows, dtype)[0] for name in self._cell.states}
        if self.dL_dW is not None and self.mask is not None:
            self._unmasked_x = self._packed(self._steps, self.x._sizes[-1])

    @property
    def path(self) -> Path:
        """How the recurrence runs at the present sizes, as a `name` and a `reason`."""
        layer = (self._cell, self._operand_format[0], self._precision, _with_time(self.h._matrix).shape)
        path: Path = self.R._context_for(None)._stream.run(self.R._backend.recurrence_path, layer)
        return path

    def fprop(self) -> None:
        self._check_shapes()
        context = self.R._context_for(self.context)
        self._gates._product(context, self.x, self.W, "NN", self._precision)
        context._launch(self.R._backend.recurrence_forward, self._layer(context, Matrix._modify))
        h = self.h._matrix
        if self.x.ndim == 3:
            h._vouch_for(h._copies[self._operand_format])
        self.h.fprop()
        if self._c is not None:
            self._c.fprop()

    def bprop(self) -> None:
        if not self._has_gradients:
            return
        context = self.R._context_for(self.context)
        context._launch(
            self.R._backend.recurrence_backward, self._layer(context, Matrix._read), self._gradients(context)
        )
        d_gates, d_recurrent, precision = self._d_gates, self._d_recurrent, self._precision
        if self.dL_dx is not None:
            self.dL_dx.add_dot(context, d_gates, self.W, "N", "T", precision=precision)
        if self.dL_dW is not None:
            self.dL_dW.add_dot(context, self._x_for_gradient(context), d_gates, "T", "N", precision=precision)
        if self.dL_dR is not None:
            self.dL_dR.add_dot(context, self._previous_h, d_recurrent, "T", "N", precision=precision)
        for dL_dbias, source in ((self.dL_db, d_gates), (self.dL_drecurrent_bias, d_recurrent)):
            if dL_dbias is not None:
                dL_dbias._sum_of(context, source, beta=1.0)
        for name, dL_dprev in (("c", self.dL_dprev_c), ("h", self.dL_dprev_h)):
            if dL_dprev is not None:
                dL_dprev.add(context, self._d_initial[name])

    def _layer(self, context: Context, access: Any) -> Recurrence:
        """The backend's view of the layer, with `access` applied to what the forward pass writes."""

        def read(matrix: Matrix | None) -> Any:
            return None if matrix is None else matrix._read(context)

        def vector(bias: Matrix | None) -> Any:
            return None if bias is None else bias._read(context, bias._layout().flattened())

        return Recurrence(
            self._cell,
            self._reverse,
            self._precision,
            R=self.R._operand_from(context, self.R, self._precision),
            bias=vector(self.b),
            recurrent_bias=vector(self.recurrent_bias),
            mask=None if self.mask is None else read(_with_time(self.mask)[:, :, 0]),
            initial_h=read(self.prev_h),
            initial_c=read(self.prev_c),
            gates=access(self._gates, context),
            h=access(_with_time(self.h._matrix), context),
            c=None if self._c is None else access(_with_time(self._c._matrix), context),
            history=access(self._history, context),
        )

    def _gradients(self, context: Context) -> RecurrenceGradients:
        def given(output: Connector | None) -> Any:
            gradient = None if output is None else output._gradient_if_any()
            return None if gradient is None else _with_time(gradient)._read(context)

        initial = {name: buffer._write(context) for name, buffer in self._d_initial.items()}
        return RecurrenceGradients(
            clip=float(self.grad_clipping or math.inf),
            h=given(self.h),
            c=given(self._c),
            gates=self._d_gates._write(context),
            recurrent=self._d_recurrent._write(context),
            initial_h=initial["h"],
            initial_c=initial.get("c"),
        )

    def _x_for_gradient(self, context: Context) -> Matrix:
        """x with its masked rows zeroed: their gate gradients are 0, but 0 times a NaN there is not."""
        if self.mask is None:
            return self.x
        self._unmasked_x._apply(context, "select", self.mask, self.x, options=(0, 0))
        return self._unmasked_x

    def _packed(self, steps: SupportsIndex, width: SupportsIndex, dtype: str | None = None) -> Matrix:
        operand_dtype, alignment = self._operand_format
        sizes = (steps, self._batch, width)
        return self._matrix_kind._allocate(sizes, dtype or operand_dtype, self.device_id, packed_to=alignment)

    def _check_shapes(self) -> None:
        gates = self._cell.gates
        if self.R.ndim != 2 or not self.R.shape[0] or self.R.shape[1] != gates * self.R.shape[0]:
            raise self._error(f"R must have shape (H, {gates} * H), not {self.R.shape}")
        if self.x.ndim not in (2, 3):
            raise self._error(f"x must have shape (B, D) or (T, B, D), not {self.x.shape}")
        (hidden, columns), (*leading, width) = self.R.shape, self.x.shape
        self._expect("W", self.W, (width, columns))
        self._expect("b", self.b, (1, columns), (columns,))
        self._expect("recurrent_bias", self.recurrent_bias, (1, columns), (columns,))
        self._expect("mask", self.mask, (*leading, 1))
        self._expect("prev_c", self.prev_c, (leading[-1], hidden))
        self._expect("prev_h", self.prev_h, (leading[-1], hidden))


def _with_time(matrix: Matrix) -> Matrix:
    return matrix if matrix.ndim == 3 else matrix[None]


class LstmBlock(_RecurrentBlock):
    """Long short-term memory, with the outputs `c` and `h`. W is (D, 4H), R (H, 4H) and b (1, 4H).

    ::

        z, i, f, o = split(x @ W + prev_h @ R + b)
        c = sigmoid(i) * tanh(z) + sigmoid(f) * prev_c
        h = sigmoid(o) * tanh(c)

    With a (B, 1) mask, each state is ``mask * new + (1 - mask) * previous``. `grad_clipping` bounds
    the gradient of each of z, i, f and o. `reverse` runs a whole sequence from its last step.
    """

    capturable = True
    _cell = LSTM
    _per_step_arguments = ("x", "mask")
    _recurrent_states = LSTM.states

    def __init__(
        self,
        W: Input,
        R: Input,
        b: Input | None,
        grad_clipping: float | None,
        x: Input,
        mask: Input | None,
        prev_c: Input,
        prev_h: Input,
        device_id: SupportsIndex | None = None,
        *,
        reverse: bool = False,
    ) -> None:
        super().__init__(
            (W, R, b, None), grad_clipping, x, mask, self._connector(prev_c), prev_h, device_id, reverse
        )
        self.c = self._c = self._new_output(self._state_sizes, self.R.dtype)


class GruBlock(_RecurrentBlock):
    """The gated recurrent unit, as PyTorch defines it, with the output `h`. W is (D, 3H) and R (H, 3H).

    ::

        x_r, x_z, x_n = split(x @ W + b)
        h_r, h_z, h_n = split(prev_h @ R + recurrent_bias)
        r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
        h = (1 - z) * tanh(x_n + r * h_n) + z * prev_h

    The mask, `grad_clipping` and `reverse` are those of LstmBlock.
    """

    capturable = True
    _cell = GRU
    _per_step_arguments = ("x", "mask")
    _recurrent_states = GRU.states

    def __init__(
        self,
        W: Input,
        R: Input,
        b: Input | None,
        grad_clipping: float | None,
        x: Input,
        mask: Input | None,
        prev_h: Input,
        device_id: SupportsIndex | None = None,
        *,
        recurrent_bias: Input | None = None,
        reverse: bool = False,
    ) -> None:
        super().__init__((W, R, b, recurrent_bias), grad_clipping, x, mask, None, prev_h, device_id, reverse)
        self._c = Connector(self._new_matrix(self._state_sizes, self.R.dtype))  # h_n


class RnnBlock(_RecurrentBlock):
    """``h = tanh(x @ W + prev_h @ R + b)``. The mask, `grad_clipping` and `reverse` are LstmBlock's."""

    capturable = True
    _cell = RNN
    _per_step_arguments = ("x", "mask")
    _recurrent_states = RNN.states

    def __init__(
        self,
        W: Input,
        R: Input,
        b: Input | None,
        grad_clipping: float | None,
        x: Input,
        mask: Input | None,
        prev_h: Input,
        device_id: SupportsIndex | None = None,
        *,
        reverse: bool = False,
    ) -> None:
        super().__init__((W, R, b, None), grad_clipping, x, mask, None, prev_h, device_id, reverse)
