"""One rank's share of each batch, and a network's training graph for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyquagga._system import ranks
from pyquagga.learning._scalar import Scalar
from pyquagga.matrix import Matrix
from pyquagga.network._core.data import Batch, Inputs
from pyquagga.network._core.node import Node
from pyquagga.network._core.state import NetworkState
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._fields.losses import Loss
from pyquagga.network._running.batches import ShuffledBatches, take_rows
from pyquagga.network._running.training_graph import TrainingGraph, new_factors
from pyquagga.parallel._model import ParallelModel


@dataclass
class Share(Batch):
    rows: int = 0  # It is 0 if the arrays only stand in.


def share_of(inputs: Inputs, joined: Batch) -> Share:
    """This rank's rows."""
    rows, has_rows = ranks.current().rows_to_run(inputs.rows(joined))
    return _as_share(take_rows(inputs, joined, rows), rows, has_rows)


def share_of_step(inputs: Inputs, batches: ShuffledBatches, step: int) -> Share:
    """The same without the joined batch: its examples may be large, so only this rank's are copied."""
    chosen = batches.chosen(step)
    rows, has_rows = ranks.current().rows_to_run(len(chosen))
    return _as_share(inputs.batch(batches._examples, chosen[rows]), rows, has_rows)


def _as_share(own: Batch, rows: slice, has_rows: bool) -> Share:
    return Share(own.arrays, own.masks, rows.stop - rows.start if has_rows else 0)


class SharedGraph(TrainingGraph):
    """Is fed Shares of batches of up to `rows`, and leaves the joined batch's gradient in the parameters.

    A rank's gradient weighs its share of what the loss is a mean over. Several losses may each have
    another share, as of tokens and of rows, and a sum has none. Then the rank weighs its rows, and each
    loss makes up the difference by a factor on the gradients that it passes back.
    """

    def __init__(
        self, state: NetworkState, rows: int, length: int, *factors: Mapping[Node, Scalar], **kind: Any
    ) -> None:
        self._ranks, losses = ranks.current(), state.require_losses()
        self.own_rows, _ = self._ranks.rows_to_run(rows)  # of a full batch
        self._is_simple = len(losses) == 1 and isinstance(losses[0]._field, Loss)
        self._rank_factors = {} if self._is_simple else new_factors(state)
        own = self.own_rows.stop - self.own_rows.start
        super().__init__(state, own, length, self._rank_factors, *factors, **kind)
        self.model = _NetworkModel(state, self.blocks, self._weight)

    @property
    def counted_rows(self) -> int:
        assert isinstance(self.batch, Share)
        return self.batch.rows

    def count_into(self, node: Node, result: Matrix) -> None:
        result.fill(self.context, self._ranks.total("counting a batch", self.count(node)))

    def _weight(self) -> float:
        rows, counts = self.counted_rows, [self.count(node) for node in self.losses]
        if self._is_simple:
            return counts[0]
        all_rows, *totals = np.sum(self._ranks.gather("weighing the losses", [rows, *counts]), 0).tolist()
        for node, count, total in zip(self.losses, counts, totals, strict=True):
            if count:
                self._rank_factors[node].set((1 if self.is_sum(node) else count / total) * all_rows / rows)
        return rows


class _NetworkModel(ParallelModel):
    def __init__(self, state: NetworkState, blocks: list[Any], count: Any) -> None:
        self._scope = state.scope
        super().__init__(blocks, count)

    def _statistics(self) -> Iterator[Matrix]:
        """A frozen Parameter is there to hold them, whatever its shape."""
        yield from super()._statistics()
        for node in self._scope.walk():
            if isinstance(node._field, Parameter) and not node.parameters["W"].bpropagable:
                yield node.parameters["W"]._matrix
