"""Each function builds a block on a Rig, and pairs it with its formula."""

from collections import Counter

import numpy as np
import reference
from helpers import below, host, loss_of

from pyquagga import _tracing, blocks

CELLS = {
    "lstm": (blocks.LstmBlock, 4, "ch"),
    "gru": (blocks.GruBlock, 3, "h"),
    "rnn": (blocks.RnnBlock, 1, "h"),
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


def row_slicing(rig, dtype="int"):
    ids = rig.data("ids", 1, draw=below(4), dtype=dtype)
    rig.block = rig.apply(blocks.RowSlicingBlock, [rig.matrix("W", 4, 5)], [ids], ["output"])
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


def launches(work, only_aside=False):
    """How often `work` launches each primitive."""
    with _tracing.tracing() as trace:
        work()
    return Counter(call.primitive.__name__ for call in trace.calls if call.aside or not only_aside)


def spoil_masked_rows(arrays):
    arrays["x"][arrays["mask"][..., 0] == 0] = np.nan
