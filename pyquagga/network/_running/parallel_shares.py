"""One rank's share of each batch, and a network's training graph for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from pyquagga._system import ranks
from pyquagga.blocks import SequencerBlock
from pyquagga.blocks._core.block import Block
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.data import Batch, Inputs
from pyquagga.network._core.graph import Graph, Target
from pyquagga.network._core.node import Node
from pyquagga.network._core.state import NetworkState
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._fields.inputs import DataField
from pyquagga.network._fields.losses import Loss
from pyquagga.network._running.batches import Batches, ShuffledBatches
from pyquagga.network._running.passes import total_and_count
from pyquagga.parallel._model import ParallelModel, Scalar


@dataclass
class Share(Batch):
    rows: int = 0  # It is 0 if the arrays only stand in.


class Shares:
    """A rank's rows of each of the batches."""

    def __init__(self, batches: Batches, inputs: Inputs) -> None:
        self._batches, self._inputs, self._ranks = batches, inputs, ranks.current()
        self.own_rows, _ = self._ranks.rows_to_run(batches.rows)  # of a full batch
        self.rows, self.length = self.own_rows.stop - self.own_rows.start, batches.length
        self.steps_per_epoch, self.is_stream = batches.steps_per_epoch, batches.is_stream
        self.is_padded = batches.is_padded

    def starts_anew(self, step: int) -> bool:
        return self._batches.starts_anew(step)

    def __getitem__(self, step: int) -> Share:
        batches = self._batches
        if type(batches) is ShuffledBatches:  # Its examples may be large, so only this rank's are copied.
            chosen = batches.chosen(step)
            rows, has_rows = self._ranks.rows_to_run(len(chosen))
            own = self._inputs.batch(batches._examples, chosen[rows])
        else:
            joined = batches[step]
            axes = {name: 1 if self._inputs.forms[name].is_sequence else 0 for name in joined.arrays}
            count = next(array.shape[axes[name]] for name, array in joined.arrays.items())
            rows, has_rows = self._ranks.rows_to_run(count)
            own = Batch(
                {
                    name: array[:, rows] if axes[name] else array[rows]
                    for name, array in joined.arrays.items()
                },
                {name: mask[:, rows] for name, mask in joined.masks.items()},
            )
        return Share(own.arrays, own.masks, rows.stop - rows.start if has_rows else 0)


class SharedGraph(Graph):
    """Is fed Shares, and leaves the gradient of the joined batch in the parameters.

    A rank's gradient weighs its share of what the loss is a mean over. Several losses may each have
    another share, as of tokens and of rows, and a sum has none. Then the rank weighs its rows, and each
    loss makes up the difference by a factor on the gradients that it passes back.
    """

    def __init__(
        self, state: NetworkState, losses: list[Target], rows: int, length: int, **kind: Any
    ) -> None:
        self._ranks, self._losses = ranks.current(), [node for node, _ in losses]
        self._is_simple = len(self._losses) == 1 and isinstance(self._losses[0]._field, Loss)
        self._factors: dict[Node, Scalar] = {}
        self._building: list[Node] = []
        self._follow_the_data: set[Node] = set()  # unlike a penalty on weights
        self.share = Share({})
        super().__init__(state, losses, rows, length, **kind)
        self.model = _NetworkModel(state, self.blocks, self._weight)

    def feed(self, batch: Batch) -> None:
        assert isinstance(batch, Share)
        self.share = batch
        super().feed(batch)

    def totals_and_counts(self) -> list[tuple[float, float]]:
        """For each loss, once it is calculated: this rank's part of those of the joined batch."""
        found = []
        for node, result in zip(self._losses, self.results, strict=True):
            total, count = total_and_count(result.output, self.share.rows) if self.share.rows else (0, 0)
            found.append((total, 0 if self._ranks.rank and self._is_sum(node) else count))
        return found

    def value(self, node: Node, role: str = "") -> Value:
        value = super().value(node, role)
        if isinstance(node._field, DataField) or node in self._follow_the_data:
            self._follow_the_data.update(self._building)
        if self._building and self._needs_factor(user := self._building[-1]):
            return replace(value, output=self._scaled(user, value.output))
        return value

    def _build(self, node: Node, role: str) -> Value:
        parameters = node.parameters
        if self._needs_factor(node):
            node._parameters = {name: self._scaled(node, each) for name, each in parameters.items()}
        self._building.append(node)
        try:
            return super()._build(node, role)
        finally:
            self._building.pop()
            node._parameters = parameters

    def _needs_factor(self, node: Node) -> bool:
        return not self._is_simple and node in self._losses

    def _scaled(self, loss: Node, x: Any) -> Any:
        if not (isinstance(x, Connector) and x.bpropagable):
            return x
        if loss not in self._factors:
            self._factors[loss] = Scalar(x._matrix)
        self.blocks.append(block := _ScaleGradient(x, self._factors[loss].matrix))
        return block.output

    def _weight(self) -> float:
        rows = self.share.rows
        counts = [self._count(node) if rows else 0.0 for node in self._losses]
        if self._is_simple:
            return counts[0]
        all_rows, *totals = np.sum(self._ranks.gather("weighing the losses", [rows, *counts]), 0).tolist()
        for node, count, total in zip(self._losses, counts, totals, strict=True):
            if node in self._factors and count:
                self._factors[node].set((1 if self._is_sum(node) else count / total) * all_rows / rows)
        return rows

    def _count(self, node: Node) -> float:
        """What the loss divides its gradient by."""
        rows, block = self.share.rows, self.value(node).output
        if isinstance(node._field, Loss) and node._field._divides_by_rows(
            Builder(self, node), self.share.arrays
        ):
            timeline = Builder(self, node).value(node._field._inputs[0]).timeline
            if timeline is None:
                return rows
            mask = self.share.masks.get(self.state.inputs.timeline(timeline))
            return rows * len(self.share.arrays[timeline]) if mask is None else int(np.count_nonzero(mask))
        if _reduction(block) in ("batchmean", "sum"):
            return rows
        # Only the block knows what it has counted, and asking costs the host its lead over the device.
        block.calculate_loss(self.context)
        self.context.synchronize()
        return total_and_count(block, rows)[1] if isinstance(block.loss, Real) else rows

    def _is_sum(self, node: Node) -> bool:
        return node in self._follow_the_data and _reduction(self.value(node).output) == "sum"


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


class _ScaleGradient(Block):
    """`output` is the matrix of x, with a gradient that is multiplied on its way back."""

    capturable = True

    def __init__(self, x: Connector, factor: Matrix) -> None:
        super().__init__(x, x.device_id)
        matrix, self._dL_dx = self._variable("x", x)
        self.output, self._factor = Connector(matrix, self.device_id), factor

    def fprop(self) -> None:
        self.output.fprop()

    def bprop(self) -> None:
        if self._dL_dx is not None:
            self._dL_dx._apply(self.context, "weigh", self._factor, self.output._dense_gradient, beta=1.0)


def _reduction(block: Any) -> str | None:
    while isinstance(block, SequencerBlock):
        block = block._form.members[0]
    return getattr(block, "_reduction", None)
