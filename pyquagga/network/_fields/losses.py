"""The fields that training minimises. Each is a mean over the examples, or steps, that are not padding."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyquagga import blocks
from pyquagga._base.host_arrays import as_array
from pyquagga.blocks._losses import weighted
from pyquagga.blocks._losses.targets import MISSING_ID, TargetMask
from pyquagga.connector import Connector
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._core.graph import Graph
from pyquagga.network._core.missing import has_missing
from pyquagga.network._core.node import Node
from pyquagga.network._core.state import NetworkState
from pyquagga.network._fields.inputs import DataField


class Loss(Field):
    """Besides the loss, it can build a `prediction`, which needs no targets.

    One that `_classifies` also has `probabilities`.
    """

    _classifies: ClassVar[bool] = True
    _scores: ClassVar[tuple[str, ...]] = ("accuracy",)  # that `evaluate` gives besides the loss
    _ignore: int | Deferred | None = None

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
        scores = builder.value(self._inputs[0])
        return scores.with_output(builder.add(blocks.SoftmaxBlock(scores.output, builder.device_id)).output)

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
                    + (" and include the end token" if (targets.timeline or "").endswith(" + 1") else "")
                )
        elif scores.width != targets.width:
            raise ValueError(f"{names[0]} has a width of {scores.width}, but {names[1]} has {targets.width}")
        return scores.output, targets.output, builder._graph.mask_of(scores)

    def _counted(self, builder: Builder, mask: Any, *, by_element: bool, always: bool = False) -> Any:
        """The padding's `mask`, less the targets that are missing or ignored. `always` rules out None."""
        scores, targets = (builder.value(each) for each in self._inputs)
        scored, source = (builder._node_of(each)._source for each in self._inputs)
        declared, ignore = builder._graph.state.inputs.targets, self._ignored_id(builder)
        if isinstance(source._field, DataField) and source is not scored:
            declared.declare([source, builder._node], ignore)
        may_be_missing = declared.may_be_missing(source.name)
        ignored = [MISSING_ID] if may_be_missing else []
        if ignore is not None and 0 <= ignore < (targets.classes or 0):
            ignored.append(ignore)
        if not (ignored or always):
            return mask
        checked = [targets.output] if ignored else []
        sizes = (*scores.output._matrix._sizes[:-1], scores.width if by_element else 1)
        elements, rows = (checked, []) if by_element or targets.classes else ([], checked)
        return builder.add(TargetMask(scores.output, sizes, mask, elements, rows, ignored)).output

    def _ignored_id(self, builder: Builder) -> int | None:
        if (ignore := builder.setting(self._ignore)) is None:
            return None
        targets, classes = builder._node_of(self._inputs[1])._source, builder.value(self._inputs[1]).classes
        if isinstance(ignore, bool) or not isinstance(ignore, numbers.Integral):
            raise ValueError(f"ignore must be one id, not {ignore!r}")
        if classes is None:
            raise ValueError(f"ignore takes an id, but {targets.name} has numbers; mark those with NaN")
        if not 0 <= int(ignore) < classes and not isinstance(targets._field, DataField):
            raise ValueError(f"{targets.name} has ids in 0..{classes - 1}, and never {ignore} to ignore")
        return int(ignore)

    def _divides_by_rows(self, builder: Builder, arrays: Mapping[str, NDArray[Any]]) -> bool:
        """Whether, for a batch of these inputs, the mean is over all of its examples or real steps."""
        name, classes = builder._node_of(self._inputs[1])._source.name, builder.value(self._inputs[1]).classes
        is_complete = name not in arrays or not has_missing(arrays[name], classes)
        return is_complete and builder.setting(self._ignore) is None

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


def scores_of(field: Field) -> tuple[str, ...]:
    return field._scores if isinstance(field, Loss) else ()


def target_mask(graph: Graph, loss: Node) -> Connector | None:
    """1 for each target that counts, or for each row of them. None if only padding is left out."""
    return next((each.output for each in graph.blocks_of[loss] if isinstance(each, TargetMask)), None)


def _class_weights(builder: Builder, name: str, given: Any, count: int) -> weighted.Weights | None:
    if (values := builder.setting(given)) is None:
        return None
    weights = as_array(values, name)
    if weights.shape != (count,) or weights.dtype.kind not in "iuf":
        raise ValueError(f"{name} needs a number for each of the {count} scores, not {reprlib.repr(values)}")
    if not ((weights >= 0) & (weights <= np.finfo(np.float32).max)).all() or not weights.any():
        raise ValueError(f"{name} must be finite, 0 or more, and not all 0, unlike {reprlib.repr(values)}")
    return weights.astype(np.float64)


class SoftmaxCe(Loss):
    """The mean cross-entropy of ``softmax(scores)``, as PyTorch's `cross_entropy`. It predicts the best id.

    It skips a target that is missing: NaN or masked, in an input that serves only as a target.

    Args:
        scores: K numbers for each example, or for each step.
        targets: For each of those, one of K ids, or K probabilities that add up to 1.
        weight: K numbers, which multiply the terms of their classes. With ids as targets, the mean's
            divisor is the sum of their weights.
        smoothing: In training, the share of each target that is spread evenly over the K classes, from 0
            to below 1. `evaluate` gives the cross-entropy without it.
        ignore: An id whose examples or steps are skipped. It may be none of the K, such as -100.
    """

    def __init__(
        self,
        scores: Field,
        targets: Field,
        *,
        weight: ArrayLike | Deferred | None = None,
        smoothing: float | Deferred = 0.0,
        ignore: int | Deferred | None = None,
    ) -> None:
        super().__init__(scores, targets)
        self._weight, self._smoothing, self._ignore = weight, smoothing, ignore

    def build(self, builder: Builder) -> Value:
        scores, targets, mask = self._operands(builder, classes=True)
        self._expect_probabilities(builder, adding_up=True)
        weight = _class_weights(builder, "weight", self._weight, scores.shape[-1])
        smoothing = builder._probability("smoothing", self._smoothing)
        smoothing = smoothing if builder.training else 0.0
        mask = self._counted(builder, mask, by_element=False, always=weight is not None)
        operands = scores, targets, mask, builder.device_id
        if weight is None:
            return Value(builder.add(weighted.SoftmaxCeLoss(*operands, smoothing=smoothing)))
        return Value(
            builder.add(weighted.WeightedSoftmaxCeLoss(*operands, smoothing=smoothing, weight=weight))
        )

    def _divides_by_rows(self, builder: Builder, arrays: Mapping[str, NDArray[Any]]) -> bool:
        return builder.setting(self._weight) is None and super()._divides_by_rows(builder, arrays)

    def _build_prediction(self, builder: Builder) -> Value:
        scores = builder.value(self._inputs[0])
        best = builder.add(blocks.ArgmaxBlock(scores.output, 1, builder.device_id)).output
        return Value(best, scores.timeline, scores.width)

    def _hits(self, prediction: NDArray[Any], targets: NDArray[Any]) -> Any:
        return prediction == (targets.argmax(-1, keepdims=True) if targets.dtype.kind == "f" else targets)


class SigmoidCe(Loss):
    """The mean binary cross-entropy of ``sigmoid(scores)``. It predicts those probabilities.

    It skips each target that is missing: NaN or masked, in an input that serves only as a target.

    Args:
        scores: K numbers for each example, or for each step.
        targets: A number from 0 to 1 for each score. If K is 1, a ``Label(2)`` or ``Tokens(2)`` will do.
        weight: K numbers, which multiply the terms of their columns. The mean's divisor stays as it is.
        pos_weight: K numbers, which multiply only the terms for a target of 1, as in PyTorch.
        smoothing: In training, the share of each target that is spread evenly over 0 and 1, from 0 to
            below 1. `evaluate` gives the cross-entropy without it.
        ignore: If the targets are ids, one that is skipped, such as -100.
    """

    def __init__(
        self,
        scores: Field,
        targets: Field,
        *,
        weight: ArrayLike | Deferred | None = None,
        pos_weight: ArrayLike | Deferred | None = None,
        smoothing: float | Deferred = 0.0,
        ignore: int | Deferred | None = None,
    ) -> None:
        super().__init__(scores, targets)
        self._weight, self._pos_weight, self._smoothing, self._ignore = weight, pos_weight, smoothing, ignore

    def build(self, builder: Builder) -> Value:
        if (classes := builder.value(self._inputs[1]).classes) not in (None, 2):
            raise ValueError(f"its targets are 0 or 1, so {classes} ids need SoftmaxCe")
        scores, targets, mask = self._operands(builder, classes=False)
        self._expect_probabilities(builder, adding_up=False)
        ones = np.ones(scores.shape[-1])
        weight = _class_weights(builder, "weight", self._weight, len(ones))
        pos_weight = _class_weights(builder, "pos_weight", self._pos_weight, len(ones))
        smoothing = builder._probability("smoothing", self._smoothing)
        is_plain = weight is None and pos_weight is None and not (smoothing and builder.training)
        mask = self._counted(builder, mask, by_element=True, always=not is_plain)
        operands = scores, targets, mask, builder.device_id
        if is_plain:
            return Value(builder.add(weighted.SigmoidCeLoss(*operands, reduction="mean")))
        block = weighted.WeightedSigmoidCeLoss(
            *operands,
            smoothing=smoothing,
            weight=ones if weight is None else weight,
            pos_weight=ones if pos_weight is None else pos_weight,
        )
        return Value(builder.add(block))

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

    It skips each target that is missing: NaN or masked, in an input that serves only as a target.

    Args:
        scores: K numbers for each example, or for each step.
        targets: A number for each score.
    """

    _classifies, _scores = False, ()

    def build(self, builder: Builder) -> Value:
        scores, targets, mask = self._operands(builder, classes=False)
        mask = self._counted(builder, mask, by_element=True)
        block = weighted.SquaredErrorLoss(scores, targets, builder.device_id, mask=mask, reduction="mean")
        return Value(builder.add(block))

    def _build_prediction(self, builder: Builder) -> Value:
        return builder.value(self._inputs[0])


class Crf(Loss):
    """The negative log-likelihood per step under a linear-chain conditional random field.

    It learns `transitions`, (K + 1, K + 1), from row to column, with K as the start and the end. It predicts
    the best path, and its probabilities are each step's marginal ones. No target may be missing.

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
