"""The fields that training minimises. Each is a mean over the examples, or steps, that are not padding."""

from __future__ import annotations

from typing import Any, ClassVar

from numpy.typing import NDArray

from pyquagga import blocks
from pyquagga.blocks._losses.weighted import SoftmaxCeLoss
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._core.node import Node
from pyquagga.network._core.state import NetworkState
from pyquagga.network._fields.inputs import DataField


class Loss(Field):
    """Besides the loss, it can build a `prediction`, which needs no targets.

    One that `_classifies` also has `probabilities`, and can tell which predictions are right.
    """

    _classifies: ClassVar[bool] = True

    def __init__(self, scores: Field, targets: Field) -> None:
        super().__init__(scores, targets)

    def _build_for(self, builder: Builder, role: str) -> Value:
        methods = {
            "": self.build,
            "prediction": self._build_prediction,
            "probabilities": self._build_probabilities,
            "targets": self._build_targets,
        }
        return methods[role](builder)

    def _build_prediction(self, builder: Builder) -> Value:
        raise NotImplementedError

    def _build_probabilities(self, builder: Builder) -> Value:
        raise NotImplementedError

    def _build_targets(self, builder: Builder) -> Value:
        return builder.value(self._inputs[1])

    def _hits(self, prediction: NDArray[Any], targets: NDArray[Any]) -> Any:
        return prediction == targets

    def _operands(self, builder: Builder, *, classes: bool) -> tuple[Any, Any, Any]:
        """Scores, targets and the mask. With `classes`, a score stands for an id and not for a column."""
        scores, targets = builder.vectors(self._inputs[0]), builder.value(self._inputs[1])
        builder.align(*self._inputs)
        names = [builder._node_of(each).name for each in self._inputs]
        if targets.classes is None:
            builder.vectors(self._inputs[1])
        if classes and targets.classes is not None:
            if (targets.classes, targets.width) != (scores.width, 1):
                raise ValueError(
                    f"{names[0]} has a width of {scores.width}, but needs a score for each of the "
                    f"{targets.classes} ids of {names[1]}, which come one at a time"
                )
        elif scores.width != targets.width:
            raise ValueError(f"{names[0]} has a width of {scores.width}, but {names[1]} has {targets.width}")
        return scores.output, targets.output, builder._graph.mask_of(scores)

    def _expect_probabilities(self, builder: Builder, *, adding_up: bool) -> None:
        """Have the targets checked, if they are numbers that come straight from the data."""
        name, inputs = builder._node_of(self._inputs[1])._source.name, builder._graph.state.inputs
        if name in inputs.forms and inputs.forms[name].classes is None:
            inputs.probabilities.add(name)
            if adding_up:
                inputs.distributions.add(name)


def default_outputs(state: NetworkState) -> list[Node]:
    """What a network is asked for by default: the losses that can predict, or else its last value."""
    if predicting := [node for node in state.losses if isinstance(node._field, Loss)]:
        return predicting
    values = [node for node in state.scope.walk() if not node._is_loss]
    named = [node for node in values if node._user is None and not isinstance(node._field, DataField)]
    return (named or values)[-1:]


def classifies(field: Field) -> bool:
    return isinstance(field, Loss) and field._classifies


class SoftmaxCe(Loss):
    """The mean cross-entropy of ``softmax(scores)``. It predicts the best id.

    Args:
        scores: K numbers for each example, or for each step.
        targets: For each of those, one of K ids, or K probabilities that add up to 1.
        smoothing: In training, the share of each target that is spread evenly over the K classes, from 0
            to below 1. `evaluate` gives the cross-entropy without it.
    """

    def __init__(self, scores: Field, targets: Field, *, smoothing: float | Deferred = 0.0) -> None:
        super().__init__(scores, targets)
        self._smoothing = smoothing

    def build(self, builder: Builder) -> Value:
        operands = self._operands(builder, classes=True)
        self._expect_probabilities(builder, adding_up=True)
        smoothing = builder._probability("smoothing", self._smoothing)
        return Value(builder.add(SoftmaxCeLoss(*operands, builder.device_id, smoothing=smoothing)))

    def _build_prediction(self, builder: Builder) -> Value:
        scores = builder.value(self._inputs[0])
        best = builder.add(blocks.ArgmaxBlock(scores.output, 1, builder.device_id)).output
        return Value(best, scores.timeline, scores.width)

    def _build_probabilities(self, builder: Builder) -> Value:
        scores = builder.value(self._inputs[0])
        return scores.with_output(builder.add(blocks.SoftmaxBlock(scores.output, builder.device_id)).output)

    def _hits(self, prediction: NDArray[Any], targets: NDArray[Any]) -> Any:
        return prediction == (targets.argmax(-1, keepdims=True) if targets.dtype.kind == "f" else targets)


class SigmoidCe(Loss):
    """The mean binary cross-entropy of ``sigmoid(scores)``. It predicts those probabilities.

    Args:
        scores: K numbers for each example, or for each step.
        targets: A number from 0 to 1 for each score. If K is 1, a ``Label(2)`` or ``Tokens(2)`` will do.
    """

    def build(self, builder: Builder) -> Value:
        if (classes := builder.value(self._inputs[1]).classes) not in (None, 2):
            raise ValueError(f"its targets are 0 or 1, so {classes} ids need SoftmaxCe")
        operands = self._operands(builder, classes=False)
        self._expect_probabilities(builder, adding_up=False)
        return Value(builder.add(blocks.SigmoidCeBlock(*operands, builder.device_id, reduction="mean")))

    def _build_prediction(self, builder: Builder) -> Value:
        scores = builder.value(self._inputs[0])
        return scores.with_output(
            builder.add(blocks.NonlinearityBlock(scores.output, "sigmoid", builder.device_id)).output
        )

    _build_probabilities = _build_prediction

    def _hits(self, prediction: NDArray[Any], targets: NDArray[Any]) -> Any:
        return (prediction > 0.5) == (targets > 0.5)


class SquaredError(Loss):
    """The mean of ``(scores - targets)²``, over the columns too. It predicts the scores themselves.

    Args:
        scores: K numbers for each example, or for each step.
        targets: A number for each score.
    """

    _classifies = False

    def build(self, builder: Builder) -> Value:
        scores, targets, mask = self._operands(builder, classes=False)
        return Value(
            builder.add(blocks.SseBlock(scores, targets, builder.device_id, mask=mask, reduction="mean"))
        )

    def _build_prediction(self, builder: Builder) -> Value:
        return builder.value(self._inputs[0])


class Crf(Loss):
    """The negative log-likelihood per step under a linear-chain conditional random field.

    It learns `transitions`, (K + 1, K + 1), from row to column, with K as the start and the end. It predicts
    the best path, and its probabilities are each step's marginal ones.

    Args:
        scores: A sequence with K numbers at each step.
        targets: Tokens of K ids, equally long.
        tied: Another Crf, whose transitions it uses.
        frozen: Whether training leaves its parameters as they are.
    """

    def __init__(
        self, scores: Field, targets: Field, *, tied: Field | None = None, frozen: bool | Deferred = False
    ) -> None:
        Field.__init__(self, scores, targets, tied=tied, frozen=frozen)

    def build(self, builder: Builder) -> Value:
        builder.sequence(self._inputs[0])
        builder.ids(self._inputs[1])
        scores, targets, mask = self._operands(builder, classes=True)
        return Value(
            builder.add(blocks.CrfBlock(scores, self._transitions(builder), targets, mask, builder.device_id))
        )

    def _build_for(self, builder: Builder, role: str) -> Value:
        return self._build_decoder(builder) if role == "decoder" else super()._build_for(builder, role)

    def _build_decoder(self, builder: Builder) -> Value:
        scores = builder.value(self._inputs[0])
        operands = scores.output, self._transitions(builder), builder._graph.mask_of(scores)
        return Value(
            builder.add(blocks.CrfDecodingBlock(*operands, builder.device_id)), scores.timeline, scores.width
        )

    def _build_prediction(self, builder: Builder) -> Value:
        decoder = builder._graph.value(builder._node, "decoder")
        return Value(decoder.output.output, decoder.timeline, decoder.classes)

    def _build_probabilities(self, builder: Builder) -> Value:
        decoder = builder._graph.value(builder._node, "decoder")
        return decoder.with_output(decoder.output.probs)

    def _transitions(self, builder: Builder) -> Any:
        size = builder.value(self._inputs[0]).width + 1  # with the start and the end
        return builder.parameter("transitions", (size, size), 0.0)
