"""Matrix in expressions: numpy's operators, assignment and copies.

None takes a Context. They run on the device's default one, which the storages order against all others.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from pyquagga._base import dtypes, promotion, tracing
from pyquagga._base.host_arrays import as_array
from pyquagga.matrix._core.access import Access
from pyquagga.matrix._core.derivation import array_function, is_wiring
from pyquagga.matrix._core.shape_element import ShapeElement
from pyquagga.matrix._core.view import Operand, matrix_of, present
from pyquagga.matrix._methods.transfer import Transfer

if TYPE_CHECKING:
    from pyquagga.matrix._matrix import Matrix

_Method = Callable[[Any, Any], "Matrix"]


@array_function
def compute(function: str, *operands: Any, out: Operand | None = None, dtype: str | None = None) -> Matrix:
    """numpy's `function` of matrices, host arrays and numbers, in `dtype` or else their promoted one."""
    terms = [_as_term(each) for each in operands]
    if any(term is None for term in terms):
        kinds = " and ".join(type(each).__name__ for each in operands)
        raise TypeError(f"{function} takes matrices, Connectors, numpy arrays and real numbers, not {kinds}")
    matrices = [term for term in terms if isinstance(term, Expressions)]
    if not matrices:
        raise TypeError(f"{function} needs a Matrix among its operands; see Matrix.from_npa")
    target = None if out is None else matrix_of(out)
    matrices[0]._context_for(None, *matrices[1:], *present(target))
    dtype = dtype or promotion.computed_in(function, [_known(term) for term in terms])
    result = "bool" if function in promotion.COMPARISONS else dtype
    shape = _broadcast(function, [getattr(term, "shape", ()) for term in terms])
    if target is None:
        target = matrices[0]._new(shape, result)
    else:
        promotion.require_storable(function, result, target.dtype)
        if _broadcast(function, [shape, target.shape]) != target.shape:
            raise ValueError(f"{function} gives shape {shape}, which does not fit a result of {target.shape}")
    if function == "power":
        function, terms = _as_power(dtype, *terms)
    target._assign_ufunc(function, dtype, terms)
    return target


def _as_term(value: Any) -> Any:
    """A Matrix, a host array or a number; or None for anything else."""
    if isinstance(value, (ShapeElement, ctypes.c_float, ctypes.c_double)):
        return value.value
    if isinstance(value, (np.ndarray, np.generic)):
        array = as_array(value)
        return (array if array.ndim else array[()]) if array.dtype.kind in "biuf" else None
    return value if isinstance(value, (int, float)) else getattr(value, "_matrix", None)


def _known(term: Any) -> promotion.Known:
    known: promotion.Known = (
        dtypes.NUMPY[term.dtype] if isinstance(term, Access) else getattr(term, "dtype", term)
    )
    return known


def _broadcast(function: str, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{function} cannot broadcast shapes {' and '.join(map(str, shapes))}") from None


def _as_power(dtype: str, base: Any, exponent: Any) -> tuple[str, list[Any]]:
    """The commonest power has a quicker function. Integers have no negative ones."""
    if dtype in dtypes.INTEGERS:
        is_negative = exponent < 0
        if is_negative if isinstance(is_negative, bool) else is_negative.any():
            raise ValueError("integers cannot be raised to a negative power; convert with astype() first")
    return ("square", [base]) if np.isscalar(exponent) and exponent == 2 else ("power", [base, exponent])


def _operator(function: str, *, reflected: bool = False, in_place: bool = False) -> _Method:
    def method(self: Matrix, other: Any) -> Any:
        # A Connector is equal only to itself, so that it can be looked for in lists.
        is_connector = hasattr(other, "_matrix") and not isinstance(other, Access)
        if _as_term(other) is None or (is_connector and function in ("equal", "not_equal")):
            return NotImplemented
        return compute(
            function, *((other, self) if reflected else (self, other)), out=self if in_place else None
        )

    return method


def _operators(function: str) -> tuple[_Method, _Method, _Method]:
    return _operator(function), _operator(function, reflected=True), _operator(function, in_place=True)


class Expressions(Transfer):
    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("subtract")
    __mul__, __rmul__, __imul__ = _operators("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floor_divide")
    __mod__, __rmod__, __imod__ = _operators("remainder")
    __pow__, __rpow__, __ipow__ = _operators("power")
    __and__, __rand__, __iand__ = _operators("bitwise_and")
    __or__, __ror__, __ior__ = _operators("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operators("bitwise_xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__: Any = _operator("equal")
    __ne__: Any = _operator("not_equal")
    __hash__ = object.__hash__  # A SparseMatrix has matrices for keys.
    __array_ufunc__ = None  # So that `array * m` comes here, instead of fetching m to the host.

    def __neg__(self) -> Matrix:
        return compute("negative", self)

    def __pos__(self) -> Matrix:
        return self.copy()

    def __abs__(self) -> Matrix:
        return compute("absolute", self)

    def __invert__(self) -> Matrix:
        return compute("invert", self)

    def __bool__(self) -> bool:
        """A numeric matrix is true, as any object is. A boolean one is as true as its one element."""
        if self.dtype == "bool" and self.nelems != 1:
            raise ValueError(
                f"the truth of a boolean matrix of shape {self.shape} is ambiguous; use any() or all(), "
                "or `is` to tell matrices apart"
            )
        return self.dtype != "bool" or bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def item(self) -> bool | int | float:
        """The only element, as a Python number. This waits for it."""
        if self.nelems != 1:
            raise ValueError(f"only a matrix of one element is a number, and this one has shape {self.shape}")
        value: bool | int | float = self.to_host().item()
        return value

    @array_function
    def astype(self, dtype: Any) -> Matrix:
        """A contiguous copy in that dtype."""
        result = self._new(self.shape, dtypes.name_of(dtype))
        result._assign_ufunc("copy", self.dtype, [self])
        return result

    def copy(self) -> Matrix:
        """A contiguous matrix that shares nothing with this one, not even its sizes."""
        copy = self.astype(self.dtype)
        if not is_wiring():  # It is meant to keep the values of this moment.
            copy._storage.derivation = None
        return copy

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Matrix:
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Matrix cannot be pickled; use to_host(), or the state_dict() of its owner")

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key]
        term = _as_term(as_array(value) if isinstance(value, (list, tuple)) else value)
        if term is None:
            raise TypeError(
                f"a Matrix is assigned matrices, arrays and real numbers, not {type(value).__name__}"
            )
        shape: tuple[int, ...] = getattr(term, "shape", ())
        if self.ndim == 2 and target.shape[-1:] == (1,) and shape[-1:] not in ((), (1,)):
            target = self[None][(0, *self._spell_out(key))]  # A column also takes a vector, as in numpy.
        while len(shape) > target.ndim and shape[0] == 1:
            term, shape = term._selected(0, 0) if isinstance(term, Access) else term[0], shape[1:]
        if _broadcast("assignment", [shape, target.shape]) != target.shape:
            raise ValueError(f"a value of shape {shape} does not fit a view of shape {target.shape}")
        if not isinstance(term, Access):
            target._assign_ufunc("copy", self.dtype, [term])
        elif term._storage is not self._storage or term._layout() != target._layout():  # as after m[i] += 1
            target._assign_ufunc("copy", term.dtype, [term])

    def _new(self, shape: Sequence[int], dtype: str | None = None) -> Matrix:
        """A result beside this matrix, with undefined contents."""
        tracing.forbid_replay()  # A replay would fill the same matrix again instead of making one.
        return self._allocate(shape, dtype or self.dtype, self.device_id)._matrix

    def _assign_ufunc(self, function: str, dtype: str, terms: Sequence[Any]) -> None:
        """``self = function(*terms)``, computed in `dtype`, for terms whose shapes fit."""
        context = self._context_for(None, *(term for term in terms if isinstance(term, Access)))
        self._storage.require_writable()
        inputs = [self._as_input(term, dtype) for term in terms]
        arrays = iter(self._broadcast_inputs(context, [each for each in inputs if isinstance(each, Access)]))
        inputs = [next(arrays) if isinstance(each, Access) else each for each in inputs]
        context._launch(self._backend.ufunc, function, dtype, self._write(context), inputs)

    def _as_input(self, term: Any, dtype: str) -> Any:
        if not isinstance(term, np.ndarray):
            return term if isinstance(term, Access) else promotion.constant(term, dtype)
        uploaded = self._new(term.shape, dtype)
        uploaded.assign_npa(self._context_for(None), term.astype(dtypes.NUMPY[dtype], copy=False))
        return uploaded
