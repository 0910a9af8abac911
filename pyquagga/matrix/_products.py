"""Matrix products.

A product sees each matrix as rows, by merging all axes but the last. Tensor cores also want a
certain dtype and aligned rows. An operand that is not in that form already gets a private copy,
which serves every product until the operand is next written.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pyquagga import _dtypes, _settings
from pyquagga._layout import Layout
from pyquagga.context import Context
from pyquagga.matrix._access import Access, Scalar, number
from pyquagga.matrix._view import Operand, matrix_of

if TYPE_CHECKING:
    from pyquagga.matrix._matrix import Matrix


class Products(Access):
    def add_dot(
        self,
        context: Context,
        a: Operand,
        b: Operand,
        matrix_operation_a: str = "N",
        matrix_operation_b: str = "N",
        alpha: Scalar = 1.0,
        beta: Scalar = 1.0,
        *,
        precision: str = "fp32",
    ) -> None:
        """``self = alpha * op(a) @ op(b) + beta * self``, where the operation ``'T'`` transposes."""
        operations = "".join(
            _settings.one_of("a matrix operation", str(operation).upper(), ("N", "T"))
            for operation in (matrix_operation_a, matrix_operation_b)
        )
        _settings.one_of("precision", precision, _settings.PRECISIONS)
        self._product(context, matrix_of(a), matrix_of(b), operations, precision, number(alpha), number(beta))

    def assign_dot(
        self,
        context: Context,
        a: Operand,
        b: Operand,
        matrix_operation_a: str = "N",
        matrix_operation_b: str = "N",
        *,
        precision: str = "fp32",
    ) -> None:
        """``self = op(a) @ op(b)``"""
        self.add_dot(context, a, b, matrix_operation_a, matrix_operation_b, beta=0.0, precision=precision)

    def _product(
        self,
        context: Context | None,
        a: Matrix,
        b: Matrix,
        operations: str,
        precision: str,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> None:
        context = self._context_for(context, a, b)
        self._require("the result of a product", *_dtypes.FLOATS)
        for operand in (a, b):
            if operand.dtype != self._operand_format(precision)[0]:  # as a block's private copy may be
                operand._require("a factor", self.dtype)
        (m, k), (k_of_b, n) = (
            x._as_rows()[:: -1 if op == "T" else 1] for x, op in zip((a, b), operations, strict=True)
        )
        if k != k_of_b or self._as_rows() != (m, n):
            raise ValueError(
                f"shapes {a.shape} and {b.shape}, taken as {' and '.join(operations)}, "
                f"do not multiply to shape {self.shape}"
            )
        if not m * n * k:
            self._apply(context, "copy", alpha=0.0, beta=beta)
            return
        factors = [self._operand_from(context, operand, precision) for operand in (a, b)]
        factor_dtype, factor_alignment = self._operand_format(precision)
        alignment = factor_alignment * _dtypes.ITEMSIZE[factor_dtype] // _dtypes.ITEMSIZE[self.dtype]
        rows = self._rows(alignment)
        if rows is not None and self._storage not in (a._storage, b._storage):
            out, beta = self._blend(context, beta, rows)
            context._launch(self._backend.gemm, out, *factors, operations, alpha, beta, precision)
            return
        staged = self._scratch(context, "product", Layout.packed((m, n), alignment))
        context._launch(self._backend.gemm, staged, *factors, operations, 1.0, 0.0, precision)
        staged = self._scratch(context, "product", Layout.packed(self.shape, alignment))
        out, beta = self._blend(context, beta)
        context._launch(self._backend.elementwise, "copy", out, (staged,), alpha, beta)

    def _as_rows(self) -> tuple[int, int]:
        if self.ndim < 2:
            raise ValueError(f"a product needs matrices with two axes or more, not shape {self.shape}")
        *leading, columns = self.shape
        return math.prod(leading), columns

    def _rows(self, alignment: int) -> Layout | None:
        """This matrix as contiguous, aligned rows, if that is how it lies."""
        rows = self._layout().flattened(keep=1)
        if rows is None or rows.offset % alignment:
            return None
        (count, width), (pitch, step) = rows.shape, rows.strides
        if count == 1:
            pitch = Layout.packed((1, width), alignment).strides[0]
        if pitch % alignment or pitch < width or (step != 1 and width != 1):
            return None
        return Layout(rows.offset, rows.shape, (pitch, 1))

    def _operand_format(self, precision: str) -> tuple[str, int]:
        """The dtype and row alignment of the factors of a product that has this matrix's dtype."""
        dtype, alignment = self._backend.operand_format(self.device_id, self.dtype, precision)
        return dtype, alignment

    def _operand_from(self, context: Context, source: Matrix, precision: str) -> Any:
        """`source` as a 2-D backend array that a product into this matrix can read."""
        dtype, alignment = form = self._operand_format(precision)
        if source.dtype != dtype or source._rows(alignment) is None:
            if form not in source._copies:
                source._copies[form] = source._allocate(
                    source._sizes, dtype, self.device_id, packed_to=alignment
                )
            copy = source._copies[form]
            if source._storage.exposed or (copy, source._layout()) not in source._storage.fresh_copies._get():
                copy._apply(context, "copy", source)
                source._vouch_for(copy)
            source = copy
        return source._read(context, source._rows(alignment))

    def _vouch_for(self, copy: Matrix) -> None:
        """Note that `copy`, one of `_copies`, now equals this matrix at its present sizes."""
        fresh = self._storage.fresh_copies
        others = frozenset(entry for entry in fresh._get() if entry[0] is not copy)
        fresh._set(others | {(copy, self._layout())})
