"""One built-in layer in one direction, as a pair of PyTorch operators. Weights are in PyTorch's layout."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from pyquagga._base.layout import round_up
from pyquagga.backends._arguments import GRU, LSTM, RNN, Cell, Path, Recurrence, RecurrenceGradients
from pyquagga.torch._device import DTYPES, Device

CELLS = {cell.name: cell for cell in (LSTM, GRU, RNN)}


def path_of(cell: Cell, device: Device, steps: int, rows: int, hidden: int) -> Path:
    path: Path = device.run(
        "recurrence_path", cell, DTYPES[device.operand], device.precision, (steps, rows, hidden)
    )
    return path


@torch.library.custom_op("pyquagga::recurrence", mutates_args=())
def recurrence(
    cell: str,
    precision: str,
    reverse: bool,
    trains: bool,
    x: Tensor,
    mask: Tensor | None,
    reset: Tensor | None,
    initial: list[Tensor],
    weights: list[Tensor],
) -> list[Tensor]:
    """Returns each state at every step, with h first, and then what the backward pass needs.

    `initial` is in that order, in the dtype of the arithmetic. `weights` are W and R, and any two biases.
    After a step where `reset` is not 0 a row returns to `initial`; that needs a mask.
    """
    layer = _Layer(cell, precision, reverse, x, mask, reset, initial, weights)
    *states, kept, history = results = layer.new_results(trains)
    if not trains and not layer.persistent:
        kept = layer.new_operand(layer.steps, layer.cell.kept * layer.hidden)
    inputs = layer.new_operand(layer.steps, layer.columns)[..., : layer.columns]
    layer.device.multiply(inputs, layer.x(), layer.W(), "NT")
    layer.device.run("recurrence_forward", layer.arguments(inputs, states, kept, history))
    return results


@recurrence.register_fake
def _(cell: str, precision: str, reverse: bool, trains: bool, *tensors: Any) -> list[Tensor]:
    return _Layer(cell, precision, reverse, *tensors).new_results(trains)


@torch.library.custom_op("pyquagga::recurrence_backward", mutates_args=())
def _recurrence_backward(
    cell: str,
    precision: str,
    reverse: bool,
    x: Tensor,
    mask: Tensor | None,
    reset: Tensor | None,
    initial: list[Tensor],
    weights: list[Tensor],
    results: list[Tensor],
    dh: Tensor | None,
    dc: Tensor | None,
    wanted: list[bool],
) -> list[Tensor]:
    """The gradients of those of x, `initial` and `weights` that are `wanted`."""
    layer = _Layer(cell, precision, reverse, x, mask, reset, initial, weights)
    device, hidden, has_second = layer.device, layer.hidden, layer.cell.has_recurrent_bias
    *states, kept, history = results
    if reset is not None:
        states[-1] = torch.where(reset != 0, initial[-1], states[-1])
    gates = [
        layer.new_operand(layer.steps, layer.columns)[..., : layer.columns] for _ in range(1 + has_second)
    ]
    d_initial = [device.empty(layer.rows, hidden) for _ in initial]
    d_restart = [
        torch.zeros_like(each)
        for each in d_initial
        if reset is not None and any(wanted[1 : 1 + len(initial)])
    ]
    d_biases = [device.empty(layer.columns) for _ in gates if layer.persistent and len(weights) > 2]

    bias, recurrent_bias = (None if each is None else (each, 0.0) for each in device.pair(d_biases))
    gradients = RecurrenceGradients(
        math.inf,
        *device.pair([None if each is None else each.contiguous() for each in (dh, dc)]),
        *device.pair([gates[0], gates[-1]]),
        *device.pair(d_initial),
        bias,
        recurrent_bias,
        *device.pair(d_restart),
    )
    device.run("recurrence_backward", layer.arguments(None, states, kept, history), gradients)

    def d_x() -> Tensor:
        return device.multiply(device.empty(*x.shape), gates[0], layer.W(), "NN").to(x.dtype)

    def d_state(i: int) -> Tensor:
        return d_initial[i] + d_restart[i] if d_restart else d_initial[i]

    def d_weights(i: int) -> Tensor:
        source = gates[-1 if i % 2 else 0]
        if i >= 2:
            gradient = d_biases[-1 if i % 2 else 0] if d_biases else source.sum((0, 1), dtype=device.real)
        else:
            factor = layer.previous_h(history) if i else layer.x()
            gradient = device.multiply(device.empty(*weights[i].shape), source, factor, "TN")
        return _reordered(gradient, layer.cell.order, layer.cell.pytorch_order, copy=i == 3).to(
            weights[i].dtype
        )

    found = [d_x()] if wanted[0] else []
    found += [d_state(i) for i in range(len(initial)) if wanted[1 + i]]
    return found + [d_weights(i) for i in range(len(weights)) if wanted[1 + len(initial) + i]]


@_recurrence_backward.register_fake
def _(*arguments: Any) -> list[Tensor]:
    x, _, _, initial, weights, *_, wanted = arguments[3:]
    return [
        each.new_empty(each.shape)
        for each, wants in zip([x, *initial, *weights], wanted, strict=True)
        if wants
    ]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    *ctx.settings, _, x, mask, reset, initial, weights = inputs
    ctx.states, ctx.weights = len(initial), len(weights)
    ctx.wanted = [each.requires_grad for each in (x, *initial, *weights)]
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[ctx.states :])
    ctx.save_for_backward(x, mask, reset, *initial, *weights, *output)


def _backward(ctx: Any, gradients: list[Tensor | None]) -> tuple[Any, ...]:
    x, mask, reset, *rest = ctx.saved_tensors
    first, last = ctx.states, ctx.states + ctx.weights
    saved = rest[:first], rest[first:last], rest[last:]
    dh, dc = [*gradients[:first], None][:2]
    found = iter(_recurrence_backward(*ctx.settings, x, mask, reset, *saved, dh, dc, ctx.wanted))
    d_x, *others = (next(found) if wants else None for wants in ctx.wanted)
    return None, None, None, None, d_x, None, None, others[:first], others[first:]


recurrence.register_autograd(_backward, setup_context=_save)


class _Layer:
    """What both passes make of their arguments."""

    def __init__(
        self,
        cell: str,
        precision: str,
        reverse: bool,
        x: Tensor,
        mask: Tensor | None,
        reset: Tensor | None,
        initial: list[Tensor],
        weights: list[Tensor],
    ) -> None:
        self.cell, self.device = CELLS[cell], Device(x.device, initial[0].dtype, precision)
        self._reverse, self._x, self._mask, self._reset = reverse, x, mask, reset
        self._initial, self._weights = initial, weights
        (self.steps, self.rows, _), (self.columns, self.hidden) = x.shape, weights[1].shape

    @functools.cached_property
    def persistent(self) -> bool:
        return path_of(self.cell, self.device, self.steps, self.rows, self.hidden).name == "persistent"

    def x(self) -> Tensor:
        return self._x.to(self.device.operand).contiguous()

    def W(self) -> Tensor:
        return self._own(self._weights[0]).to(self.device.operand)

    def previous_h(self, history: Tensor) -> Tensor:
        """The h that each step started from."""
        history = history[..., : self.hidden]
        if self._reset is not None:
            after = history[:-1] if self._reverse else history[1:]
            after = torch.where(self._reset != 0, self._initial[0].to(after.dtype), after)
            history = torch.cat([after, history[-1:]] if self._reverse else [history[:1], after])
        return history[1:] if self._reverse else history[:-1]

    def new_results(self, trains: bool) -> list[Tensor]:
        states = [self.device.empty(self.steps, self.rows, self.hidden) for _ in self._initial]
        kept = self.new_operand(self.steps if trains else 0, self.cell.kept * self.hidden)
        return [*states, kept, self.new_operand(self.steps + 1, self.hidden)]

    def new_operand(self, steps: int, width: int) -> Tensor:
        """With its margin, of zeros."""
        operand = self.device.empty(
            steps, self.rows, round_up(width, self.device.alignment), dtype=self.device.operand
        )
        if width % self.device.alignment:
            operand[..., width:] = 0
        return operand

    def arguments(
        self, inputs: Tensor | None, states: list[Tensor], kept: Tensor, history: Tensor
    ) -> Recurrence:
        device, R = self.device, self._own(self._weights[1]).T
        if self.persistent:
            R = R.to(device.real)
        else:
            margins = (0, -self.columns % device.alignment, 0, -self.hidden % device.alignment)
            R = torch.nn.functional.pad(R.to(device.operand), margins).contiguous()
        biases = [] if inputs is None else [each.to(device.real) for each in self._weights[2:]]
        if biases and not self.cell.has_recurrent_bias:
            biases = [biases[0] + biases[1]]

        return Recurrence(
            self.cell,
            self._reverse,
            device.precision,
            self.persistent,
            device.array(R),
            *device.pair([self._own(each) for each in biases]),
            device.array(self._mask),
            *device.pair(self._initial),
            device.array(inputs),
            device.array(kept[..., : self.cell.kept * self.hidden] if len(kept) else None),
            *device.pair(states),
            device.array(history[..., : self.hidden]),
            device.array(self._reset),
            *device.pair([] if self._reset is None else self._initial),
        )

    def _own(self, weights: Tensor) -> Tensor:
        return _reordered(weights, self.cell.pytorch_order, self.cell.order)


def _reordered(weights: Tensor, order: str, wanted: str, *, copy: bool = False) -> Tensor:
    """With the gates along its first axis in the `wanted` order."""
    if order == wanted and not copy:
        return weights.contiguous()
    gates = weights.chunk(len(order))
    return torch.cat([gates[order.index(gate)] for gate in wanted])
