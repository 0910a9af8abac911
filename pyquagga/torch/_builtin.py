"""One built-in layer, in one direction or both, on PyTorch's tensors. Weights are in PyTorch's layout.

Its tensors are x, a mask, the flags of the resets before and after each step, the initial states h and c of
(directions, B, H), and for each direction W, R and the two biases. It gives h at every step, with the
directions side by side, and the final states.

An eager program waits on the host, so this calls PyTorch as little as it can. The directions share their
tensors, and the primitives get parts of those without a view being made. A pass first has PyTorch make all
its tensors. A persistent one then runs only primitives, whose calls can be replayed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from itertools import chain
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
    bias: Any = None
    recurrent_bias: Any = None


class _StateGradients(NamedTuple):
    """Each has an entry for each state."""

    steps: list[Tensor | None]
    initial: list[Tensor]
    restart: list[Tensor | None]  # what resets pass to the initial states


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
        self._initial = [each.contiguous() for each in tensors[_FIRST_STATE:][: len(self._cell.states)]]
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
        if not self._trains and self._path == "per-step":
            used = self._new_operands(self._directions, self._steps, kept.shape[-1])
        inputs, x = self._new_operands(1, self._steps, self._columns), device.as_operand(self._x)
        finals = [device.empty(*each.shape) for each in self._initial]
        weights = [
            _Weights(self._prepare_W(each), self._prepare_R(each), *self._prepare_biases(each))
            for each in self._weights
        ]

        def launch() -> None:
            for direction, own in enumerate(weights):
                device.gemm(self._as_rows(inputs, 0, self._columns), device.rows(x), device.rows(own.W), "NT")
                layer = self._arguments(direction, own, inputs, states, used, history)
                device.run("recurrence_forward", layer)
                for state, final in zip(states, finals, strict=True):
                    out, last = device.item(final, direction, self._hidden), self._last_step(state, direction)
                    device.run("elementwise", "copy", out, (last,), 1.0, 0.0)

        self._run(launch, "forward", [x, inputs, used, history, *states, *finals, *chain(*weights)])
        return [states[0], *finals, *states[1:], kept, history]

    def backward(self, saved: list[Tensor], given: list[Tensor | None], wanted: list[bool]) -> list[Tensor]:
        device, (*c, kept, history), wants = self._device, saved, _by_direction(wanted)
        wants_x, wants_states = wanted[0], wanted[_FIRST_STATE : _FIRST_STATE + len(self._initial)]
        d_states = self._new_state_gradients(given, restarts=self._resets is not None and any(wants_states))
        # With a recurrent bias, h @ R has a gradient of its own.
        gates = self._new_operands(1 + self._cell.has_recurrent_bias, self._steps, self._columns)
        x = device.as_operand(self._x) if any(each.W for each in wants) else None
        d_x = device.empty(*self._x.shape) if wants_x else None
        weights = [
            _Weights(self._prepare_W(each) if wants_x else None, self._prepare_R(each))
            for each in self._weights
        ]
        d_weights = list(map(self._new_gradients, self._weights, wants))

        def launch() -> None:
            d_inputs, d_products = (self._as_rows(gates, i, self._columns) for i in (0, len(gates) - 1))
            for direction, (own, d_own) in enumerate(zip(weights, d_weights, strict=True)):
                layer = self._arguments(direction, own, None, [None, *c], kept, history)
                device.run("recurrence_backward", layer, self._gradients(direction, d_states, gates, d_own))
                if d_x is not None:
                    device.gemm(device.rows(d_x), d_inputs, device.rows(own.W), "NN", float(direction))
                if d_own.W is not None:
                    device.gemm(device.rows(d_own.W), d_inputs, device.rows(x), "TN")
                if d_own.R is not None:
                    previous_h = self._as_rows(history, direction, self._hidden, first_step=direction)
                    device.gemm(device.rows(d_own.R), d_products, previous_h, "TN")
                if self._path == "per-step":
                    self._sum_biases(gates, d_own)

        self._run(launch, "backward", [x, d_x, gates, *saved, *chain(*d_states, *weights, *d_weights)])
        found = [] if d_x is None else [cast(d_x, self._x.dtype)]
        found += [self._initial_gradient(d_states, i) for i, wants_it in enumerate(wants_states) if wants_it]
        for gradient, parameter in zip(chain(*d_weights), chain(*self._weights), strict=True):
            if gradient is not None:
                found.append(cast(self._in_pytorchs_order(gradient), parameter.dtype))
        return found

    def _run(self, launch: Callable[[], None], name: str, tensors: list[Tensor | None]) -> None:
        if self._is_persistent:
            settings = name, self._cell.name, self._device.precision
            self._device.replay(launch, settings, [self._mask, self._resets, *self._initial, *tensors])
        else:
            launch()

    @functools.cached_property
    def _path(self) -> str:
        device, shape = self._device, (self._steps, self._rows, self._hidden)
        return path_of(self._cell, device.device, device.real, device.precision, *shape).name

    @functools.cached_property
    def _is_persistent(self) -> bool:
        return self._path == "persistent"

    @functools.cached_property
    def _order(self) -> str:
        """That of the gates in the primitives' arrays."""
        return self._cell.pytorch_order if self._is_persistent else self._cell.order

    def _in_order(self, weights: Tensor) -> Tensor:
        return _reordered(weights, self._cell.pytorch_order, self._order)

    def _in_pytorchs_order(self, gradient: Tensor) -> Tensor:
        return _reordered(gradient, self._order, self._cell.pytorch_order)

    def _prepare_W(self, own: _Weights) -> Tensor:
        return self._device.as_operand(self._in_order(own.W))

    def _prepare_R(self, own: _Weights) -> Tensor:
        """As it is for a persistent kernel, and otherwise transposed into an operand with its margins."""
        device = self._device
        if self._is_persistent:
            return cast(own.R, device.real).contiguous()
        margins = (0, -self._columns % device.alignment, 0, -self._hidden % device.alignment)
        return torch.nn.functional.pad(cast(self._in_order(own.R).T, device.operand), margins).contiguous()

    def _prepare_biases(self, own: _Weights) -> list[Tensor]:
        biases = [] if own.bias is None else [cast(each, self._device.real) for each in own[2:]]
        if biases and not self._cell.has_recurrent_bias:
            biases = [biases[0] + biases[1]]
        return [self._in_order(each).contiguous() for each in biases]

    def _new_gradients(self, own: _Weights, wants: _Weights) -> _Weights:
        pairs = zip(own, wants, strict=True)
        return _Weights(*[self._device.empty(*each.shape) if wants_it else None for each, wants_it in pairs])

    def _new_state_gradients(self, given: list[Tensor | None], *, restarts: bool) -> _StateGradients:
        # Step by step, the last product adds to the margin of h's gradient too.
        pitch = self._hidden if self._is_persistent else round_up(self._hidden, self._device.alignment)
        return _StateGradients(
            list(map(self._with_final, [given[0], None], given[1:])),
            [self._device.empty(self._directions, self._rows, pitch) for _ in self._initial],
            [each.new_zeros(each.shape) if restarts else None for each in self._initial],
        )

    def _initial_gradient(self, d_states: _StateGradients, state: int) -> Tensor:
        gradient, restart = d_states.initial[state], d_states.restart[state]
        if gradient.shape[-1] > self._hidden:
            gradient = gradient[..., : self._hidden].contiguous()
        return gradient if restart is None else gradient + restart

    def _sum_biases(self, gates: Tensor, gradients: _Weights) -> None:
        for terms, total in ((gates[0], gradients.bias), (gates[-1], gradients.recurrent_bias)):
            if total is not None:
                torch.sum(terms[..., : self._columns], (0, 1), dtype=total.dtype, out=total)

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

    def _last_step(self, states: Tensor, direction: int) -> Any:
        """The step that it runs last, as an array."""
        pitch = self._directions * self._hidden
        offset = self._hidden if direction else (self._steps - 1) * self._rows * pitch
        return self._device.array(states, Layout(offset, (self._rows, self._hidden), (pitch, 1)))

    def _with_final(self, d_steps: Tensor | None, d_final: Tensor | None) -> Tensor | None:
        """The whole gradient of a state at each step."""
        if d_final is None:
            return None if d_steps is None else d_steps.contiguous()
        total = d_final.new_zeros((self._steps, self._rows, self._directions * self._hidden))
        for direction, term in enumerate(d_final):
            total[0 if direction else -1].narrow(1, direction * self._hidden, self._hidden).copy_(term)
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

    def _items(self, states: Sequence[Tensor | None], direction: int) -> tuple[Any, Any]:
        """Likewise for one step."""
        h, c, *_ = *[self._device.item(each, direction, self._hidden) for each in states], None, None
        return h, c

    def _arguments(
        self,
        direction: int,
        own: _Weights,
        inputs: Tensor | None,
        states: Sequence[Tensor | None],
        kept: Tensor,
        history: Tensor,
    ) -> Recurrence:
        device, initial, rows = self._device, self._items(self._initial, direction), self._rows
        transposed = Layout(0, (self._hidden, self._columns), (1, self._hidden))
        restart: tuple[Any, Any] = (None, None) if self._resets is None else initial
        after_each_step = Layout((1 - direction) * rows, (self._steps, rows, 1), (rows, 1, 1))
        return Recurrence(
            self._cell,
            bool(direction),
            device.precision,
            self._path,
            device.array(own.R, transposed if self._is_persistent else None),
            device.array(own.bias),
            device.array(own.recurrent_bias),
            device.array(self._mask),
            *initial,
            device.item(inputs, 0, self._columns),
            device.item(kept, direction, self._cell.kept * self._hidden) if kept.shape[1] else None,
            *self._of_direction(states, direction),
            device.item(history, direction, self._hidden),
            device.array(self._resets, after_each_step),
            *restart,
            self._order,
        )

    def _gradients(
        self, direction: int, d_states: _StateGradients, gates: Tensor, d_own: _Weights
    ) -> RecurrenceGradients:
        device = self._device
        bias, recurrent_bias = (
            (device.array(each), 0.0) if self._path != "per-step" and each is not None else None
            for each in d_own[2:]
        )
        return RecurrenceGradients(
            math.inf,
            *self._of_direction(d_states.steps, direction),
            device.item(gates, 0, self._columns),
            device.item(gates, len(gates) - 1, self._columns),
            *self._items(d_states.initial, direction),
            bias,
            recurrent_bias,
            *self._items(d_states.restart, direction),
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
