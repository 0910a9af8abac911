"""A Connector that a user wrote from the public API works wherever the built-in one does."""

import numpy as np
import pytest

from pyquagga import Model, blocks
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning import steps
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.matrix import Matrix, SparseMatrix
from pyquagga.utils import List, NoGradientWrapper
from tests.support.helpers import assert_close, constant, host, matrix


class OwnConnector:
    def __init__(self, f_matrix, bu_device_id=None):
        vars(self).update(matrix=f_matrix, bpropagable=bu_device_id is not None, gradients={}, sparse={})

    def register_usage(self, fu_device_id, bo_device_id=None):
        if bo_device_id is None:
            return self.matrix
        if bo_device_id not in self.gradients:
            self.gradients[bo_device_id] = Matrix.empty_like(self, bo_device_id)
        return self.matrix, self.gradients[bo_device_id]

    def register_usage_with_sparse_backward_matrix(self):
        return self.matrix, self.sparse.setdefault(self.device_id, SparseMatrix(self.device_id))

    def fprop(self):
        for gradient in self.gradients.values():
            gradient.fill(gradient.last_usage_context, 0.0)
        for sparse in self.sparse.values():
            sparse.clear()

    @property
    def backward_matrix(self):
        if self.sparse and not self.gradients:
            return self.sparse[self.device_id]
        _, dense = self.register_usage(self.device_id, self.device_id)
        for sparse in self.sparse.values():
            dense.add(dense.last_modif_context, sparse)
            sparse.clear()
        return dense

    def __getattr__(self, name):
        return getattr(self.matrix, name)

    def __setattr__(self, name, value):
        if name in Matrix.get_setable_attributes():
            setattr(self.matrix, name, value)
        else:
            vars(self)[name] = value


def trained(connector, make_step):
    rng, context = np.random.default_rng(0), Context()
    shapes = [(7, 3), (3, 7), (3, 16), (4, 16), (1, 16), (4, 1), (1, 4)]
    parameters = E, C, W, R, b, u, start = [connector(matrix(rng.standard_normal(s)), 0) for s in shapes]
    ids, labels = connector(Matrix.empty(5, 2, "int")), connector(Matrix.empty(5, 1, "int"))
    labels.nrows = ids.nrows
    extra = connector(Matrix.empty(ids.nrows, 3), 0)
    layers = [
        words := blocks.RowSlicingBlock(E, ids, dense=False),
        first := blocks.RepeatBlock(start, ids.nrows, 0),
        lstm := blocks.SequencerBlock(
            blocks.LstmBlock,
            [W, R, b, None],
            [List([*words.output, extra]), List([None] * 3)],
            ["h"],
            ["c", "h"],
            [first.output] * 2,
        ),
        pooled := blocks.AttentionBlock(lstm.h, u),
        last := blocks.LastSelectorBlock(List([extra])),
        joined := blocks.HorizontalStackBlock(pooled.output, last.output, NoGradientWrapper(extra)),
        columns := blocks.ColSlicingBlock(C, constant([[6, 1, 1]], "int")),
        hidden := blocks.DotBlock(columns.output, None, extra),
        blocks.L2RegularizationBlock(C, 0.1),
        blocks.SoftmaxCeBlock(joined.output, labels),
        blocks.SseBlock(hidden.output, NoGradientWrapper(extra)),
    ]
    model, step = Model(layers), make_step(parameters)
    for B in (5, 5, 5, 2, 2, 2, 5):
        ids.assign_npa(context, rng.integers(7, size=(B, 2), dtype=np.int32))
        labels.assign_npa(context, rng.integers(7, size=(B, 1), dtype=np.int32))
        extra.assign_npa(context, rng.standard_normal((B, 3), np.float32))
        for each in (*parameters, ids, labels, extra):
            each.fprop()
        model.fprop()
        model.bprop()
        step.notify()
    return [each.to_host() for each in (*parameters, extra.backward_matrix)]


@pytest.mark.parametrize(
    "make_step",
    [
        lambda parameters: steps.SparseSgdStep(parameters, FixedValuePolicy(0.1), clip_norm=1),
        lambda parameters: steps.NagStep(parameters, FixedValuePolicy(0.01), FixedValuePolicy(0.5)),
    ],
    ids=["sgd", "nag"],
)
def test_it_trains_as_the_built_in_one_does(backend, make_step):
    for own, built_in in zip(trained(OwnConnector, make_step), trained(Connector, make_step), strict=True):
        assert_close(own, built_in)


def test_it_is_an_operand(backend):
    x, s = OwnConnector(matrix([[1, 2]])), matrix([[3, 4]])
    s.add_hprod(Context(), x, x)
    s.add_sum(Context(), List([x, x]))
    assert host(s).tolist() == [[6, 12]]
