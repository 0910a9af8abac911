"""One use of each block that `benchmarks.blocks` times, beside the same in PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from pyquagga import blocks
from pyquagga.matrix import Matrix

F = torch.nn.functional

Shape = tuple[int, ...]

_ROW, _IMAGE, _VOLUME, _SEQUENCE = (1024,), (64, 32, 32), (16, 16, 16, 16), (256, 256)


@dataclass(frozen=True)
class Case:
    """Both functions take the `weights`, then a batch of x, then any `target`.

    A target is like x if 'real'. For each row, 'class' names a column, 'labels' two, and 'rows' two rows.
    """

    sample: Shape
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    weights: tuple[Shape, ...] = ()
    target: str | None = None
    # Where memory should set the pace: the fewest bytes that each direction moves, in sizes of x.
    passes: tuple[int, int] | None = None


def _pointwise(name: str, theirs: Callable[..., Any]) -> Case:
    return Case(_ROW, partial(blocks.NonlinearityBlock, nonlinearity=name), theirs, passes=(2, 3))


def _criterion(ours: Callable[..., Any], theirs: Callable[..., Any], target: str | None = "real") -> Case:
    return Case(_ROW, ours, theirs, target=target, passes=(2, 3) if target == "real" else (1, 2))


def _convolution(sample: Shape, ours: Callable[..., Any], theirs: Callable[..., Any]) -> Case:
    planes = sample[0]
    weights = (planes, planes, *[3] * (len(sample) - 1)), (planes,)
    return Case(sample, partial(ours, padding=1), lambda W, b, x: theirs(x, W, b, padding=1), weights)


def _windows(ours: Callable[..., Any], theirs: Callable[..., Any], *arguments: Any, **options: Any) -> Case:
    return Case(_IMAGE, lambda x: ours(x, *arguments, **options), lambda x: theirs(x, *arguments, **options))


def _locally_connected(W: Any, b: Any, x: Any) -> Any:
    y = torch.einsum("nkl,lok->nol", F.unfold(x, 3, padding=1), W.flatten(0, 1).flatten(2))
    return y.unflatten(2, b.shape[1:]) + b


class _Unpooling(blocks.CompositeBlock):
    def __init__(self, x: Any) -> None:
        pooling = blocks.MaxPoolingBlock(x, 2)
        self.output = blocks.MaxUnpoolingBlock(pooling.output, pooling).output


def _sparse_dot(W: Any, rows: Any) -> Any:
    return blocks.SparseDotBlock(W, None, rows, Matrix.from_npa(np.ones(rows.shape, np.float32)))


def _embedding_bag(W: Any, rows: Any) -> Any:
    return F.embedding_bag(rows, W, mode="sum", per_sample_weights=W.new_ones(rows.shape))


_FUNCTIONS = ("logsigmoid", "hardtanh", "relu", "relu6", "leaky_relu", "elu", "softplus", "softshrink")

CASES = {
    **{name: _pointwise(name, getattr(F, name)) for name in _FUNCTIONS},
    **{name: _pointwise(name, getattr(torch, name)) for name in ("tanh", "sigmoid", "abs", "square", "sqrt")},
    "threshold": _pointwise("threshold", lambda x: F.threshold(x, 1e-6, 0)),
    "rrelu": _pointwise("rrelu", partial(F.rrelu, training=True)),
    "dropout": Case(_ROW, partial(blocks.DropoutBlock, 0.5, inverted=True), F.dropout, passes=(2, 2)),
    "softmax": Case(_ROW, blocks.SoftmaxBlock, partial(F.softmax, dim=-1), passes=(2, 3)),
    "log-softmax": Case(
        _ROW, partial(blocks.SoftmaxBlock, log=True), partial(F.log_softmax, dim=-1), passes=(2, 3)
    ),
    "prelu": Case(_IMAGE, blocks.PReluBlock, lambda W, x: F.prelu(x, W), ((64,),)),
    "scale": Case(_IMAGE, blocks.ScaleBlock, torch.mul, (_IMAGE,)),
    "softmax-ce": _criterion(blocks.SoftmaxCeBlock, F.cross_entropy, "class"),
    "sigmoid-ce": _criterion(blocks.SigmoidCeBlock, F.binary_cross_entropy_with_logits),
    "squared-error": _criterion(partial(blocks.SseBlock, reduction="mean"), F.mse_loss),
    "smooth-l1": _criterion(blocks.SmoothL1Block, F.smooth_l1_loss),
    "soft-margin": _criterion(blocks.SoftMarginBlock, F.soft_margin_loss),
    "hinge": _criterion(blocks.HingeBlock, lambda x, y: (1 - x * y).clamp(min=0).mean()),
    "kl-div": _criterion(blocks.KlDivBlock, lambda x, y: F.kl_div(x, y, reduction="sum") / x.numel()),
    "l1-cost": _criterion(blocks.L1CostBlock, partial(torch.linalg.vector_norm, ord=1), None),
    "nll": Case(_ROW, blocks.NllBlock, F.nll_loss, target="class"),
    "multi-label": Case(_ROW, blocks.MultiLabelMarginBlock, F.multilabel_margin_loss, target="labels"),
    "batch-norm": Case(
        _IMAGE, blocks.BatchNormBlock, lambda W, b, x: F.batch_norm(x, None, None, W, b, True), ((64,), (64,))
    ),
    "layer-norm": Case(
        _ROW, blocks.LayerNormBlock, lambda W, b, x: F.layer_norm(x, _ROW, W, b), (_ROW, _ROW)
    ),
    "response-norm": _windows(blocks.LocalResponseNormBlock, F.local_response_norm, 5),
    "max-pool": _windows(blocks.MaxPoolingBlock, F.max_pool2d, 2),
    "max-pool-3d": Case(
        _VOLUME, partial(blocks.MaxPoolingBlock, kernel_size=2), partial(F.max_pool3d, kernel_size=2)
    ),
    "pool-and-unpool": Case(
        _IMAGE, _Unpooling, lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)
    ),
    "mean-pool": _windows(blocks.MeanPoolingBlock, F.avg_pool2d, kernel_size=2),
    "lp-pool": _windows(blocks.LpPoolingBlock, F.lp_pool2d, 2, 2),
    "adaptive-pool": _windows(blocks.AdaptiveMaxPoolingBlock, F.adaptive_max_pool2d, (7, 7)),
    "fractional-pool": _windows(
        blocks.FractionalMaxPoolingBlock, F.fractional_max_pool2d, 2, output_size=(20, 20)
    ),
    "subsampling": Case(
        _IMAGE,
        partial(blocks.SubsamplingBlock, kernel_size=2, stride=2),
        lambda W, b, x: F.avg_pool2d(x, 2, divisor_override=1) * W[:, None, None] + b[:, None, None],
        ((64,), (64,)),
    ),
    "upsampling": _windows(blocks.UpsamplingBlock, F.interpolate, scale_factor=2),
    "padding": _windows(blocks.PaddingBlock, F.pad, (2, 2, 2, 2), mode="reflect"),
    "dot": Case(_ROW, blocks.DotBlock, lambda W, b, x: torch.addmm(b, x, W), ((1024, 1024), _ROW)),
    "sparse-dot": Case(_ROW, _sparse_dot, _embedding_bag, target="rows"),
    "lookup": Case(
        _ROW, partial(blocks.RowSlicingBlock, stack=True), lambda W, rows: F.embedding(rows, W), target="rows"
    ),
    "euclidean": Case(_ROW, blocks.EuclideanBlock, lambda W, x: torch.cdist(x, W.T), ((1024, 16),)),
    "convolution-1d": _convolution(_SEQUENCE, blocks.ConvolutionBlock, F.conv1d),
    "convolution-2d": _convolution(_IMAGE, blocks.ConvolutionBlock, F.conv2d),
    "convolution-3d": _convolution(_VOLUME, blocks.ConvolutionBlock, F.conv3d),
    "transposed-2d": _convolution(_IMAGE, blocks.TransposedConvolutionBlock, F.conv_transpose2d),
    "local-2d": Case(
        (16, 16, 16),
        partial(blocks.LocallyConnectedBlock, padding=1),
        _locally_connected,
        ((16, 16, 16, 16, 3, 3), (16, 16, 16)),
    ),
}
