"""Matrix products.

A product sees each matrix as rows, by merging all axes but the last. Tensor cores also want a certain
dtype, and rows whose length is a multiple of 16 bytes, so sizes are rounded up over a margin of zeros.
An operand that is not in that form already gets a private copy, which serves every product until the
operand is next written.
"""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING, Any

from pyquagga._base import dtypes, settings, tracing
from pyquagga._base.layout import Layout, round_up
from pyquagga.context import Context
from pyquagga.matrix._core.access import Access, Scalar, number
from pyquagga.matrix._core.view import Operand, matrix_of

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
        """``self = alpha * op(a) @ op(b) + beta * self``, where this matrix is (M, N).

        Args:
            context: The Context that queues the work.
            a, b: The factors. op(a) is (M, K), and op(b) is (K, N).
            matrix_operation_a, matrix_operation_b: 'N' takes that factor as it is, and 'T' transposes it.
            alpha, beta: Numbers. If `beta` is 0, this matrix is not read.
            precision: The arithmetic for float32: 'fp32', 'tf32' or 'mixed'. ``pyquagga.precision`` is not
                read.
        """
        operations = "".join(
            settings.one_of("a matrix operation", str(operation).upper(), ("N", "T"))
            for operation in (matrix_operation_a, matrix_operation_b)
        )
        settings.one_of("precision", precision, settings.PRECISIONS)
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
        """``self = op(a) @ op(b)``, where this matrix is (M, N).

        Args:
            context: The Context that queues the work.
            a, b: The factors. op(a) is (M, K), and op(b) is (K, N).
            matrix_operation_a, matrix_operation_b: 'N' takes that factor as it is, and 'T' transposes it.
            precision: The arithmetic for float32: 'fp32', 'tf32' or 'mixed'. ``pyquagga.precision`` is not
                read.
        """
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
        if self.dtype != "bfloat16":  # which only a block's private operands are
            self._require("the result of a product", *dtypes.FLOATS)
            for factor in (a, b):
                if factor.dtype != "bfloat16":
                    factor._require("a factor", self.dtype)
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
        _, alignment = self._operand_format(precision)
        # Round up each size along which some matrix's elements are adjacent.
        m = round_up(m, alignment) if operations[0] == "T" else m
        k = k if operations == "TN" else round_up(k, alignment)
        n = round_up(n, alignment)
        left = a._as_operand(context, precision, (k, m) if operations[0] == "T" else (m, k))
        # In x @ W, any copy of the weights can be made long before x is there.
        with tracing.side_stream(tracing.thread.on_side_stream or operations == "NN"):
            factors = left, b._as_operand(context, precision, (n, k) if operations[1] == "T" else (k, n))
        may_round = precision == "mixed" and self._storage.pending_zero is not None  # as a gradient has
        target, beta = self._target(context, beta) if may_round else (self._matrix, beta)
        rows = target._rows(alignment, (m, n))
        if rows is not None and not any(self._storage.may_share_with(x._storage) for x in (a, b)):
            if m > self._as_rows()[0]:
                target._storage.use_spare_rows()
            out, beta = target._blend(context, beta, rows)
            context._launch(self._backend.gemm, out, *factors, operations, alpha, beta, precision)
            return
        staged = self._scratch(context, "product", Layout.packed((m, n)))
        context._launch(self._backend.gemm, staged, *factors, operations, 1.0, 0.0, precision)
        staged = self._scratch(context, "product", Layout.packed(self.shape, alignment))
        out, beta = target._blend(context, beta)
        context._launch(self._backend.elementwise, "copy", out, (staged,), alpha, beta)

    def _as_rows(self) -> tuple[int, int]:
        if self.ndim < 2:
            raise ValueError(f"a product needs matrices with two axes or more, not shape {self.shape}")
        *leading, columns = self.shape
        return math.prod(leading), columns

    def _rows(self, alignment: int, extent: tuple[int, ...]) -> Layout | None:
        """This matrix as aligned rows that fill `extent`, if it lies so and the rest is nobody's."""
        rows = self._layout().flattened(keep=1)
        if rows is None or rows.offset % alignment:
            return None
        (count, width), (pitch, step) = rows.shape, rows.strides
        if extent[0] == 1:
            pitch = extent[1]
        if pitch % alignment or pitch < extent[1] or (step != 1 and width != 1):
            return None
        if extent[1] > width and not self._storage.packed:
            return None
        padded = Layout(rows.offset, extent, (pitch, 1))
        if extent[0] > count:
            at_the_end = self._whole and (self._storage.packed or self.shape == self._capacities)
            return padded if at_the_end and padded.span().stop <= self._storage.size else None
        return padded

    def _operand_format(self, precision: str) -> tuple[str, int]:
        """The dtype and the alignment of the factors of a product with matrices like this one."""
        like = "float" if self.dtype == "bfloat16" else self.dtype
        dtype, alignment = self._backend.operand_format(self.device_id, like, precision)
        return dtype, alignment

    def _as_operand(self, context: Context, precision: str, extent: tuple[int, ...]) -> Any:
        """This matrix as a 2-D backend array for a product to read, with zeros out to `extent`."""
        dtype, alignment = self._operand_format(precision)
        if dtype == "bfloat16" and (narrow := self._in_16_bits()) is not self:
            return narrow._as_operand(context, precision, extent)
        taller = extent[0] > self._as_rows()[0]
        rows = self._rows(alignment, extent) if self.dtype == dtype else None
        if rows is not None and (not taller or self._has_zeros_below(context, rows)):
            return self._read(context, rows)  # A packed matrix's owner keeps its margin clear.
        if self._storage.derivation is not None:  # It may be outdated, though its copy is not.
            self._storage.will_read(context)
        form = (dtype, alignment, taller)
        if (
            self._owners_cast is not None
            and self._owners_cast[0] == form
            and self._equals(self._owners_cast[1])
        ):
            return self._owners_cast[1]._as_operand(context, precision, extent)
        if form not in self._copies:
            has_margin = taller or self._capacities[-1] % alignment
            make = self._zeros if has_margin else self._allocate
            self._copies[form] = make(self._sizes, dtype, self.device_id, packed_to=alignment)._matrix
        copy = self._copies[form]
        if not self._equals(copy):
            copy._apply(context, "copy", self)
            if self.shape != self._capacities:  # The margin may hold what a larger size left there.
                copy._clear_margin(context, alignment, below=taller)
            self._mark_cast_valid(copy)
        return copy._read(context, copy._rows(alignment, extent))

    def _has_zeros_below(self, context: Context, rows: Layout) -> bool:
        """Whether the spare rows of its storage stay zeros, which spares weights a padded copy."""
        storage = self._storage
        # An array function's result or source would count as changed.
        may_write = storage.derivation is None and not storage.dependents
        if storage.spare_rows_are_zeros is None and may_write and not storage.packed:
            count, (height, width) = self._as_rows()[0], rows.shape
            spare = Layout(rows.offset + count * rows.strides[0], (height - count, width), rows.strides)
            context._launch(self._backend.elementwise, "copy", self._modify(context, spare), (), 0.0, 0.0)
            storage.spare_rows_are_zeros = True
        return bool(storage.spare_rows_are_zeros)

    def _clear_margin(self, context: Context, alignment: int, below: bool = False) -> None:
        """Zero what a product may read beside this packed matrix's rows and, if asked, below them."""
        (count, width), offset, pitch = self._as_rows(), int(self._offset), int(self._strides[-2])
        beside = Layout(offset + width, (count, round_up(width, alignment) - width), (pitch, 1))
        under = Layout(
            offset + count * pitch, (below * (round_up(count, alignment) - count), pitch), (pitch, 1)
        )
        for margin in (beside, under):
            if margin.size:
                context._launch(
                    self._backend.elementwise, "copy", self._modify(context, margin), (), 0.0, 0.0
                )

    def _equals(self, copy: Matrix) -> bool:
        """Whether `copy` was marked valid at the present sizes, and nothing written since."""
        storage = self._storage
        return storage.is_ours_alone() and (weakref.ref(copy), self._layout()) in storage.fresh_copies._get()

    def _mark_cast_valid(self, copy: Matrix) -> None:
        # Weakly, since a copy should go with its view even if the storage is never written again.
        fresh = self._storage.fresh_copies
        others = frozenset(
            entry for entry in fresh._get() if (held := entry[0]()) is not None and held is not copy
        )
        fresh._set(others | {(weakref.ref(copy), self._layout())})
