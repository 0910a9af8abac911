"""The gradient of a batch that is too large for the device, from a few of its rows at a time.

With c the count that a loss is a mean over, the batch's gradient is Σ c g / Σ c over its micro-batches. The
counts stay on the device, since targets that are ignored or weighted decide them. One loss can be divided at
the end. Several share a backward pass, so each needs its Σ c beforehand, which takes a forward pass more.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from pyquagga._replay import Replayer
from pyquagga.learning._scalar import Scalar
from pyquagga.matrix import Matrix
from pyquagga.matrix._stateful import State, Stateful
from pyquagga.network._core.data import Batch, Inputs
from pyquagga.network._running.batches import take_rows
from pyquagga.network._running.training_graph import Factors, TrainingGraph


def micro_batch_rows(rows: int, parts: int, min_rows: int) -> int:
    """The most that one has. With less than 2 × min_rows − 1, some batches could not be split."""
    return min(rows, max(-(-rows // parts), 2 * min_rows - 1))


def split(inputs: Inputs, batch: Batch, max_rows: int) -> list[Batch]:
    """Into as few as will do, of equal size as far as possible."""
    rows = inputs.rows(batch)
    parts = -(-rows // max_rows)
    bounds = [rows * part // parts for part in range(parts + 1)]
    return [take_rows(inputs, batch, slice(*pair)) for pair in itertools.pairwise(bounds)]


class Accumulation(Stateful):
    """For up to `parts` micro-batches. If the graph has several losses, it was built with `factors`."""

    def __init__(self, graph: TrainingGraph, factors: Factors, parts: int) -> None:
        self._graph, self._factors = graph, factors
        parameters = graph.state.store.container.trainable_parameters.values()
        self._sums = {parameter: Matrix.empty_like(parameter) for parameter in parameters}
        self._gradients = {each: each._gradient_on(each.device_id) for each in parameters}
        beside = next(iter(self._sums.values()))
        means = [node for node in graph.losses if not graph.is_sum(node)]
        self._counts = {node: Scalar(beside, "float64").matrix for node in means}
        self._totals = {node: Scalar(beside, "float64").matrix for node in means}
        for node in factors.keys() - means:
            factors[node].set(1)
        self._lone_mean = means[0] if means and not factors else None
        # In windows, each micro-batch goes on from recurrent states of its own.
        self._carried = [
            {name: Matrix.empty_like(state.kept) for name, state in graph.carried.items()}
            for _ in range(parts)
        ]
        self._start, self._add = Replayer(lambda: self._sum_up(0.0)), Replayer(lambda: self._sum_up(1.0))
        self._finish = Replayer(self._hand_over)

    def run(self, batches: Sequence[Batch], anew: bool) -> Iterator[None]:
        """Leaves the gradient in the parameters. It pauses between one's passes and the next one's."""
        graph, context = self._graph, self._graph.context
        for total in self._totals.values():
            total.fill(context, 0.0)
        if self._factors and self._counts:
            self._count_all(batches, anew)
        for part, batch in enumerate(batches):
            if part:
                yield
            self._forward(part, batch, anew)
            for name, state in graph.carried.items():
                self._carried[part][name].assign(context, state.kept)
            for node, count in self._counts.items():
                if self._factors:
                    self._factors[node].matrix._apply(context, "ratio", count, self._totals[node])
                else:
                    self._totals[node].add(context, count)
            graph.model.bprop()
            (self._add if part else self._start)()
        self._finish()

    def _count_all(self, batches: Sequence[Batch], anew: bool) -> None:
        self._graph.model.set_testing_mode()  # Running statistics must not see the batch twice.
        try:
            for part, batch in enumerate(batches):
                self._forward(part, batch, anew)
                for node, count in self._counts.items():
                    self._totals[node].add(self._graph.context, count)
        finally:
            self._graph.model.set_training_mode()

    def _forward(self, part: int, batch: Batch, anew: bool) -> None:
        graph = self._graph
        graph.feed(batch)
        if anew:
            graph.reset_state()
        else:
            for name, state in graph.carried.items():
                state.keep(self._carried[part][name])
        graph.model.fprop()
        for node, count in self._counts.items():
            graph.count_into(node, count)

    def _sum_up(self, beta: float) -> None:
        for parameter, total in self._sums.items():
            if self._lone_mean is None:
                total._apply(None, "copy", parameter._dense_gradient, beta=beta)
            else:
                total._apply(
                    None, "weigh", self._counts[self._lone_mean], parameter._dense_gradient, beta=beta
                )

    def _hand_over(self) -> None:
        for parameter, total in self._sums.items():
            for sparse in parameter._sparse.values():
                sparse.clear()
            if self._lone_mean is None:
                self._gradients[parameter]._apply(None, "copy", total)
            else:
                self._gradients[parameter]._apply(None, "ratio", total, self._totals[self._lone_mean])

    def _state(self) -> State:
        return {
            f"{part}.{name}.kept": kept
            for part, own in enumerate(self._carried)
            for name, kept in own.items()
        }
