"""Cases for windows, padding and normalisation. Most run along T, so that their length changes too."""

import numpy as np

from pyquagga import blocks
from tests.support.helpers import host
from tests.support.reference import Value


def power(x, p):
    return Value(x.array**p, (x, lambda g: g * p * x.array ** (p - 1)))


def standardized(x, axes, eps):
    share = 1 / max(np.prod([x.shape[axis] for axis in axes]), 1)
    distances = x - share * x.sum(axes)
    return distances * power(share * (distances * distances).sum(axes) + eps, -0.5)


def holding(n, starts, size):
    """[..., i, t] is whether window i holds place t."""
    starts, size = np.asarray(starts, int)[..., None], np.asarray(size)[..., None]
    return (starts <= np.arange(n)) & (np.arange(n) < starts + size)


def sums(x, held):
    return x @ Value(held.T)


def winners(x, held):
    values = np.where(held, x[..., None, :], -np.inf)
    return values.argmax(-1) if values.size else np.zeros(values.shape[:-1], int)


def _along_time(rig, block_class, formula, *arguments, weights=(), **options):
    """``formula(x, T, *weights)``"""
    params = [rig.matrix(name, 2) for name in weights]
    block = block_class(*params, rig.matrix("x", rig.B, 2, rig.T), *arguments, **options)
    return rig.expect(
        [block],
        lambda v: {"y": formula(v["x"], v["x"].shape[2], *(v[name][:, None] for name in weights))},
        y=block.output,
    )


def _maxima(rig, block, windows):
    def formula(v):
        x = v["x"]
        indices = winners(x.array, windows(x.shape[2]))
        return {"y": (x[:, :, None] * holding(x.shape[2], indices, 1)).sum(3)[..., 0], "indices": indices}

    return rig.expect([block], formula, y=block.output, indices=block.indices)


def sliding(rig):
    block = blocks.MaxPoolingBlock(rig.matrix("x", rig.B, 2, rig.T), 3, stride=2, padding=1)
    return _maxima(rig, block, lambda T: holding(T, range(-1, T - 1, 2), 3))


def adaptive(rig):
    def windows(T):
        edges = np.arange(4 if T else 1) * T / 3
        return holding(T, np.floor(edges[:-1]), np.ceil(edges[1:]) - np.floor(edges[:-1]))

    return _maxima(rig, blocks.AdaptiveMaxPoolingBlock(rig.matrix("x", rig.B, 2, rig.T), 3), windows)


def fractional(rig):
    block = blocks.FractionalMaxPoolingBlock(rig.matrix("x", rig.B, 2, 8), 2, output_size=5)

    def windows(n):
        u = host(block.random_samples).astype(float)
        return holding(n, np.floor((np.arange(5) + u) * 1.5) - np.floor(u * 1.5), 2)

    return _maxima(rig, block, windows)


def unpooling(rig):
    pooling = blocks.MaxPoolingBlock(rig.matrix("x", rig.B, 2, rig.T, gradient=False), 2)
    block = blocks.MaxUnpoolingBlock(rig.matrix("z", *pooling.output._matrix._sizes), pooling)

    def formula(v):
        T = v["x"].shape[2]
        places = holding(T, winners(v["x"].array, holding(T, range(0, T - 1, 2), 2)), 1)
        return {"y": (v["z"][..., None] * places).sum(2)[:, :, 0]}

    return rig.expect([pooling, block], formula, y=block.output)


def mean(rig):
    def formula(x, T):
        held = holding(T, range(-1, T - 1), 3)
        return sums(x, held / held.sum(1, keepdims=True))

    options = {"kernel_size": 3, "stride": 1, "padding": 1, "count_include_pad": False}
    return _along_time(rig, blocks.MeanPoolingBlock, formula, **options)


def norm(rig):
    def formula(x, T):
        return power(sums(x * x, holding(T, range(T - 1), 2)), 0.5)

    return _along_time(rig, blocks.LpPoolingBlock, formula, 2, 2, stride=1)


def subsampling(rig):
    def formula(x, T, W, b):
        return W * sums(x, holding(T, range(T - 1), 2)) + b

    return _along_time(rig, blocks.SubsamplingBlock, formula, 2, weights="Wb")


def upsampling(rig):
    return _along_time(rig, blocks.UpsamplingBlock, lambda x, T: sums(x, np.eye(T).repeat(3, 0)), 3)


def padding(rig):
    def formula(x, T):
        return sums(x, np.eye(T)[[0, 0, *range(T - 1)] if T else []])

    return _along_time(rig, blocks.PaddingBlock, formula, (2, -1), mode="replicate")


def batch_norm(rig):
    """Without a large eps, the gradient of a batch of two would be all rounding."""

    def formula(x, T, W, b):
        return W * standardized(x, (0, 2), 0.5) + b

    return _along_time(rig, blocks.BatchNormBlock, formula, weights="Wb", eps=0.5)


def layer_norm(rig):
    params = [rig.matrix("W", 5), rig.matrix("b", 1, 5)]
    block = rig.apply(blocks.LayerNormBlock, params, [rig.data("x", 5)], ["output"])
    return rig.expect(
        [block], lambda v: {"y": v["W"] * standardized(v["x"], (-1,), 1e-5) + v["b"]}, y=block.output
    )


def response_norm(rig):
    block = blocks.LocalResponseNormBlock(rig.matrix("x", rig.B, 5, rig.T, 2), 3, alpha=0.6, k=2)
    nearby = holding(5, range(-1, 4), 3)[..., None, None]

    def formula(v):
        x = v["x"]
        return {"y": x * power(2 + 0.2 * ((x * x)[:, None] * nearby).sum(2)[:, :, 0], -0.75)}

    return rig.expect([block], formula, y=block.output)
