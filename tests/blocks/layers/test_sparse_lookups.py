"""Lookups whose gradient is a SparseMatrix."""

import numpy as np
import pytest

from pyquagga import Model
from pyquagga.blocks import ColSlicingBlock, DotBlock, RowSlicingBlock
from pyquagga.context import Context
from pyquagga.matrix import SparseMatrix
from tests.support.helpers import add_gradient, assert_same, constant, gradient_of, variable


def test_the_gradient_is_sparse_until_a_dense_consumer_joins(backend):
    W = variable(np.zeros((2, 3)))
    rows = RowSlicingBlock(W, constant([[1], [1]], "int"), dense=False)
    columns = ColSlicingBlock(W, constant([[2, 0, 2]], "int"))
    model = Model([rows, columns])
    for _ in range(4):
        W.fprop()
        model.fprop()
        add_gradient(rows.output, [[1, 2, 3], [4, 5, 6]])
        add_gradient(columns.output, [[10, 20, 30], [40, 50, 60]])
        model.bprop()
        assert isinstance(W.backward_matrix, SparseMatrix)
        assert_same(gradient_of(W), [[20, 0, 40], [55, 7, 109]])
    add_gradient(W, np.ones((2, 3)))
    assert_same(W.backward_matrix, [[21, 1, 41], [56, 8, 110]])


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("batches", [1, 3])
def test_the_gradient_outlasts_the_next_batch_and_accumulates_over_several(backend, rng, batches, by_row):
    W, ids = variable(np.zeros((5, 5))), constant(np.zeros((4, 1) if by_row else (1, 4)), "int")
    block = RowSlicingBlock(W, ids, dense=False) if by_row else ColSlicingBlock(W, ids)
    model, turned = Model([block]), np.asarray if by_row else np.transpose
    for _ in range(6):
        W.fprop()
        expected = np.zeros((5, 5))
        for size in rng.choice([2, 4], batches):
            chosen, upstream = (
                rng.integers(5, size=(size, 1), dtype=np.int32),
                rng.integers(9, size=(size, 5)),
            )
            ids.assign_npa(Context(), turned(chosen))
            model.fprop()
            add_gradient(block.output, turned(upstream))
            model.bprop()
            np.add.at(expected, chosen[:, 0], upstream)
        ids.assign_npa(Context(), turned(np.zeros((3, 1), np.int32)))
        assert_same(gradient_of(W), turned(expected))


def test_a_table_may_be_the_output_of_a_block(backend):
    x = variable([[1], [2]])
    table = DotBlock(constant([[3, 4]]), None, x)
    lookup = RowSlicingBlock(table.output, constant([[1], [1]], "int"), dense=False)
    model = Model([table, lookup])
    for _ in range(4):
        x.fprop()
        model.fprop()
        add_gradient(lookup.output, [[1, 0], [0, 10]])
        model.bprop()
        assert_same(x.backward_matrix, [[0], [43]])


def test_column_indexes_are_one_row_of_integers(backend):
    W = variable(np.zeros((2, 3)))
    with pytest.raises(
        ValueError, match=r"ColSlicingBlock: col_indexes must be one row, not of shape \(2, 1\)"
    ):
        ColSlicingBlock(W, constant([[0], [1]], "int"))
    with pytest.raises(ValueError, match="ColSlicingBlock: the indexes must have dtype 'int'"):
        ColSlicingBlock(W, constant([[0]]))
