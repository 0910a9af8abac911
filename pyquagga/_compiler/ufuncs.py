"""Stages as calls of numpy's functions, on temporaries that are used again as soon as they are free."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from pyquagga._compiler import graph
from pyquagga._compiler.graph import Node
from pyquagga._compiler.operations import OPERATIONS, Operation
from pyquagga._compiler.steps import Map, Multiply, Store


class Schedule:
    """The `actions` in order: a node to compute, a store or a product. No node is computed twice.

    A node's `op` is the name of a ufunc, or 'where', 'sum' or 'broadcast'. The `leaves`, which are reads and
    constants, need no action. Nodes with the same entry in `places` share a temporary, which is never one
    of their own arguments'.
    """

    def __init__(self, stages: Sequence[Map | Multiply]) -> None:
        self.actions: list[Node | Store | Multiply] = []
        self.leaves: list[Node] = []
        seen: set[Node] = set()
        for stage in stages:
            if isinstance(stage, Multiply):
                self.actions.append(stage)
                continue
            values, _ = expanded(stage, lambda operation: True)
            last: list[Store] = []  # They may overwrite what other values are computed from.
            for store in stage.stores:
                for node in graph.in_order([values[store.value]], graph.down_to(seen)):
                    if node not in seen:
                        (self.actions if node.args else self.leaves).append(node)
                        seen.add(node)
                waits = store.buffer.in_place_of in stage.read
                (last if waits else self.actions).append(store._replace(value=values[store.value]))
            self.actions += last
        self.places = self._assign_places()

    def _assign_places(self) -> dict[Node, Node]:
        """For each computed node, the first node to have had its temporary."""
        last_uses = {node: action for action in self.actions for node in _arguments(action)}
        free: defaultdict[tuple[int, bool], list[Node]] = defaultdict(list)
        places: dict[Node, Node] = {}
        for action in self.actions:
            if isinstance(action, Node):
                alike = free[action.width, action.is_invariant]
                places[action] = alike.pop() if alike else action
            for node in dict.fromkeys(_arguments(action)):
                if node in places and last_uses[node] is action:
                    free[node.width, node.is_invariant].append(places[node])
        return places


def _arguments(action: Node | Store | Multiply) -> Sequence[Node]:
    if isinstance(action, Store):
        return [action.value]
    return action.args if isinstance(action, Node) else []


def expanded(step: Map, lacks: Callable[[Operation], bool]) -> tuple[dict[Node, Node], list[Node]]:
    """With what a target `lacks` expanded: what each node becomes, and all the nodes that then result."""
    result: dict[Node, Node] = {}
    for node in step.nodes:
        args, operation = [result[each] for each in node.args], OPERATIONS.get(node.op)
        if operation is not None and operation.expansion is not None and lacks(operation):
            result[node] = operation.expansion(*args)
        else:
            result[node] = graph.rebuilt(node, args)
    return result, graph.in_order(result[store.value] for store in step.stores)
