"""Programs written as they were for Quagga."""

import numpy as np
from helpers import assert_close, assert_same

from pyquagga.blocks import DotBlock, SequencerBlock, SoftmaxCeBlock
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.utils import List


def test_a_gradient_is_assigned_after_fprop_and_added_to_its_weight(backend):
    rng, context = np.random.RandomState(0), Context()
    weights, inputs = rng.rand(3, 2), rng.rand(4, 3)
    W = Connector(Matrix.from_npa(weights, "float"), context, context)
    block = DotBlock(W, None, Connector(Matrix.from_npa(inputs, "float"), context))
    block.fprop()
    _, gradient = block.output.register_usage(0, 0)
    upstream = rng.rand(gradient.nrows, gradient.ncols)
    gradient.assign(Context(), Matrix.from_npa(upstream, "float"))
    block.bprop()
    W.add(Context(), W.backward_matrix)
    assert_close(W, weights + inputs.T @ upstream)
    assert block.context is block.f_context is block.b_context


def test_a_sequencer_by_keywords_reports_through_its_own_context(backend):
    xs = List([Connector(Matrix.from_npa(np.zeros((1, 2)), "float"), 0) for _ in range(3)])
    labels = List([Connector(Matrix.from_npa([[0]], "int")) for _ in xs], len(xs))
    block = SequencerBlock(block_class=SoftmaxCeBlock, params=[], sequences=[xs, labels], reverse=True)
    xs.length = 2
    xs.fprop()
    block.fprop()
    block.bprop()
    block.calculate_loss(block.context)
    block.context.synchronize()
    assert_close(block.loss, [np.log(2)] * 2, bound="fp32")
    assert_close([x.backward_matrix.to_host() for x in xs], [[[-0.5, 0.5]]] * 2)


def test_a_users_block_keeps_bound_methods_and_sizes_of_a_connector(backend):
    x = Connector(Matrix.from_npa([[-1, 2], [3, -4]], "float"))
    output, column, relu = Matrix.empty_like(x), Matrix.empty(x.nrows, 1, x.dtype, 0), x.relu
    x.nrows = 1
    relu(Context(), output)
    assert_same(output, [[0, 2]])
    assert column.shape == (1, 1)
