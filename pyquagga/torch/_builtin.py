"""One built-in layer, in one direction or both, on PyTorch's tensors. Weights are in PyTorch's layout.

Its tensors are x, a mask, the flags of the resets before and after each step, the initial states h and c of
(directions, B, H), and for each direction W, R and the two biases. It gives h at every step, with the
directions side by side, and the final states.

An eager program waits on the host, so this calls PyTorch as little as it can. The directions share their
tensors, and the primitives get parts of those without a view being made.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyquagga._base.layout import Layout, round_up
from pyquagga.backends._arguments import GRU, LSTM, RNN, Cell, Path, Recurrence, RecurrenceGradients
from pyquagga.torch._device import DTYPES, Device, cast
from pyquagga.torch._operators import Differentiable

CELLS = {cell.name: cell for cell in (LSTM, GRU, RNN)}
_FIRST_STATE, _FIRST_WEIGHTS = 3, 5  # among the tensors


class _Weights(NamedTuple):
    W: Any
    R: Any
    bias: Any
    recurrent_bias: Any


def settings_for(cell: str, precision: str, *, trains: bool) -> str:
    return f"{cell} {precision} {'train' if trains else 'infer'}"


@functools.lru_cache(maxsize=4096)
def path_of(cell: Cell, device: torch.device, real: torch.dtype, precision: str, *shape: int) -> Path:
    place = Device(device, real, precision)
    path: Path = place.run("recurrence_path", cell, DTYPES[place.operand], precision, shape)
    return path


class _Layer:
    def __init__(self, settings: str, tensors: Sequence[Any]) -> None:
        cell, precision, mode = settings.split()
        self._cell, self._trains = CELLS[cell], mode == "train"
        self._x, self._mask, self._resets = tensors[:_FIRST_STATE]
        self._initial = tensors[_FIRST_STATE : _FIRST_STATE + len(self._cell.states)]
        self._weights = _by_direction(tensors)
        self._device = Device(self._x.device, self._initial[0].dtype, precision)
        (self._steps, self._rows, _), (self._columns, self._hidden) = self._x.shape, self._weights[0].R.shape
        self._directions = len(self._weights)

    def new_results(self) -> list[Tensor]:
        """h, the final states, and what the backward pass needs: any c, what is kept, and the history."""
        (h, *c), *others = self._new_sequences()
        return [h, *(each.new_empty(each.shape) for each in self._initial), *c, *others]

    def forward(self) -> list[Tensor]:
        device, (states, kept, history) = self._device, self._new_sequences()
        used = kept
        if not self._trains and not self._is_persistent:
            used = self._new_operands(self._directions, self._steps, kept.shape[-1])
        inputs, x = self._new_operands(1, self._steps, self._columns), self._x_operand()
        for direction, own in enumerate(self._weights):
            W = device.operand_rows(self._in_order(own.W))
            device.gemm(self._as_rows(inputs, 0, self._columns), x, W, "NT")
            layer = self._arguments(direction, device.item(inputs, 0, self._columns), states, used, history)
            device.run("recurrence_forward", layer)
        finals = [torch.stack(self._last_steps(each)) for each in states]
        return [states[0], *finals, *states[1:], kept, history]

    def backward(self, saved: list[Tensor], given: list[Tensor | None], wanted: list[bool]) -> list[Tensor]:
        device, cell, (*c, kept, history) = self._device, self._cell, saved
        states = [None, *c]
        d_states = list(map(self._with_final, [given[0], None], given[1:]))
        last = int(cell.has_recurrent_bias)  # Then h @ R has a gradient of its own.
        gates = self._new_operands(1 + last, self._steps, self._columns)
        # Step by step, the last product adds to the margin of h's gradient too.
        pitch = self._hidden if self._is_persistent else round_up(self._hidden, device.alignment)
        d_initial = [device.empty(self._directions, self._rows, pitch) for _ in states]
        wants_states = wanted[_FIRST_STATE : _FIRST_STATE + len(states)]
        restarts = self._resets is not None and any(wants_states)
        d_restart = [each.new_zeros(each.shape) for each in self._initial if restarts]
        d_x, d_weights = device.empty(*self._x.shape) if wanted[0] else None, []
        x = self._x_operand() if any(wanted[_FIRST_WEIGHTS :: len(_Weights._fields)]) else None

        for direction, (own, wants) in enumerate(zip(self._weights, _by_direction(wanted), strict=True)):
            wants_biases = wants.bias or wants.recurrent_bias
            d_biases = [
                device.empty(self._columns) for _ in range(2 * (wants_biases and self._is_persistent))
            ]
            bias, recurrent_bias = (None if each is None else (each, 0.0) for each in device.pair(d_biases))
            gradients = RecurrenceGradients(
                math.inf,
                *self._of_direction(d_states, direction),
                device.item(gates, 0, self._columns),
                device.item(gates, last, self._columns),
                *self._items(d_initial, direction),
                bias,
                recurrent_bias,
                *self._items(d_restart, direction),
            )
            device.run(
                "recurrence_backward", self._arguments(direction, None, states, kept, history), gradients
            )

            d_inputs, d_products = (self._as_rows(gates, i, self._columns) for i in (0, last))
            if d_x is not None:
                W = device.operand_rows(self._in_order(own.W))
                device.gemm(device.rows(d_x), d_inputs, W, "NN", float(direction))
            if wants.W:
                d_weights.append(self._gradient_of(own.W, d_inputs, x))
            if wants.R:
                previous_h = self._as_rows(history, direction, self._hidden, first_step=direction)
                d_weights.append(self._gradient_of(own.R, d_products, previous_h))
            for i in (i for i in (0, -1) if wants[2:][i]):
                total = (
                    d_biases[i] if d_biases else gates[i, ..., : self._columns].sum((0, 1), dtype=device.real)
                )
                d_weights.append(cast(self._in_pytorchs_order(total), own[2:][i].dtype))

        found = [] if d_x is None else [cast(d_x, self._x.dtype)]
        for i in (i for i, wants_it in enumerate(wants_states) if wants_it):
            gradient = (
                d_initial[i] if pitch == self._hidden else d_initial[i][..., : self._hidden].contiguous()
            )
            found.append(gradient + d_restart[i] if restarts else gradient)
        return found + d_weights

    @functools.cached_property
    def _is_persistent(self) -> bool:
        device, shape = self._device, (self._steps, self._rows, self._hidden)
        return path_of(self._cell, device.device, device.real, device.precision, *shape).name == "persistent"

    @functools.cached_property
    def _order(self) -> str:
        """That of the gates in the primitives' arrays."""
        return self._cell.pytorch_order if self._is_persistent else self._cell.order

    def _in_order(self, weights: Tensor) -> Tensor:
        return _reordered(weights, self._cell.pytorch_order, self._order)

    def _in_pytorchs_order(self, gradient: Tensor) -> Tensor:
        return _reordered(gradient, self._order, self._cell.pytorch_order)

    def _gradient_of(self, weights: Tensor, gates: Any, factor: Any) -> Tensor:
        gradient = self._device.empty(*weights.shape)
        self._device.gemm(self._device.rows(gradient), gates, factor, "TN")
        return cast(self._in_pytorchs_order(gradient), weights.dtype)

    def _x_operand(self) -> Any:
        return self._device.operand_rows(self._x)

    def _new_sequences(self) -> tuple[list[Tensor], Tensor, Tensor]:
        """The states at each step, what is kept, and the history."""
        steps, directions, hidden = self._steps, self._directions, self._hidden
        states = [self._device.empty(steps, self._rows, directions * hidden) for _ in self._initial]
        kept = self._new_operands(directions, steps if self._trains else 0, self._cell.kept * hidden)
        return states, kept, self._new_operands(directions, steps + 1, hidden)

    def _new_operands(self, count: int, steps: int, width: int) -> Tensor:
        """With their margins, of zeros."""
        pitch = round_up(width, self._device.alignment)
        operands = self._device.empty(count, steps, self._rows, pitch, dtype=self._device.operand)
        if pitch > width:
            operands[..., width:] = 0
        return operands

    def _last_steps(self, states: Tensor) -> list[Tensor]:
        """A view of the step that each direction runs last."""
        if self._directions == 1:
            return [states[-1]]
        return [states[-1, :, : self._hidden], states[0, :, self._hidden :]]

    def _with_final(self, d_steps: Tensor | None, d_final: Tensor | None) -> Tensor | None:
        """The whole gradient of a state at each step."""
        if d_final is None:
            return None if d_steps is None else d_steps.contiguous()
        total = d_final.new_zeros((self._steps, self._rows, self._directions * self._hidden))
        for step, term in zip(self._last_steps(total), d_final, strict=True):
            step.copy_(term)
        return total if d_steps is None else total.add_(d_steps)

    def _as_rows(self, operands: Tensor, index: int, width: int, first_step: int = 0) -> Any:
        """T steps of ``operands[index]``, as the factor of a product."""
        _, steps, rows, pitch = operands.shape
        offset = (index * steps + first_step) * rows * pitch
        return self._device.array(operands, Layout(offset, (self._steps * rows, width), (pitch, 1)))

    def _of_direction(self, states: Sequence[Tensor | None], direction: int) -> tuple[Any, Any]:
        """Its columns of h and of c, each an array or None."""
        pitch, shape = self._directions * self._hidden, (self._steps, self._rows, self._hidden)
        layout = Layout(direction * self._hidden, shape, (self._rows * pitch, pitch, 1))
        h, c, *_ = *states, None
        return self._device.array(h, layout), self._device.array(c, layout)

    def _items(self, states: Sequence[Tensor], direction: int) -> tuple[Any, Any]:
        """Likewise for one step."""
        h, c, *_ = *[self._device.item(each, direction, self._hidden) for each in states], None, None
        return h, c

    def _arguments(
        self, direction: int, inputs: Any, states: Sequence[Tensor | None], kept: Tensor, history: Tensor
    ) -> Recurrence:
        device, own = self._device, self._weights[direction]
        if self._is_persistent:
            transposed = Layout(0, (self._hidden, self._columns), (1, self._hidden))
            R = device.array(cast(own.R, device.real).contiguous(), transposed)
        else:
            margins = (0, -self._columns % device.alignment, 0, -self._hidden % device.alignment)
            R = cast(self._in_order(own.R).T, device.operand)
            R = device.array(torch.nn.functional.pad(R, margins).contiguous())
        biases = [] if inputs is None or own.bias is None else [cast(each, device.real) for each in own[2:]]
        if biases and not self._cell.has_recurrent_bias:
            biases = [biases[0] + biases[1]]
        initial, rows = self._items(self._initial, direction), self._rows
        restart: tuple[Any, Any] = (None, None) if self._resets is None else initial
        after_each_step = Layout((1 - direction) * rows, (self._steps, rows, 1), (rows, 1, 1))
        return Recurrence(
            self._cell,
            bool(direction),
            device.precision,
            self._is_persistent,
            R,
            *device.pair([self._in_order(each).contiguous() for each in biases]),
            device.array(self._mask),
            *initial,
            inputs,
            device.item(kept, direction, self._cell.kept * self._hidden) if kept.shape[1] else None,
            *self._of_direction(states, direction),
            device.item(history, direction, self._hidden),
            device.array(self._resets, after_each_step),
            *restart,
            self._order,
        )


def _by_direction(values: Sequence[Any]) -> list[_Weights]:
    """Of values that there is one of for each tensor, those for the weights."""
    count = len(_Weights._fields)
    return [_Weights(*values[first : first + count]) for first in range(_FIRST_WEIGHTS, len(values), count)]


def _reordered(weights: Tensor, order: str, wanted: str) -> Tensor:
    """With the gates along its first axis in the `wanted` order."""
    if order == wanted:
        return weights
    gates = weights.chunk(len(order))
    return torch.cat([gates[order.index(gate)] for gate in wanted])


recurrence = Differentiable(
    "recurrence",
    _Layer,
    lambda settings: 1 + len(CELLS[settings.split()[0]].states),
    reads_results=False,
)
