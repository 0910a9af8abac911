"""The table of elementwise operations. A comparison gives 0 or 1, and a condition is true unless it is 0."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pyquagga._compiler.graph import Node, apply, constant


class Operation(NamedTuple):
    """numpy computes it by the function of its name, unless it has an `expansion` into those."""

    cuda: str  # An expression of the arguments {0}, {1} and {2}. The functions are in cells/functions.cuh.
    onnx: str | None  # An operator, or None for the expansion.
    # From the result's gradient g, the result y and the arguments: each argument's gradient, or None.
    derivative: Callable[..., tuple[Node | None, ...]]
    expansion: Callable[..., Node] | None = None


def where(condition: Node, a: Node | float, b: Node | float = 0.0) -> Node:
    """A derivative selects, and does not multiply by 0, since what it leaves out may be infinite."""
    return apply("where", condition, a, b)


def _less(a: Node | float, b: Node | float) -> Node:
    return apply("less", a, b)


def _flat(g: Node, y: Node, *args: Node) -> tuple[None, ...]:
    return (None,) * len(args)


def _of_larger(g: Node, a: Node, b: Node) -> tuple[Node, Node]:
    """The larger of a and b gets g, and at a tie each gets half."""
    g = g * (1 - 0.5 * apply("equal", a, b))
    return where(_less(a, b), 0.0, g), where(_less(b, a), 0.0, g)


def _of_power(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    return where(b, g * b * apply("power", a, b - 1)), where(a, g * y * apply("log", a))


def _of_clip(g: Node, y: Node, x: Node, low: Node, high: Node) -> tuple[Node, Node, Node]:
    is_low, is_high = _less(x, low), _less(high, apply("maximum", x, low))
    return where(is_low + is_high, 0.0, g), where(is_low * (1 - is_high), g), where(is_high, g)


def _softplus(x: Node) -> Node:
    return apply("maximum", x, 0) + apply("log1p", apply("exp", -apply("absolute", x)))


@functools.cache
def _scaled_erfc() -> list[float]:
    """exp(x²) erfc(x) for x in [0, 6], to 1e-14, as a polynomial in u = 16 / (6 + 3x) - 5 / 3."""

    def exact(u: float) -> float:
        x = 16 / (3 * u + 5) - 2
        return math.exp(x * x) * math.erfc(x)

    series = np.polynomial.Chebyshev.interpolate(np.vectorize(exact), 16)
    return [float(each) for each in np.polynomial.chebyshev.cheb2poly(series.coef)]


def _erf(x: Node) -> Node:
    size = apply("minimum", apply("absolute", x), 6)  # Past 6, it is ±1 to the last bit.
    u, total = 16 / (6 + 3 * size) - 5 / 3, constant(_scaled_erfc()[-1])
    for coefficient in reversed(_scaled_erfc()[:-1]):
        total = total * u + coefficient
    return apply("sign", x) * (1 - apply("exp", -size * size) * total)


OPERATIONS = {
    "add": Operation("{0} + {1}", "Add", lambda g, y, a, b: (g, g)),
    "subtract": Operation("{0} - {1}", "Sub", lambda g, y, a, b: (g, -g)),
    "multiply": Operation("{0} * {1}", "Mul", lambda g, y, a, b: (g * b, g * a)),
    "divide": Operation("op::divide({0}, {1})", "Div", lambda g, y, a, b: (g / b, -(g / b) * y)),
    "power": Operation("op::power({0}, {1})", "Pow", _of_power),
    "negative": Operation("-{0}", "Neg", lambda g, y, x: (-g,)),
    "less": Operation("Real({0} < {1})", "Less", _flat),
    "less_equal": Operation("Real({0} <= {1})", "LessOrEqual", _flat),
    "equal": Operation("Real({0} == {1})", "Equal", _flat),
    "where": Operation(
        "{0} != 0 ? {1} : {2}", "Where", lambda g, y, c, a, b: (None, where(c, g), where(c, 0.0, g))
    ),
    "maximum": Operation("op::maximum({0}, {1})", "Max", lambda g, y, a, b: _of_larger(g, a, b)),
    "minimum": Operation("op::minimum({0}, {1})", "Min", lambda g, y, a, b: _of_larger(g, b, a)),
    "clip": Operation(
        "op::minimum(op::maximum({0}, {1}), {2})",
        None,
        _of_clip,
        lambda x, low, high: apply("minimum", apply("maximum", x, low), high),
    ),
    "absolute": Operation("op::absolute({0})", "Abs", lambda g, y, x: (g * apply("sign", x),)),
    "sign": Operation("op::sign({0})", "Sign", _flat),
    "exp": Operation("op::exp({0})", "Exp", lambda g, y, x: (g * y,)),
    "log": Operation("op::log({0})", "Log", lambda g, y, x: (g / x,)),
    "log1p": Operation("op::log1p({0})", "Log", lambda g, y, x: (g / (1 + x),)),
    "sqrt": Operation("op::sqrt({0})", "Sqrt", lambda g, y, x: (g * (0.5 / y),)),
    "sin": Operation("op::sin({0})", "Sin", lambda g, y, x: (g * apply("cos", x),)),
    "cos": Operation("op::cos({0})", "Cos", lambda g, y, x: (-g * apply("sin", x),)),
    "tanh": Operation("op::tanh({0})", "Tanh", lambda g, y, x: (g * (1 - y * y),)),
    "sigmoid": Operation(
        "op::sigmoid({0})",
        None,  # onnxruntime's Sigmoid is 0 below -18, and loses its digits well before.
        lambda g, y, x: (g * (y * (1 - y)),),
        lambda x: 1 / (1 + apply("exp", -x)),
    ),
    "relu": Operation(
        "op::maximum({0}, Real(0))", "Relu", lambda g, y, x: (where(y, g),), lambda x: apply("maximum", x, 0)
    ),
    "softplus": Operation(
        "op::softplus({0})", "Softplus", lambda g, y, x: (g * apply("sigmoid", x),), _softplus
    ),
    "erf": Operation(
        "op::erf({0})", "Erf", lambda g, y, x: (g * (2 / math.sqrt(math.pi) * apply("exp", -x * x)),), _erf
    ),
    "stop_gradient": Operation("{0}", "Identity", _flat, lambda x: x),
}
