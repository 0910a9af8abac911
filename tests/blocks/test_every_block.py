"""What holds for every block: on one step, on a whole sequence, unrolled, and on steps that lie apart."""

import itertools
import re
from functools import partial
from pathlib import Path

import pytest

from pyquagga import blocks
from tests.blocks import convolution_cases, crf_cases, pointwise_cases, two_length_cases, window_cases
from tests.support import block_cases as cases
from tests.support import reference
from tests.support.helpers import FLOATS, Rig, assert_same, gradient_of, rig_for


def add(names, formula, **options):
    return partial(cases.arithmetic, block_class=blocks.AddBlock, names=names, formula=formula, **options)


def multiply(names, formula):
    return partial(cases.arithmetic, block_class=blocks.MultiplyBlock, names=names, formula=formula)


def unary(block_class, formula, **options):
    return partial(cases.unary, block_class=block_class, formula=formula, **options)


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
    "lstm from zero": partial(cases.from_zero, cell="lstm"),
    "gru from zero": partial(cases.from_zero, cell="gru", padding=6),
    "inputless lstm": cases.inputless_lstm,
    "masked inputless lstm": partial(cases.inputless_lstm, mask="fractional", clip=0.2),
    "composite": cases.own_cell,
    "softmax": unary(blocks.SoftmaxBlock, lambda x: reference.exp(reference.log_softmax(x))),
    "argmax": unary(blocks.ArgmaxBlock, lambda x: x.array.argmax(-1, keepdims=True), axis=1),
    "noise": unary(blocks.GaussianNoiseBlock, lambda x: x + 0.5, params=[0.5, 0]),
    "reversal": unary(
        blocks.GradientReversalBlock, lambda x: reference.scale_gradient(x, -3), scale_factor=3
    ),
    "clipped gradient": unary(
        blocks.GradientClipBlock, lambda x: reference.clamp_gradient(x, -0.5, 0.5), a=-0.5
    ),
    "gradient between bounds": unary(
        blocks.GradientClipBlock, lambda x: reference.clamp_gradient(x, 0.25, 1), a=1, b=0.25
    ),
    "gradient as an output": cases.gradient,
    "no gradient": cases.no_gradient,
    "l2": cases.l2_regularization,
    "repeated rows": partial(cases.repeat, axis=0),
    "repeated columns": partial(cases.repeat, axis=1),
    "mean of rows": unary(blocks.MeanPoolingBlock, lambda x: reference.mean(x, -2), axis=0),
    "mean of columns": unary(blocks.MeanPoolingBlock, lambda x: reference.mean(x, -1)),
    "masked mean of columns": partial(cases.masked_mean, axis=1, mask="fractional"),
    "max pooling": window_cases.sliding,
    "max unpooling": window_cases.unpooling,
    "adaptive max pooling": window_cases.adaptive,
    "fractional max pooling": window_cases.fractional,
    "mean of windows": window_cases.mean,
    "lp pooling": window_cases.norm,
    "subsampling": window_cases.subsampling,
    "upsampling": window_cases.upsampling,
    "padding": window_cases.padding,
    "batch norm": window_cases.batch_norm,
    "layer norm": window_cases.layer_norm,
    "response norm": window_cases.response_norm,
    "sparse row slicing": partial(cases.row_slicing, dense=False),
    "row slicing by column": partial(cases.row_slicing_by_column, dense=True),
    "sparse row slicing by column": partial(cases.row_slicing_by_column, dense=False),
    "col slicing": cases.col_slicing,
    "sampling the truth": partial(cases.scheduled_sampling, probability=1),
    "sampling the prediction": partial(cases.scheduled_sampling, probability=0),
    "sigmoid ce": cases.sigmoid_ce,
    "masked sigmoid ce": partial(cases.sigmoid_ce, labels="int", mask="fractional"),
    "sse": cases.sse,
    **pointwise_cases.CASES,
    "side by side": cases.side_by_side,
    **{
        f"{name} over steps": partial(cases.over_steps, name=name)
        for name in ("sum", "mean", "max", "attention")
    },
    **{
        f"masked {name} over steps": partial(cases.over_steps, name=name, mask="fractional", mask_form=form)
        for name, form in zip([*cases.POOLINGS, "attention"], itertools.cycle(["matrix", "list"]))
    },
    "last step": partial(cases.over_steps, name="last"),
    "convolution": convolution_cases.plain,
    "transposed convolution": convolution_cases.transposed,
    "locally connected": convolution_cases.local,
    "reshape": convolution_cases.reshape,
    "crf": crf_cases.loss,
    "masked crf": partial(crf_cases.loss, mask="binary"),
    "crf decoding": partial(crf_cases.decoding, mask="binary", mask_form="matrix"),
    "ctc": two_length_cases.ctc,
    "masked ctc": partial(two_length_cases.ctc, mask="binary"),
    "dot-product attention": two_length_cases.attention,
    "masked causal attention": partial(two_length_cases.attention, mask="binary", heads=2, causal=True),
    "attention of one query": partial(two_length_cases.attention, mask="binary", one_query=True),
    "convolution over steps": two_length_cases.convolution,
    "masked strided convolution over steps": partial(
        two_length_cases.convolution, mask="binary", taps=2, stride=2, dilation=3, padding="causal"
    ),
    "parameters": cases.parameters,
    "data": cases.data_block,
}
CHAINS = ("composite", "gradient as an output")
every_form = pytest.mark.parametrize("form", ["step", "whole", "unrolled", "separate"])


@pytest.fixture(params=CASES)
def case(request, backend):
    return CASES[request.param]


def built_blocks():
    rigs = [case(Rig(form)) for case in CASES.values() for form in ("step", "whole")]
    return [block for rig in rigs for block in rig.model.blocks]


def test_every_public_block_has_a_case():
    built = set(map(type, built_blocks()))
    # A subclass does not count as a test of its base, except for the one that exists to be derived from.
    built |= {blocks.CompositeBlock for each in built if issubclass(each, blocks.CompositeBlock)}
    assert [name for name in blocks.__all__ if getattr(blocks, name) not in built] == []


def test_the_reference_has_every_attribute_that_looks_public():
    page = (Path(__file__).parents[2] / "docs/reference.md").read_text(encoding="utf-8")
    section = page[page.index("## Blocks") : page.index("## Matrix")]
    documented = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", section))))
    names = {
        name.removeprefix("dL_d")
        for block in built_blocks()
        if type(block).__name__ in blocks.__all__
        for name in dir(block)
        if not name.startswith("_")
    }
    assert {"output", "x", "indices"} <= names <= documented


@every_form
@pytest.mark.parametrize("dtype", FLOATS)
def test_outputs_and_gradients_alone_and_beside_another_consumer(case, form, dtype):
    rig = case(rig_for(form, dtype=dtype))
    rig.check()
    rig.check(shared=True)


@every_form
def test_shrinking_and_regrowing_among_nans(case, form):
    rig = case(rig_for(form))
    shortest = 1 if case is CASES["last step"] else 0
    for T, B in [(2, 2), (4, 1), (1, 3), (shortest, 3), (4, 0), (4, 3)]:
        rig.poison()
        rig.check(T=T, B=B)


@pytest.mark.parametrize("form", ["step", "whole"])
def test_replayed_passes_take_new_values_and_sizes(case, form):
    rig = case(Rig(form))
    for T, B in [(4, 3), (4, 3), (2, 2), (2, 2), (4, 3), (2, 2), (4, 3)]:
        rig.check(T=T, B=B)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_a_mask_may_be_boolean(case, monkeypatch):
    """Such a matrix has no truth, so code that asks whether there is a mask must compare it with None."""
    make = Rig.mask
    monkeypatch.setattr(Rig, "mask", lambda rig, kind: make(rig, kind, dtype="bool"))
    case(Rig("whole")).check()


@every_form
def test_built_while_shrunk(case, form):
    rig = rig_for(form)
    rig.resize(T=2, B=1)
    case(rig).check()
    rig.check(T=4, B=3)


# In a chain of blocks, the first pass's gradients are still there and would be passed on again.
@pytest.mark.parametrize("case", [name for name in CASES if name not in CHAINS], indirect=True)
@pytest.mark.parametrize("form", ["step", "whole", "separate"])
def test_two_bprops_add_up_and_leave_the_outputs_gradients_alone(case, form):
    rig = case(rig_for(form))
    rig.check(bprops=2)
    for name, output in rig.consumed().items():
        assert_same(gradient_of(output), rig.upstream[name], f"the gradient of {name}")


@every_form
def test_constant_inputs_give_outputs_without_gradients(case, form):
    rig = case(rig_for(form, trainable={"nothing"}))
    rig.check()
    assert not rig.consumed()


@pytest.mark.parametrize("form", ["step", "whole"])
def test_any_one_input_may_be_the_only_one_with_a_gradient(case, form):
    for name in [name for name, each in case(Rig(form)).inputs.items() if each.bpropagable]:
        assert f"d{name}" in case(Rig(form, trainable={name})).check()
