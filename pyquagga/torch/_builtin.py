"""One built-in layer in one direction, on PyTorch's tensors. Weights are in PyTorch's layout.

Its tensors are x, a mask, the flags of the steps after which a row returns to its initial states, those
states h and c, W, R, and the two biases. It gives h, and any c, at every step.

An eager program waits on the host, so this avoids even the calls of PyTorch that would do nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyquagga._base.layout import round_up
from pyquagga.backends._arguments import GRU, LSTM, RNN, Cell, Path, Recurrence, RecurrenceGradients
from pyquagga.torch._device import DTYPES, Device, cast
from pyquagga.torch._operators import Differentiable

CELLS = {cell.name: cell for cell in (LSTM, GRU, RNN)}


def settings_for(cell: str, precision: str, *, reverse: bool, trains: bool) -> str:
    return f"{cell} {precision} {'reverse' if reverse else 'forward'} {'train' if trains else 'infer'}"


@functools.lru_cache(maxsize=4096)
def path_of(cell: Cell, device: torch.device, real: torch.dtype, precision: str, *shape: int) -> Path:
    place = Device(device, real, precision)
    path: Path = place.run("recurrence_path", cell, DTYPES[place.operand], precision, shape)
    return path


class _Layer:
    def __init__(self, settings: str, tensors: Sequence[Any]) -> None:
        cell, precision, direction, mode = settings.split()
        self._cell, self._reverse, self._trains = CELLS[cell], direction == "reverse", mode == "train"
        self._x, self._mask, self._reset, *self._initial, self._W, self._R, b, recurrent_bias = tensors
        self._biases, self._count = [] if b is None else [b, recurrent_bias], len(self._cell.states)
        self._device = Device(self._x.device, self._initial[0].dtype, precision)
        (self._steps, self._rows, _), (self._columns, self._hidden) = self._x.shape, self._R.shape

    def new_results(self) -> list[Tensor]:
        """The states, and what the backward pass needs."""
        states = [self._device.empty(self._steps, self._rows, self._hidden) for _ in range(self._count)]
        kept = self._new_operand(self._steps if self._trains else 0, self._cell.kept * self._hidden)
        return [*states, kept, self._new_operand(self._steps + 1, self._hidden)]

    def forward(self) -> list[Tensor]:
        *states, kept, history = results = self.new_results()
        if not self._trains:
            kept = None if self._is_persistent else self._new_operand(self._steps, kept.shape[-1])
        inputs = _columns(self._new_operand(self._steps, self._columns), self._columns)
        self._device.multiply(inputs, self._x_operand(), self._in_order(self._W), "NT")
        self._device.run("recurrence_forward", self._arguments(inputs, states, kept, history))
        return results

    def backward(self, results: list[Tensor], given: list[Tensor | None], wanted: list[bool]) -> list[Tensor]:
        device, cell, (*states, kept, history) = self._device, self._cell, results
        gates = [
            _columns(self._new_operand(self._steps, self._columns), self._columns)
            for _ in range(1 + cell.has_recurrent_bias)
        ]
        d_initial = [self._new_state_gradient() for _ in states]
        d_restart = [
            torch.zeros_like(each) for each in d_initial if self._reset is not None and any(wanted[3:5])
        ]
        d_biases = [device.empty(self._columns) for _ in gates if self._is_persistent and any(wanted[7:])]
        bias, recurrent_bias = (None if each is None else (each, 0.0) for each in device.pair(d_biases))
        gradients = RecurrenceGradients(
            math.inf,
            *device.pair([None if each is None else each.contiguous() for each in given]),
            *device.pair([gates[0], gates[-1]]),
            *device.pair(d_initial),
            bias,
            recurrent_bias,
            *device.pair(d_restart),
        )
        device.run("recurrence_backward", self._arguments(None, states, kept, history), gradients)

        found = []
        if wanted[0]:
            d_x = device.multiply(device.empty(*self._x.shape), gates[0], self._in_order(self._W), "NN")
            found.append(cast(d_x, self._x.dtype))
        found += [
            d + d_restart[i] if d_restart else d.contiguous()
            for i, d in enumerate(d_initial)
            if wanted[3 + i]
        ]
        if wanted[5]:
            found.append(self._gradient_of(self._W, gates[0], self._x_operand()))
        if wanted[6]:
            previous_h = _columns(history[1:] if self._reverse else history[:-1], self._hidden)
            found.append(self._gradient_of(self._R, gates[-1], previous_h))
        for i in (i for i in (0, -1) if wanted[7 - i]):
            total = d_biases[i] if d_biases else gates[i].sum((0, 1), dtype=device.real)
            found.append(cast(_reordered(total, cell.order, cell.pytorch_order), self._biases[i].dtype))
        return found

    @functools.cached_property
    def _is_persistent(self) -> bool:
        device, shape = self._device, (self._steps, self._rows, self._hidden)
        return path_of(self._cell, device.device, device.real, device.precision, *shape).name == "persistent"

    @property
    def _order(self) -> str:
        """That of the gates in the primitives' arrays."""
        return self._cell.pytorch_order if self._is_persistent else self._cell.order

    def _in_order(self, weights: Tensor) -> Tensor:
        if self._order == self._cell.pytorch_order:
            return weights.contiguous()
        return _reordered(weights, self._cell.pytorch_order, self._order)

    def _gradient_of(self, weights: Tensor, gates: Tensor, factor: Tensor) -> Tensor:
        gradient = self._device.multiply(self._device.empty(*weights.shape), gates, factor, "TN")
        if self._order != self._cell.pytorch_order:
            gradient = _reordered(gradient, self._order, self._cell.pytorch_order)
        return cast(gradient, weights.dtype)

    def _x_operand(self) -> Tensor:
        return cast(self._x, self._device.operand).contiguous()

    def _new_state_gradient(self) -> Tensor:
        """Step by step, the last product adds to its margin too."""
        pitch = self._hidden if self._is_persistent else round_up(self._hidden, self._device.alignment)
        return _columns(self._device.empty(self._rows, pitch), self._hidden)

    def _new_operand(self, steps: int, width: int) -> Tensor:
        """With its margin, of zeros."""
        pitch = round_up(width, self._device.alignment)
        operand = self._device.empty(steps, self._rows, pitch, dtype=self._device.operand)
        if pitch > width:
            operand[..., width:] = 0
        return operand

    def _arguments(
        self, inputs: Tensor | None, states: list[Tensor], kept: Any, history: Tensor
    ) -> Recurrence:
        device, R = self._device, self._in_order(self._R).T
        if self._is_persistent:
            R = cast(R, device.real)
        else:
            margins = (0, -self._columns % device.alignment, 0, -self._hidden % device.alignment)
            R = torch.nn.functional.pad(cast(R, device.operand), margins).contiguous()
        biases = [] if inputs is None else [cast(each, device.real) for each in self._biases]
        if biases and not self._cell.has_recurrent_bias:
            biases = [biases[0] + biases[1]]
        initial = device.pair(self._initial)
        restart: tuple[Any, Any] = (None, None) if self._reset is None else initial
        return Recurrence(
            self._cell,
            self._reverse,
            device.precision,
            self._is_persistent,
            device.array(R),
            *device.pair([self._in_order(each) for each in biases]),
            device.array(self._mask),
            *initial,
            device.array(inputs),
            None if kept is None else device.array(_columns(kept, self._cell.kept * self._hidden)),
            *device.pair(states),
            device.array(_columns(history, self._hidden)),
            device.array(self._reset),
            *restart,
            self._order,
        )


def _columns(operand: Tensor, width: int) -> Tensor:
    return operand if operand.shape[-1] == width else operand[..., :width]


def _reordered(weights: Tensor, order: str, wanted: str) -> Tensor:
    """A copy, with the gates along its first axis in the `wanted` order."""
    gates = weights.chunk(len(order))
    return torch.cat([gates[order.index(gate)] for gate in wanted])


recurrence = Differentiable(
    "recurrence",
    _Layer,
    lambda settings: len(CELLS[settings.split()[0]].states),
)
