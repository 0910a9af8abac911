"""Matrix methods that rearrange axes or reduce over them, as numpy's of the same names do."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

from pyquagga._base import dtypes, promotion
from pyquagga._base.layout import Layout
from pyquagga.matrix._core.derivation import array_function
from pyquagga.matrix._core.view import MAX_AXES, Operand, matrix_of
from pyquagga.matrix._numpy.expressions import Expressions, compute

if TYPE_CHECKING:
    from pyquagga.matrix._matrix import Matrix

Integers = SupportsIndex | Iterable[SupportsIndex]


def integers(given: Integers) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    return tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))


def distinct_axes(given: Integers, rank: int) -> tuple[int, ...]:
    """Axes counted from the front."""
    axes = integers(given)
    if not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
        raise ValueError(f"{axes} does not name distinct axes of a matrix that has {rank}")
    return tuple(axis % rank for axis in axes)


class Axes(Expressions):
    @property
    def T(self) -> Matrix:
        """A view with the axes reversed."""
        return self._transposed()._matrix

    def transpose(self, *axes: Any) -> Matrix:
        """A view with the axes in that order, by default reversed."""
        given = axes[0] if len(axes) == 1 else axes or None
        if given is None:
            return self.T
        order, own = distinct_axes(given, self.ndim), self._axes()
        if len(order) != self.ndim:
            raise ValueError(f"{order} is not an order of all the axes of shape {self.shape}")
        return self._with_axes(own[axis] for axis in order)._matrix

    def squeeze(self, axis: Integers | None = None) -> Matrix:
        """A view without `axis`, which is one or several of length 1. By default, without any such axis."""
        units = [position for position, n in enumerate(self.shape) if n == 1]
        axes = units if axis is None else distinct_axes(axis, self.ndim)
        if not set(axes) <= set(units):
            raise ValueError(f"only axes of length 1 can be squeezed out, not {axes} of shape {self.shape}")
        view = self._with()
        for position in sorted(axes, reverse=True):
            view = view._selected(position, 0)
        return view._matrix

    def reshape(self, *shape: Any) -> Matrix:
        """The elements in row-major order in `shape`, of which one size may be -1.

        It is a view if strides can describe it, and else a copy. Neither follows later changes of size.
        """
        wanted = sizes = integers(shape[0] if len(shape) == 1 else shape)
        if wanted.count(-1) == 1 and (known := -math.prod(wanted)) > 0:
            sizes = tuple(self.nelems // known if n == -1 else n for n in wanted)
        if math.prod(sizes) != self.nelems or min(sizes, default=0) < 0:
            raise ValueError(f"a matrix of shape {self.shape} cannot take the shape {wanted}")
        if len(sizes) > MAX_AXES:
            raise ValueError(f"a matrix has at most {MAX_AXES} axes, and {wanted} has {len(wanted)}")
        layout = self._layout().reshaped(sizes)
        if layout is None:
            return self.astype(self.dtype)._viewed_as(Layout.packed(sizes))
        return self._viewed_as(layout)

    def sum(
        self,
        axis: Integers | None = None,
        dtype: Any = None,
        keepdims: bool = False,
        *,
        out: Operand | None = None,
    ) -> Matrix:
        """Return the sum of the elements along some axes.

        Args:
            axis: An axis or a tuple of them. None means all.
            dtype: That of the result. By default this matrix's, but int64 for integers and booleans.
            keepdims: Whether those axes stay, with length 1.
            out: A matrix of the result's shape, to write into. By default a new one is returned.
        """
        return self._reduced("sum", axis, self._accumulator(dtype, "int64"), keepdims, out)

    def prod(
        self,
        axis: Integers | None = None,
        dtype: Any = None,
        keepdims: bool = False,
        *,
        out: Operand | None = None,
    ) -> Matrix:
        """Return the product of the elements along some axes.

        Args:
            axis: An axis or a tuple of them. None means all.
            dtype: That of the result. By default this matrix's, but int64 for integers and booleans.
            keepdims: Whether those axes stay, with length 1.
            out: A matrix of the result's shape, to write into. By default a new one is returned.
        """
        return self._reduced("prod", axis, self._accumulator(dtype, "int64"), keepdims, out)

    def mean(
        self,
        axis: Integers | None = None,
        dtype: Any = None,
        keepdims: bool = False,
        *,
        out: Operand | None = None,
    ) -> Matrix:
        """Return the mean of the elements along some axes.

        Args:
            axis: An axis or a tuple of them. None means all.
            dtype: That of the result. By default this matrix's, but float64 for integers and booleans.
            keepdims: Whether those axes stay, with length 1.
            out: A matrix of the result's shape, to write into. By default a new one is returned.
        """
        real = self._accumulator(dtype, "float64")
        if real not in dtypes.FLOATS:
            raise TypeError(f"a mean has fractions, which dtype {real!r} cannot hold")
        total = self._reduced("sum", axis, real, keepdims, out)
        return compute("divide", total, self.nelems // max(total.nelems, 1), out=total)

    def max(
        self, axis: Integers | None = None, keepdims: bool = False, *, out: Operand | None = None
    ) -> Matrix:
        """Return the highest element along some axes, or NaN if there is one.

        Args:
            axis: An axis or a tuple of them. None means all.
            keepdims: Whether those axes stay, with length 1.
            out: A matrix of the result's shape, to write into. By default a new one is returned.
        """
        return self._reduced("max", axis, self.dtype, keepdims, out)

    def min(
        self, axis: Integers | None = None, keepdims: bool = False, *, out: Operand | None = None
    ) -> Matrix:
        """Return the lowest element along some axes, or NaN if there is one.

        Args:
            axis: An axis or a tuple of them. None means all.
            keepdims: Whether those axes stay, with length 1.
            out: A matrix of the result's shape, to write into. By default a new one is returned.
        """
        return self._reduced("min", axis, self.dtype, keepdims, out)

    def all(
        self, axis: Integers | None = None, keepdims: bool = False, *, out: Operand | None = None
    ) -> Matrix:
        """Return whether every element along some axes is nonzero, as booleans.

        Args:
            axis: An axis or a tuple of them. None means all.
            keepdims: Whether those axes stay, with length 1.
            out: A matrix of the result's shape, to write into. By default a new one is returned.
        """
        return self._reduced("prod", axis, "bool", keepdims, out)

    def any(
        self, axis: Integers | None = None, keepdims: bool = False, *, out: Operand | None = None
    ) -> Matrix:
        """Return whether any element along some axes is nonzero, as booleans.

        Args:
            axis: An axis or a tuple of them. None means all.
            keepdims: Whether those axes stay, with length 1.
            out: A matrix of the result's shape, to write into. By default a new one is returned.
        """
        return self._reduced("sum", axis, "bool", keepdims, out)

    def _viewed_as(self, layout: Layout) -> Matrix:
        """Any view on this storage. Sizes may grow past it, so it never counts as covering everything."""
        view = self._with_layout(layout)
        view._whole = False
        return view._matrix

    def _accumulator(self, dtype: Any, for_integers: str) -> str:
        if dtype is not None:
            return dtypes.name_of(dtype)
        return self.dtype if self.dtype in dtypes.FLOATS else for_integers

    @array_function
    def _reduced(
        self, reduction: str, axis: Integers | None, dtype: str, keepdims: bool, out: Operand | None
    ) -> Matrix:
        shape = self.shape
        axes = tuple(range(self.ndim)) if axis is None else distinct_axes(axis, self.ndim)
        if reduction in ("max", "min") and not all(shape[each] for each in axes):
            raise ValueError(f"there is no {reduction} over axes {axes} of shape {shape}, which are empty")
        kept = tuple(1 if position in axes else n for position, n in enumerate(shape))
        dropped = [n for position, n in enumerate(shape) if position not in axes]
        result, context = self._new(kept if keepdims else dropped, dtype), self._context_for(None)
        target = result if out is None else matrix_of(out)
        target._require_shape(f"the result of {reduction}", result.shape)
        promotion.require_storable(reduction, dtype, target.dtype)
        is_direct = dtype in (self.dtype, "bool", self._accumulator(None, "int64"), "float64")
        x = (self if is_direct else self.astype(dtype))._read(context)
        context._launch(self._backend.reduce_axes, reduction, result._write(context, Layout.packed(kept)), x)
        if target is not result:
            target[...] = result
        return target
