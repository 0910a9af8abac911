"""The fields that training minimises. Each is a mean over the examples, or steps, that are not padding."""

from __future__ import annotations

from typing import Any, ClassVar

from numpy.typing import NDArray

from pyquagga import blocks
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Deferred, Field


class Loss(Field):
    """Besides the loss, it can build a `prediction`, which needs no targets.

    One that `_classifies` also has `probabilities`, and can tell which predictions are right.
    """

    _classifies: ClassVar[bool] = True

    def __init__(self, scores: Field, targets: Field) -> None:
        super().__init__(scores, targets)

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
        scores, targets = builder.floats(self._inputs[0]), builder.value(self._inputs[1])
        builder.align(*self._inputs)
        names = [builder.node_of(each).name for each in self._inputs]
        if targets.classes is None:
            builder.floats(self._inputs[1])
        if classes and targets.classes is not None:
            if (targets.classes, targets.width) != (scores.width, 1):
                raise ValueError(
                    f"{names[0]} has a width of {scores.width}, but needs a score for each of the "
                    f"{targets.classes} ids of {names[1]}, which come one at a time"
                )
        elif scores.width != targets.width:
            raise ValueError(f"{names[0]} has a width of {scores.width}, but {names[1]} has {targets.width}")
        return scores.output, targets.output, builder.graph.mask_of(scores)

    def _expect_chances(self, builder: Builder, *, adding_up: bool) -> None:
        """Have the targets checked, if they are numbers that come straight from the data."""
        name, inputs = builder.node_of(self._inputs[1])._source.name, builder.graph.network._inputs
        if name in inputs.forms and inputs.forms[name].classes is None:
            inputs.chances.add(name)
            if adding_up:
                inputs.distributions.add(name)


def classifies(field: Field) -> bool:
    return isinstance(field, Loss) and field._classifies


class SoftmaxCe(Loss):
    """The cross-entropy of ``softmax(scores)``, against ids or probabilities. It predicts the best id."""

    def _build(self, builder: Builder) -> Value:
        operands = self._operands(builder, classes=True)
        self._expect_chances(builder, adding_up=True)
        return Value(builder.add(blocks.SoftmaxCeBlock(*operands, builder.device_id, reduction="mean")))

    def _build_prediction(self, builder: Builder) -> Value:
        scores = builder.value(self._inputs[0])
        best = builder.add(blocks.ArgmaxBlock(scores.output, 1, builder.device_id)).output
        return Value(best, scores.timeline, scores.width)

    def _build_probabilities(self, builder: Builder) -> Value:
        scores = builder.value(self._inputs[0])
        return scores.holding(builder.add(blocks.SoftmaxBlock(scores.output, builder.device_id)).output)

    def _hits(self, prediction: NDArray[Any], targets: NDArray[Any]) -> Any:
        return prediction == (targets.argmax(-1, keepdims=True) if targets.dtype.kind == "f" else targets)


class SigmoidCe(Loss):
    """The cross-entropy of ``sigmoid(scores)``, against targets in [0, 1]. It predicts those chances."""

    def _build(self, builder: Builder) -> Value:
        if (classes := builder.value(self._inputs[1]).classes) not in (None, 2):
            raise ValueError(f"its targets are 0 or 1, so {classes} ids need SoftmaxCe")
        operands = self._operands(builder, classes=False)
        self._expect_chances(builder, adding_up=False)
        return Value(builder.add(blocks.SigmoidCeBlock(*operands, builder.device_id, reduction="mean")))

    def _build_prediction(self, builder: Builder) -> Value:
        scores = builder.value(self._inputs[0])
        return scores.holding(
            builder.add(blocks.NonlinearityBlock(scores.output, "sigmoid", builder.device_id)).output
        )

    _build_probabilities = _build_prediction

    def _hits(self, prediction: NDArray[Any], targets: NDArray[Any]) -> Any:
        return (prediction > 0.5) == (targets > 0.5)


class SquaredError(Loss):
    """The mean of ``(scores - targets)²``, over the columns too. It predicts the scores themselves."""

    _classifies = False

    def _build(self, builder: Builder) -> Value:
        scores, targets, mask = self._operands(builder, classes=False)
        return Value(
            builder.add(blocks.SseBlock(scores, targets, builder.device_id, mask=mask, reduction="mean"))
        )

    def _build_prediction(self, builder: Builder) -> Value:
        return builder.value(self._inputs[0])


class Crf(Loss):
    """A linear-chain conditional random field, which learns `transitions` between the ids of a sequence.

    It predicts the best path, and its probabilities are each step's marginal ones.
    """

    def __init__(
        self, scores: Field, targets: Field, *, tied: Field | None = None, frozen: bool | Deferred = False
    ) -> None:
        Field.__init__(self, scores, targets, tied=tied, frozen=frozen)

    def _build(self, builder: Builder) -> Value:
        builder.sequence(self._inputs[0])
        builder.ids(self._inputs[1])
        scores, targets, mask = self._operands(builder, classes=True)
        return Value(
            builder.add(blocks.CrfBlock(scores, self._transitions(builder), targets, mask, builder.device_id))
        )

    def _build_decoder(self, builder: Builder) -> Value:
        scores = builder.value(self._inputs[0])
        operands = scores.output, self._transitions(builder), builder.graph.mask_of(scores)
        return Value(
            builder.add(blocks.CrfDecodingBlock(*operands, builder.device_id)), scores.timeline, scores.width
        )

    def _build_prediction(self, builder: Builder) -> Value:
        decoder = builder.graph.value(builder.node, "decoder")
        return Value(decoder.output.output, decoder.timeline, decoder.classes)

    def _build_probabilities(self, builder: Builder) -> Value:
        decoder = builder.graph.value(builder.node, "decoder")
        return decoder.holding(decoder.output.probs)

    def _transitions(self, builder: Builder) -> Any:
        size = builder.value(self._inputs[0]).width + 1  # with the start and the end
        return builder.parameter("transitions", (size, size), 0.0)
