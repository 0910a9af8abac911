import numpy as np
import pytest

from pyquagga.blocks import GruBlock, LstmBlock, RnnBlock
from pyquagga.context import Context
from tests.support import block_cases as cases
from tests.support import reference
from tests.support.helpers import FLOATS, MASKS, Rig, assert_close, assert_same, constant, host, variable

DIRECTIONS = {
    "step": ("step", False),
    "whole": ("whole", False),
    "whole reverse": ("whole", True),
    "unrolled": ("unrolled", False),
    "unrolled reverse": ("unrolled", True),
}
every_run = pytest.mark.parametrize(("form", "reverse"), DIRECTIONS.values(), ids=DIRECTIONS)


@pytest.fixture(params=cases.CELLS)
def cell(request, backend):
    return request.param


@every_run
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mask", MASKS)
def test_masked_rows_may_hold_nan(cell, form, reverse, dtype, mask):
    cases.recurrent(Rig(form, dtype), cell, mask=mask, reverse=reverse).check(cases.spoil_masked_rows)


@every_run
@pytest.mark.parametrize("mask", [None, "fractional"])
def test_clipping_bounds_each_gate_gradient(cell, form, reverse, mask):
    clipped, free = (
        cases.recurrent(Rig(form), cell, mask=mask, clip=clip, reverse=reverse).check() for clip in (0.05, 0)
    )
    assert np.abs(clipped["dx"] - free["dx"]).max() > 0.01


@every_run
def test_without_biases(cell, form, reverse):
    cases.recurrent(Rig(form), cell, bias=False, reverse=reverse).check()


@every_run
@pytest.mark.parametrize("consumed", ["c", "h", ""])
def test_gradients_may_arrive_on_either_lstm_state_or_neither(backend, form, reverse, consumed):
    cases.recurrent(Rig(form), "lstm", mask="binary", consumed=consumed, reverse=reverse).check()


@pytest.mark.parametrize("form", ["whole", "unrolled"])
def test_a_reverse_pass_starts_at_the_present_last_step(cell, form):
    rig = cases.recurrent(Rig(form), cell, mask="binary", reverse=True)
    for T, B in [(2, 3), (3, 2), (0, 3), (1, 1), (4, 3)]:
        rig.poison()
        rig.check(T=T, B=B)
        rig.check(shared=True)


@pytest.mark.parametrize("dtype", ["int", "bool", "float64"])
def test_a_mask_may_have_any_dtype(cell, dtype):
    rig = Rig()
    block, formula = cases.recurrent_layer(rig, cell, rig.data("x", 5), rig.mask("binary", dtype=dtype))
    rig.expect([block], lambda v: formula(v, v["x"], v["mask"]), h=block.h).check(cases.spoil_masked_rows)


def test_an_empty_sequence_keeps_its_state_and_gives_no_gradient(cell):
    def lengths_two_and_none(arrays):
        arrays["mask"][:, 0], arrays["mask"][:, 1] = 1, 0

    rig = cases.recurrent(Rig(T=2, B=2), cell, mask="binary")
    result = rig.check(lengths_two_and_none)
    assert_same(result["h"][:, 1], host(rig.inputs["h0"])[[1, 1]])
    assert not result["dx"][:, 1].any()


@pytest.mark.parametrize(("T", "B", "D", "H"), [(1, 1, 1, 1), (2, 1, 1, 9), (3, 67, 33, 130)])
def test_awkward_sizes(cell, T, B, D, H):
    cases.recurrent(Rig(dtype="float64", T=T, B=B), cell, D=D, H=H).check()


def test_five_hundred_steps_keep_single_precision(backend):
    cases.recurrent(Rig(T=500, B=2), "lstm", consumed="h").check()


@pytest.mark.parametrize("form", ["whole", "unrolled"])
@pytest.mark.parametrize("reverse", [False, True])
def test_carried_state_starts_the_next_batch_and_passes_no_gradient(cell, form, reverse):
    rig, carried = Rig(form), {}
    block, formula = cases.recurrent_layer(rig, cell, rig.data("x", 5), reverse=reverse, carry_state=True)

    def continued(v):
        states = formula(v, v["x"], states=dict(carried))
        if rig.T:
            carried.update(
                {name: reference.Value(s.array[0 if reverse else -1]) for name, s in states.items()}
            )
        return states

    rig.expect([block], continued, h=block.h)
    for T in (4, 4, 4, 2, 0, 3):
        rig.check(T=T)
    block.reset_state()
    carried.clear()
    assert rig.check(T=2)["dh0"].any()
    assert not rig.check()["dh0"].any()


def test_rows_that_join_a_carried_batch_start_from_zero(backend):
    rig = Rig(T=1, B=2)
    block, formula = cases.recurrent_layer(rig, "rnn", rig.data("x", 5), carry_state=True)
    rig.expect([block], lambda v: formula(v, v["x"]), h=block.h.to_host).poison()
    block.reset_state()
    rig.check(B=1)
    first = host(block.h)[0]
    rig.resize(B=2)
    block.fprop()
    assert_same(block.blocks[0].prev_h, np.vstack([first, 0 * first]))


def test_one_cell_generates_step_by_step(backend):
    rig = cases.recurrent(Rig("step"), "lstm")
    rig.check()
    lstm, context = rig.block, Context()
    v = {name: reference.Value(host(each)) for name, each in rig.inputs.items()}
    for _ in range(2):
        lstm.prev_c.assign(context, lstm.c)
        lstm.prev_h.assign(context, lstm.h)
        lstm.fprop()
    x, states = reference.stack([v["x"]] * 3), {"c": v["c0"], "h": v["h0"]}
    expected = reference.recurrent(reference.lstm, x, v["W"], v["R"], states, v["b"])
    assert_close(lstm.h, expected["h"][-1])


def test_a_new_clipping_bound_reaches_a_replayed_pass(backend):
    rig = cases.recurrent(Rig("step", B=1), "rnn", clip=100.0)
    for _ in range(3):
        rig.check()
    rig.block.grad_clipping = 2**-10
    for name in rig.inputs:
        rig.inputs[name].fprop()
    rig.model.bprop()
    assert np.abs(host(rig.inputs["b"].backward_matrix)).max() == 2**-10


def test_the_path_has_a_name_and_a_reason(cell):
    path = cases.recurrent(Rig(), cell).block.blocks[0].path
    assert path.name
    assert path.reason


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_against_pytorch(backend, name):
    torch = pytest.importorskip("torch")
    rig = cases.recurrent(Rig(dtype="float64"), name, consumed="h")
    result = rig.check()
    v = {n: torch.tensor(host(each), requires_grad=True) for n, each in rig.inputs.items()}
    order = np.arange(24).reshape(4, 6)[[1, 2, 0, 3]].ravel() if name == "lstm" else slice(None)  # i, f, z, o
    weights = {
        "weight_ih_l0": v["W"].T[order],
        "weight_hh_l0": v["R"].T[order],
        "bias_ih_l0": v["b"][0, order],
        "bias_hh_l0": v.get("recurrent_bias", 0 * v["b"])[0],
    }
    start = (v["h0"][None], v["c0"][None]) if name == "lstm" else v["h0"][None]
    layer = getattr(torch.nn, name.upper())(5, 6).double()
    h, _ = torch.func.functional_call(layer, weights, (v["x"], start))
    h.backward(torch.tensor(rig.upstream["h"]))
    assert_close(result["h"], h.detach().numpy())
    for n, tensor in v.items():
        assert_close(result[f"d{n}"], tensor.grad.numpy(), f"d{n}")


SHAPES = {
    "W": (5, 8),
    "R": (2, 8),
    "b": (1, 8),
    "x": (3, 5),
    "mask": (3, 1),
    "prev_c": (3, 2),
    "prev_h": (3, 2),
}


@pytest.mark.parametrize("name", sorted(SHAPES.keys() - {"x"}))
def test_a_wrong_shape_is_named(backend, name):
    inputs = {n: variable(np.zeros(shape)) for n, shape in (SHAPES | {name: (7, 9)}).items()}
    with pytest.raises(ValueError, match=rf"LstmBlock: {name} must have shape .*not \(7, 9\)"):
        LstmBlock(grad_clipping=None, **inputs)


def test_other_mistakes_are_named(backend):
    square = variable(np.eye(2))
    with pytest.raises(ValueError, match=r"GruBlock: R must have shape \(H, 3 \* H\)"):
        GruBlock(square, square, None, None, square, None, square)
    with pytest.raises(ValueError, match="RnnBlock: grad_clipping must be positive"):
        RnnBlock(square, square, None, -1, square, None, square)
    with pytest.raises(ValueError, match="RnnBlock: x must have dtype 'float', not 'float64'"):
        RnnBlock(square, square, None, None, constant(np.eye(2), "float64"), None, square)
