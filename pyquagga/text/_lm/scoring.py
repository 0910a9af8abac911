"""A language model's loss on a text, and on each of many lines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga.network._running.passes import Metrics
from pyquagga.network._running.windows import Windows
from pyquagga.text._lm.batches import spans
from pyquagga.text._lm.tokens import Ids

# Each row starts without context, which costs a few nats; over this many tokens that is about 0.1%.
_SHORTEST_ROW = 2048
_MAX_ROWS = 64
_LONGEST_WINDOW = 64
_MAX_SCORES = 1 << 24


def scoring_shape(types: int, token_count: int) -> tuple[int, int]:
    """A batch's rows and length. The rows depend on the text alone, so every device gives the same loss."""
    rows = min(max(token_count // _SHORTEST_ROW, 1), _MAX_ROWS)
    return rows, _window(types, rows)


def _window(types: int, rows: int) -> int:
    return min(max(_MAX_SCORES // (rows * types), 1), _LONGEST_WINDOW)


class Scorer:
    """Scores texts of up to `token_count` tokens with the present weights, under the network's lock."""

    def __init__(self, network: Any, token_count: int) -> None:
        self._types = network.types
        self._windows = Windows(
            network._state, [(network.loss, "")], *scoring_shape(self._types, token_count)
        )
        self._graph = self._windows.graph

    def score(self, ids: Ids) -> Metrics:
        """The mean `loss`, in nats, on the `count` tokens of `ids` after the first."""
        scores: list[Metrics] = []
        self.queue(ids, scores.append)
        self._graph.context.synchronize()
        return scores[0]

    def queue(
        self, ids: Ids, report: Callable[[Metrics], None], between_batches: Callable[[], None] = lambda: None
    ) -> None:
        """Like `score`, but without waiting: `report` is a callback that gets the result."""
        rows, _ = scoring_shape(self._types, len(ids))
        self._queue(ids, rows, report, between_batches)

    def queue_start(
        self, ids: Ids, report: Callable[[Metrics], None], between_batches: Callable[[], None]
    ) -> None:
        """Likewise for one full batch. Another shape would need its own recording and cuBLAS kernels."""
        graph = self._graph
        self._queue(ids[: graph.rows * graph.length + 1], graph.rows, report, between_batches)

    def _queue(
        self, ids: Ids, rows: int, report: Callable[[Metrics], None], between_batches: Callable[[], None]
    ) -> None:
        graph, loss = self._graph, self._graph.results[0].output
        total, count = 0.0, 0

        def add_batch() -> None:
            nonlocal total, count
            total += loss.loss * loss.count
            count += int(loss.count)

        bounds = np.arange(rows + 1) * (len(ids) - 1) // rows
        for _ in self._windows.run(spans(ids, bounds[:-1], np.diff(bounds)), np.arange(rows)):
            loss.calculate_loss(graph.context)
            graph.context.add_callback(add_batch)
            between_batches()
        graph.context.add_callback(lambda: report({"loss": total / count, "count": count}))


def score_lines(network: Any, lines: Sequence[Ids], start: int) -> list[float]:
    """The log-probability of each line, read from a zero state and `start`. A long one takes many windows."""
    rows = min(max(len(lines), 1), _MAX_ROWS)
    windows = Windows(network._state, [(network.loss, "")], rows, _window(network.types, rows))
    graph, lengths = windows.graph, np.array([len(line) for line in lines], np.intp)
    ids = np.concatenate([[start], *(part for line in lines for part in (line, [start]))]).astype(np.int32)
    examples = spans(ids, np.cumsum(lengths + 1) - lengths - 1, lengths)
    losses, totals = graph.results[0].output._losses, np.zeros(len(lines))

    def subtract(chosen: NDArray[np.intp], window: NDArray[Any]) -> None:
        totals[chosen] -= window.sum((0, 2), np.float64)

    for chosen in _like_lines(lengths, rows):
        for _ in windows.run(examples, chosen):
            graph.context.add_callback(subtract, chosen, losses.to_host(graph.context))
    graph.context.synchronize()
    return list(map(float, totals))


def _like_lines(lengths: NDArray[Any], rows: int) -> Iterator[NDArray[np.intp]]:
    """Batches within a factor of two in length, so that one long line does not lengthen many short ones."""
    order = np.argsort(lengths, kind="stable")
    octaves = np.log2(np.maximum(lengths[order], _LONGEST_WINDOW)).astype(int)
    for members in np.split(order, np.flatnonzero(np.diff(octaves)) + 1):
        for first in range(0, len(members), rows):
            yield members[first : first + rows]
