"""Which fields can take their sequences a chunk at a time, and which carry a state between the chunks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from pyquagga.network._core.field import FieldError
from pyquagga.network._core.node import Node
from pyquagga.network._core.timelines import fixed_steps, is_derived, is_inner, outer_of

if TYPE_CHECKING:
    from pyquagga.network._core.state import NetworkState


class Streaming(NamedTuple):
    nodes: dict[Node, None]  # that see one chunk at a time
    context: set[str]  # The timelines that every chunk needs whole, as a decoder needs its source.

    @property
    def stateful(self) -> list[Node]:
        return [node for node in self.nodes if node._carries_state]


def plan_streaming(
    state: NetworkState, targets: Iterable[tuple[Node, str]], *, strict: bool = True
) -> Streaming:
    """Raises FieldError for a field that looks ahead. Unless `strict`, only if it is a recurrent one."""
    timeline, root = state.inputs.timeline, state.inputs.root
    nodes: dict[Node, None] = {}
    takers: dict[str, Node] = {}  # For each timeline of the context, a field that takes it whole.
    unvisited = []
    for node, role in targets:
        if role == "weights":
            raise refusal(node, "the width of its weights is the length of another sequence")
        if not (role == "probabilities" and node._field._has_framewise_probabilities):
            _refuse_obstacle(node, strict)
        # A loss's prediction needs only its scores.
        unvisited.append(next(iter(node._uses)) if role and role != "targets" else node._source)
    while unvisited:
        if (node := unvisited.pop()) in nodes:
            continue
        if node._is_inner:  # An inner sequence is within one step of the outer.
            unvisited += node._uses
            continue
        by_chunk = [
            used
            for used in node._uses
            if node._timeline is None or (used._timeline and used not in node._whole_uses)
        ]
        if node._timeline and is_derived(timeline(node._timeline)) and not by_chunk:
            raise refusal(node, "its steps are not those of an input")
        _refuse_obstacle(node, strict)
        nodes[node] = None
        unvisited += by_chunk
        for each in upstream(used for used in node._uses if used not in by_chunk):
            if is_inner(each._timeline):
                takers[root(outer_of(each._timeline or ""))] = node
            elif each._timeline and fixed_steps(timeline(each._timeline)) is None:
                takers[root(each._timeline)] = node
    for node in nodes:
        if node._timeline and root(node._timeline) in takers:
            raise refusal(
                takers[root(node._timeline)], f"each of its steps depends on all of {root(node._timeline)}"
            )
    return Streaming(nodes, set(takers))


def upstream(nodes: Iterable[Node]) -> set[Node]:
    """They, and all that they are computed from."""
    found: set[Node] = set()
    unvisited = list(nodes)
    while unvisited:
        if (node := unvisited.pop()) not in found:
            found.add(node)
            unvisited += node._uses
    return found


def refusal(node: Node, reason: str) -> FieldError:
    return FieldError(f"{node._scope.state.name}.{node.name} cannot take a sequence in chunks: {reason}")


def _refuse_obstacle(node: Node, strict: bool) -> None:
    if node._stream_obstacle and (strict or node._carries_state):
        raise refusal(node, node._stream_obstacle)
