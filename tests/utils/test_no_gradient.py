import numpy as np
import pytest

from pyquagga.blocks import DotBlock
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.utils import List, NoGradientWrapper, get_non_bprobagable
from tests.support.helpers import add_gradient, assert_same, matrix, variable


@pytest.mark.parametrize("wrap", [NoGradientWrapper, get_non_bprobagable])
def test_it_stands_for_its_connector_in_all_but_the_gradient(backend, wrap):
    x = variable([[1, 2], [3, 4]])
    wrapped = wrap(x)
    wrapped.nrows, wrapped.note = 1, "mine"
    wrapped.add(Context(), wrapped)
    assert_same(wrapped[:, 1], [[4]])
    assert (x.shape, x.note, wrapped.note, wrapped.context) == ((1, 2), "mine", "mine", x.context)
    assert (x.bpropagable, wrapped.bpropagable, wrap(wrapped).bpropagable) == (True, False, False)
    assert wrapped.register_usage(0) is x.register_usage(0)
    assert Matrix.empty_like(wrapped).nrows is x.nrows
    for attempt in (lambda: wrapped.register_usage(0, 0), wrapped.register_usage_with_sparse_backward_matrix):
        with pytest.raises(ValueError, match="has no gradient"):
            attempt()


def test_only_the_unwrapped_use_gets_a_gradient(backend):
    x = variable([[3]])
    block = DotBlock(NoGradientWrapper(x), None, x)
    block.fprop()
    add_gradient(block.output, [[1]])
    block.bprop()
    assert_same(block.output, [[9]])
    assert_same(x.backward_matrix, [[3]])


def test_a_replica_is_the_connectors_own():
    x = variable([[1]])
    replica = NoGradientWrapper(x).register_usage(1)
    x.fill(Context(), 2)
    NoGradientWrapper(x).fprop()
    assert replica is x.register_usage(1)
    assert_same(replica, [[2]])


def test_it_takes_matrices_and_sequences_but_not_arrays(backend):
    xs = [variable([[1]]), matrix([[2]])]
    for wrapped in (NoGradientWrapper(xs), NoGradientWrapper(List(xs))):
        assert [(x.bpropagable, x.to_host().item()) for x in wrapped] == [(False, 1), (False, 2)]
    assert NoGradientWrapper(List(xs)).bpropagable is False
    with pytest.raises(TypeError, match="a Connector or a List of them, not ndarray"):
        NoGradientWrapper(np.ones((1, 1)))
