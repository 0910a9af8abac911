"""Each function builds a block on a Rig, and pairs it with its formula."""

from collections import Counter

import numpy as np

from pyquagga import blocks
from pyquagga._base import tracing
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.utils import List
from tests.support import reference
from tests.support.helpers import MASKS, assert_same, below, host, loss_of

CELLS = {
    "lstm": (blocks.LstmBlock, 4, "ch"),
    "gru": (blocks.GruBlock, 3, "h"),
    "rnn": (blocks.RnnBlock, 1, "h"),
}
POOLINGS = {
    "sum": (blocks.SequentialSumPoolingBlock, reference.sum_pooling),
    "mean": (blocks.SequentialMeanPoolingBlock, reference.mean_pooling),
    "max": (blocks.SequentialMaxPoolingBlock, reference.max_pooling),
    "last": (blocks.LastSelectorBlock, reference.last_step),
}


def dot(rig, D=5, N=7, bias=True):
    params = [rig.weights("W", D, N), rig.matrix("b", 1, N) if bias else None]
    rig.block = rig.apply(blocks.DotBlock, params, [rig.data("x", D)], ["output"])
    return rig.expect([rig.block], lambda v: {"y": v["x"] @ v["W"] + v.get("b", 0)}, y=rig.block.output)


def nonlinearity(rig, name):
    rig.block = rig.apply(blocks.NonlinearityBlock, [], [rig.data("x", 5)], ["output"], nonlinearity=name)
    return rig.expect([rig.block], lambda v: {"y": getattr(reference, name)(v["x"])}, y=rig.block.output)


def scale(rig):
    options = {"nonlinearity": "scale", "factor": -2.5}
    rig.block = rig.apply(blocks.NonlinearityBlock, [], [rig.data("x", 5)], ["output"], **options)
    return rig.expect([rig.block], lambda v: {"y": -2.5 * v["x"]}, y=rig.block.output)


def stack(rig, axis):
    """Three inputs, the first of which comes again."""
    block_class = {-1: blocks.HorizontalStackBlock, -2: blocks.VerticalStackBlock}[axis]
    a, b = rig.data("a", 5), rig.data("b", 2 if axis == -1 else 5)
    rig.block = rig.apply(block_class, [], [a, b, a], ["output"])
    return rig.expect(
        [rig.block], lambda v: {"y": reference.concatenate([v[n] for n in "aba"], axis)}, y=rig.block.output
    )


def arithmetic(rig, block_class, names, formula, **options):
    """`names` picks the inputs: the matrices x and z, a column c, and, only in front, a row r."""
    params = [rig.matrix("r", 1, 5)] if names[0] == "r" else []
    names = names[len(params) :]
    data = {name: rig.data(name, 1 if name == "c" else 5) for name in dict.fromkeys(names)}
    rig.block = rig.apply(block_class, params, [data[name] for name in names], ["output"], **options)
    return rig.expect([rig.block], lambda v: {"y": formula(**v)}, y=rig.block.output)


def dropout(rig, inverted=False):
    rig.block = rig.apply(blocks.DropoutBlock, [0.25], [rig.data("x", 5)], ["output"], inverted=inverted)

    def formula(v):
        kept = host(rig.block.output).reshape(v["x"].shape) != 0
        return {"y": v["x"] * (kept / (0.75 if inverted else 1))}

    return rig.expect([rig.block], formula, y=rig.block.output)


def unary(rig, block_class, formula, params=(), **options):
    rig.block = rig.apply(block_class, params, [rig.data("x", 5)], ["output"], **options)
    return rig.expect([rig.block], lambda v: {"y": formula(v["x"])}, y=rig.block.output)


def no_gradient(rig):
    """The wrapped input is squared by its unwrapped self, so half of the gradient is missing."""
    x = rig.data("x", 5)
    stop = rig.apply(blocks.NoGradientBlock, [], [x], ["output"])
    rig.block = rig.apply(blocks.MultiplyBlock, [], [x, stop.output], ["output"])
    return rig.expect([stop, rig.block], lambda v: {"y": v["x"] * v["x"].array}, y=rig.block.output)


def l2_regularization(rig):
    rig.block = rig.apply(blocks.L2RegularizationBlock, [], [rig.data("x", 5)], regularization_value=0.3)
    return rig.expect([rig.block], lambda v: {"objective": 0.3 * v["x"] * v["x"]})


def repeat(rig, axis):
    def formula(x):
        if len(x.shape) == 2:
            return reference.tile(x, 3, axis)
        return reference.concatenate([x, x, x], axis + 1)

    return unary(rig, blocks.RepeatBlock, formula, repeats=3, axis=axis)


def scheduled_sampling(rig, probability):
    data = [rig.data("probs", 5, gradient=False), rig.data("labels", 1, draw=below(5), dtype="int")]
    schedule = FixedValuePolicy(probability)
    rig.block = rig.apply(blocks.ScheduledSamplingBlock, [], data, ["output"], schedule=schedule, seed=1)

    def formula(v):
        return {"y": v["labels"] if probability else v["probs"].array.argmax(-1, keepdims=True)}

    return rig.expect([rig.block], formula, y=rig.block.output)


def parameters(rig):
    definition = {"init": lambda: np.zeros((5, 2)), "dtype": rig.dtype, "trainable": rig.trains("W")}
    container = blocks.ParameterContainer(W=definition)
    W = rig.adopt("W", container["W"])
    rig.block = rig.apply(blocks.DotBlock, [W, None], [rig.data("x", 5)], ["output"])
    return rig.expect([container, rig.block], lambda v: {"y": v["x"] @ v["W"]}, y=rig.block.output)


def data_block(rig):
    """Its batches have sizes of their own, whatever the rig's are."""
    words = [[1, 2, 3], [2], [3, 3], [], [1, 3, 1, 2]]
    data = blocks.DataBlock({"words": words}, batch_size=2, sequences=["words"])
    rig.block = blocks.SequencerBlock(
        blocks.RowSlicingBlock, [rig.matrix("W", 4, 5)], [data["words"]], ["output"]
    )

    def formula(v):
        batch = [words[i] for i in data.examples]
        steps = max(1, *map(len, batch))
        return {"y": v["W"][np.array([row + [0] * (steps - len(row)) for row in batch]).T]}

    return rig.expect([data, rig.block], formula, y=rig.block.output)


def sequence(rig, name, width, **options):
    """For a block that takes all steps: one (T, B, D) Connector, its steps, or a List remade of them."""
    if rig.form == "step":
        return rig.matrix(name, rig.T, rig.B, width, **options)
    steps = rig.data(name, width, **options)
    return List(steps.elements, rig.T) if rig.form == "unrolled" else steps


def over_steps(rig, name, mask=None, mask_form="list", mask_dtype=None):
    """The `mask_form` 'matrix' is (B, T), and is known to the rig as 'table'."""
    x, options = sequence(rig, "x", 5), {"draw": MASKS.get(mask), "gradient": False, "dtype": mask_dtype}
    if mask is not None and mask_form == "matrix":
        mask = rig.matrix("table", rig.B, rig.T, **options)
    elif mask is not None:
        mask = sequence(rig, "mask", 1, **options)
    if name == "attention":
        rig.block = block = blocks.AttentionBlock(x, rig.weights("u", 5, 1), mask)
        return rig.expect(
            [block], lambda v: reference.attention(v["x"], v["u"], _mask_of(v)), y=block.output, a=block.a
        )
    block_class, formula = POOLINGS[name]
    rig.block = block_class(x, mask=mask)
    return rig.expect([rig.block], lambda v: {"y": formula(v["x"], _mask_of(v))}, y=rig.block.output)


def _mask_of(values):
    return host(values["table"]).T[..., None] if "table" in values else values.get("mask")


def side_by_side(rig):
    """There is no form for one step, so that one has sequences too."""
    rig.form = "whole" if rig.form == "step" else rig.form
    rig.block = blocks.SequentialHorizontalStackBlock(sequence(rig, "x", 5), sequence(rig, "z", 2))
    return rig.expect(
        [rig.block], lambda v: {"y": reference.concatenate([v["x"], v["z"]], -1)}, y=rig.block.output
    )


def masked_mean(rig, axis, mask, spans=False):
    """The mask has the shape of x or, if it `spans` the axis, is one row or column."""
    rig.form = "step"
    x, sizes = rig.matrix("x", rig.B, rig.T), [rig.B, rig.T]
    sizes[1 - axis] = 1 if spans else sizes[1 - axis]
    weights = rig.matrix("weights", *sizes, draw=MASKS[mask], gradient=False)
    rig.block = blocks.MeanPoolingBlock(x, axis, mask=weights)
    return rig.expect(
        [rig.block], lambda v: {"y": reference.mean(v["x"], axis, v["weights"])}, y=rig.block.output
    )


def col_slicing(rig):
    ids = rig.matrix("ids", 1, rig.B, draw=below(4), dtype="int")
    rig.block = blocks.ColSlicingBlock(rig.matrix("W", 5, 4), ids)

    def formula(v):
        return {"y": reference.transpose(reference.transpose(v["W"])[v["ids"][0]])}

    return rig.expect([rig.block], formula, y=rig.block.output)


def row_slicing_by_column(rig, dense):
    ids = rig.matrix("ids", rig.B, rig.T, draw=below(4), dtype="int")
    rig.block = blocks.RowSlicingBlock(rig.matrix("W", 4, 5), ids, dense)
    return rig.expect([rig.block], lambda v: {"y": v["W"][v["ids"].T]}, y=rig.block.output)


def row_slicing(rig, dtype="int", **options):
    ids = rig.data("ids", 1, draw=below(4), dtype=dtype)
    rig.block = rig.apply(blocks.RowSlicingBlock, [rig.matrix("W", 4, 5)], [ids], ["output"], **options)
    return rig.expect([rig.block], lambda v: {"y": v["W"][v["ids"][..., 0]]}, y=rig.block.output)


def softmax_ce(rig, K=5, labels="int", mask=None, **options):
    x = rig.data("x", K)
    if labels == "soft":
        y = rig.data("y", K, draw=lambda rng, shape: rng.dirichlet(np.ones(K), shape[:-1]), gradient=False)
    elif labels == "one-hot":
        y = rig.data(
            "y", K, draw=lambda rng, s: rng.integers(K, size=(*s[:-1], 1)) == range(K), gradient=False
        )
    else:
        y = rig.data("y", 1, draw=below(K), dtype=labels)
    rig.block = block = rig.apply(blocks.SoftmaxCeBlock, [], [x, y, rig.mask(mask)], **options)

    def formula(v):
        return reference.softmax_ce(v["x"], v["y"], v.get("mask"), **options)

    return rig.expect([block], formula, loss=lambda: loss_of(block), count=lambda: block.count)


def sigmoid_ce(rig, K=5, labels="soft", mask=None, **options):
    soft = {"draw": lambda rng, shape: rng.random(shape), "gradient": False}
    y = rig.data("y", K, **soft if labels == "soft" else {"draw": below(2), "dtype": labels})
    block = rig.apply(blocks.SigmoidCeBlock, [], [rig.data("x", K), y, rig.mask(mask)], ["probs"], **options)
    rig.block = block

    def formula(v):
        probs = reference.sigmoid(v["x"]).array
        return reference.sigmoid_ce(v["x"], v["y"], v.get("mask"), **options) | {"probs": probs}

    probs = {} if mask else {"probs": block.probs}  # Those of masked rows may be anything.
    return rig.expect([block], formula, loss=lambda: loss_of(block), count=lambda: block.count, **probs)


def sse(rig):
    rig.block = block = rig.apply(blocks.SseBlock, [], [rig.data("x", 5), rig.data("y", 5)])
    return rig.expect(
        [block],
        lambda v: reference.sse(v["x"], v["y"]),
        loss=lambda: loss_of(block),
        count=lambda: block.count,
    )


def inputless_lstm(rig, mask=None, H=6, clip=None, **options):
    params = [rig.weights("R", H, 4 * H), rig.matrix("b", 1, 4 * H), clip]
    masks = rig.mask(mask)
    if masks is None and rig.form != "step":
        masks = List([None] * rig.T.capacity, rig.T)
    prevs = {name: rig.matrix(name, rig.B, H) for name in "ch"}
    rig.block = rig.apply(blocks.InputlessLstmBlock, params, [masks], "ch", prevs, **options)

    def formula(v):
        leading = [rig.B] if rig.form == "step" else [rig.T, rig.B]
        x, W = reference.Value(np.zeros((*leading, 1))), reference.Value(np.zeros((1, 4 * H)))
        states = {name: v[name] for name in "ch"}
        return reference.recurrent(
            reference.lstm, x, W, v["R"], states, v["b"], mask=v.get("mask"), clip=clip, **options
        )

    return rig.expect([rig.block], formula, c=rig.block.c, h=rig.block.h)


def from_zero(rig, cell, padding=None, H=6, **options):
    """A cell without initial states. A `padding` is None or, for a sequence, the width."""
    block_class, gates, names = CELLS[cell]
    params = [rig.weights("W", 5, gates * H), rig.weights("R", H, gates * H), None, None]
    prevs = dict.fromkeys(names, None if rig.form == "step" else padding)
    rig.block = rig.apply(
        block_class, params, [rig.data("x", 5), rig.mask("binary")], names, prevs, **options
    )

    def formula(v):
        states = {name: reference.Value(np.zeros((rig.B, H))) for name in names}
        step = getattr(reference, cell)
        return reference.recurrent(step, v["x"], v["W"], v["R"], states, mask=v["mask"], **options)

    return rig.expect([rig.block], formula, h=rig.block.h)


def recurrent_layer(rig, cell, x, mask=None, D=5, H=6, clip=None, bias=True, prefix="", **options):
    """A block on the given inputs, and its formula as a function of all values, x and the mask."""
    block_class, gates, names = CELLS[cell]
    W, R = rig.weights(f"{prefix}W", D, gates * H), rig.weights(f"{prefix}R", H, gates * H)
    b = rig.matrix(f"{prefix}b", 1, gates * H) if bias else None
    if cell == "gru" and bias:
        options["recurrent_bias"] = rig.matrix(f"{prefix}recurrent_bias", 1, gates * H)
    prevs = {name: rig.matrix(f"{prefix}{name}0", rig.B, H) for name in names}
    block = rig.apply(block_class, [W, R, b, clip], [x, mask], names, prevs, **options)

    def formula(v, x, mask=None, states=None):
        weights = {n: v[prefix + n] for n in ("W", "R", "b", "recurrent_bias") if prefix + n in v}
        states = states or {name: v[f"{prefix}{name}0"] for name in names}
        settings = {"mask": mask, "clip": clip, "reverse": options.get("reverse", False)}
        return reference.recurrent(getattr(reference, cell), x, states=states, **weights, **settings)

    return block, formula


RECURRENT_VARIANTS = {
    "plain": {},
    "reverse, masked and clipped": {"mask": "binary", "reverse": True, "clip": 1.5},
    "blended and bare": {"mask": "fractional", "bias": False, "consumed": "h"},
}


def recurrent(rig, cell, D=5, mask=None, consumed="ch", **options):
    block, formula = recurrent_layer(rig, cell, rig.data("x", D), rig.mask(mask), D, **options)
    rig.block, outputs = block, {name: getattr(block, name) for name in CELLS[cell][2]}
    outputs = {name: each if name in consumed else each.to_host for name, each in outputs.items()}
    return rig.expect([block], lambda v: formula(v, v["x"], v.get("mask")), **outputs)


class MinimalGatedUnit(blocks.CompositeBlock):
    def __init__(self, Wf, bf, Wn, bn, x, mask, prev_h, device_id=None):
        def dense(W, b, h, nonlinearity):
            joined = blocks.HorizontalStackBlock(x, h, device_id=device_id).output
            scores = blocks.DotBlock(W, b, joined, device_id).output
            return blocks.NonlinearityBlock(scores, nonlinearity, device_id).output

        f = dense(Wf, bf, prev_h, "sigmoid")
        new = dense(Wn, bn, blocks.MultiplyBlock(f, prev_h, device_id=device_id).output, "tanh")
        change = blocks.AddBlock(new, prev_h, weights=[1, -1], device_id=device_id).output
        gated = blocks.MultiplyBlock(f, change, *([mask] if mask else []), device_id=device_id).output
        self.h = blocks.AddBlock(prev_h, gated, device_id=device_id).output


def own_cell(rig, cell=MinimalGatedUnit, mask=None, D=5, H=6, **options):
    params = [rig.weights("Wf", D + H, H), rig.matrix("bf", 1, H)]
    params += [rig.weights("Wn", D + H, H), rig.matrix("bn", 1, H)]
    data, prevs = [rig.data("x", D), rig.mask(mask)], {"h": rig.matrix("h", rig.B, H)}
    rig.block = rig.apply(cell, params, data, ["h"], prevs, **options)

    def formula(v):
        if rig.form == "step":
            step = {name: v[name][None] for name in ("x", "mask") if name in v}
            return {"y": reference.minimal_gated_unit(**v | step)[0]}
        return {"y": reference.minimal_gated_unit(**v, reverse=options.get("reverse", False))}

    return rig.expect([rig.block], formula, y=rig.block.h)


def launches(work, only_side_stream=False):
    """How often `work` launches each primitive."""
    with tracing.tracing() as trace:
        work()
    return Counter(
        call.primitive.__name__ for call in trace.calls if call.on_side_stream or not only_side_stream
    )


def spoil_masked_rows(arrays):
    arrays["x"][_mask_of(arrays)[..., 0] == 0] = np.nan


def check_shrinking_and_repeating(rig):
    T, B = rig.T.value, rig.B.value
    rig.check()  # This registers the states' consumers, before which 'mixed' rounds them.
    first = rig.check(spoil_masked_rows, seed=0)
    rig.check(T=3, B=(B + 1) // 2)
    for name, again in rig.check(spoil_masked_rows, seed=0, T=T, B=B).items():
        assert_same(again, first[name], name)


def gradient(rig):
    """That of Σ tanh(x @ W) by x, in one buffer whatever the form."""
    W, x = rig.weights("W", 5, 4), rig.matrix("x", rig.T, rig.B, 5)
    dot = blocks.DotBlock(W, None, x)
    tanh = blocks.NonlinearityBlock(dot.output, "tanh")
    rig.block = blocks.GradientBlock([dot, tanh], tanh.output, x)

    def formula(v):
        y, W = reference.tanh(v["x"] @ v["W"]), v["W"]
        return {"dy_dx": (1 - y * y) @ reference.Value(W.array.T, (W, np.transpose))}

    return rig.expect([dot, tanh, rig.block], formula, dy_dx=rig.block.output)
