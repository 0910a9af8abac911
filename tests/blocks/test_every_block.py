"""What holds for every block: on one step, on a whole sequence, and unrolled."""

from functools import partial

import block_cases as cases
import pytest
from helpers import FLOATS, Rig, assert_same, host

from pyquagga.blocks import AddBlock, MultiplyBlock
from pyquagga.utils import List


def add(names, formula, **options):
    return partial(cases.arithmetic, block_class=AddBlock, names=names, formula=formula, **options)


def multiply(names, formula):
    return partial(cases.arithmetic, block_class=MultiplyBlock, names=names, formula=formula)


CASES = {
    "dot": cases.dot,
    "dot without bias": partial(cases.dot, bias=False),
    **{name: partial(cases.nonlinearity, name=name) for name in ("sigmoid", "tanh", "relu")},
    "scale": cases.scale,
    "hstack": partial(cases.stack, axis=-1),
    "vstack": partial(cases.stack, axis=-2),
    "sum": add("rxcx", lambda r, x, c: r + x + c + x),
    "difference": add("xz", lambda x, z: 2 * (z - x), weights=[-2, 2]),
    "weighted sum": add("rcx", lambda r, c, x: 2 * r - 3 * c + x + 0.5, weights=[2, -3, 1], constant=0.5),
    "one minus": add("x", lambda x: 1 - x, weights=[-1], constant=1),
    "product": multiply("xz", lambda x, z: x * z),
    "outer product": multiply("rc", lambda r, c: r * c),
    "long product": multiply("rxcxz", lambda r, x, c, z: r * x * c * x * z),
    "dropout": cases.dropout,
    "row slicing": cases.row_slicing,
    "softmax ce": cases.softmax_ce,
    "masked soft labels": partial(cases.softmax_ce, labels="soft", mask="fractional"),
    **{cell: partial(cases.recurrent, cell=cell) for cell in cases.CELLS},
    **{f"masked {cell}": partial(cases.recurrent, cell=cell, mask="binary") for cell in cases.CELLS},
}
every_form = pytest.mark.parametrize("form", ["step", "whole", "unrolled"])


@pytest.fixture(params=CASES)
def case(request, backend):
    return CASES[request.param]


@every_form
@pytest.mark.parametrize("dtype", FLOATS)
def test_outputs_and_gradients_alone_and_beside_another_consumer(case, form, dtype):
    rig = case(Rig(form, dtype))
    rig.check()
    rig.check(shared=True)


@every_form
def test_shrinking_and_regrowing_among_nans(case, form):
    rig = case(Rig(form))
    for T, B in [(2, 2), (4, 1), (1, 3), (0, 3), (4, 0), (4, 3)]:
        rig.poison()
        rig.check(T=T, B=B)


@every_form
def test_built_while_shrunk(case, form):
    rig = Rig(form)
    rig.resize(T=2, B=1)
    case(rig).check()
    rig.check(T=4, B=3)


@pytest.mark.parametrize("form", ["step", "whole"])
def test_two_bprops_add_up_and_leave_the_outputs_gradients_alone(case, form):
    rig = case(Rig(form))
    rig.check(bprops=2)
    for name, output in rig.consumed().items():
        gradient = list(map(host, output.backward_matrix)) if isinstance(output, List) else output.bprop()
        assert_same(gradient, rig.upstream[name], f"the gradient of {name}")


@every_form
def test_constant_inputs_give_outputs_without_gradients(case, form):
    rig = case(Rig(form, trainable={"nothing"}))
    rig.check()
    assert not rig.consumed()


@pytest.mark.parametrize("form", ["step", "whole"])
def test_any_one_input_may_be_the_only_one_with_a_gradient(case, form):
    for name in [name for name, each in case(Rig(form)).inputs.items() if each.bpropagable]:
        assert f"d{name}" in case(Rig(form, trainable={name})).check()
