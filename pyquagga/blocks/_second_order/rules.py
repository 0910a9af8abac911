"""For each block that has a second order: the blocks that compute the gradients of its inputs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from pyquagga.blocks._core.block import Input, is_patched
from pyquagga.blocks._core.gradient_control import NoGradientBlock
from pyquagga.blocks._images.convolution import (
    ConvolutionBlock,
    LocallyConnectedBlock,
    TransposedConvolutionBlock,
)
from pyquagga.blocks._layers.arithmetic import AddBlock, MultiplyBlock
from pyquagga.blocks._layers.dot import DotBlock
from pyquagga.blocks._layers.nonlinearity import NonlinearityBlock
from pyquagga.blocks._layers.reshape import ReshapeBlock
from pyquagga.blocks._losses.elementwise import SseBlock
from pyquagga.blocks._second_order.adjoints import BilinearAdjoint, Ones, Slope, SquaredErrorSlope, Sum
from pyquagga.connector import Connector

# Each input, with a function that makes its gradient from that of the output.
Rules = list[tuple[Any, Callable[[Connector], Connector]]]


def has_rules(block: Any) -> bool:
    """A subclass may compute anything, so it inherits no built-in rules."""
    return hasattr(block, "gradient_rules") or (type(block) in _RULES and not is_patched(block))


def rules_of(block: Any) -> Rules:
    return list(block.gradient_rules()) if hasattr(block, "gradient_rules") else _RULES[type(block)](block)


def ones_like(y: Connector) -> Connector:
    return Ones(y).output


def _bilinear(block: Any) -> Rules:
    W, b, x = block._arguments
    rules: Rules = [
        (W, lambda dL_dy: BilinearAdjoint(block, "W", x, dL_dy).output),
        (x, lambda dL_dy: BilinearAdjoint(block, "x", W, dL_dy).output),
    ]
    if b is not None:
        rules.append((b, lambda dL_dy: Sum(dL_dy, block.b, block._bias_beside).output))
    return rules


def _nonlinearity(block: NonlinearityBlock) -> Rules:
    return [(block._arguments[0], lambda dL_dy: Slope(block, dL_dy).output)]


def _reshape(block: ReshapeBlock) -> Rules:
    return [(block._arguments[0], partial(_reshaped, like=block.x))]


def _add(block: AddBlock) -> Rules:
    def rule(term: Input, weight: float, dL_dy: Connector) -> Connector:
        return _summed(dL_dy if weight == 1 else _scaled(dL_dy, weight), term)

    return [(term, partial(rule, term, w)) for term, w in zip(block._arguments, block._weights, strict=True)]


def _multiply(block: MultiplyBlock) -> Rules:
    factors = block._arguments

    def rule(i: int, dL_dy: Connector) -> Connector:
        product = MultiplyBlock(dL_dy, *factors[:i], *factors[i + 1 :], device_id=block.device_id)
        return _summed(product.output, factors[i])

    return [(factor, partial(rule, i)) for i, factor in enumerate(factors)]


def _squared_error(block: SseBlock) -> Rules:
    y_hat, y = block._arguments

    def slope(_: object) -> Connector:
        return SquaredErrorSlope(block, y_hat, _reshaped(y, y_hat)).output

    return [(y_hat, slope), (y, lambda _: _reshaped(_scaled(slope(_), -1), y))]


def _scaled(x: Connector, factor: float) -> Connector:
    return AddBlock(x, weights=[factor], device_id=x.device_id).output


def _reshaped(x: Input, like: Input) -> Connector:
    return ReshapeBlock(x, like._matrix._sizes, device_id=like.device_id).output


def _summed(terms: Connector, like: Input) -> Connector:
    """The gradient of an input that may broadcast. Equal sizes can part later, unless they are one object."""
    ours, theirs = terms._matrix._sizes, like._matrix._sizes
    if list(map(id, ours)) == list(map(id, theirs)):
        return terms
    return Sum(terms, like._matrix).output


_RULES: dict[type, Callable[[Any], Rules]] = {
    DotBlock: _bilinear,
    ConvolutionBlock: _bilinear,
    TransposedConvolutionBlock: _bilinear,
    LocallyConnectedBlock: _bilinear,
    NonlinearityBlock: _nonlinearity,
    ReshapeBlock: _reshape,
    AddBlock: _add,
    MultiplyBlock: _multiply,
    SseBlock: _squared_error,
    NoGradientBlock: lambda block: [],
}
