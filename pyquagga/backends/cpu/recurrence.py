"""The loop over the steps of a recurrent layer, with its masks. The cells are in `cells`."""

from __future__ import annotations

import numpy as np

from pyquagga.backends._arguments import Cell, Path, Recurrence, RecurrenceGradients
from pyquagga.backends.cpu import cells
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def recurrence_path(
    stream: HostStream, cell: Cell, operand_dtype: str, precision: str, shape: tuple[int, ...]
) -> Path:
    """The implementation that a layer gets whose h has the shape (T, B, H)."""
    return Path("per-step", "the CPU runs one product and one cell for each step")


def recurrence_forward(stream: HostStream, layer: Recurrence) -> None:
    """Run every step. With a mask m, each state is ``m * new + (1 - m) * previous``."""
    cell = cells.CELLS[layer.cell.name](layer)
    previous_h, h = _history(layer)
    order = _order(layer)
    layer.history[-1 if layer.reverse else 0] = layer.initial_h
    R = _weights(layer)
    product = np.empty((layer.shape[1], R.shape[1]), layer.initial_h.dtype)
    for t in order:
        cell.forward(t, np.matmul(previous_h[t], R, out=product), previous_h[t], h[t])
        if layer.mask is not None:
            _mask(h[t], previous_h[t], layer.mask[t, :, 0])
            if layer.initial_c is not None:
                _mask(cell.c[t], cell.previous_c(t), layer.mask[t, :, 0])
        if layer.h is not None:
            layer.h[t] = h[t]
        if layer.reset is not None:
            h[t] = _after_reset(layer.reset[t], h[t], layer.restart_h)
            if layer.initial_c is not None:
                cell.c[t] = _after_reset(layer.reset[t], cell.c[t], layer.restart_c)


def recurrence_backward(stream: HostStream, layer: Recurrence, gradients: RecurrenceGradients) -> None:
    """Run back through every step, leaving `layer` and the given gradients as they are."""
    cell = cells.CELLS[layer.cell.name](layer)
    previous_h, _ = _history(layer)
    states = [gradients.initial_h] + ([] if gradients.initial_c is None else [gradients.initial_c])
    for state in states:
        state.fill(0)
    for t in reversed(_order(layer)):
        if layer.reset is not None:
            rows = np.flatnonzero(layer.reset[t])
            for state, restart in zip(states, (gradients.restart_h, gradients.restart_c), strict=False):
                if restart is not None:
                    restart[rows] += state[rows]
                state[rows] = 0
        for state, given in zip(states, (gradients.h, gradients.c), strict=False):
            if given is not None:
                np.add(state, given[t], out=state)
        m = None if layer.mask is None else layer.mask[t]
        # The cell gets m of each state's gradient, and the rest goes around it.
        around = [] if m is None else [np.where(m == 1, 0, (1 - m) * state) for state in states]
        if m is not None:
            for state in states:
                np.multiply(state, m, out=state)
        results = (gradients.inputs[t], gradients.products[t], *states)
        cell.backward(t, previous_h[t], gradients.clip, *results)
        if m is not None:
            for result in results:
                result[m[:, 0] == 0] = 0  # Selected away: what a masked row held may be NaN.
        for state, passed in zip(states, around, strict=False):
            np.add(state, passed, out=state)
        states[0] += np.matmul(_weights(layer), gradients.products[t].T).T


def _after_reset(flags: HostArray, state: HostArray, restart: HostArray | None) -> HostArray:
    return np.where(flags, 0 if restart is None else restart, state)


def _weights(layer: Recurrence) -> HostArray:
    """R without its margins."""
    hidden = layer.shape[-1]
    R: HostArray = layer.R[:hidden, : layer.cell.gates * hidden]
    return R


def _order(layer: Recurrence) -> range:
    return range(layer.shape[0])[:: -1 if layer.reverse else 1]


def _history(layer: Recurrence) -> tuple[HostArray, HostArray]:
    """For each step, the h that goes in and the h that comes out."""
    early, late = layer.history[:-1], layer.history[1:]
    return (late, early) if layer.reverse else (early, late)


def _mask(new: HostArray, previous: HostArray, mask: HostArray) -> None:
    partial = np.flatnonzero(mask != 1)
    m = mask[partial, None]
    new[partial] = np.where(m == 0, previous[partial], m * new[partial] + (1 - m) * previous[partial])
