"""As in `block_cases`, for the activations, the small learnt layers and the criteria."""

from functools import partial

import numpy as np

from pyquagga import blocks
from tests.support import block_cases, reference
from tests.support.helpers import below, loss_of
from tests.support.reference import Value


def softshrink(x):
    return reference.relu(x - 0.5) - reference.relu(-0.5 - x)


def absolute(x):
    return x * np.sign(x.array)


def prelu(rig):
    rig.block = rig.apply(blocks.PReluBlock, [rig.matrix("W", 5)], [rig.data("x", 5)], ["output"])

    def formula(v):
        return {"y": reference.relu(v["x"]) - v["W"] * reference.relu(-1 * v["x"])}

    return rig.expect([rig.block], formula, y=rig.block.output)


def scale(rig):
    rig.block = rig.apply(blocks.ScaleBlock, [rig.matrix("W", 1, 5)], [rig.data("x", 5)], ["output"])
    return rig.expect([rig.block], lambda v: {"y": v["x"] * v["W"]}, y=rig.block.output)


def euclidean(rig):
    W, scales = rig.matrix("W", 5, 2), rig.matrix("scale", 5, 2)
    rig.block = rig.apply(blocks.EuclideanBlock, [W], [rig.data("x", 5)], ["output"], scale=scales)

    def formula(v):
        gaps = v["scale"] * (v["x"][..., None] - v["W"])
        squares = (gaps * gaps).sum(-2)[..., 0, :]
        roots = np.sqrt(squares.array)
        return {"y": Value(roots, (squares, lambda g: g / (2 * roots)))}

    return rig.expect([rig.block], formula, y=rig.block.output)


def sparse_dot(rig):
    data = [rig.data("ids", 3, draw=below(4), dtype="int"), rig.data("values", 3, gradient=False)]
    rig.block = rig.apply(
        blocks.SparseDotBlock, [rig.matrix("W", 4, 5), rig.matrix("b", 5)], data, ["output"]
    )

    def formula(v):
        return {"y": (v["W"][v["ids"]] * v["values"][..., None]).sum(-2)[..., 0, :] + v["b"]}

    return rig.expect([rig.block], formula, y=rig.block.output)


def padded_lookup(rig):
    ids, options = rig.data("ids", 1, draw=below(4), dtype="int"), {"dense": False, "padding_idx": 1}
    rig.block = rig.apply(blocks.RowSlicingBlock, [rig.matrix("W", 4, 5)], [ids], ["output"], **options)

    def formula(v):
        return {"y": reference.scale_gradient(v["W"][v["ids"][..., 0]], v["ids"] != 1)}

    return rig.expect([rig.block], formula, y=rig.block.output)


def criterion(rig, block_class, terms, mask="fractional", **target):
    """It takes the mean wherever one block sees every step, and otherwise the sum."""
    reduction = "sum" if rig.form == "unrolled" else "mean"
    data = [rig.data("x", 5), *([rig.data("y", **target)] if target else []), rig.mask(mask)]
    rig.block = block = rig.apply(block_class, [], data, reduction=reduction)

    def formula(v):
        each = terms(v["x"], v.get("y"))
        if reduction == "mean":
            return reference._reduced(each * (1 / each.shape[-1]), v.get("mask"), "mean")
        total = each * v.get("mask", 1)
        return {"loss": total.array.sum(), "count": 1, "objective": total}

    return rig.expect([block], formula, loss=lambda: loss_of(block), count=lambda: block.count)


def smooth_l1(x, y):
    near = abs(x.array - y.array) < 1
    return (x - y) * (x - y) * (near / 2) + (absolute(x - y) - 0.5) * ~near


def kl_div(x, y):
    return (np.log(np.where(y.array > 0, y.array, 1)) - x) * np.maximum(y.array, 0)


def nll(x, labels):
    return (x * (-1.0 * (labels == np.arange(5)))).sum(-1)


def multilabel_margin(x, labels):
    is_live = np.logical_and.accumulate(labels != -1, -1)
    times = ((labels[..., None] == np.arange(5)) & is_live[..., None]).sum(-2)
    pairs = reference.relu(1 - x[..., None] + x[..., None, :]) * (
        times[..., None] * (times == 0)[..., None, :]
    )
    return pairs.sum(-1)[..., 0].sum(-1) * 0.2


def _criterion(block_class, terms, **options):
    return partial(criterion, block_class=block_class, terms=terms, **options)


CASES = {
    "softshrink": partial(
        block_cases.unary, block_class=blocks.NonlinearityBlock, formula=softshrink, nonlinearity="softshrink"
    ),
    "log softmax down columns": partial(
        block_cases.unary,
        block_class=blocks.SoftmaxBlock,
        formula=lambda x: _swapped(reference.log_softmax(_swapped(x))) if x.array.size else x,
        axis=0,
        log=True,
    ),
    "prelu": prelu,
    "learnt scale": scale,
    "euclidean": euclidean,
    "sparse dot": sparse_dot,
    "padded lookup": padded_lookup,
    "smooth l1": _criterion(blocks.SmoothL1Block, smooth_l1, width=5),
    "soft margin": _criterion(
        blocks.SoftMarginBlock, lambda x, y: reference.softplus(-1 * x * y), width=5, mask=None
    ),
    "hinge": _criterion(blocks.HingeBlock, lambda x, y: reference.relu(1 - x * y), width=5),
    "kl div": _criterion(blocks.KlDivBlock, kl_div, width=5, gradient=False),
    "l1 cost": _criterion(blocks.L1CostBlock, lambda x, _: absolute(x)),
    "nll": _criterion(blocks.NllBlock, nll, width=1, draw=below(5), dtype="int"),
    "multilabel margin": _criterion(
        blocks.MultiLabelMarginBlock,
        multilabel_margin,
        width=5,
        draw=lambda rng, shape: rng.integers(-1, 5, shape),
        dtype="int",
    ),
}


def _swapped(x):
    return Value(x.array.swapaxes(-1, -2), (x, lambda g: g.swapaxes(-1, -2)))
