"""Matrix methods that pick rows or columns by index. Repeated indexes add up, in a fixed order."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pyquagga._base import dtypes
from pyquagga.context import Context
from pyquagga.matrix._core.access import Access, Scalar, number
from pyquagga.matrix._core.view import Operand, matrix_of

if TYPE_CHECKING:
    from pyquagga.matrix._matrix import Matrix


class Indexing(Access):
    def slice_rows(self, context: Context, row_indxs: Operand, out: Operand) -> None:
        """``out = self[row_indxs]``, where this matrix is (V, D).

        Args:
            context: The Context that queues the work.
            row_indxs: Integers from 0 to V - 1, as a column (n, 1) or in the shape of `out` less its last
                axis.
            out: The result, (n, D) or (..., D).
        """
        rows = matrix_of(out)
        indexes = self._indexes_of(rows, matrix_of(row_indxs))
        context = rows._context_for(context, self, indexes)
        inputs = self._input_for(context, rows, 0), indexes._input_for(context, rows, 1)
        context._launch(self._backend.gather_rows, rows._write(context), *inputs)

    def slice_columns(self, context: Context, column_indxs: Operand, out: Operand) -> None:
        """``out = self[:, column_indxs]``, where this matrix is (D, V).

        Args:
            context: The Context that queues the work.
            column_indxs: Integers from 0 to V - 1, (1, n).
            out: The result, (D, n).
        """
        self._transposed().slice_rows(context, column_indxs, matrix_of(out)._transposed())

    def slice_columns_and_transpose(self, context: Context, column_indxs: Operand, out: Operand) -> None:
        """``out = self[:, column_indxs].T``, where this matrix is (D, V).

        Args:
            context: The Context that queues the work.
            column_indxs: Integers from 0 to V - 1, (1, n).
            out: The result, (n, D).
        """
        self._transposed().slice_rows(context, column_indxs, out)

    def slice_rows_batch(
        self, context: Context, rows_indxs: Operand, dense_matrices: Iterable[Operand]
    ) -> None:
        """``dense_matrices[t] = self[rows_indxs[:, t]]``, where this matrix is (V, D).

        Args:
            context: The Context that queues the work.
            rows_indxs: Integers from 0 to V - 1, (B, T).
            dense_matrices: The results, T matrices (B, D).
        """
        outs = list(map(matrix_of, dense_matrices))
        table, indexes = (each._clear_of(context, outs) for each in (self._matrix, matrix_of(rows_indxs)))
        for column, out in table._by_column(indexes, outs):
            table.slice_rows(context, column, out)

    def add_scaled_rows_slice(self, context: Context, row_indxs: Operand, alpha: Scalar, a: Operand) -> None:
        """``self[row_indxs] += alpha * a``, where this matrix is (V, D).

        Args:
            context: The Context that queues the work.
            row_indxs: Integers, (n, 1). An index that repeats adds each of its rows.
            alpha: A number.
            a: The rows to add, (n, D).
        """
        rows = matrix_of(a)
        self._require("a matrix that rows are added to", *dtypes.FLOATS)
        indexes = self._indexes_of(rows, matrix_of(row_indxs))
        context = self._context_for(context, rows, indexes)
        inputs = indexes._read(context), rows._input_for(context, self, 0)
        context._launch(self._backend.scatter_add_rows, self._modify(context), *inputs, number(alpha))

    def add_scaled_columns_slice(
        self, context: Context, column_indxs: Operand, alpha: Scalar, a: Operand
    ) -> None:
        """``self[:, column_indxs] += alpha * a``, where this matrix is (D, V).

        Args:
            context: The Context that queues the work.
            column_indxs: Integers, (1, n). An index that repeats adds each of its columns.
            alpha: A number.
            a: The columns to add, (D, n).
        """
        self._transposed().add_scaled_rows_slice(context, column_indxs, alpha, matrix_of(a)._transposed())

    def add_scaled_rows_batch_slice(
        self, context: Context, rows_indxs: Operand, alpha: Scalar, dense_matrices: Iterable[Operand]
    ) -> None:
        """``self[rows_indxs[:, t]] += alpha * dense_matrices[t]``, where this matrix is (V, D).

        Args:
            context: The Context that queues the work.
            rows_indxs: Integers, (B, T). An index that repeats adds each of its rows.
            alpha: A number.
            dense_matrices: T matrices (B, D).
        """
        terms = [matrix_of(each)._clear_of(context, [self]) for each in dense_matrices]
        for column, rows in self._by_column(matrix_of(rows_indxs), terms):
            self.add_scaled_rows_slice(context, column, alpha, rows)

    def add_rows_slice(self, context: Context, row_indxs: Operand, a: Operand) -> None:
        """``self[row_indxs] += a``, where this matrix is (V, D).

        Args:
            context: The Context that queues the work.
            row_indxs: Integers, (n, 1). An index that repeats adds each of its rows.
            a: The rows to add, (n, D).
        """
        self.add_scaled_rows_slice(context, row_indxs, 1.0, a)

    def add_columns_slice(self, context: Context, column_indxs: Operand, a: Operand) -> None:
        """``self[:, column_indxs] += a``, where this matrix is (D, V).

        Args:
            context: The Context that queues the work.
            column_indxs: Integers, (1, n). An index that repeats adds each of its columns.
            a: The columns to add, (D, n).
        """
        self.add_scaled_columns_slice(context, column_indxs, 1.0, a)

    def add_rows_batch_slice(
        self, context: Context, rows_indxs: Operand, dense_matrices: Iterable[Operand]
    ) -> None:
        """``self[rows_indxs[:, t]] += dense_matrices[t]``, where this matrix is (V, D).

        Args:
            context: The Context that queues the work.
            rows_indxs: Integers, (B, T). An index that repeats adds each of its rows.
            dense_matrices: T matrices (B, D).
        """
        self.add_scaled_rows_batch_slice(context, rows_indxs, 1.0, dense_matrices)

    def _clear_rows(self, context: Context, indexes: Access) -> None:
        context = self._context_for(context, indexes)
        context._launch(self._backend.clear_rows, self._modify(context), indexes._read(context))

    def _count_up(self, context: Context, n: int) -> Matrix:
        """A temporary vector of 0, 1, ..., n - 1."""
        numbers = self._temporary("count", (n,), "int")
        context = self._context_for(context)
        context._launch(self._backend.count_up, numbers._write(context))
        return numbers

    def _indexes_of(self, rows: Access, indexes: Access) -> Access:
        """`indexes` with one element for each row of `rows`, which are rows of this table."""
        indexes._require("indexes", *dtypes.INTEGERS)
        rows._require("the slices", self.dtype)
        if indexes.ndim == rows.ndim and indexes.shape[-1:] == (1,):
            indexes = indexes._selected(indexes.ndim - 1, 0)
        elif indexes.ndim == rows.ndim == 2 and indexes.shape[0] == 1:
            indexes = indexes._selected(0, 0)
        if self.ndim != 2 or rows.shape != (*indexes.shape, self.shape[1]):
            raise ValueError(
                f"indexes of shape {indexes.shape} into a table of shape {self.shape} "
                f"do not give rows of shape {rows.shape}"
            )
        return indexes

    def _by_column(self, indexes: Matrix, matrices: list[Matrix]) -> list[tuple[Matrix, Matrix]]:
        """Each column of `indexes` with its rows of this table. Matrices to spare are ignored."""
        if indexes.ndim != 2 or indexes.shape[1] > len(matrices):
            raise ValueError(
                f"indexes of shape {indexes.shape} need a matrix for each column, not {len(matrices)}"
            )
        pairs = [(indexes[:, k], matrices[k]) for k in range(indexes.shape[1])]
        for column, rows in pairs:  # Refuse them all before any is used.
            self._indexes_of(rows, column)
        return pairs
