"""The operator ``@``, with numpy's rules for vectors and for stacks of matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from pyquagga._base import dtypes, promotion
from pyquagga._base.layout import Layout
from pyquagga.matrix._core.derivation import array_function
from pyquagga.matrix._core.view import Operand, matrix_of, present
from pyquagga.matrix._numpy.axes import Axes

if TYPE_CHECKING:
    from pyquagga.matrix._matrix import Matrix


class Matmul(Axes):
    def __matmul__(self, other: Any) -> Matrix:
        return matmul(self, other) if hasattr(other, "_matrix") else NotImplemented

    def __rmatmul__(self, other: Any) -> Matrix:
        return matmul(other, self) if hasattr(other, "_matrix") else NotImplemented

    def __imatmul__(self, other: Any) -> Matrix:
        return matmul(self, other, self) if hasattr(other, "_matrix") else NotImplemented


@array_function
def matmul(a: Operand, b: Operand, out: Operand | None = None) -> Matrix:
    """Return ``a @ b``, in full float32 or float64.

    Args:
        a, b: The factors, (..., M, K) and (..., K, N), whose leading axes broadcast. Either may be a vector.
        out: A matrix (..., M, N) to write into. By default a new one is returned.
    """
    a, b, target = matrix_of(a), matrix_of(b), None if out is None else matrix_of(out)
    a._context_for(None, b, *present(target))
    dtype = promotion.common([dtypes.NUMPY[a.dtype], dtypes.NUMPY[b.dtype]])
    if dtype not in dtypes.FLOATS:
        raise TypeError(f"matmul is not defined for dtype {dtype!r}; convert with astype() first")
    batch = _batch_of(a.shape, b.shape)
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    if target is not None:
        promotion.require_storable("matmul", dtype, target.dtype)
        target._require_shape("the result of matmul", shape)
        target._storage.require_writable()

    result = a._new(shape, dtype)
    if a.nelems and b.nelems:
        a, b = (x if x.dtype == dtype else x.astype(dtype) for x in (a, b))
        _multiply(result, a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None], batch)
    else:
        result[...] = 0
    if target is None:
        return result
    target[...] = result
    return target


def _batch_of(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    mismatch = ValueError(f"matmul cannot multiply shapes {a} and {b}")
    if not a or not b or a[-1] != b[-2:][0]:
        raise mismatch
    try:
        return np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise mismatch from None


def _multiply(result: Matrix, a: Matrix, b: Matrix, batch: tuple[int, ...]) -> None:
    if b.ndim == 2:  # One tall product is faster than many short ones.
        a, batch = a.reshape(-1, a.shape[-1]), ()
    context = result._context_for(None)
    (left, op_a), (right, op_b) = (_as_factor(x, batch) for x in (a, b))
    factors = left._read(context), right._read(context)
    out = result._write(context, Layout.packed((*left.shape[:-2], a.shape[-2], b.shape[-1])))
    context._launch(result._backend.gemm, out, *factors, op_a + op_b, 1.0, 0.0, "fp32")


def _as_factor(x: Matrix, batch: tuple[int, ...]) -> tuple[Matrix, str]:
    """x or a copy as BLAS wants it, with one axis for any batch; and 'T' if that is its transpose."""
    x = x._viewed_as(x._layout().broadcast_to((*batch, *x.shape[-2:])) or x._layout())
    layout = x._layout().flattened(keep=2) if batch else x._layout()
    if layout is not None and min(layout.strides) >= 0:
        for operation, lying in (("N", layout), ("T", layout.with_axis_last(len(layout.shape) - 2))):
            (count, width), (pitch, step) = lying.shape[-2:], lying.strides[-2:]
            if (step == 1 or width == 1) and (pitch >= width or count == 1):
                return x._viewed_as(lying), operation
    return _as_factor(x.copy(), batch)
