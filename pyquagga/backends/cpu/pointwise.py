"""The table of activations and criteria: each is a function f(x, y; p, q), with its derivatives.

A *quantity* is 'value', 'by_x', 'by_y' or, of an activation only, 'by_x_twice'. All arrays but a sum's result
have one shape.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pyquagga.backends._arguments import Function
from pyquagga.backends.cpu.elementwise import blend, weigh
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.backends.cpu.random import draw
from pyquagga.context._cpu import HostStream

_Formula = Callable[[Any, Any, float, float], Any]


class _Formulas(NamedTuple):
    value: _Formula
    by_x: _Formula
    by_y: _Formula = lambda x, y, p, q: 0
    by_x_twice: _Formula = lambda x, y, p, q: 0


def _softplus(x: HostArray) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


def _sigmoid(x: HostArray) -> Any:
    return 1 / (1 + np.exp(-x))


def _smooth_l1_slope(gap: HostArray, beta: float) -> Any:
    return np.where(abs(gap) < beta, gap / beta, np.sign(gap))


_FUNCTIONS = {
    "identity": _Formulas(lambda x, y, p, q: x, lambda x, y, p, q: 1),
    "logsigmoid": _Formulas(
        lambda x, y, p, q: -_softplus(-x),
        lambda x, y, p, q: _sigmoid(-x),
        by_x_twice=lambda x, y, p, q: -_sigmoid(x) * _sigmoid(-x),
    ),
    "hardtanh": _Formulas(lambda x, y, p, q: np.clip(x, p, q), lambda x, y, p, q: (p < x) & (x < q)),
    "threshold": _Formulas(lambda x, y, p, q: np.where(x <= p, q, x), lambda x, y, p, q: x > p),
    "leaky_relu": _Formulas(
        lambda x, y, p, q: np.where(x > 0, x, p * x), lambda x, y, p, q: np.where(x > 0, 1, p)
    ),
    "elu": _Formulas(
        lambda x, y, p, q: np.where(x > 0, x, p * np.expm1(x)),
        lambda x, y, p, q: np.where(x > 0, 1, p * np.exp(x)),
        by_x_twice=lambda x, y, p, q: np.where(x > 0, 0, p * np.exp(x)),
    ),
    "softplus": _Formulas(
        lambda x, y, p, q: np.where(p * x > q, x, _softplus(p * x) / p),
        lambda x, y, p, q: np.where(p * x > q, 1, _sigmoid(p * x)),
        by_x_twice=lambda x, y, p, q: np.where(p * x > q, 0, p * _sigmoid(p * x) * _sigmoid(-p * x)),
    ),
    "softshrink": _Formulas(lambda x, y, p, q: x - np.clip(x, -p, p), lambda x, y, p, q: abs(x) > p),
    "abs": _Formulas(lambda x, y, p, q: abs(x), lambda x, y, p, q: np.sign(x)),
    "square": _Formulas(lambda x, y, p, q: x * x, lambda x, y, p, q: 2 * x, by_x_twice=lambda x, y, p, q: 2),
    "sqrt": _Formulas(
        lambda x, y, p, q: np.sqrt(x),
        lambda x, y, p, q: np.where(x == 0, 0, 0.5 / np.sqrt(x)),
        by_x_twice=lambda x, y, p, q: np.where(x == 0, 0, -0.25 / (x * np.sqrt(x))),
    ),
    "prelu": _Formulas(
        lambda x, y, p, q: np.where(x > 0, x, y * x),
        lambda x, y, p, q: np.where(x > 0, 1, y),
        lambda x, y, p, q: np.minimum(x, 0),
    ),
    "squared_error": _Formulas(
        lambda x, y, p, q: np.square(x - y), lambda x, y, p, q: 2 * (x - y), lambda x, y, p, q: 2 * (y - x)
    ),
    "smooth_l1": _Formulas(
        lambda x, y, p, q: np.where((gap := abs(x - y)) < p, gap * (gap / p) / 2, gap - p / 2),
        lambda x, y, p, q: _smooth_l1_slope(x - y, p),
        lambda x, y, p, q: _smooth_l1_slope(y - x, p),
    ),
    "soft_margin": _Formulas(
        lambda x, y, p, q: _softplus(-x * y),
        lambda x, y, p, q: -y * _sigmoid(-x * y),
        lambda x, y, p, q: -x * _sigmoid(-x * y),
    ),
    "hinge": _Formulas(
        lambda x, y, p, q: np.maximum(p - x * y, 0),
        lambda x, y, p, q: np.where(p <= x * y, 0, -y),
        lambda x, y, p, q: np.where(p <= x * y, 0, -x),
    ),
    "kl_div": _Formulas(
        lambda x, y, p, q: np.where(y <= 0, 0, y * (np.log(y) - x)),
        lambda x, y, p, q: -np.maximum(y, 0),
        lambda x, y, p, q: np.where(y <= 0, 0, np.log(y) - x + 1),
    ),
    "binary_ce": _Formulas(  # of sigmoid(x), in a form that never saturates
        lambda x, y, p, q: np.log1p(np.exp(-abs(x))) + weigh(np.where(x < 0, y, 1 - y), abs(x)),
        lambda x, y, p, q: _sigmoid(x) - y,
        lambda x, y, p, q: -x,
    ),
}


def pointwise(
    stream: HostStream,
    function: Function,
    quantity: str,
    out: HostArray,
    x: HostArray,
    y: HostArray | None,
    weights: HostArray | None,
    alpha: float,
    beta: float,
    key: int = 0,
    draws: HostArray | None = None,
) -> None:
    """``out = alpha * weights * quantity(x, y) + beta * out``.

    A zero weight or quantity gives 0, even beside NaN.
    Given `draws`, y is drawn uniformly between p and q, as `draw` would.
    """
    if draws is not None:
        y = np.empty(x.shape, x.dtype)
        draw(stream, y, "uniform", key, draws, function.p, function.q - function.p, 0.0)
    blend(out, _terms(function, quantity, x, y, weights), alpha, beta)


def pointwise_sum(
    stream: HostStream,
    function: Function,
    out: HostArray,
    x: HostArray,
    y: HostArray | None,
    weights: HostArray | None,
    alpha: float,
) -> None:
    """``out = alpha * Σ weights * f(x, y)``, where `out` has one element."""
    out[...] = alpha * _terms(function, "value", x, y, weights).sum(dtype=np.float64)


def _terms(
    function: Function, quantity: str, x: HostArray, y: HostArray | None, weights: HostArray | None
) -> HostArray:
    y, weights = (None if each is None else each.astype(x.dtype, copy=False) for each in (y, weights))
    formula = getattr(_FUNCTIONS[function.name], quantity)
    terms = np.asarray(formula(x, y, function.p, function.q), x.dtype)
    return terms if weights is None else np.where((weights == 0) | (terms == 0), 0, weights * terms)
