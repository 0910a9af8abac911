"""The values that a cell's step or a formula is given, and the functions of them."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from pyquagga._compiler import graph
from pyquagga._compiler.graph import Extent, Pieces
from pyquagga._compiler.operations import OPERATIONS

if TYPE_CHECKING:
    from pyquagga._compiler.trace import Trace

_LAYER_NORM_EPSILON = 1e-5
_Method = Callable[[Any, Any], "Value"]


def _operator(name: str) -> tuple[_Method, _Method]:
    return lambda a, b: call(name, a, b), lambda a, b: call(name, b, a)


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(message)

    return refuse


class Value:
    """Stands for a (B, width) array, or for a parameter, while a function is traced. It holds no numbers.

    It has ``+ - * / **``, comparisons with ``& | ~``, slices of the last axis, and ``@`` with a parameter.
    """

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __pow__, __rpow__ = _operator("power")
    __lt__, __gt__ = _operator("less")
    __le__, __ge__ = _operator("less_equal")
    __and__, __rand__ = _operator("logical_and")
    __or__, __ror__ = _operator("logical_or")
    __bool__ = _refusal("a value has no truth while it is traced, so `if` cannot test it; use pq.where")
    __array__ = __array_function__ = __float__ = __int__ = __index__ = _refusal(
        "a value holds no numbers while it is traced; use pyquagga's functions, such as pq.exp, on it"
    )
    __iter__ = _refusal("a value cannot be unpacked; use pq.split(value, parts), or pq.sum(value)")
    __setitem__ = _refusal("a value cannot be changed in place; use pq.concat or pq.where")

    def __init__(self, trace: Trace, pieces: Pieces, extent: Extent | tuple[int, ...]) -> None:
        self._trace, self._pieces, self._extent = trace, pieces, extent

    @property
    def width(self) -> int:
        """The size of its last axis."""
        return graph.width_of(self._pieces)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """Its sizes, with None for the batch."""
        return (*((None,) if isinstance(self._extent, Extent) else self._extent), self.width)

    if not TYPE_CHECKING:  # To a type checker it would then have every attribute.

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(f"a value has no .{name}; it takes functions, as in pq.tanh(value)")

    def __repr__(self) -> str:
        return f"<a value of shape {str(self.shape).replace('None', 'B')}>"

    def __eq__(self, other: object) -> Any:
        return call("equal", self, other)

    def __ne__(self, other: object) -> Any:
        return call("not_equal", self, other)

    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return call("negative", self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return call("absolute", self)

    def __invert__(self) -> Value:
        return call("logical_not", self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Value:
        """numpy's scalars bring their operators here, as in ``np.sqrt(2) * value``."""
        if method != "__call__" or keywords or isinstance(inputs[0], Value):
            raise TypeError(f"numpy's {ufunc.__name__} cannot be traced; use pyquagga's functions on a value")
        return call(ufunc.__name__, *inputs)

    def __getitem__(self, key: Any) -> Value:
        *others, last = key if isinstance(key, tuple) else (key,)
        takes_all = all(each is ... or (isinstance(each, slice) and each == slice(None)) for each in others)
        reaches_last = any(each is ... for each in others) or len(others) == len(self.shape) - 1
        if not (takes_all and reaches_last and isinstance(last, slice) and last.step in (None, 1)):
            raise TypeError("only the last axis can be sliced, and without a step, as in value[..., 2:5]")
        start, stop, _ = last.indices(self.width)
        if start >= stop:
            raise ValueError(f"the slice leaves none of the {self.width} columns")
        return self._with(graph.columns(self._pieces, start, stop))

    def __matmul__(self, weights: Any) -> Value:
        if not (isinstance(weights, Value) and isinstance(weights._extent, tuple) and weights._extent):
            raise TypeError(
                f"@ needs a Parameter of two or three axes, with a name of its own, on its right, "
                f"not {weights!r}"
            )
        if _rank(self) > 1:
            raise TypeError(f"@ needs a (B, width) value on its left, not {self!r}")
        if self.width != math.prod(weights._extent):
            raise ValueError(
                f"a width of {self.width} cannot be multiplied by weights of shape {weights.shape}"
            )
        pieces = _trace_of([self, weights]).multiply(self._pieces, weights._pieces, weights._extent)
        return Value(self._trace, pieces, Extent.STEPS)

    def _with(self, pieces: Pieces) -> Value:
        return Value(self._trace, pieces, self._extent)


def _rank(value: Value) -> int:
    """1 for a vector or a row of a batch, and more for a matrix of weights."""
    return 1 if isinstance(value._extent, Extent) or value._extent == (1,) else 1 + len(value._extent)


def _trace_of(operands: Sequence[Any]) -> Trace:
    traces = {each._trace for each in operands if isinstance(each, Value)}
    if not traces:
        kinds = " and ".join(type(each).__name__ for each in operands)
        raise TypeError(f"this function takes the values inside a Cell's step or a Formula, not {kinds}")
    if len(traces) > 1:
        raise ValueError("a value was kept from an earlier call of the function, which cannot be used again")
    return traces.pop()


def _together(operands: Sequence[Any]) -> tuple[list[Pieces], Callable[[Pieces], Value]]:
    """The pieces of operands whose leading axes agree, and what makes a value of their result."""
    trace, values = _trace_of(operands), [each for each in operands if isinstance(each, Value)]
    for each in operands:
        if not isinstance(each, (Value, numbers.Real)):
            raise TypeError(f"an operand must be a value or a number, not {type(each).__name__}")
    extents = {each._extent for each in values} - {()}
    if len(extents) > 1:
        extents -= {(1,)}
    if len(extents) > 1:
        raise ValueError(f"{' and '.join(map(repr, values))} differ before their last axis")
    pieces = [each._pieces if isinstance(each, Value) else (graph.constant(each),) for each in operands]
    return pieces, functools.partial(Value, trace, extent=extents.pop() if extents else ())


def _apply(op: str, *operands: Any) -> Value:
    pieces, as_value = _together(operands)
    widths = [graph.width_of(each) for each in pieces]
    if len(set(widths) - {1}) > 1:
        raise ValueError(f"{op} needs equal widths, or a width of 1, not {' and '.join(map(str, widths))}")
    return as_value(graph.apply_to_pieces(op, *pieces))


def _power(base: Any, exponent: Any) -> Value:
    if isinstance(exponent, numbers.Real) and exponent in (1, 2, 3, 4):
        return functools.reduce(operator.mul, [base] * int(float(exponent)))  # type: ignore[no-any-return]
    return _apply("power", base, exponent)


# numpy's functions that need no operation of their own.
_COMPOSITIONS: dict[str, Callable[..., Value]] = {
    "power": _power,
    "square": lambda a: a * a,
    "greater": lambda a, b: call("less", b, a),
    "greater_equal": lambda a, b: call("less_equal", b, a),
    "not_equal": lambda a, b: 1 - call("equal", a, b),
    "logical_not": lambda a: a == 0,
    "logical_and": lambda a, b: (a != 0) * (b != 0),
    "logical_or": lambda a, b: (a != 0) + (b != 0) != 0,
    "isnan": lambda a: a != a,
}


def call(name: str, *operands: Any) -> Value:
    """The elementwise function that numpy has under that name."""
    if name in _COMPOSITIONS:
        return _COMPOSITIONS[name](*operands)
    if name not in OPERATIONS:
        raise TypeError(f"{name} is not among the functions of a Cell's step or a Formula")
    return _apply(name, *operands)


def split(value: Value, parts: int | Sequence[int]) -> tuple[Value, ...]:
    """In a Cell or Formula: cut the last axis of `value` into `parts` equal parts, or at those columns."""
    _trace_of([value])
    if isinstance(parts, numbers.Integral):
        if parts < 1 or value.width % parts:
            raise ValueError(f"a width of {value.width} cannot be split into {parts} equal parts")
        parts = range(0, value.width, value.width // int(parts))[1:]
    assert not isinstance(parts, int)
    return tuple(value[..., start:stop] for start, stop in itertools.pairwise([0, *parts, value.width]))


def concat(*values: Any) -> Value:
    """In a Cell or Formula: `values` side by side, along the last axis. They may also come as one list."""
    operands = values[0] if len(values) == 1 and isinstance(values[0], (list, tuple)) else values
    pieces, as_value = _together(operands)
    return as_value(tuple(itertools.chain(*pieces)))


def where(condition: Value, a: Value | float, b: Value | float) -> Value:
    """In a Cell or Formula: `a` where `condition` is not 0, and `b` elsewhere."""
    return _apply("where", condition, a, b)


def clip(value: Value, low: Value | float | None, high: Value | float | None) -> Value:
    """In a Cell or Formula: ``minimum(maximum(value, low), high)``. A bound of None is no bound."""
    return _apply("clip", value, -math.inf if low is None else low, math.inf if high is None else high)


def sigmoid(value: Value) -> Value:
    """In a Cell or Formula: ``1 / (1 + exp(-value))``."""
    return _apply("sigmoid", value)


def relu(value: Value) -> Value:
    """In a Cell or Formula: ``maximum(value, 0)``, with a slope of 0 at 0."""
    return _apply("relu", value)


def softplus(value: Value) -> Value:
    """In a Cell or Formula: ``log(1 + exp(value))``, without overflow."""
    return _apply("softplus", value)


def silu(value: Value) -> Value:
    """In a Cell or Formula: ``value * sigmoid(value)``."""
    return sigmoid(value) * value


def gelu(value: Value) -> Value:
    """In a Cell or Formula: ``value * Φ(value)``, with the exact normal distribution function Φ."""
    return (1 + _apply("erf", _apply("multiply", value, math.sqrt(0.5)))) * (0.5 * value)


def stop_gradient(value: Value) -> Value:
    """In a Cell or Formula: the same value, through which no gradient flows."""
    return _apply("stop_gradient", value)


def sum(value: Value) -> Value:
    """In a Cell or Formula: the sum of `value` over the last axis, with a width of 1."""
    _trace_of([value])
    return value._with((graph.row_sum(value._pieces),))


def mean(value: Value) -> Value:
    """In a Cell or Formula: the mean of `value` over the last axis, with a width of 1."""
    return sum(value) * (1 / value.width)


def layer_norm(value: Value) -> Value:
    """In a Cell or Formula: ``(value - mean) / sqrt(variance + 1e-5)`` over the last axis, without a gain."""
    center = mean(value)
    # The variance's slope by the mean is 0. Saying so lets the backward pass take its two sums at once.
    variance = mean((value - stop_gradient(center)) ** 2)
    return (value - center) * (1 / call("sqrt", variance + _LAYER_NORM_EPSILON))


def dropout(value: Value, probability: float, *, once: bool = False) -> Value:
    """In a Cell or Formula: zero each element with that probability in training, and scale up the rest.

    The mask is drawn at each step or, with `once`, once for a sequence. That of a Parameter is drawn once
    for a batch. Outside training the value is unchanged.
    """
    trace = _trace_of([value])
    if not isinstance(probability, numbers.Real) or not 0 <= probability < 1:
        raise ValueError(f"a dropout probability is a number from 0 to below 1, not {probability!r}")
    if not (probability and trace.has_dropout):
        return value
    extent = Extent.BATCH if once and value._extent is Extent.STEPS else value._extent
    return value * value._with(trace.noise(value.width, extent, float(probability)))
