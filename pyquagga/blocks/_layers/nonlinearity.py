"""Activation functions."""

from __future__ import annotations

import math
import numbers
from typing import Any, SupportsIndex

from pyquagga._base import settings as _settings
from pyquagga._base.tracing import Tracked
from pyquagga.backends._arguments import Function
from pyquagga.blocks._core.block import Block, Input, Modes
from pyquagga.matrix import Matrix
from pyquagga.matrix._methods.random import Generator

# Each function's options with their defaults, in the order of the backends' p and q.
OPTIONS: dict[str, dict[str, float]] = {
    "sigmoid": {},
    "tanh": {},
    "relu": {},
    "scale": {"factor": 1},
    "logsigmoid": {},
    "hardtanh": {"min_val": -1, "max_val": 1},
    "relu6": {},
    "threshold": {"threshold": 1e-6, "value": 0},
    "leaky_relu": {"negative_slope": 0.01},
    "elu": {"alpha": 1},
    "rrelu": {"lower": 1 / 8, "upper": 1 / 3, "seed": 42},
    "softplus": {"beta": 1, "threshold": 20},
    "softshrink": {"lambd": 0.5},
    "abs": {},
    "square": {},
    "sqrt": {},
}
_FUSED = ("sigmoid", "tanh", "relu")  # Elementwise operations, which share a launch with their neighbours.
_CURVED = ("logsigmoid", "elu", "softplus", "square", "sqrt")  # The backends' tables have their f''.
_IN_PLACE = ("relu6", "threshold", "rrelu")


class NonlinearityBlock(Block, Modes):
    """``output = f(x)``, element by element.

    At a kink the slope is PyTorch's, but that of 'sqrt' at 0 is 0. 'rrelu' draws a slope for each element in
    training, and takes the middle of their range in testing.

    Args:
        x: The input, of any shape. `output` has the same.
        nonlinearity: The name of f: 'sigmoid', 'tanh', 'relu', 'relu6', 'hardtanh', 'threshold',
            'leaky_relu', 'rrelu', 'elu', 'softplus', 'softshrink', 'logsigmoid', 'abs', 'sqrt', 'square' or
            'scale'.
        device_id: The block's device; None means the current one.
        inplace: Lets 'relu6', 'threshold' and 'rrelu' write over x, provided that no block needs it: its
            producer must be a built-in block that never reads its output back, and this must be its only
            consumer. Otherwise the output gets its own memory. Once x has been given up, using it in another
            block raises ValueError.
        options: Those of PyTorch's function of that name, such as `negative_slope`. 'scale' is
            ``factor * x``.
    """

    capturable = True
    _per_step_arguments = ("x",)

    def __init__(
        self,
        x: Input,
        nonlinearity: str,
        device_id: SupportsIndex | None = None,
        *,
        inplace: bool = False,
        **options: float | None,
    ) -> None:
        super().__init__(x, device_id)
        self._arguments = (x,)
        self._name = _settings.one_of("NonlinearityBlock: nonlinearity", nonlinearity, tuple(OPTIONS))
        settings = self._settings(options)
        self._function = self._function_of(*map(float, list(settings.values())[:2]))
        if inplace and nonlinearity not in _IN_PLACE:
            raise self._error(f"inplace is for {', '.join(map(repr, _IN_PLACE))}, not for {nonlinearity!r}")
        # In place, the output stands in for x in bprop, so it must lie on the same side of the kink.
        keeps_side = nonlinearity != "threshold" or settings["value"] <= settings["threshold"]
        self.inplace = inplace and keeps_side and self._connector(x)._can_be_overwritten(self.device_id)
        self.x, self.dL_dx = self._variable("x", x)
        if self.inplace:
            self.output = self._output_over(self.x)
        else:
            self.output = self._new_output(self.x._sizes, self.x.dtype)
            self.output._matrix._storage.expendable = (
                type(self) is NonlinearityBlock and nonlinearity not in _FUSED
            )
        if nonlinearity == "rrelu":
            self.generator = self._new_generator(int(settings["seed"]))
        self._drew = Tracked(False)  # in the latest fprop
        self.set_training_mode()

    def fprop(self) -> None:
        output = self.output._matrix
        if self._name in _FUSED:
            output._apply(self.context, self._name, self.x)
        elif self._name == "scale":
            output._apply(self.context, "copy", self.x, alpha=self._function.p)
        else:
            self._drew._set(self._name == "rrelu" and self.training_mode)
            if self._drew._get():
                self.generator._advance(self.context)
            function, slopes = self._latest_function()
            output._evaluate(self.context, function, "value", self.x, slopes)
        self.output.fprop()

    def bprop(self) -> None:
        if self.dL_dx is not None:
            self._times_slope(self.dL_dx, self.output._dense_gradient, beta=1.0)

    def _argument_names(self) -> set[str]:
        return super()._argument_names().union(OPTIONS[self._name])

    def _times_slope(self, target: Matrix, factor: Matrix, beta: float) -> None:
        """``target = factor * f'(x) + beta * target``"""
        if self._name in _FUSED:  # Each slope follows from the output.
            target._apply(self.context, f"{self._name}_backward", self.output, factor, beta=beta)
        elif self._name == "scale":
            target._apply(self.context, "copy", factor, alpha=self._function.p, beta=beta)
        else:
            function, slopes = self._latest_function()
            target._evaluate(self.context, function, "by_x", self.x, slopes, factor, beta=beta)

    def _add_curvature(self, target: Matrix, factor: Matrix) -> None:
        """``target += factor * f''(x)``, which may overwrite `factor`."""
        if self._name in ("sigmoid", "tanh"):  # f'' is f' * (1 - 2y) and f' * -2y.
            self._times_slope(factor, factor, beta=0.0)
            target._apply(self.context, "multiply", factor, self.output, alpha=-2.0, beta=1.0)
            if self._name == "sigmoid":
                target.add(self.context, factor)
        elif self._name in _CURVED:
            target._evaluate(self.context, self._function, "by_x_twice", self.x, None, factor, beta=1.0)

    def _latest_function(self) -> tuple[Function, Generator | None]:
        """Both passes of 'rrelu' use the same slopes, which are cheaper to draw again than to keep."""
        if self._name != "rrelu":
            return self._function, None
        _, lower, upper = self._function
        if self._drew._get():
            return Function("prelu", lower, upper), self.generator
        return Function("leaky_relu", (lower + upper) / 2), None

    def _settings(self, options: dict[str, Any]) -> dict[str, float]:
        defaults = OPTIONS[self._name]
        options = {name: value for name, value in options.items() if value is not None}
        for name, value in options.items():
            if name not in defaults:
                known = " and ".join(defaults) or "none"
                raise self._error(f"{name} is not an option of {self._name!r}, which has {known}")
            if not isinstance(value, numbers.Real) or math.isnan(value):
                raise self._error(f"{name} must be a number, not {value!r}")
        return defaults | options

    def _function_of(self, p: float = 0.0, q: float = 0.0) -> Function:
        demands = {
            "hardtanh": (p <= q, f"min_val <= max_val, not {p} and {q}"),
            "rrelu": (0 <= p <= q < math.inf, f"0 <= lower <= upper, not {p} and {q}"),
            "softplus": (p != 0, "a beta other than 0"),
            "softshrink": (p >= 0, f"a lambd of 0 or more, not {p}"),
        }
        is_met, demand = demands.get(self._name, (True, ""))
        if not is_met:
            raise self._error(f"{self._name!r} needs {demand}")
        return Function("hardtanh", 0.0, 6.0) if self._name == "relu6" else Function(self._name, p, q)
