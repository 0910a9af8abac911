"""Recurrent cells beyond Lstm, Gru and Rnn, written as any Cell is. Each is a field with Lstm's arguments."""

from __future__ import annotations

import inspect
import math
from typing import Any, TypeVar

from pyquagga._array.elementwise import exp, maximum, tanh
from pyquagga._compiler.language import layer_norm, sigmoid, softplus, split
from pyquagga.network import Cell, Option, Parameter, State

__all__ = ["LayerNormLstm", "MinGru", "ProjectedLstm", "Slstm"]
_C = TypeVar("_C", bound=type[Cell])


def _with_arguments(cell: _C) -> _C:
    """Complete its docstring with the arguments that all cells take."""
    _, heading, arguments = inspect.cleandoc(Cell.__doc__ or "").partition("Args:")
    cell.__doc__ = f"{inspect.cleandoc(cell.__doc__ or '')}\n\n{heading}{arguments}"
    return cell


@_with_arguments
class LayerNormLstm(Cell):
    """An LSTM that normalises each of its two products, and c (Ba, Kiros and Hinton, 2016)."""

    W = Parameter(Cell.inputs, 4 * Cell.width)
    R = Parameter(Cell.width, 4 * Cell.width)
    b = Parameter(4 * Cell.width, init=0.0)
    gx = Parameter(4 * Cell.width, init=1.0)
    gh = Parameter(4 * Cell.width, init=1.0)
    gc = Parameter(Cell.width, init=1.0)
    h, c = State(), State()

    def step(self, x: Any, h: Any, c: Any) -> tuple[Any, ...]:
        """The new `h` and `c`, from `x` and the old ones."""
        z, i, f, o = split(layer_norm(x @ self.W) * self.gx + layer_norm(h @ self.R) * self.gh + self.b, 4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(z)
        return sigmoid(o) * tanh(layer_norm(c) * self.gc), c


@_with_arguments
class ProjectedLstm(Cell):
    """An LSTM whose h is projected to the option `projection`, its value's width (Sak and others, 2014)."""

    projection = Option()
    W = Parameter(Cell.inputs, 4 * Cell.width)
    R = Parameter(projection, 4 * Cell.width)
    b = Parameter(4 * Cell.width)
    P = Parameter(Cell.width, projection)
    h, c = State(projection), State()

    def step(self, x: Any, h: Any, c: Any) -> tuple[Any, ...]:
        """The new `h` and `c`, from `x` and the old ones."""
        z, i, f, o = split(x @ self.W + h @ self.R + self.b, 4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(z)
        return (sigmoid(o) * tanh(c)) @ self.P, c


@_with_arguments
class Slstm(Cell):
    """The scalar LSTM of xLSTM, whose input gate is exponential (Beck and others, 2024).

    The option `heads` must divide the width. The recurrent weights have a diagonal block for each.
    """

    heads = Option(1)
    W = Parameter(Cell.inputs, 4 * Cell.width)
    Rz = Parameter(heads, Cell.width // heads, Cell.width // heads)
    Ri = Parameter(heads, Cell.width // heads, Cell.width // heads)
    Rf = Parameter(heads, Cell.width // heads, Cell.width // heads)
    Ro = Parameter(heads, Cell.width // heads, Cell.width // heads)
    b = Parameter(4 * Cell.width, init=0.0)
    h, c, n, m = State(), State(), State(), State(init=-math.inf)

    def step(self, x: Any, h: Any, c: Any, n: Any, m: Any) -> tuple[Any, ...]:
        """The new `h`, `c`, normaliser `n` and stabiliser `m`, from `x` and the old ones."""
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.width}")
        weights = self.Rz, self.Ri, self.Rf, self.Ro
        z, i, f, o = (gate + h @ R for gate, R in zip(split(x @ self.W + self.b, 4), weights, strict=True))
        f = m - softplus(-f)
        m = maximum(f, i)
        f, i = exp(f - m), exp(i - m)
        c, n = f * c + i * tanh(z), f * n + i
        return sigmoid(o) * c / n, c, n, m


@_with_arguments
class MinGru(Cell):
    """A GRU whose gates see only x, so that it runs as one scan (Feng and others, 2024)."""

    W = Parameter(Cell.inputs, 2 * Cell.width)
    b = Parameter(2 * Cell.width, init=0.0)
    h = State()

    def step(self, x: Any, h: Any) -> Any:
        """The new `h`, from `x` and the old one."""
        z, new = split(x @ self.W + self.b, 2)
        return h + sigmoid(z) * (new - h)
