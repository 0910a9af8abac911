"""Using a value without passing its gradient back."""

from __future__ import annotations

from typing import Any

from pyquagga.connector import _VIEW_ATTRIBUTES, Connector
from pyquagga.matrix import Matrix
from pyquagga.utils._list import List


class NoGradientWrapper(Connector):
    """Stands for `x` in everything, except that it is not `bpropagable`.

    A List gives a List of wrapped elements, which shares its length.
    """

    def __new__(cls, x: Any) -> Any:
        if isinstance(x, List):
            return _ConstantList(map(cls, x.elements), x.length)
        if isinstance(x, (list, tuple)):
            return [cls(element) for element in x]
        return super().__new__(cls)

    def __init__(self, x: Any) -> None:
        if not hasattr(x, "_matrix"):
            raise TypeError(f"NoGradientWrapper takes a Connector or a List of them, not {type(x).__name__}")
        wrapped = Connector(x) if isinstance(x, Matrix) else x
        vars(self).update(
            _wrapped=wrapped, _matrix=x._matrix, _gradient_device=None, _gradients={}, _sparse={}
        )

    @property
    def context(self) -> Any:
        return self._wrapped.context

    def fprop(self) -> None:
        self._wrapped.fprop()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._view() if name in _VIEW_ATTRIBUTES else self._wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._wrapped, name, value)

    def _forward_on(self, device_id: int) -> Matrix:
        forward: Matrix = self._wrapped.register_usage(device_id)
        return forward


class _ConstantList(List):
    bpropagable = False


def get_non_bprobagable(x: Any) -> Any:
    """``NoGradientWrapper(x)``: a Connector or a List, seen as a constant."""
    return NoGradientWrapper(x)
