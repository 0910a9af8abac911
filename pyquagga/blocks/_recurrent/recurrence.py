"""What the recurrent cells share: one step on (B, D) inputs, or a whole sequence on (T, B, D) ones.

Whatever does not depend on the previous step is one product over all steps: x @ W going forward,
and the gradients of W, R and x going back. Only the recurrence itself is sequential.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, SupportsIndex

from pyquagga._base import tracing
from pyquagga._base.layout import round_up
from pyquagga._base.tracing import TrackedAttribute
from pyquagga.backends._arguments import Cell, Path, Recurrence, RecurrenceGradients
from pyquagga.blocks._core.block import Block, Input
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.deferred import DeferredStorage
from pyquagga.matrix._core.shape_element import ONE, ShapeElement, as_element

# Larger layers share one buffer for their gates. A smaller one keeps its own, so that its weight gradients
# can be taken while the layer below runs on the SMs that they leave.
_MAX_OWN_GATES = 1 << 23


class _Resets(NamedTuple):
    first: Matrix | None  # (B, 1): the rows that restart before the first step, if that can matter
    after: Matrix  # (T, B, 1): those that restart after each step
    states: dict[str, Matrix]  # that they restart from
    gradients: dict[str, Matrix | None]
    starts: dict[str, Matrix]  # the states that the first step gets


class RecurrentBlock(Block):
    _cell: ClassVar[Cell]
    _resets: _Resets | None = None

    grad_clipping = TrackedAttribute[Any]()

    def __init__(
        self,
        weights: tuple[Input | None, Input, Input | None, Input | None],
        grad_clipping: float | None,
        x: Input | None,
        mask: Input | None,
        prev_c: Input | None,
        prev_h: Input | None,
        device_id: SupportsIndex | None,
        reverse: bool,
        steps: SupportsIndex | None = None,
    ) -> None:
        W, R, b, recurrent_bias = weights
        super().__init__(R, device_id)
        if grad_clipping and not grad_clipping > 0:
            raise self._error(f"grad_clipping must be positive or None, not {grad_clipping}")
        self.grad_clipping, self._reverse = grad_clipping, bool(reverse)
        self._is_causal = not reverse
        self.R, self.dL_dR = self._variable("R", R)
        dtype = self.R.dtype
        if not self._takes_steps:
            W, x = self._connector(W), self._connector(x)
        self.W, self.dL_dW = self._optional("W", W, dtype)
        self.b, self.dL_db = self._optional("b", b, dtype)
        self.recurrent_bias, self.dL_drecurrent_bias = self._optional("recurrent_bias", recurrent_bias, dtype)
        self.x: Matrix | None = None
        self.dL_dx: Matrix | None = None
        if x is not None:
            self.x, self.dL_dx = self._product_input("x", x, dtype)
        self.mask = None if mask is None else self._constant(mask)
        self._check_weights()
        self._leading = self._leading_sizes(steps, prev_h, prev_c, mask)  # (B,) or (T, B)
        self._steps = self._leading[0] if len(self._leading) == 2 else ONE
        self._batch, hidden = self._leading[-1], self.R.nrows
        self.prev_c: Matrix | None = None
        self.dL_dprev_c: Matrix | None = None
        if "c" in self._cell.states:
            self.prev_c, self.dL_dprev_c = self._initial("c", prev_c)
        self.prev_h, self.dL_dprev_h = self._initial("h", prev_h)
        self._check_shapes()

        self._operand_dtype, self._alignment = self.R._operand_format(self._precision)
        # Training keeps every step's states, so that is where 16 bits save memory.
        sizes = (*self._leading, hidden)
        deferred = self._operand_dtype == "bfloat16" and self._has_gradients and len(sizes) == 3
        self._states = {name: self._new_output(sizes, dtype, deferred=deferred) for name in self._cell.states}
        self.h = self._states["h"]
        self._kept = self._packed(self._steps, self._cell.kept * hidden) if self._has_gradients else None
        self._history = self._packed(self._steps + 1, hidden)
        early, late = self._history[: self._steps], self._history[1:]
        self._previous_h, self._h_copy = (late, early) if reverse else (early, late)
        if self.h.ndim == 3:  # The next layer's product can read the history instead of casting h.
            self.h._matrix._owners_cast = (self._operand_dtype, self._alignment, False), self._h_copy
        if isinstance(storage := self.h._matrix._storage, DeferredStorage):
            storage.narrow = self._h_copy
        self._own_gates: dict[str, Matrix] = {}
        if self._steps.capacity * self._batch.capacity * self.R.ncols.capacity <= _MAX_OWN_GATES:
            slots = (
                ["inputs", "products"]
                if self._cell.has_recurrent_bias and self._has_gradients
                else ["inputs"]
            )
            self._own_gates = {slot: self._packed(self._steps, self.R.ncols) for slot in slots}
        if self.mask is not None:
            self._mask = self._packed(self._steps, ONE, dtype)
            if self.x is not None and self.dL_dW is not None:
                self._unmasked_x = self._packed(self._steps, self.x._sizes[-1])
        if self._has_gradients:
            self._d_initial = {name: self._packed(ONE, hidden, dtype)[0] for name in self._cell.states}

    @property
    def path(self) -> Path:
        """How the recurrence runs at the present sizes, as a `name` and a `reason`."""
        layer = (self._cell, self._operand_dtype, self._precision, _with_time(self.h._matrix).shape)
        path: Path = self.R._context_for(None)._stream.run(self.R._backend.recurrence_path, layer)
        return path

    def fprop(self) -> None:
        self._check_shapes()
        context = self.R._context_for(self.context)
        with tracing.side_stream(self._reverse):  # A reverse layer usually has a twin to run beside.
            inputs = self._gates("inputs")
            if self.x is None or self.W is None:
                inputs.fill(context, 0.0)
            else:
                inputs._product(context, self.x, self.W, "NN", self._precision)
            if self.mask is not None:
                self._mask._apply(context, "copy", self.mask)
            if self._resets is not None and self._resets.first is not None:
                for name, start in self._resets.starts.items():
                    start._apply(
                        context, "mix", self._resets.first, self._resets.states[name], self._prev(name)
                    )
            if self.R.shape != self.R._capacities:
                self._history._clear_margin(context, self._alignment)
            context._launch(self.R._backend.recurrence_forward, self._layer(context, inputs))
        if self.h.ndim == 3 and self._resets is None:
            self.h._matrix._mark_cast_valid(self._h_copy)
        for state in self._states.values():
            state.fprop()

    def bprop(self) -> None:
        if not self._has_gradients:
            return
        context = self.R._context_for(self.context)
        with tracing.side_stream(self._reverse):
            d_inputs = d_products = self._gates("inputs")
            d_inputs._clear_margin(context, self._alignment)
            if self._cell.has_recurrent_bias:
                d_products = self._gates("products")
                d_products._clear_margin(context, self._alignment)
            layer = self._layer(context, None)
            sums_biases = layer.path != "per-step"
            gradients = self._gradients(context, d_inputs, d_products, sums_biases)
            context._launch(self.R._backend.recurrence_backward, layer, gradients)
            if self.W is not None and self.dL_dx is not None:
                self.dL_dx.add_dot(context, d_inputs, self.W, "N", "T", precision=self._precision)
            for name, dL_dprev in (("c", self.dL_dprev_c), ("h", self.dL_dprev_h)):
                if name in self._states:
                    self._pass_back_initial(context, name, dL_dprev)
        with tracing.side_stream():
            for dL_dbias, source in ((self.dL_db, d_inputs), (self.dL_drecurrent_bias, d_products)):
                if dL_dbias is not None and not sums_biases:
                    dL_dbias._sum_of(context, source, beta=1.0)
            if self.x is not None and self.dL_dW is not None:
                x = self._without_masked_rows(context, self.x)
                self.dL_dW.add_dot(context, x, d_inputs, "T", "N", precision=self._precision)
            if self.dL_dR is not None:
                self.dL_dR.add_dot(context, self._previous_h, d_products, "T", "N", precision=self._precision)

    def _reset_at(self, before: Matrix, after: Matrix, states: Mapping[str, Input]) -> None:
        """Have rows restart from `states`. The (T, B, 1) flags mark the steps `before` and `after` which.

        The layer must have a gradient if those states have.
        """
        dtype, self.h._matrix._owners_cast = self.R.dtype, None
        given = {name: self._variable(f"the initial {name}", states[name], dtype) for name in self._states}
        restarts = {name: matrix for name, (matrix, _) in given.items()}
        starts = {name: self._prev(name) for name in self._states}
        first = None if all(restarts[name] is starts[name] for name in starts) or self._reverse else before[0]
        if first is not None:
            starts = {name: self._packed(ONE, self.R.nrows, dtype)[0] for name in self._states}
        gradients = {name: gradient for name, (_, gradient) in given.items()}
        self._resets = _Resets(first, self._constant(after), restarts, gradients, starts)

    def _prev(self, name: str) -> Any:
        return self.prev_c if name == "c" else self.prev_h

    def _pass_back_initial(self, context: Context, name: str, dL_dprev: Matrix | None) -> None:
        gradient, resets = self._d_initial[name], self._resets
        if resets is not None and resets.first is not None:
            if (of_restart := resets.gradients[name]) is not None:
                of_restart._apply(context, "weigh", resets.first, gradient, beta=1.0)
            gradient._apply(context, "select", resets.first, gradient, options=(1, 0))
        if dL_dprev is not None:
            dL_dprev.add(context, gradient)

    def _mixed_sizes(self) -> Sequence[ShapeElement]:
        return [self._steps]

    def _layer(self, context: Context, inputs: Matrix | None) -> Recurrence:
        """The backend's view of the layer: for the forward pass if there are `inputs`, else the backward."""

        def read(matrix: Matrix | None) -> Any:
            return None if matrix is None else matrix._read(context)

        def vector(bias: Matrix | None) -> Any:
            return None if bias is None else bias._read(context, bias._layout().flattened())

        def result(matrix: Matrix) -> Any:
            return read(_with_time(matrix)) if inputs is None else _with_time(matrix)._write(context)

        path = self.path.name
        persistent, kept = path == "persistent", self._kept
        if kept is None and path == "per-step":
            kept = self._scratch("kept", self._cell.kept * self.R.nrows)
        rows, columns = (round_up(size, self._alignment) for size in self.R.shape)
        states = self._states_to_read() if inputs is None else self._states_to_write(context, persistent)
        starts, restarts = {name: self._prev(name) for name in self._states}, {}
        if (resets := self._resets) is not None:
            starts, restarts = resets.starts, resets.states
        return Recurrence(
            self._cell,
            self._reverse,
            self._precision,
            path,
            R=read(self.R) if persistent else self.R._as_operand(context, self._precision, (rows, columns)),
            bias=vector(self.b),
            recurrent_bias=vector(self.recurrent_bias),
            mask=None if self.mask is None else read(self._mask),
            initial_h=read(starts["h"]),
            initial_c=read(starts.get("c")),
            inputs=read(inputs),
            kept=None if kept is None else result(kept),
            h=result(states["h"]) if "h" in states else None,
            c=result(states["c"]) if "c" in states else None,
            history=result(self._history),
            reset=None if resets is None else read(resets.after),
            restart_h=read(restarts.get("h")),
            restart_c=read(restarts.get("c")),
        )

    def _states_to_write(self, context: Context, persistent: bool) -> dict[str, Matrix]:
        """Without h if the history can stand for it. Step by step, a mask or a GRU reads it back."""
        states = {name: state._matrix for name, state in self._states.items()}
        if "c" in states:
            states["c"], _ = states["c"]._target(context)
        reads_h = not persistent and (self.mask is not None or self._cell.uses_previous_h)
        if self._resets is None and not reads_h and states["h"]._target(context)[0] is self._h_copy:
            del states["h"]
        return states

    def _states_to_read(self) -> dict[str, Matrix]:
        return {name: state._matrix._in_16_bits() for name, state in self._states.items() if name != "h"}

    def _gradients(
        self, context: Context, d_inputs: Matrix, d_products: Matrix, with_biases: bool
    ) -> RecurrenceGradients:
        def given(name: str) -> Any:
            gradient = self._states[name]._gradient_if_any() if name in self._states else None
            if gradient is not None and name == "h":
                gradient = gradient._in_16_bits()
            return None if gradient is None else _with_time(gradient)._read(context)

        def summed(gradient: Matrix | None) -> Any:
            if gradient is None or not with_biases:
                return None
            return gradient._blend(context, 1.0, gradient._layout().flattened())

        def of_restart(name: str) -> Any:
            gradient = None if self._resets is None else self._resets.gradients.get(name)
            return None if gradient is None else gradient._modify(context)

        initial = {name: buffer._write(context) for name, buffer in self._d_initial.items()}
        return RecurrenceGradients(
            clip=float(self.grad_clipping or math.inf),
            h=given("h"),
            c=given("c"),
            inputs=d_inputs._modify(context),
            products=d_products._modify(context),
            initial_h=initial["h"],
            initial_c=initial.get("c"),
            bias=summed(self.dL_db),
            recurrent_bias=summed(self.dL_drecurrent_bias),
            restart_h=of_restart("h"),
            restart_c=of_restart("c"),
        )

    def _gates(self, slot: str) -> Matrix:
        """Room for a value for each gate at each step, which is needed only within one pass."""
        return self._own_gates[slot] if slot in self._own_gates else self._scratch(slot, self.R.ncols)

    def _scratch(self, slot: str, width: SupportsIndex) -> Matrix:
        sizes, dtype = (self._steps, self._batch, width), self._operand_dtype
        return self.R._allocate(sizes, dtype, self.device_id, packed_to=self._alignment, scratch_slot=slot)

    def _without_masked_rows(self, context: Context, x: Matrix) -> Matrix:
        """Their gate gradients are 0, but 0 times a NaN there is not."""
        if self.mask is None:
            return x
        self._unmasked_x._apply(context, "select", self.mask, x._in_16_bits(), options=(0, 0))
        return self._unmasked_x

    def _packed(self, steps: SupportsIndex, width: SupportsIndex, dtype: str | None = None) -> Matrix:
        sizes = (steps, self._batch, width)
        return self._matrix_kind._zeros(sizes, dtype or self._operand_dtype, self.device_id, self._alignment)

    def _leading_sizes(self, steps: SupportsIndex | None, *others: Input | None) -> tuple[ShapeElement, ...]:
        if self.x is not None:
            return self.x._sizes[:-1]
        given = [self._constant(each) for each in others if each is not None]
        if not given or given[0].ndim < 2:
            raise self._error("a mask or a previous state must give the batch size")
        return (*([] if steps is None else [as_element(steps)]), given[0]._sizes[-2])

    def _initial(self, name: str, state: Input | None) -> tuple[Matrix, Matrix | None]:
        if state is None:
            state = self._matrix_kind._zeros((self._batch, self.R.nrows), self.R.dtype, self.device_id)
        return self._variable(f"prev_{name}", state, self.R.dtype)

    def _check_weights(self) -> None:
        gates = self._cell.gates
        if self.R.ndim != 2 or not self.R.shape[0] or self.R.shape[1] != gates * self.R.shape[0]:
            raise self._error(f"R must have shape (H, {gates} * H), not {self.R.shape}")
        columns = self.R.shape[1]
        if self.x is not None:
            if self.x.ndim not in (2, 3):
                raise self._error(f"x must have shape (B, D) or (T, B, D), not {self.x.shape}")
            self._expect("W", self.W, (self.x.shape[-1], columns))
        self._expect("b", self.b, (1, columns), (columns,))
        self._expect("recurrent_bias", self.recurrent_bias, (1, columns), (columns,))

    def _check_shapes(self) -> None:
        self._check_weights()
        hidden, leading = self.R.shape[0], [size.value for size in self._leading]
        self._expect("mask", self.mask, (*leading, 1))
        self._expect("prev_c", self.prev_c, (leading[-1], hidden))
        self._expect("prev_h", self.prev_h, (leading[-1], hidden))


def _with_time(matrix: Matrix) -> Matrix:
    return matrix if matrix.ndim == 3 else matrix[None]
