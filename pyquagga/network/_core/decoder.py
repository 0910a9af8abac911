"""Which fields run for each token that is generated, and which run once before."""

from __future__ import annotations

from pyquagga.network._core.field import FieldError
from pyquagga.network._core.node import Node
from pyquagga.network._core.streaming import upstream


class Decoder:
    """The `nodes` from the `previous` tokens to the `scores` of the next. All that they use is the encoder.

    Raises FieldError unless they can take one step at a time.
    """

    def __init__(self, previous: Node, scores: Node) -> None:
        self.previous, self.scores, self._state = previous, scores, previous._scope.state
        self.timeline = self._state.inputs.timeline(previous._timeline or "")
        before = upstream([scores._source])
        self.nodes = [n for n in self._state.scope.walk() if n in before and previous in upstream([n])]
        if not self.nodes:
            raise self._refusal(scores, f"it does not depend on {previous.name}")
        for node in self.nodes:
            if node is not previous:
                self._check(node)

    @property
    def stateful(self) -> list[Node]:
        return [node for node in self.nodes if node._carries_state]

    def is_encoded(self, node: Node, role: str) -> bool:
        """Whether the encoder computes it. What needs no input, such as a Parameter, is at hand."""
        if node in self.nodes:
            return role in node._field._roles_of_the_context
        inputs = self._state.inputs.forms
        return node._source is node and any(each.name in inputs for each in upstream([node]))

    def _check(self, node: Node) -> None:
        if node._stream_obstacle:
            raise self._refusal(node, node._stream_obstacle)
        if not self._has_its_steps(node) or any(each in self.nodes for each in node._whole_uses):
            raise self._refusal(node, "it depends on all the tokens")
        for used in node._uses:
            if used not in self.nodes and self._has_its_steps(used):
                raise self._refusal(node, f"it needs {used.name} for each token that is not yet made")

    def _has_its_steps(self, node: Node) -> bool:
        return node._timeline is not None and self._state.inputs.timeline(node._timeline) == self.timeline

    def _refusal(self, node: Node, reason: str) -> FieldError:
        return FieldError(f"{self._state.name}.{node.name} cannot decode a token at a time: {reason}")
