"""Attention, convolution over steps and CTC on a Rig, with formulas that share no code with them."""

import itertools

import numpy as np

from pyquagga import blocks
from pyquagga.utils import List
from tests.blocks.crf_cases import mask_of
from tests.support import reference
from tests.support.block_cases import sequence
from tests.support.helpers import MASKS, below, loss_of
from tests.support.reference import Value


def _mask(rig, kind):
    return kind and sequence(rig, "mask", 1, draw=MASKS[kind], gradient=False)


def attention(rig, mask=None, heads=1, causal=False, one_query=False, D=6, E=4):
    queries = rig.matrix("q", rig.B, D) if one_query else rig.matrix("q", 3, rig.B, D)
    if rig.form != "step" and not one_query:
        queries = List._of_steps(queries)
    keys, values = sequence(rig, "k", D), sequence(rig, "v", E)
    rig.block = blocks.DotProductAttentionBlock(
        queries, keys, values, _mask(rig, mask), heads=heads, causal=causal
    )

    def formula(v):
        q, (S, B, _) = v["q"][None] if one_query else v["q"], v["k"].shape
        seen = np.ones((q.shape[0], S, B, 1)) * (1 if mask is None else mask_of(v) != 0)
        seen *= np.tri(q.shape[0], S)[..., None, None] if causal else 1
        outputs, mean = [], 0
        for head in range(heads):
            own_q, own_k, own_v = (
                x[..., head * x.shape[-1] // heads : (head + 1) * x.shape[-1] // heads]
                for x in (q, v["k"], v["v"])
            )
            weights = _softmax((own_q[:, None] * own_k[None]).sum(-1) * (D / heads) ** -0.5, seen)
            outputs.append((weights * own_v[None]).sum(1)[:, 0])
            mean = mean + weights.array[..., 0].swapaxes(1, 2) / heads
        y = reference.concatenate(outputs, -1)
        return {"y": y[0], "weights": mean[0]} if one_query else {"y": y, "weights": mean}

    return rig.expect([rig.block], formula, y=rig.block.output, weights=rig.block.weights)


def _softmax(x, seen):
    terms = np.exp(x.array) * seen
    w = terms / np.maximum(terms.sum(1, keepdims=True), 1e-300)
    return Value(w, (x, lambda g: w * (g - (w * g).sum(1, keepdims=True))))


def convolution(rig, mask=None, taps=3, D=5, N=7, **options):
    W, b = rig.matrix("W", taps, D, N), rig.matrix("b", 1, N)
    rig.block = blocks.SequentialConvolutionBlock(W, b, sequence(rig, "x", D), _mask(rig, mask), **options)
    stride, dilation = options.get("stride", 1), options.get("dilation", 1)
    before = dilation * (taps - 1) // (1 if options.get("padding") == "causal" else 2)

    def formula(v):
        x = v["x"] if mask is None else v["x"] * (mask_of(v) != 0)
        T, y = x.shape[0], v["b"]
        for k in range(taps):
            picks = np.arange(0, T, stride)[:, None] + k * dilation - before == np.arange(T)
            y = y + (x[None] * picks[..., None, None]).sum(1)[:, 0] @ v["W"][k]
        return {"y": y}

    return rig.expect([rig.block], formula, y=rig.block.output)


def collapsed(path, blank):
    return tuple(int(k) for k, _ in itertools.groupby(path) if k != blank)


def ctc(rig, mask=None, K=3):
    labels = rig.matrix("y", 2, rig.B, 1, draw=below(K), dtype="int")
    labels_mask = mask and rig.matrix("real", 2, rig.B, 1, draw=MASKS[mask], gradient=False)
    rig.block = block = blocks.CtcBlock(sequence(rig, "x", K + 1), labels, _mask(rig, mask), labels_mask)

    def formula(v):
        """By listing every path."""
        log_probs, losses = reference.log_softmax(v["x"]), []
        for b in range(v["x"].shape[1]):
            frames = [t for t in range(v["x"].shape[0]) if mask is None or mask_of(v)[t, b, 0]]
            wanted = tuple(
                k for j, k in enumerate(v["y"][:, b, 0]) if mask is None or v["real"].array[j, b, 0]
            )
            terms = [
                reference.exp(sum((log_probs[t, b, k] for t, k in zip(frames, path, strict=True)), Value(0)))
                for path in itertools.product(range(K + 1), repeat=len(frames))
                if collapsed(path, K) == wanted
            ]
            if terms:
                p = sum(terms)
                losses.append(Value(-np.log(p.array), (p, lambda g, p=p: -g / p.array)))
        mean = sum(losses, Value(0)) * (1 / max(len(losses), 1))
        return {"loss": mean.array, "count": len(losses), "objective": mean}

    return rig.expect([block], formula, loss=lambda: loss_of(block), count=lambda: block.count)
