"""Gradients that touch few rows of a large table.

They are a tracked tuple of records, so an addition launches nothing and is replayed like any other effect.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, SupportsIndex

from pyquagga._base import dtypes
from pyquagga._base.tracing import Tracked
from pyquagga.context import Context
from pyquagga.matrix._core.view import Operand, matrix_of

if TYPE_CHECKING:
    from pyquagga.matrix._matrix import Matrix


@dataclass(frozen=True, eq=False)
class _Record:
    kind: str  # the name of the dict that shows it
    key: Operand  # the indexes, as they were given
    values: Any  # an operand, or a sequence of them for 'rows_batch'

    @property
    def indexes(self) -> Matrix:
        return matrix_of(self.key)

    def matrices(self) -> list[Matrix]:
        return list(map(matrix_of, self.values if self.kind == "rows_batch" else [self.values]))


class SparseMatrix:
    """Additions to some rows or columns of a matrix, which ``dense.add(context, sparse)`` carries out.

    Nothing is copied: the indexes and values are read at that time. The dicts `rows`, `columns` and
    `rows_batch` show what is pending, as lists of values by their indexes.

    `device_id` names the device that it is for, and may be None.
    """

    def __init__(self, device_id: SupportsIndex | None = None) -> None:
        self.device_id = device_id
        self._records: Tracked[tuple[_Record, ...]] = Tracked(())

    @property
    def rows(self) -> dict[Operand, list[Any]]:
        """A snapshot of what `add_rows_slice` has recorded: for each matrix of indexes, its values."""
        return self._by_indexes("rows")

    @property
    def columns(self) -> dict[Operand, list[Any]]:
        """A snapshot of what `add_columns_slice` has recorded: for each matrix of indexes, its values."""
        return self._by_indexes("columns")

    @property
    def rows_batch(self) -> dict[Operand, list[Any]]:
        """A snapshot of what `add_rows_batch_slice` has recorded: for each matrix of indexes, its values."""
        return self._by_indexes("rows_batch")

    @property
    def last_modif_contexts(self) -> list[Context]:
        """The last writers of the pending indexes and values."""
        matrices = (each for record in self._records._get() for each in (record.indexes, *record.matrices()))
        return list(dict.fromkeys(matrix.last_modif_context for matrix in matrices))

    def add_rows_slice(self, row_indxs: Operand, dense_matrix: Operand) -> None:
        """Record ``dense[row_indxs] += dense_matrix``, for integers (n, 1) and rows (n, D)."""
        self._record("rows", row_indxs, dense_matrix)

    def add_columns_slice(self, column_indxs: Operand, dense_matrix: Operand) -> None:
        """Record ``dense[:, column_indxs] += dense_matrix``, for integers (1, n) and columns (D, n)."""
        self._record("columns", column_indxs, dense_matrix)

    def add_rows_batch_slice(self, rows_indxs: Operand, dense_matrices: Iterable[Operand]) -> None:
        """Record ``dense[rows_indxs[:, t]] += dense_matrices[t]``, for integers (B, T) and T of (B, D)."""
        reusable = list(dense_matrices) if isinstance(dense_matrices, Iterator) else dense_matrices
        self._record("rows_batch", rows_indxs, reusable)

    def add(self, sparse_matrix: SparseMatrix) -> None:
        """Record the additions that `sparse_matrix` holds now."""
        if not isinstance(sparse_matrix, SparseMatrix):
            raise TypeError(f"only a SparseMatrix can be added to one, not {type(sparse_matrix).__name__}")
        self._records._set(self._records._get() + sparse_matrix._records._get())

    def clear(self) -> None:
        """Forget every addition."""
        self._records._set(())

    def __repr__(self) -> str:
        return f"<SparseMatrix with {len(self._records._value)} pending additions>"

    def _record(self, kind: str, indexes: Operand, values: Any) -> None:
        record = _Record(kind, indexes, values)
        record.indexes._require("indexes", *dtypes.INTEGERS)
        for matrix in record.matrices():
            matrix._require("the values of a SparseMatrix", *dtypes.FLOATS)
        self._records._set((*self._records._get(), record))

    def _by_indexes(self, kind: str) -> dict[Operand, list[Any]]:
        shown: dict[Operand, list[Any]] = {}
        for record in self._records._get():
            if record.kind == kind:
                shown.setdefault(record.key, []).append(record.values)
        return shown

    def _as_rows_of(self, dense: Matrix) -> list[tuple[Matrix, Matrix, Matrix]]:
        """Each addition as (table, indexes, rows), where the table is `dense` or its transpose."""
        additions = []
        for record in self._records._get():
            values = record.matrices()
            if record.kind == "rows_batch":
                additions += [(dense, *pair) for pair in dense._by_column(record.indexes, values)]
            elif record.kind == "columns":
                additions.append((dense._transposed(), record.indexes, values[0]._transposed()))
            else:
                additions.append((dense, record.indexes, values[0]))
        for table, indexes, rows in additions:  # Refuse them all before any is carried out.
            table._context_for(None, rows, table._indexes_of(rows, indexes))
        return additions

    def _let_go_of(self, context: Context, indexes: Matrix) -> None:
        """Take copies for the additions that use the memory of `indexes`, which is about to be reused."""

        def copied(record: _Record) -> _Record:
            own_indexes, values = (
                each._clear_of(context, [each]) for each in (record.indexes, *record.matrices())
            )
            return replace(record, key=own_indexes, values=values)

        records = self._records._get()
        if any(record.indexes._storage is indexes._storage for record in records):
            self._records._set(
                tuple(copied(r) if r.indexes._storage is indexes._storage else r for r in records)
            )
