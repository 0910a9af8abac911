"""Finding the blocks between x and y, and refusing any path that their rules would miss."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pyquagga.blocks._core.block import Input
from pyquagga.blocks._core.order import footprint, held_by, inputs_of, with_inner_blocks
from pyquagga.blocks._losses.elementwise import SseBlock
from pyquagga.blocks._second_order.rules import Rules, has_rules, rules_of
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.storage import Storage
from pyquagga.utils import NoGradientWrapper


def path_between(xs: Sequence[Input], y: Any, blocks: Sequence[Any]) -> list[tuple[Any, Rules]]:
    """The result and the rules of each block that lies between some x and y, for the inputs that do."""
    dependence = _Dependence(xs)
    for block in {id(block): block for block in blocks}.values():
        dependence.follow(block)
    if fault := dependence.fault_in([y] if isinstance(y, Connector) else y._arguments):
        raise fault

    needed, path = {y}, []
    for result, rules in reversed(dependence.steps):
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


def no_second_order(block: Any) -> ValueError:
    name = type(block).__name__
    if name == "GradientBlock":
        name = "another GradientBlock"
    return ValueError(
        f"GradientBlock: {name} has no second-order gradient. "
        "Dot, convolution, nonlinearity, reshape, add, multiply and squared-error blocks have one, "
        "and so has a block with gradient_rules()"
    )


class _Dependence:
    """What depends on x after the blocks followed so far."""

    def __init__(self, xs: Sequence[Input]) -> None:
        self.steps: list[tuple[Any, Rules]] = []
        self._xs = [x._matrix for x in xs]
        self._by_rules: set[Any] = set(xs)
        self._computed: set[Storage] = set()  # the memory of those, other than x
        # What depends on x in a way that no rule describes, and the error if y needs it. It is traced by
        # memory, since a block without rules does not say which Connectors it joins.
        self._faults: dict[Storage, ValueError] = {}
        self._followed: set[int] = set()

    def follow(self, block: Any) -> None:
        self._followed.update(map(id, with_inner_blocks(block)))
        results = footprint(block).writes
        if has_rules(block):
            rules = rules_of(block)
            fault = self.fault_in(source for source, _ in rules)
            if rules := self._applying(block, rules):
                result = block if type(block) is SseBlock else block.output
                self.steps.append((result, rules))
                self._by_rules.add(result)
                self._computed |= results
        else:
            inputs = [each for each in inputs_of(block) if each is not getattr(block, "output", None)]
            fault = no_second_order(block) if any(map(self._depends, inputs)) else self.fault_in(inputs)
            results.update(self._other_results(block))
        if fault:
            self._faults |= dict.fromkeys(results | _passed_on(block), fault)

    def fault_in(self, inputs: Iterable[Input]) -> ValueError | None:
        """Why one of these cannot be differentiated, which may be that a block behind it was left out."""
        unvisited, visited = list(inputs), set(self._followed)
        while unvisited:
            each = unvisited.pop()
            if self._is_stopped(each):
                continue
            storage = each._matrix._storage
            if storage in self._faults:
                return self._faults[storage]
            for maker in () if each in self._by_rules else _makers(storage):
                if id(maker) not in visited:
                    visited.add(id(maker))
                    if any(map(self._depends, inputs_of(maker))):
                        return ValueError(
                            f"GradientBlock: a {type(maker).__name__} lies between x and y, so it must be "
                            "among the blocks given, and before those that use its output"
                        )
                    unvisited += inputs_of(maker)
        return None

    def _is_stopped(self, each: Input) -> bool:
        return isinstance(each, NoGradientWrapper) and each not in self._by_rules

    def _depends(self, each: Input) -> bool:
        matrix = each._matrix
        return not self._is_stopped(each) and (
            matrix._storage in self._computed or any(_overlap(matrix, x) for x in self._xs)
        )

    def _applying(self, block: Any, rules: Rules) -> Rules:
        for source, _ in rules:
            is_view = isinstance(source, Matrix) and source._origin is not None
            if is_view and source not in self._by_rules and self._depends(source):
                raise ValueError(
                    f"GradientBlock: {type(block).__name__} takes a view, which has no second-order gradient"
                )
            if source not in self._by_rules and any(
                _is_step_of(source, x) or _is_step_of(x, source) for x in self._by_rules
            ):
                raise ValueError(
                    f"GradientBlock: {type(block).__name__} mixes a whole sequence with one of its steps, "
                    "which has no second-order gradient"
                )
        return [(source, rule) for source, rule in rules if source in self._by_rules]

    def _other_results(self, block: Any) -> Iterator[Storage]:
        """Whatever their names, the Connectors that a hand-written block may have made from its inputs."""
        for member in with_inner_blocks(block):
            held = list(held_by(member))
            has_registered = any(isinstance(each, Matrix) for each in held)
            for each in held:
                if isinstance(each, Matrix) or self._depends(each) or each._matrix._storage.makers:
                    continue
                if has_registered or each.bpropagable or each is getattr(member, "output", None):
                    yield each._matrix._storage


def _makers(storage: Storage) -> list[Any]:
    return [maker for held in storage.makers if (maker := held()) is not None]


def _overlap(a: Matrix, b: Matrix) -> bool:
    """Flattened parameters share a storage, but no element."""
    return a._storage is b._storage and a._at_capacity()._layout().may_overlap(b._at_capacity()._layout())


def _is_step_of(step: Any, whole: Any) -> bool:
    return vars(step).get("_whole") is whole


def _passed_on(block: Any) -> set[Storage]:
    """The memory of an output that may be a view of an input."""
    output = getattr(block, "output", None)
    return {output._matrix._storage} if isinstance(output, Connector) and output.bpropagable else set()
