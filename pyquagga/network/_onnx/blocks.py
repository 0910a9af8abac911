"""The built-in blocks that Apply can export, as they compute outside training."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from pyquagga import blocks
from pyquagga.network._core.field import Field
from pyquagga.network._onnx import operators
from pyquagga.network._onnx.builder import OnnxBuilder
from pyquagga.network._onnx.images import OPERATORS, ImageCall

_POOLS: dict[Any, str] = {
    blocks.AttentionBlock: "attention",
    blocks.LastSelectorBlock: "last",
    blocks.SequentialMaxPoolingBlock: "max",
    blocks.SequentialMeanPoolingBlock: "mean",
    blocks.SequentialSumPoolingBlock: "sum",
}
_PASSING_ON = (
    blocks.GaussianNoiseBlock,
    blocks.GradientClipBlock,
    blocks.GradientReversalBlock,
    blocks.NoGradientBlock,
)


def translate(onnx: OnnxBuilder, kind: Any, bound: inspect.BoundArguments) -> str:
    """The `output` of a block. Only the built-in classes are known, since a subclass may compute anything."""
    name, op = getattr(kind, "__name__", repr(kind)), onnx.op
    mask = bound.arguments.get("mask")
    bound.apply_defaults()
    given: dict[str, Any] = {key: onnx.setting(each) for key, each in bound.arguments.items()}

    def tensor(argument: Any) -> str:
        if not isinstance(argument, Field):
            raise NotImplementedError(f"{name} of anything but fields")
        return onnx.tensor(argument)

    match kind:
        case blocks.NonlinearityBlock:
            options = {key: onnx.setting(each) for key, each in given["options"].items()}
            options = {key: each for key, each in options.items() if each is not None}
            return operators.nonlinearity(onnx, tensor(given["x"]), given["nonlinearity"], options)
        case blocks.SoftmaxBlock:
            x, value = tensor(given["x"]), onnx.value(given["x"])
            rank = 1 + len(value.shape)  # of a batch, or of one step of it
            axis = given["axis"] % rank - rank  # From the end, so that a time axis changes nothing.
            return op("LogSoftmax" if given["log"] else "Softmax", x, axis=axis)
        case blocks.DotBlock:
            return operators.dot(
                onnx, tensor(given["x"]), tensor(given["W"]), given["b"] and tensor(given["b"])
            )
        case blocks.AddBlock:
            weights = [1] * len(given["terms"]) if given["weights"] is None else given["weights"]
            terms = (
                op("Mul", tensor(x), onnx.constant(w)) for x, w in zip(given["terms"], weights, strict=True)
            )
            return functools.reduce(functools.partial(op, "Add"), terms, onnx.constant(given["constant"]))
        case blocks.MultiplyBlock:
            return functools.reduce(functools.partial(op, "Mul"), map(tensor, given["factors"]))
        case blocks.DropoutBlock:
            scale = 1 if given["inverted"] else 1 - given["dropout_prob"]
            return op("Mul", tensor(given["x"]), onnx.constant(scale))
        case _ if kind in _PASSING_ON:
            return tensor(given["x"])
        case _ if kind in OPERATORS:
            return OPERATORS[kind](ImageCall(onnx, given, tensor))
        case _ if how := _POOLS.get(kind):
            steps = given["x" if how == "last" else "matrices"]
            u = tensor(given["u"]) if "u" in given else None
            if mask is not None and not onnx._builder._is_mask(mask):
                raise NotImplementedError(f"{name} under any mask but that of the sequence")
            return operators.pool(onnx, how, steps, u)
    raise NotImplementedError(name)
