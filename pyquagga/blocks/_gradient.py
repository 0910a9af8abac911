"""Gradients as part of the forward pass, where they can be differentiated in turn."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pyquagga.blocks._arithmetic import AddBlock
from pyquagga.blocks._block import Input
from pyquagga.blocks._composite import CompositeBlock, flattened
from pyquagga.blocks._elementwise_criteria import SseBlock
from pyquagga.blocks._gradient_rules import Rules, has_rules, ones_like, rules_of
from pyquagga.blocks._order import footprint
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.matrix._storage import Storage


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
                raise _refusal(y)
            leaves = list(dict.fromkeys([*leaves, y]))
        terms: defaultdict[Any, list[Any]] = defaultdict(list, {y: [_seed(y, y_grad)]})
        for result, rules in reversed(_path(leaves, y, xs)):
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


def _path(blocks: Sequence[Any], y: Any, xs: Sequence[Input]) -> list[tuple[Any, Rules]]:
    """The result and the rules of each block that lies between some x and y, for the inputs that do."""
    dependent: set[Any] = set(xs)
    # What depends on x in a way that no rule describes, and the block at fault. It is traced by memory,
    # since a block without rules does not say which Connectors it joins.
    opaque: dict[Storage, Any] = {}
    memory = {each._matrix._storage for each in xs}
    steps = []
    for block in blocks:
        touched = footprint(block)
        reads, writes = touched.reads, touched.writes
        culprit = next((opaque[storage] for storage in reads if storage in opaque), None)
        if not has_rules(block):
            culprit = culprit or (block if reads & memory else None)
        elif rules := _rules_for(block, dependent):
            result = block if type(block) is SseBlock else block.output
            steps.append((result, rules))
            dependent.add(result)
            memory |= writes
        if culprit is not None:
            if block is y:
                raise _refusal(culprit)
            opaque |= dict.fromkeys(writes | _passed_on(block), culprit)
    if isinstance(y, Connector) and y._matrix._storage in opaque:
        raise _refusal(opaque[y._matrix._storage])

    needed, path = {y}, []
    for result, rules in reversed(steps):
        if result in needed:
            needed.update(source for source, _ in rules)
            path.append((result, rules))
    for position, each in enumerate(xs):
        if each not in needed:
            name = "x" if len(xs) == 1 else f"x[{position}]"
            raise ValueError(
                f"GradientBlock: y does not depend on {name} through the blocks given, in that order"
            )
    return path[::-1]


def _rules_for(block: Any, dependent: set[Any]) -> Rules:
    rules = rules_of(block)
    for source, _ in rules:
        if source not in dependent and any(
            _is_step_of(source, x) or _is_step_of(x, source) for x in dependent
        ):
            raise ValueError(
                f"GradientBlock: {type(block).__name__} mixes a whole sequence with one of its steps, "
                "which has no second-order gradient"
            )
    return [(source, rule) for source, rule in rules if source in dependent]


def _is_step_of(step: Any, whole: Any) -> bool:
    return vars(step).get("_whole") is whole


def _passed_on(block: Any) -> set[Storage]:
    """The memory of an output that may be a view of an input."""
    output = getattr(block, "output", None)
    return {output._matrix._storage} if isinstance(output, Connector) and output.bpropagable else set()


def _refusal(block: Any) -> ValueError:
    name = "another GradientBlock" if isinstance(block, GradientBlock) else type(block).__name__
    return ValueError(
        f"GradientBlock: {name} has no second-order gradient. Dot, convolution, nonlinearity, "
        "reshape, add, multiply and squared-error blocks have one, and so has a block with gradient_rules()"
    )
