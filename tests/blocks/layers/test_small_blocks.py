"""What is particular to the nonlinearities, lookups, repeats and parameters."""

import numpy as np
import pytest

import pyquagga
from pyquagga.blocks import NonlinearityBlock, ParameterContainer, RepeatBlock, RowSlicingBlock
from pyquagga.connector import Connector
from pyquagga.utils import List
from pyquagga.utils.initializers import Constant
from tests.support import block_cases as cases
from tests.support import reference
from tests.support.helpers import (
    FLOATS,
    Rig,
    add_gradient,
    assert_close,
    assert_same,
    below,
    constant,
    variable,
)


@pytest.mark.parametrize(
    ("name", "values", "slopes"),
    [
        ("sigmoid", [0, 0.5, 1], [0, 0.25, 0]),
        ("tanh", [-1, 0, 1], [0, 1, 0]),
        ("relu", [0, 0, 1e4], [0, 0, 1]),
    ],
)
def test_nonlinearities_at_zero_and_far_out_in_testing_mode(backend, name, values, slopes):
    x = variable([[-1e4, 0, 1e4]])
    block = NonlinearityBlock(x, name)
    block.set_testing_mode()
    block.fprop()
    add_gradient(block.output, [[1, 1, 1]])
    block.bprop()
    assert_close(block.output, [values])
    assert_close(x.backward_matrix, [slopes])


def test_softmax_is_no_nonlinearity(backend):
    with pytest.raises(ValueError, match=r"'sigmoid', 'tanh', 'relu', 'scale', .* not 'softmax'"):
        NonlinearityBlock(variable([[1]]), "softmax")


def test_only_scale_takes_a_factor_and_its_default_is_one(backend):
    block = NonlinearityBlock(variable([[-3]]), "scale")
    block.fprop()
    assert_same(block.output, [[-3]])
    with pytest.raises(ValueError, match="factor is not an option of 'tanh', which has none"):
        NonlinearityBlock(variable([[1]]), "tanh", factor=2)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("start", [4, 1])
def test_a_lookup_with_several_columns_gives_a_step_for_each(backend, dtype, start):
    rig = Rig(dtype=dtype)
    ids = rig.matrix("ids", rig.B, rig.T, draw=below(4), dtype="int")
    ids.ncols = start
    block = RowSlicingBlock(rig.matrix("W", 4, 5), ids)
    rig.expect([block], lambda v: {"y": v["W"][v["ids"].T]}, y=block.output).check()
    assert isinstance(block.output, List)
    assert block.output.length is ids.ncols
    for T, B in [(2, 2), (1, 3), (0, 3), (4, 0), (4, 3)]:
        rig.poison()
        rig.check(T=T, B=B)


def test_a_lookup_with_one_column_gives_a_connector(backend):
    rig = cases.row_slicing(Rig("step"), "int64")
    rig.check()
    assert isinstance(rig.block.output, Connector)


def test_a_lookup_refuses_wrong_inputs(backend):
    with pytest.raises(ValueError, match="RowSlicingBlock: the indexes must have dtype 'int' or 'int64'"):
        RowSlicingBlock(variable(np.eye(2)), constant([[0]]))
    with pytest.raises(ValueError, match="RowSlicingBlock: W must have two axes"):
        RowSlicingBlock(variable([1, 2]), constant([[0]], "int"))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, np.int64(1)])
@pytest.mark.parametrize("start", [{}, {"T": 1, "B": 1}])
def test_repeat_follows_its_count_and_its_input(backend, dtype, axis, start):
    rig = Rig(dtype=dtype)
    rig.resize(**start)
    block = RepeatBlock(rig.matrix("x", rig.B, 5), rig.T, axis)
    rig.expect([block], lambda v: {"y": reference.tile(v["x"], int(rig.T), axis)}, y=block.output).check()
    for T, B in [(2, 3), (4, 1), (1, 2), (0, 3), (4, 0), (4, 3)]:
        rig.poison()
        rig.check(T=T, B=B)
    rig.check(shared=True, bprops=2)


def test_repeating_a_constant(backend):
    block = RepeatBlock(constant([[1, 2]]), np.int32(2), axis=0)
    block.fprop()
    block.bprop()
    assert_same(block.output, [[1, 2], [1, 2]])
    assert not block.output.bpropagable


@pytest.mark.parametrize(
    ("repeats", "axis", "message"), [(2, None, "axis"), (2, 2, "axis"), (-1, 0, "repeats")]
)
def test_repeat_refuses_wrong_arguments(backend, repeats, axis, message):
    with pytest.raises(ValueError, match=f"RepeatBlock: {message}"):
        RepeatBlock(variable([[1]]), repeats, axis)


def test_parameters_are_found_by_name_and_fprop_resets_their_gradients(backend):
    p = ParameterContainer(
        W={"init": Constant(1, 2, 3), "device_id": 0}, self={"init": Constant(1, 1), "trainable": False}
    )
    assert list(p.parameters) == ["W", "self"]
    assert p.trainable_parameters == {"W": p["W"]}
    add_gradient(p["W"], [[1, 1]])
    p.fprop()
    assert_same(p["W"], [[3, 3]])
    assert_same(p["W"].backward_matrix, [[0, 0]])


def test_parameters_take_the_default_dtype_unless_they_name_one(backend):
    pyquagga.dtype = "float64"
    p = ParameterContainer(a={"init": Constant(1, 1)}, b={"init": Constant(1, 1), "dtype": "float"})
    assert (p["a"].dtype, p["b"].dtype) == ("float64", "float")


@pytest.mark.parametrize(
    "definition", [Constant(1, 1), {}, {"init": 3}, {"init": Constant(1, 1), "device": 0}]
)
def test_a_wrong_parameter_definition_is_named(backend, definition):
    with pytest.raises(ValueError, match="ParameterContainer: W must be a dict with a callable 'init'"):
        ParameterContainer(W=definition)
