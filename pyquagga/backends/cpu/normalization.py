"""Batch and layer normalisation. Below, z is (x - mean) * scale."""

from __future__ import annotations

import numpy as np

from pyquagga.backends._arguments import Normalization
from pyquagga.backends.cpu.elementwise import blend
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def normalize(stream: HostStream, layer: Normalization, y: HostArray) -> None:
    """Assigns y and the statistics. The running variance is the unbiased one. An empty x changes nothing."""
    x = layer.x
    if not x.size:
        return
    mean, scale = _statistics(layer)
    if layer.over == "history":
        mean[...], variance = _by_channel(layer.running_mean, 0), _by_channel(layer.running_var, 1)
        np.subtract(x, mean, out=y)
    else:
        mean[...] = _mean(layer, x)
        np.subtract(x, mean, out=y)
        variance = _mean(layer, y * y)
    if layer.over == "batch" and layer.running_mean is not None and layer.running_var is not None:
        count, momentum = x.size // x.shape[1], layer.momentum
        blend(layer.running_mean, mean.ravel(), momentum, 1 - momentum)
        blend(layer.running_var, variance.ravel(), momentum * count / (count - 1), 1 - momentum)
    scale[...] = 1 / np.sqrt(variance + layer.epsilon)
    y *= scale
    y *= _by_channel(layer.W, 1)
    y += _by_channel(layer.b, 0)


def normalize_backward(
    stream: HostStream,
    layer: Normalization,
    dy: HostArray,
    dW: HostArray | None,
    db: HostArray | None,
    dx: HostArray | None,
    beta_W: float,
    beta_b: float,
    beta_x: float,
) -> None:
    """Each gradient that is given = its value + its beta * itself, in this order. It needs no b."""
    mean, scale = _statistics(layer)
    z = (layer.x - mean) * scale
    if dW is not None:
        blend(dW, (dy * z).sum((0, 2), np.float64), 1.0, beta_W)
    if db is not None:
        blend(db, dy.sum((0, 2), np.float64), 1.0, beta_b)
    if dx is not None and dx.size:
        dz = dy * _by_channel(layer.W, 1)
        if layer.over != "history":
            dz = dz - _mean(layer, dz) - z * _mean(layer, dz * z)
        blend(dx, dz * scale, 1.0, beta_x)


def _statistics(layer: Normalization) -> tuple[HostArray, HostArray]:
    """Views of the means and the scales that broadcast to x."""
    N, C, S = layer.x.shape
    pairs = layer.statistics.reshape((N, 1, S, 2) if layer.over == "channels" else (1, C, 1, 2))
    return pairs[..., 0], pairs[..., 1]


def _mean(layer: Normalization, values: HostArray) -> HostArray:
    """In float64, since numpy adds along an outer axis term by term."""
    mean: HostArray = values.mean(1 if layer.over == "channels" else (0, 2), np.float64, keepdims=True)
    return mean.astype(values.dtype)


def _by_channel(vector: HostArray | None, absent: float) -> HostArray:
    return np.full((1, 1), absent, np.float32) if vector is None else vector[:, None]
