"""Gradients as part of the forward pass, where they can be differentiated in turn."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pyquagga.blocks._core.block import Input
from pyquagga.blocks._core.composite import CompositeBlock, flattened
from pyquagga.blocks._layers.arithmetic import AddBlock
from pyquagga.blocks._losses.elementwise import SseBlock
from pyquagga.blocks._second_order.path import no_second_order, path_between
from pyquagga.blocks._second_order.rules import ones_like
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix


class GradientBlock(CompositeBlock):
    """The gradient of ``Σ y * y_grad`` by x, through `blocks`, as a Connector like any other.

    `y_grad` is all ones by default. y may also be an SseBlock, which stands for its loss. For several x, give
    a list and read `outputs`. In a Model this block comes after `blocks`, whose results it reads.

    Between x and y there may be dot, convolution, nonlinearity, reshape, add and multiply blocks, and any
    that has a method ``gradient_rules``. Another raises ValueError.
    """

    def __init__(
        self,
        blocks: Iterable[Any],
        y: Connector | SseBlock,
        x: Input | Sequence[Input],
        y_grad: Input | None = None,
    ) -> None:
        xs: list[Any] = list(x) if isinstance(x, (list, tuple)) else [x]
        if not xs or not all(isinstance(each, (Connector, Matrix)) for each in xs):
            raise TypeError(f"GradientBlock: x must be a Connector or a list of them, not {x!r}")
        leaves = [leaf for block in blocks for leaf in flattened(block, unless=_is_whole)]
        if not isinstance(y, Connector):
            if type(y) is not SseBlock:
                raise no_second_order(y)
            leaves.append(y)
        terms: defaultdict[Any, list[Any]] = defaultdict(list, {y: [_seed(y, y_grad)]})
        for result, rules in reversed(path_between(xs, y, leaves)):
            dL_dresult = _total(terms[result])
            for source, rule in rules:
                terms[source].append(rule(dL_dresult))
        self.outputs: list[Connector] = [_total(terms[each]) for each in xs]
        if not isinstance(x, (list, tuple)):
            self.output = self.outputs[0]


def _is_whole(block: Any) -> bool:
    return isinstance(block, GradientBlock) or hasattr(block, "gradient_rules")


def _seed(y: Connector | SseBlock, y_grad: Input | None) -> Connector | None:
    if not isinstance(y, Connector):
        if y_grad is not None:
            raise ValueError("GradientBlock: a loss takes no y_grad")
        return None
    if y_grad is None:
        return ones_like(y)
    if not isinstance(y_grad, (Connector, Matrix)):
        raise TypeError(f"GradientBlock: y_grad must be a Connector, not {type(y_grad).__name__}")
    if (y_grad.shape, y_grad.dtype) != (y.shape, y.dtype):
        raise ValueError(
            f"GradientBlock: like y, y_grad must have shape {y.shape} and dtype {y.dtype!r}, "
            f"not {y_grad.shape} and {y_grad.dtype!r}"
        )
    return Connector(y_grad) if isinstance(y_grad, Matrix) else y_grad


def _total(terms: list[Any]) -> Any:
    """Their sum, which then replaces them."""
    if len(terms) > 1:
        terms[:] = [AddBlock(*terms, device_id=terms[0].device_id).output]
    return terms[0]
