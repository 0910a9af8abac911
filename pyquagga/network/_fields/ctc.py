"""The loss for labels that are not aligned with the steps."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga import blocks
from pyquagga.blocks._data.examples import Examples
from pyquagga.network._core.builder import Builder, Frames, Value
from pyquagga.network._core.data import Inputs
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._fields.ctc_decoding import collapse, prefix_beam_search
from pyquagga.network._fields.inputs import Tokens
from pyquagga.network._fields.losses import Loss


class Ctc(Loss):
    """Connectionist temporal classification: the mean over the examples of -ln p(labels).

    It predicts the labels, and its probabilities are each step's. `evaluate` adds `error_rate`, the share of
    the examples that are wrong, and `token_error_rate`, the edit distance for each true label.

    Labels need a step each, and one more between two that are equal. An example with too few steps is left
    out of the loss and its `count`, with a warning.

    Args:
        scores: A sequence with K + 1 numbers at each step, the last being the blank's.
        labels: Tokens of K ids, of any length.
        beam: With 1 it predicts the best path, collapsed. With more, it runs a prefix beam search.
    """

    _scores = ("error_rate", "token_error_rate")
    _has_framewise_probabilities = True

    def __init__(self, scores: Field, labels: Field, *, beam: int | Deferred = 1) -> None:
        super().__init__(scores, labels)
        self._beam = beam

    def build(self, builder: Builder) -> Value:
        builder.vectors(self._inputs[0])
        builder.size("beam", self._beam)
        graph, (scores, labels) = builder._graph, map(builder.sequence, self._inputs)
        scored, source = (builder._node_of(each)._source for each in self._inputs)
        if not isinstance(source._field, Tokens) or labels.width != 1:
            raise ValueError(
                f"its labels must be Tokens with one id at each step, which {source.name} is not"
            )
        if scores.width - 1 != labels.classes:
            raise ValueError(
                f"{scored.name} has a width of {scores.width}, but needs a score for each of the "
                f"{labels.classes} ids of {source.name} and one for the blank"
            )
        inputs, name = graph.state.inputs, builder._node.name
        inputs.target_checks[name] = partial(_warn_of_impossible, inputs, name, source.name, scores.timeline)
        masks = graph.mask_of(scores), graph.mask_of(labels)
        return Value(builder.add(blocks.CtcBlock(scores.output, labels.output, *masks, builder.device_id)))

    def _build_for(self, builder: Builder, role: str) -> Value:
        if role != "log_probabilities":
            return super()._build_for(builder, role)
        scores = builder.value(self._inputs[0])
        return scores.with_output(
            builder.add(blocks.SoftmaxBlock(scores.output, builder.device_id, log=True)).output
        )

    def _build_prediction(self, builder: Builder) -> Value:
        scores, beam = builder.value(self._inputs[0]), builder.size("beam", self._beam)
        if beam > 1:
            log_probs = builder._graph.value(builder._node, "log_probabilities").output
            return Frames(log_probs, scores.timeline, decode=lambda x: prefix_beam_search(x, beam)[0][0])
        best = builder.add(blocks.ArgmaxBlock(scores.output, 1, builder.device_id)).output
        return Frames(best, scores.timeline, scores.width, partial(collapse, blank=scores.width - 1))

    def _divides_by_rows(self, builder: Builder, arrays: Mapping[str, NDArray[Any]]) -> bool:
        return False


def _warn_of_impossible(
    inputs: Inputs, loss: str, labels: str, timeline: str | None, examples: Examples
) -> None:
    column, steps = examples.columns[labels], inputs.lengths_of(examples, timeline or "")
    owners = np.repeat(np.arange(examples.count), np.asarray(column.lengths))
    repeats = (np.diff(column.rows[:, 0]) == 0) & (np.diff(owners) == 0)
    needed = np.bincount(np.concatenate([owners, owners[1:][repeats]]), minlength=examples.count)
    if (impossible := needed > steps).any():
        i = impossible.argmax()
        warnings.warn(
            f"{loss} leaves out {impossible.sum():,} of {examples.count:,} examples, which have too few "
            f"steps for their {labels}: example {i} has {steps[i]} and needs {needed[i]}",
            stacklevel=2,
        )
