"""Scoring held-out data a buffer at a time, with the user's metrics."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pyquagga._system import ranks
from pyquagga.blocks._data.examples import Examples
from pyquagga.network._core.builder import require_count
from pyquagga.network._core.state import NetworkState
from pyquagga.network._fields.losses import Loss
from pyquagga.network._fitting.arguments import Metric
from pyquagga.network._fitting.data import Data
from pyquagga.network._running.passes import Evaluation, Inference, Metrics, Pass, WindowedEvaluation
from pyquagga.network._running.questions import Question, question


def evaluate(state: NetworkState, inference: Inference, given: Any, window: int | None) -> Metrics:
    evaluation = inference.evaluation
    window = None if window is None else require_count("window", window)
    data = Data(given, "the data", state.inputs, evaluation.needs, streams_iterables=True)
    if data.examples is not None and window is None:
        return inference.evaluate(data.examples)
    totals = []
    for part in data.parts():
        with state.lock:
            if window is not None:
                evaluation = WindowedEvaluation(state, part, window)
            totals.append(evaluation._queue_totals(part, slice(None), lambda: None))
    with state.lock:
        state.context.synchronize()
    return _metrics(evaluation, totals)


class Validation:
    """A Scoring of `data`. Under a launcher the ranks share the built-in scores, and each runs the `metrics`.

    Hold the network's lock while making or calling it.
    """

    def __init__(
        self,
        state: NetworkState,
        evaluation: Evaluation,
        data: Data,
        window: int | None,
        metrics: Mapping[str, Metric],
    ) -> None:
        self._state, self._data, self._window, self._functions = state, data, window, metrics
        self._evaluation = evaluation
        self._windowed_part: Examples | None = None  # that `_evaluation` has room for
        self.first_part = next(data.parts())  # so that data in a wrong form is refused before training
        self._evaluation_for(self.first_part)
        self._questions = _questions(state) if metrics else ()
        self._passes = [Pass(state, asked.targets) for asked in self._questions]

    def __call__(self, report: Callable[[Metrics], None], between: Callable[[], None]) -> None:
        job, context, totals = ranks.current(), self._state.context, []
        if job.is_launched:  # They have different numbers of batches, so could not agree to stop.
            between = _do_nothing
        answers: list[list[list[Any]]] = [[] for _ in self._passes]
        for part in self._data.parts():
            share = slice(job.rank, None, job.size)
            totals.append(self._evaluation_for(part)._queue_totals(part, share, between))
            for found, each in zip(answers, self._passes, strict=True):
                found.append(each.collect(part))
        if not job.is_launched and not self._functions:
            context.add_callback(lambda: report(_metrics(self._evaluation, totals)))
            return
        context.synchronize()
        scores = _metrics(
            self._evaluation, [each for own in job.gather("validating", totals) for each in own]
        )
        if math.isfinite(scores["loss"]):  # Otherwise the run has diverged, which is the error to give.
            arguments = [
                asked.answer([_joined(parts) for parts in zip(*found, strict=True)])
                for asked, found in zip(self._questions, answers, strict=True)
            ]
            scores |= {
                name: _checked(name, function(*arguments)) for name, function in self._functions.items()
            }
        report(scores)

    def _evaluation_for(self, part: Examples) -> Evaluation:
        if self._window is not None and part is not self._windowed_part:
            self._evaluation, self._windowed_part = WindowedEvaluation(self._state, part, self._window), part
        return self._evaluation


def _questions(state: NetworkState) -> tuple[Question, Question]:
    """What `predict` gives, and the losses' targets or, where no loss has any, the inputs."""
    predictions = question(state, None, "prediction")
    nodes = [node for node, _ in predictions.targets]
    if all(isinstance(node._field, Loss) for node in nodes):
        return predictions, Question(predictions.names, tuple((node, "targets") for node in nodes))
    names = tuple(Evaluation(state).needs)
    return predictions, Question(names, tuple((state.node(name), "") for name in names))


def _metrics(evaluation: Evaluation, parts: list[Any]) -> Metrics:
    totals: defaultdict[tuple[str, str], float] = defaultdict(float)
    for part in parts:
        for key, value in part.items():
            totals[key] += value
    return evaluation._metrics(totals)


def _joined(parts: tuple[Any, ...]) -> Any:
    if isinstance(parts[0], list):
        return [example for part in parts for example in part]
    return np.concatenate(parts)


def _checked(name: str, score: Any) -> float:
    array = np.asarray(score)
    if array.shape != () or array.dtype.kind not in "biuf" or not np.isfinite(array):
        raise ValueError(f"the metric {name!r} must give one finite number, not {score!r}")
    return float(array)


def _do_nothing() -> None:
    pass
