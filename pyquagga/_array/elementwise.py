"""numpy's elementwise functions, for matrices and for the values of a Cell's step or a Formula.

Each takes `out` last, and returns its result.
"""

from __future__ import annotations

from typing import Any, overload

from pyquagga._compiler import language
from pyquagga._compiler.language import Value
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.view import Operand
from pyquagga.matrix._numpy.expressions import compute

_DOCSTRING = """Return ``numpy.{name}`` of matrices, element by element, on their device.

Args:
    {operands}
    out: A matrix of the result's shape to write into, which may be an operand. By default a new one is made.
"""


class _Function:
    _operands: str

    def __init__(self, name: str, computes: str | None = None, dtype: str | None = None) -> None:
        self.__name__, self.__doc__ = name, _DOCSTRING.format(name=name, operands=self._operands)
        self._function, self._dtype = computes or name, dtype

    def __repr__(self) -> str:
        return f"<pyquagga.{self.__name__}>"

    def _call(self, operands: tuple[Any, ...], out: Operand | None) -> Any:
        if not any(isinstance(each, Value) for each in operands):
            return compute(self._function, *operands, out=out, dtype=self._dtype)
        if out is not None:
            raise TypeError(f"{self.__name__} takes no `out` in a Cell's step or a Formula")
        return language.call(self.__name__, *operands)


class _Unary(_Function):
    _operands = "a: A matrix of any shape."

    @overload
    def __call__(self, a: Value, /) -> Value: ...
    @overload
    def __call__(self, a: Operand, /, out: Operand | None = None) -> Matrix: ...

    def __call__(self, a: Any, /, out: Operand | None = None) -> Any:
        return self._call((a,), out)


class _Binary(_Function):
    _operands = "a, b: Matrices that broadcast together. One may be a number or a numpy array."

    def __call__(self, a: Any, b: Any, /, out: Operand | None = None) -> Any:
        return self._call((a, b), out)


add, subtract, multiply, divide = map(_Binary, ("add", "subtract", "multiply", "divide"))
floor_divide, remainder, power = map(_Binary, ("floor_divide", "remainder", "power"))
maximum, minimum = map(_Binary, ("maximum", "minimum"))
equal, less, greater = map(_Binary, ("equal", "less", "greater"))
not_equal, less_equal, greater_equal = map(_Binary, ("not_equal", "less_equal", "greater_equal"))
logical_and = _Binary("logical_and", "bitwise_and", "bool")
logical_or = _Binary("logical_or", "bitwise_or", "bool")
logical_xor = _Binary("logical_xor", "bitwise_xor", "bool")
logical_not = _Unary("logical_not", "invert", "bool")
negative, absolute, sign, square = map(_Unary, ("negative", "absolute", "sign", "square"))
floor, ceil, isnan = map(_Unary, ("floor", "ceil", "isnan"))
sqrt, exp, expm1, log, log1p = map(_Unary, ("sqrt", "exp", "expm1", "log", "log1p"))
sin, cos, tanh = map(_Unary, ("sin", "cos", "tanh"))
