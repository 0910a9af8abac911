"""The criteria, against PyTorch."""

from functools import partial

import numpy as np
import pytest

from pyquagga import Model, blocks
from tests.blocks.torch_twin import F, compare, run
from tests.support.helpers import (
    Rig,
    assert_close,
    assert_same,
    constant,
    gradient_of,
    loss_of,
    subclass,
    variable,
)

ELEMENTWISE = {
    "squared": (blocks.SseBlock, F.mse_loss),
    "smooth l1": (blocks.SmoothL1Block, F.smooth_l1_loss),
    "wide smooth l1": (partial(blocks.SmoothL1Block, beta=2.5), partial(F.smooth_l1_loss, beta=2.5)),
    "sharp smooth l1": (partial(blocks.SmoothL1Block, beta=0), F.l1_loss),
    "soft margin": (blocks.SoftMarginBlock, F.soft_margin_loss),
    "hinge": (blocks.HingeBlock, lambda x, y, **how: F.margin_ranking_loss(x, 0 * x, y, 1, **how)),
    "narrow hinge": (
        partial(blocks.HingeBlock, margin=0.25),
        lambda x, y, **how: F.margin_ranking_loss(x, 0 * x, y, 0.25, **how),
    ),
    "kl": (
        blocks.KlDivBlock,
        lambda x, y, reduction: getattr(F.kl_div(x, y.clamp(min=0), reduction="none"), reduction)(),
    ),
}
both_reductions = pytest.mark.parametrize("reduction", ["mean", "sum"])


def check(block_class, oracle, *arrays, reduction, **options):
    compare(
        partial(block_class, reduction=reduction), partial(oracle, reduction=reduction), *arrays, **options
    )


@both_reductions
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_terms_by_element(backend, rng, name, reduction):
    block_class, oracle = ELEMENTWISE[name]
    n, constants = rng.integers(3000, 5000), [1] if name == "soft margin" else []  # PyTorch has no dy for it.
    for x_shape, y_shape in [((n,), (n,)), ((n, 1, 1), (n,)), ((61, 53), (61, 53)), ((6, 10), (4, 15))]:
        x, y = rng.standard_normal(x_shape) - 1, rng.standard_normal(y_shape)
        check(
            block_class,
            lambda x, y, reduction: oracle(x, y.reshape(x.shape), reduction=reduction),
            *(x, np.sign(y) if name == "hinge" else y),
            reduction=reduction,
            constants=constants,
            transposed=x.ndim == 2,
        )


@pytest.mark.parametrize("name", ["squared", "kl"])
def test_many_elements(backend, rng, name):
    x, y = rng.standard_normal((2, 521, 513))
    check(*ELEMENTWISE[name], x - 1, y, reduction="mean", dtypes=["float"])


def test_the_sigmoids_cross_entropy_over_many_elements(backend, rng):
    x, y = rng.standard_normal((521, 513), np.float32), rng.random((521, 513), np.float32)
    block = blocks.SigmoidCeBlock(scores := variable(x), constant(y), reduction="mean")
    block.fprop()
    block.bprop()
    assert_close(loss_of(block), np.mean(np.logaddexp(0, x) - x * y, dtype=float), bound="fp32")
    assert_close(gradient_of(scores), (1 / (1 + np.exp(-x)) - y) / x.size)


def test_the_l1_cost_is_a_sum_by_default(backend, rng):
    x = rng.standard_normal((7, 501)).round(1)
    compare(blocks.L1CostBlock, lambda x: x.abs().sum(), x)
    compare(partial(blocks.L1CostBlock, reduction="mean"), lambda x: x.abs().mean(), x)


def test_the_hinge_is_flat_at_its_kink_and_the_soft_margin_never_overflows(backend):
    assert_same(run(blocks.HingeBlock, [[1.0, -1, 0, 2], [1, -1, -1, 1]], "float")[1][0], [0, 0, 0.25, 0])
    loss, (dx, _) = run(blocks.SoftMarginBlock, [[1e4, 1e4], [1, -1]], "float")
    assert (loss, *dx) == (5e3, 0, 0.5)


@both_reductions
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(5000,), (23, 5000), (3, 4, 11), (3, 7, 9, 5)], ids=str)
def test_negative_log_likelihood(backend, rng, shape, weighted, reduction):
    classes, samples = (shape[0], ()) if len(shape) == 1 else (shape[1], (shape[0], *shape[2:]))
    check(
        lambda x, t, w=None, **how: blocks.NllBlock(x, t, weight=w, **how),
        F.nll_loss,
        *[-rng.random(shape), rng.integers(classes, size=samples), rng.random(classes)][: 2 + weighted],
        reduction=reduction,
        constants=[2],
    )


@pytest.mark.large
def test_four_million_labels(backend, rng):
    x, labels = -rng.random((16, 3, 512, 512)), rng.integers(3, size=(16, 512, 512))
    check(blocks.NllBlock, F.nll_loss, x, labels, reduction="mean", dtypes=["float"])


@both_reductions
@pytest.mark.parametrize("shape", [(9,), (13, 6), (3, 300)], ids=str)
def test_the_multilabel_margin(backend, rng, shape, reduction):
    labels = rng.integers(shape[-1], size=shape)  # Some repeat.
    labels[..., shape[-1] * 8 // 9] = -1
    if len(shape) > 1:
        labels[0, 0], labels[1] = -1, rng.integers(3, size=shape[-1])  # None, and no end.
    x = rng.standard_normal(shape)
    check(blocks.MultiLabelMarginBlock, F.multilabel_margin_loss, x, labels, reduction=reduction)


@pytest.mark.parametrize(("block_class", "width"), [(blocks.NllBlock, 1), (blocks.MultiLabelMarginBlock, 3)])
def test_a_label_out_of_range_is_named_unless_it_is_masked(backend, block_class, width):
    x, labels = [[-1.0, -2, -4], [np.nan] * 3], np.repeat([[1], [3]], width, 1)
    with pytest.raises(IndexError, match=r"index 3 is outside the range 0\.\.2"):
        run(block_class, [x, labels], "float")
    loss, (dx, *_) = run(block_class, [x, labels, [[1], [0]]], "float")
    assert loss == 2
    assert_same(dx, [[0, -1, 0] if width == 1 else [1, -1, 0], [0, 0, 0]])


@both_reductions
@pytest.mark.parametrize("name", ["squared", "soft margin", "kl"])
def test_masked_rows_may_hold_anything(backend, rng, name, reduction):
    (block_class, _), (x, y), mask = ELEMENTWISE[name], rng.random((2, 4, 3)), np.array([[1], [0], [1], [0]])
    x[1] = y[3] = np.nan
    loss, gradients = run(
        lambda x, y, m: block_class(x, y, mask=m, reduction=reduction), [x, y, mask], "float64"
    )
    expected, slopes = run(partial(block_class, reduction=reduction), [x[::2], y[::2]], "float64")
    assert_close(loss, expected)
    for gradient, slope in zip(gradients, slopes, strict=False):
        assert_close(gradient[::2], slope)
        assert not gradient[1::2].any()


def test_sigmoids_asked_for_late_stay_current_under_replay(backend):
    model = Model([block := blocks.SigmoidCeBlock(x := variable([[0]]), constant([[1]]))])
    for value in range(6):
        x.sync_fill(value)
        model.fprop()
        if value > 2:
            assert_close(block.probs, [[1 / (1 + np.exp(-value))]])
    assert block.loss is None


def test_an_unrolled_criterion_cannot_take_its_default_mean():
    rig = Rig()
    with pytest.raises(ValueError, match="reduction='mean' needs all steps in one built-in block"):
        rig.apply(subclass(blocks.HingeBlock), [], [rig.data("x", 2), rig.data("y", 2)])


def test_mistakes_are_named(backend):
    x, labels = variable(np.zeros((2, 3))), constant([0, 1], "int")
    for build, message in [
        (lambda: blocks.HingeBlock(x, labels), r"HingeBlock: .* not shapes \(2, 3\) and \(2,\)"),
        (lambda: blocks.HingeBlock(x, x, margin=np.inf), "HingeBlock: margin must be finite"),
        (lambda: blocks.SmoothL1Block(x, x, beta=-1), "SmoothL1Block: beta must be 0 or more"),
        (lambda: blocks.KlDivBlock(x, x, reduction="batchmean"), "KlDivBlock: reduction must be .*'sum'"),
        (lambda: blocks.L1CostBlock(x, x), r"L1CostBlock: mask must have shape \(2, 1\)"),
        (lambda: blocks.NllBlock(x, x), "NllBlock: true_labels must have dtype"),
        (lambda: blocks.NllBlock(x, labels[:1]), r"NllBlock: true_labels must have shape \(2,\)"),
        (lambda: blocks.NllBlock(x, labels, weight=x), r"NllBlock: weight must have shape \(3,\)"),
        (
            lambda: blocks.MultiLabelMarginBlock(x, labels),
            r"MarginBlock: true_labels must have shape \(2, 3\)",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            build()
