import numpy as np
import pytest

from pyquagga.context import Context
from pyquagga.matrix import Matrix, SparseMatrix
from pyquagga.utils import List
from tests.support.helpers import FLOATS, assert_close, assert_same, constant, host, matrix


def densely(sparse, shape=(3, 2)):
    dense = Matrix.empty(*shape)
    dense.add(Context(), sparse)
    return dense


@pytest.mark.parametrize("dtype", FLOATS)
def test_rows_columns_and_batches_add_up_with_their_repeats(backend, rng, dtype):
    start, rows, columns, *steps = (matrix(a, dtype) for a in rng.standard_normal((5, 4, 4)))
    ids = np.array([[2, 0], [2, 2], [3, 0], [0, 3]])
    sparse, other = SparseMatrix(), SparseMatrix(0)
    sparse.add_rows_slice(row_indxs=matrix(ids[:, :1], "int"), dense_matrix=rows)
    sparse.add_columns_slice(column_indxs=matrix(ids.T[1:], "int"), dense_matrix=columns)
    other.add_rows_batch_slice(rows_indxs=matrix(ids, "int"), dense_matrices=iter(steps))
    sparse.add(sparse_matrix=other)
    other.clear()
    first, second = np.eye(4)[ids.T]
    total = (
        first.T @ host(rows) + host(columns) @ second + first.T @ host(steps[0]) + second.T @ host(steps[1])
    )
    expected = host(start).astype(np.float64)
    for apply, factor in [
        (lambda: start.add(Context(), sparse), 1),
        (lambda: start.add_scaled(Context(), 0.5, sparse), 0.5),
        (lambda: start.sub(Context(), sparse), -1),
        (lambda: start.add(Context(), other), 0),
    ]:
        apply()
        expected += factor * total
        assert_close(start, expected)


def test_values_indexes_and_lengths_are_read_when_it_is_added(backend):
    ids, steps = matrix([[0, 1]], "int"), [matrix([[1, 2]]), matrix([[3, 4]])]
    ids.ncols = 1
    sparse = SparseMatrix()
    sparse.add_rows_batch_slice(ids, List(steps, ids.ncols))
    assert_same(densely(sparse), [[1, 2], [0, 0], [0, 0]])
    ids.assign_npa(Context(), np.array([[2, 0]], np.int32))
    steps[0].fill(Context(), 5)
    assert_same(densely(sparse), [[3, 4], [0, 0], [5, 5]])


def test_the_dicts_show_what_was_given_until_it_is_cleared(backend):
    ids, a, b, sparse = constant([[0]], "int"), constant([[1]]), matrix([[2]]), SparseMatrix()
    sparse.add_rows_slice(ids, a)
    sparse.add_rows_slice(ids, b)
    sparse.add_columns_slice(ids, b)
    sparse.add_rows_batch_slice(ids, [a])
    assert (sparse.rows, sparse.columns, sparse.rows_batch) == ({ids: [a, b]}, {ids: [b]}, {ids: [[a]]})
    b.fill(writer := Context(), 3)
    assert sparse.last_modif_contexts == [Context.default(), writer]
    sparse.clear()
    assert (sparse.rows, sparse.columns, sparse.rows_batch, sparse.last_modif_contexts) == ({}, {}, {}, [])
    assert sparse


def test_one_addition_that_does_not_fit_stops_them_all(backend):
    dense, ids = matrix(np.zeros((3, 2))), matrix([[0]], "int")
    for wrong, message in [(matrix([[1, 2, 3]]), "do not give rows"), (matrix([[1, 2]], "float64"), "dtype")]:
        sparse = SparseMatrix()
        sparse.add_rows_slice(ids, matrix([[1, 2]]))
        sparse.add_rows_slice(ids, wrong)
        with pytest.raises(ValueError, match=message):
            dense.add(Context(), sparse)
    assert_same(dense, np.zeros((3, 2)))


def test_mistakes_are_named_as_they_are_recorded(backend):
    sparse, ids = SparseMatrix(), matrix([[0]], "int")
    with pytest.raises(ValueError, match="indexes must have dtype 'int' or 'int64', not 'float'"):
        sparse.add_rows_slice(matrix([[0]]), matrix([[1]]))
    with pytest.raises(ValueError, match="values of a SparseMatrix must have dtype 'float' or 'float64'"):
        sparse.add_columns_slice(ids, ids)
    with pytest.raises(TypeError, match="Matrix or a Connector, not ndarray"):
        sparse.add_rows_batch_slice(ids, [np.ones((1, 1))])
    with pytest.raises(TypeError, match="only a SparseMatrix can be added"):
        sparse.add(ids)
    assert sparse.last_modif_contexts == []
