"""Matrix methods with masks, which may be one column. What a mask leaves out may hold anything."""

from __future__ import annotations

from pyquagga.context import Context
from pyquagga.matrix._core.view import Operand, matrix_of
from pyquagga.matrix._methods.indexing import Indexing


class Masks(Indexing):
    def assign_mask_zeros(self, context: Context, a: Operand, b: Operand) -> None:
        """``self = a`` where b is not 0, and 0 elsewhere.

        Args:
            context: The Context that queues the work.
            a, b: Matrices that broadcast to this one's shape, as rows and columns do.
        """
        self._apply(context, "select", b, a, options=(0, 0))

    def add_mask_zeros(self, context: Context, a: Operand, b: Operand) -> None:
        """``self += a`` where b is not 0.

        Args:
            context: The Context that queues the work.
            a, b: Matrices that broadcast to this one's shape, as rows and columns do.
        """
        self._apply(context, "select", b, a, options=(0, 0), beta=1.0)

    def assign_masked_addition(self, context: Context, mask: Operand, a: Operand, b: Operand) -> None:
        """``self = mask * a + (1 - mask) * b``

        Args:
            context: The Context that queues the work.
            mask: Weights of this matrix's shape, or one column. A term whose weight is 0 may hold NaN.
            a, b: Matrices that broadcast to this one's shape, as rows and columns do.
        """
        self._apply(context, "mix", mask, a, b)

    def add_hprod_one_minus_mask(self, context: Context, mask: Operand, a: Operand) -> None:
        """``self += (1 - mask) * a``

        Args:
            context: The Context that queues the work.
            mask: Weights of this matrix's shape, or one column. A term whose weight is 0 may hold NaN.
            a: A matrix that broadcasts to this one's shape, as a row or a column does.
        """
        zero = self._temporary("zero", ())
        zero._apply(context, "copy", alpha=0.0)
        self._apply(context, "mix", mask, zero, a, beta=1.0)

    def mask_column_numbers_row_wise(self, context: Context, numbers: Operand) -> None:
        """``self[i, j] = j < numbers[i]``: the mask of sequences with those lengths.

        Args:
            context: The Context that queues the work.
            numbers: The lengths, (B, 1). This matrix is (B, T).
        """
        matrix_of(numbers)._require_shape("numbers", (int(self.nrows), 1))
        self._apply(context, "less", self._count_up(context, self.shape[1]), numbers)
