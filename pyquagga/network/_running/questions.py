"""What `predict` and `probabilities` are asked for, as the targets of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyquagga.network._core.graph import Target
from pyquagga.network._core.node import Node
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.timelines import is_inner
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._fields.attention import Attention
from pyquagga.network._fields.losses import Loss, classifies, default_outputs


class Question(NamedTuple):
    names: tuple[str, ...]
    targets: tuple[Target, ...]

    def answer(self, results: Sequence[Any]) -> Any:
        """One result alone, or several by name."""
        return results[0] if len(self.names) == 1 else dict(zip(self.names, results, strict=True))


def question(state: NetworkState, field: str | Node | None, role: str) -> Question:
    if role == "prediction" and isinstance(field, str) and field.endswith(".weights"):
        owners = {f"{node.name}.weights": node._source for node in state.scope.walk()}
        if field in owners and isinstance(owners[field]._field, Attention):
            return Question((field,), ((owners[field], "weights"),))
    nodes = default_outputs(state) if field is None else [state.node(field)]
    if role == "probabilities":
        nodes = [node for node in nodes if classifies(node._source._field)] or nodes
    targets = []
    for node in nodes:
        source = node._source
        if classifies(source._field) or (isinstance(source._field, Loss) and role == "prediction"):
            targets.append((source, role))
        elif role == "probabilities" or source._is_loss or isinstance(source._field, Parameter):
            raise ValueError(f"{node.name} gives no {role}; name another field")
        elif is_inner(source._timeline):
            raise ValueError(f"{node.name} has inner sequences; name a field that pools them")
        else:
            targets.append((source, ""))
    return Question(tuple(node.name for node in nodes), tuple(targets))


def default_targets(state: NetworkState) -> tuple[Target, ...]:
    return question(state, None, "prediction").targets
