"""The field that shifts a target for a decoder, and finding the decoder that reads it."""

from __future__ import annotations

from typing import Any

from pyquagga.blocks._sequences.rearranging import ShiftedIds
from pyquagga.network._core import timelines
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.decoder import Decoder
from pyquagga.network._core.field import Field, FieldError, _Attribute
from pyquagga.network._core.node import Node
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.streaming import upstream
from pyquagga.network._fields.ctc import Ctc
from pyquagga.network._fields.losses import SoftmaxCe
from pyquagga.network._onnx.builder import OnnxBuilder


class TeacherForcing(Field):
    """What a decoder reads in training: a start token, and then the `target`.

    Its ``next`` is what the decoder should predict: the target, and then an end token. For a target of K ids,
    both have K + 1, of which the last is the start and the end. Under `Network.generate`, the decoder reads
    its own choices instead.

    Args:
        target: Tokens, with one id at each step.
    """

    def __init__(self, target: Field) -> None:
        super().__init__(target)

    @_Attribute
    def next(self) -> Any:
        """A field of the token that follows each of these, for the targets of a SoftmaxCe."""
        return Next(self)

    def build(self, builder: Builder) -> Value:
        shifted = builder._graph.value(builder._node, "block")
        return Value(shifted.output.previous, shifted.timeline, shifted.classes)

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        graph, ids = onnx._graph, onnx.tensor(self._inputs[0])
        boundary = graph.ints(onnx.value(self._inputs[0]).classes or 0)
        return onnx.op("Pad", ids, graph.ints([1, 0, 0, 0, 0, 0]), boundary)

    def _build_for(self, builder: Builder, role: str) -> Value:
        if not role:
            return self.build(builder)
        builder.ids(self._inputs[0])
        graph, target = builder._graph, builder.sequence(self._inputs[0])
        if target.width != 1 or timelines.is_inner(target.timeline):
            name = builder._node_of(self._inputs[0]).name
            raise ValueError(f"its target must have one id at each step, which {name} has not")
        timeline, boundary = timelines.derive(target.timeline or "", "+", 1), target.classes or 0
        mask = graph.mask_of(target, even_if_full=True)
        block = ShiftedIds(target.output, mask, graph._steps_of(timeline), boundary)
        return Value(builder.add(block), timeline, boundary + 1)


class Next(Field):
    """What ``forcing.next`` gives."""

    def build(self, builder: Builder) -> Value:
        node = builder._owner(
            lambda node: isinstance(node._field, TeacherForcing), "a TeacherForcing", "next"
        )
        shifted = builder._graph.value(node, "block")
        return Value(shifted.output.next, shifted.timeline, shifted.classes)


def decodable_loss(state: NetworkState, field: str | Node | None) -> Node:
    """A Ctc, or a SoftmaxCe of the next tokens."""
    losses = [node for node in state.losses if isinstance(node._field, Ctc) or _next_of(node)]
    wanted = "a SoftmaxCe of a TeacherForcing's .next, or a Ctc"
    if field is not None:
        if (node := state.node(field))._source not in losses:
            raise ValueError(f"{node.name} cannot be decoded, since it is not {wanted}")
        return node._source
    if not losses:
        raise FieldError(f"{state.name} has nothing to decode: it needs {wanted}")
    if len(losses) > 1:
        raise ValueError(f"name the loss to decode: {' or '.join(node.name for node in losses)}")
    return losses[0]


def find_decoder(loss: Node) -> Decoder:
    if (following := _next_of(loss)) is None:
        raise ValueError(f"{loss.name} is a Ctc, which has no decoder; its scores are all that it needs")
    scores = loss._scope.node(loss._field._inputs[0], loss)
    for node in upstream([scores._source]):
        if isinstance(node._field, Next):
            raise FieldError(f"{loss._scope.state.name}.{scores.name} reads the tokens that it is to predict")
    return Decoder(next(iter(following._uses)), scores)


def _next_of(loss: Node) -> Node | None:
    if not isinstance(loss._field, SoftmaxCe):
        return None
    targets = loss._scope.node(loss._field._inputs[1], loss)._source
    return targets if isinstance(targets._field, Next) else None
