"""Running a network forward over a data set: predictions in input order, and scores."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._system import ranks as _ranks
from pyquagga.blocks._data.examples import Examples
from pyquagga.learning._error_rates import count_errors
from pyquagga.network._core.builder import Value
from pyquagga.network._core.data import Batch, Indexes, padded_length
from pyquagga.network._core.field import FieldError
from pyquagga.network._core.graph import Graph, Target
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.streaming import plan_streaming
from pyquagga.network._fields.losses import scores_of, target_mask
from pyquagga.network._fields.penalty import ActivationPenalty
from pyquagga.network._running.results import by_example, joined
from pyquagga.network._running.windows import Windows

Metrics = dict[str, float]
_Totals = defaultdict[tuple[str, str], float]  # by loss and key

_MAX_ROWS = 256
_MAX_STEPS = 1 << 13  # of all rows together
_CPU_DIVISOR = 4  # There, so many steps would cost hundreds of megabytes and gain little speed.
_MAX_VALUES = 1 << 24  # in the widest field
_MIN_LENGTH = 32
_ALL = slice(None)


def room_of(state: NetworkState) -> int:
    """How many steps a batch should have, in all its rows together."""
    widest = max(math.prod(node._shape) for node in state.scope.walk())
    steps = _MAX_STEPS if state.processor_type == "gpu" else _MAX_STEPS // _CPU_DIVISOR
    return max(min(steps, _MAX_VALUES // widest), 1)


class Pass:
    """Computes `targets` for examples of any length. The longer they are, the fewer make a batch."""

    max_rows = _MAX_ROWS

    def __init__(self, state: NetworkState, targets: Sequence[Target]) -> None:
        self._state, self._targets, self._room = state, targets, room_of(state)
        self._graphs: dict[int, Graph] = {}  # by length
        smallest = Graph(state, targets, 1, 1)
        self.needs, self._values = list(smallest.inputs), smallest.results
        if not self.needs:
            raise _no_rows(targets[0])

    def run(self, examples: Examples, part: slice = _ALL) -> Iterator[tuple[Graph, Batch, Indexes]]:
        """Each batch once its forward pass is queued, with the examples that it has."""
        order = np.argsort(examples.lengths, kind="stable")[part]
        has_steps = any(column.lengths is not None for column in examples.columns.values())
        lengths = examples.lengths[order]
        # A graph serves lengths up to four times those of the one before.
        capacities = _MIN_LENGTH * 4 ** np.ceil(np.log2(np.maximum(lengths, _MIN_LENGTH) / _MIN_LENGTH) / 2)
        self._graphs = {length: graph for length, graph in self._graphs.items() if length <= self._room}
        for capacity in np.unique(capacities):
            members = order[capacities == capacity]
            length = (
                int(capacity) if capacity <= self._room else padded_length(int(examples.lengths[members[-1]]))
            )
            rows = min(max(self._room // (length if has_steps else 1), 1), self.max_rows, len(members))
            graph = self._graphs.get(length)
            if graph is None or graph.rows < rows:
                graph = self._graphs[length] = Graph(self._state, self._targets, rows, length)
            for start in range(0, len(members), rows):
                chosen = members[start : start + rows]
                batch = self._state.inputs.batch(examples, chosen)
                graph.reset_state()  # A hand-written block may keep one.
                graph.feed(batch)
                graph.model.fprop()
                yield graph, batch, chosen

    def collect(self, examples: Examples) -> list[Any]:
        """For each target, an array with a row for each example, or for a sequence a list of arrays."""
        results: list[list[Any]] = [[None] * examples.count for _ in self._targets]

        def store(
            result: list[Any], value: Value, array: NDArray[Any], batch: Batch, chosen: Indexes
        ) -> None:
            for example, row in zip(chosen, by_example(self._state.inputs, batch, value, array), strict=True):
                result[example] = row

        context = self._state.context
        for graph, batch, chosen in self.run(examples):
            for target, result, value in zip(self._targets, results, graph.results, strict=True):
                if value.output.shape[1 if value.is_sequence else 0] != len(chosen):
                    raise _no_rows(target)
                context.add_callback(store, result, value, value.output.to_host(context), batch, chosen)
        context.synchronize()
        return [joined(rows, value) for rows, value in zip(results, self._values, strict=True)]


def _no_rows(target: Target) -> ValueError:
    return ValueError(f"{target[0].name} does not have a row for each example; build() shows any value whole")


def total_and_count(block: Any, rows: int) -> tuple[float, float]:
    """What a loss block has found: a mean, or one for each step. Without a `count`, each is over `rows`."""
    count: Any = getattr(block, "count", None)
    loss = block.loss
    if type(loss) is float and type(count) is float:  # The usual case, at a tenth of the cost.
        return loss * count if count else 0.0, count
    counts = np.array(rows if None in np.ravel(count).tolist() else count, float)
    losses, counts = np.broadcast_arrays(np.array(loss, float), counts)
    return float(losses[counts != 0] @ counts[counts != 0]), float(counts.sum())


class Evaluation(Pass):
    """The `loss`, the `count` of what it is a mean over and, where it has them, the loss's other scores.

    With several losses, `loss` is their sum, and each has those keys after its name and a dot.
    """

    def __init__(self, state: NetworkState) -> None:
        self._losses = [n for n in state.require_losses() if not isinstance(n._field, ActivationPenalty)]
        if not self._losses:
            raise FieldError(f"{state.name} declares no loss besides penalties, such as SoftmaxCe")
        self._classifying = [node for node in self._losses if scores_of(node._field)]
        for_accuracy = [(node, role) for node in self._classifying for role in ("prediction", "targets")]
        super().__init__(state, [*((node, "") for node in self._losses), *for_accuracy])
        if self._losses != state.losses:  # Training takes the same data.
            self.needs = list(Graph(state, [(node, "") for node in state.losses], 1, 1).inputs)
        self.scores = [name for name in self._metrics(defaultdict(float)) if not name.endswith("count")]

    def queue(
        self,
        examples: Examples,
        report: Callable[[Metrics], None],
        between: Callable[[], None] = lambda: None,
    ) -> None:
        """Without waiting for the device: `report` is a callback."""
        totals = self._queue_totals(examples, _ALL, between)
        self._state.context.add_callback(lambda: report(self._metrics(totals)))

    def share(self, examples: Examples, report: Callable[[Metrics], None], _: Callable[[], None]) -> None:
        """Like `queue`, with each rank scoring some of the examples. It waits, and cannot be stopped."""
        ranks = _ranks.current()
        own = self._queue_totals(examples, slice(ranks.rank, None, ranks.size), lambda: None)
        self._state.context.synchronize()
        totals: _Totals = defaultdict(float)
        for each in ranks.gather("validating", own):
            for key, value in each.items():
                totals[key] += value
        report(self._metrics(totals))

    def _queue_totals(self, examples: Examples, part: slice, between: Callable[[], None]) -> _Totals:
        totals: _Totals = defaultdict(float)

        def add_loss(name: str, block: Any, rows: int, kept: NDArray[Any] | None) -> None:
            total, divisor = total_and_count(block, rows)
            totals[name, "loss"] += total
            totals[name, "loss divisor"] += divisor
            totals[name, "count"] += divisor if kept is None else int(kept.any(-1).sum())

        def add_hits(node: Any, mask: Any, *arrays: NDArray[Any]) -> None:
            hits, counts = np.broadcast_arrays(node._field._hits(*arrays), np.not_equal(mask, 0))
            totals[node.name, "accuracy"] += int(hits[counts].sum())
            totals[node.name, "accuracy divisor"] += int(counts.sum())

        def add_errors(name: str, batch: Batch, values: list[Value], *arrays: NDArray[Any]) -> None:
            sequences = (by_example(inputs, batch, *each) for each in zip(values, arrays, strict=True))
            for key, (errors, count) in count_errors(*sequences).items():
                totals[name, key] += errors
                totals[name, f"{key} divisor"] += count

        context, inputs = self._state.context, self._state.inputs
        for graph, batch, chosen in self.run(examples, part):
            kept = {n: m.to_host(context) for n in self._losses if (m := target_mask(graph, n)) is not None}
            for node in self._losses:
                graph.value(node).output.calculate_loss(context)
                context.add_callback(
                    add_loss, node.name, graph.value(node).output, len(chosen), kept.get(node)
                )
            for node in self._classifying:
                values = [graph.value(node, role) for role in ("prediction", "targets")]
                arrays = [value.output.to_host(context) for value in values]
                if "accuracy" in scores_of(node._field):
                    mask = True if values[0].timeline is None else inputs.mask(batch, values[0].timeline)
                    context.add_callback(add_hits, node, kept.get(node, mask), *arrays)
                else:
                    context.add_callback(add_errors, node.name, batch, values, *arrays)
            between()
        return totals

    def _metrics(self, totals: _Totals) -> Metrics:
        metrics: Metrics = {"loss": 0.0}
        for node in self._losses:
            count, prefix = totals[node.name, "count"], f"{node.name}." if len(self._losses) > 1 else ""
            keys = ["loss", *scores_of(node._field)]
            own = {key: totals[node.name, key] / (totals[node.name, f"{key} divisor"] or 1) for key in keys}
            metrics["loss"] += own["loss"]
            metrics |= {prefix + key: value for key, value in (own | {"count": round(count)}).items()}
        return metrics


class WindowedEvaluation(Evaluation):
    """The same scores from `window` steps at a time, so that memory does not follow an example's length."""

    def __init__(self, state: NetworkState, examples: Examples, window: int) -> None:
        super().__init__(state)
        rows = min(max(self._room // window, 1), _MAX_ROWS, examples.count)
        length = state.inputs.longest(examples, plan_streaming(state, self._targets).context)
        self._windows = Windows(state, self._targets, rows, window, length=length)

    def run(self, examples: Examples, part: slice = _ALL) -> Iterator[tuple[Graph, Batch, Indexes]]:
        order, graph = np.argsort(examples.lengths, kind="stable")[part], self._windows.graph
        for start in range(0, len(order), graph.rows):
            chosen = order[start : start + graph.rows]
            for batch in self._windows.run(examples, chosen):
                yield graph, batch, chosen


class Inference:
    """A network's forward passes, each made when it is first needed. The methods take the network's lock."""

    def __init__(self, state: NetworkState) -> None:
        self._state = state
        self._passes: dict[tuple[Target, ...], Pass] = {}
        self._evaluation: Evaluation | None = None

    @property
    def evaluation(self) -> Evaluation:
        """Hold the lock while using it."""
        with self._state.lock:
            if self._evaluation is None:
                self._evaluation = Evaluation(self._state)
            return self._evaluation

    def evaluate(self, examples: Examples) -> Metrics:
        results: list[Metrics] = []
        with self._state.lock:
            self.evaluation.queue(examples, results.append)
            self._state.context.synchronize()
        return results[0]

    def collect(self, targets: Iterable[Target], data: Any) -> list[Any]:
        """What `Pass.collect` gives, for data in any of its forms."""
        key = tuple(targets)
        with self._state.lock:
            if key not in self._passes:
                self._passes[key] = Pass(self._state, key)
            examples = self._state.inputs.examples(data, self._passes[key].needs, for_losses=False)
            return self._passes[key].collect(examples)
