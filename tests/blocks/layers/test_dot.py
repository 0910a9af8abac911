import numpy as np
import pytest

import pyquagga
from pyquagga.blocks import DotBlock
from pyquagga.utils import List
from tests.support import block_cases as cases
from tests.support.helpers import Rig, assert_same, constant, variable


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "tf32", "mixed"])
@pytest.mark.parametrize("form", ["step", "whole"])
@pytest.mark.parametrize(("B", "D", "N"), [(3, 7, 13), (16, 64, 32), (33, 130, 65), (40, 1, 9), (40, 9, 1)])
def test_every_precision_at_awkward_sizes(precision, form, B, D, N):
    pyquagga.processor_type, pyquagga.precision = "gpu", precision
    rig = cases.dot(Rig(form, B=B), D, N)
    first = rig.check(seed=0)
    rig.poison()
    rig.check(T=3, B=B // 2 + 1, shared=True)
    for name, again in rig.check(seed=0, T=4, B=B).items():
        assert_same(again, first[name], name)


def test_any_rank_and_a_flat_bias(backend):
    rig = Rig()
    block = DotBlock(rig.weights("W", 5, 2), rig.matrix("b", 2), rig.matrix("x", 2, rig.T, rig.B, 5))
    rig.expect([block], lambda v: {"y": v["x"] @ v["W"] + v["b"]}, y=block.output).check()
    rig.check(T=3, B=2)


def test_one_connector_as_both_factors(backend):
    rig = Rig()
    x = rig.matrix("x", 4, 4)
    block = DotBlock(x, None, x)
    rig.expect([block], lambda v: {"y": v["x"] @ v["x"]}, y=block.output).check()


def test_a_bare_matrix_is_a_constant(backend):
    block = DotBlock(constant([[2, 3]])._matrix, None, constant([[1], [2]]))
    block.fprop()
    assert_same(block.output, [[2, 3], [4, 6]])
    assert not block.output.bpropagable


def test_mistakes_are_refused_at_construction(backend):
    W, x = variable(np.ones((3, 4))), variable(np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"DotBlock: x of shape \(3, 4\) .* W of shape \(2, 3\)"):
        DotBlock(x, None, W)
    with pytest.raises(ValueError, match=r"DotBlock: b must have shape \(1, 4\) .* not \(2, 3\)"):
        DotBlock(W, x, x)
    with pytest.raises(ValueError, match="DotBlock: x must have dtype 'float', not 'int'"):
        DotBlock(W, None, constant(np.ones((2, 3)), "int"))
    for wrong in (np.ones((2, 3)), List([x])):
        with pytest.raises(TypeError, match=f"DotBlock takes Connectors, not {type(wrong).__name__}"):
            DotBlock(W, None, wrong)


def test_sizes_that_stop_fitting_are_refused(backend):
    x = variable(np.ones((2, 3)))
    block = DotBlock(variable(np.ones((3, 4))), None, x)
    x.ncols = 2
    with pytest.raises(ValueError, match=r"x of shape \(2, 2\)"):
        block.fprop()


@pytest.mark.gpu
def test_inputs_from_both_backends_are_refused():
    x = variable(np.eye(2))
    pyquagga.processor_type = "gpu"
    with pytest.raises(ValueError, match="some inputs are on the CPU and some on the GPU"):
        DotBlock(variable(np.eye(2)), None, x)
