"""Operations that work element by element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def weigh(weight: HostArray, x: Any = 1, y: HostArray | None = None) -> HostArray:
    """A weight of 0 selects rather than multiplies, so that padding may hold NaN."""
    return np.where(weight == 0, 0, weight * (x if y is None else x * y))


# The `_backward` operations take the function's result y and the gradient dy.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "copy": lambda a=1: a,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": lambda a, b, c=None: a * b if c is None else a * b * c,
    "clip": np.clip,
    "select": lambda mask, a, key, value: np.where(mask == key, value, a),
    "weigh": weigh,
    "mix": lambda weight, a, b: weigh(weight, a) + weigh(1 - weight, b),
    "less": lambda a, b: (a < b).astype(a.dtype),
    "match": lambda a, b, c=None: (a == b).astype(a.dtype) if c is None else np.where(a == b, c, 0),
    "tanh": np.tanh,
    "tanh_backward": lambda y, dy=1: dy * (1 - y * y),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sigmoid_backward": lambda y, dy=1: dy * y * (1 - y),
    "relu": lambda x: np.maximum(x, 0),
    "relu_backward": lambda y, dy=1: np.where(y > 0, dy, 0),
    "ratio": lambda a, b: np.where(b == 0, 0, a / b),
    "over_root": lambda a, b, epsilon: a / np.sqrt(b + epsilon),
}


def elementwise(
    stream: HostStream,
    operation: str,
    out: HostArray,
    inputs: Sequence[HostArray],
    alpha: float,
    beta: float,
    *options: float,
) -> None:
    """``out = alpha * operation(*inputs, *options) + beta * out``"""
    if operation == "copy" and inputs and inputs[0].dtype == out.dtype and alpha == 1 and not beta:
        out[...] = inputs[0]
        return
    if out.dtype.kind in "ib":
        inputs = [x.astype(np.int64) for x in inputs]
        alpha, beta, options = int(alpha), int(beta), tuple(map(int, options))
    else:
        inputs = [x.astype(out.dtype, copy=False) for x in inputs]
    blend(out, _OPERATIONS[operation](*inputs, *options), alpha, beta)


def blend(out: HostArray, value: Any, alpha: float, beta: float) -> None:
    """``out = alpha * value + beta * out``"""
    if alpha != 1:
        value = value * alpha
    if beta == 0:
        np.copyto(out, value, casting="unsafe")
    else:
        np.add(out if beta == 1 else beta * out, value, out=out, casting="unsafe")
