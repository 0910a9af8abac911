"""A network's training graph for one rank's share of each batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pyquagga import _ranks
from pyquagga.blocks import SequencerBlock
from pyquagga.blocks._block import Block
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.network._apply import Parameter
from pyquagga.network._builder import Builder, Value
from pyquagga.network._data import Batch
from pyquagga.network._field import FieldError
from pyquagga.network._graph import Graph, Target
from pyquagga.network._losses import Loss
from pyquagga.network._node import Node
from pyquagga.network._passes import total_and_count
from pyquagga.parallel._model import ParallelModel, Scalar

if TYPE_CHECKING:
    from pyquagga.network._network import Network


class SharedGraph(Graph):
    """It is sized for, and fed, the joined batch, and keeps its rank's rows of that.

    A rank's gradient weighs its share of what the loss is a mean over. Several losses may each have
    another share, as of tokens and of rows. Then the rank weighs its rows, and each loss makes up the
    difference by a factor on the gradients that it passes back.
    """

    def __init__(self, network: Network, losses: list[Target], rows: int, length: int, **kind: Any) -> None:
        self._ranks, self._losses = _ranks.current(), [node for node, _ in losses]
        self._factors: dict[Node, Scalar] = {}
        self._building: list[Node] = []
        self.own_rows, self.has_rows = self._ranks.rows_to_run(rows)  # of the latest batch
        self._batch = Batch({})
        super().__init__(network, losses, self.row_count, length, **kind)
        for node in self._losses:
            if _reduction(self.value(node).output) == "sum":
                raise FieldError(
                    f"{type(network).__name__}.{node.name}: ranks average their losses, so give it "
                    "reduction='mean' or 'batchmean', not 'sum'"
                )
        self.model = _NetworkModel(network, self.blocks, self._weight)

    @property
    def row_count(self) -> int:
        return len(range(self.own_rows.start, self.own_rows.stop))

    def feed(self, batch: Batch) -> None:
        axes = {name: int(self.network._inputs.forms[name].is_sequence) for name in batch.arrays}
        name = next(iter(axes))
        rows, self.has_rows = self._ranks.rows_to_run(batch.arrays[name].shape[axes[name]])
        self.own_rows = rows
        self._batch = Batch(
            {name: array[:, rows] if axes[name] else array[rows] for name, array in batch.arrays.items()},
            {name: mask[:, rows] for name, mask in batch.masks.items()},
        )
        super().feed(self._batch)

    def value(self, node: Node, role: str = "") -> Value:
        value = super().value(node, role)
        user = self._building[-1] if self._building else None
        if user is None or not self._needs_factor(user):
            return value
        return Value(self._scaled(user, value.output), value.timeline, value.classes)

    def _build(self, node: Node, role: str) -> Value:
        parameters = node.parameters
        if self._needs_factor(node):
            node.parameters = {name: self._scaled(node, each) for name, each in parameters.items()}
        self._building.append(node)
        try:
            return super()._build(node, role)
        finally:
            self._building.pop()
            node.parameters = parameters

    def _needs_factor(self, node: Node) -> bool:
        return len(self._losses) > 1 and node in self._losses

    def _scaled(self, loss: Node, x: Any) -> Any:
        if not (isinstance(x, Connector) and x.bpropagable):
            return x
        if loss not in self._factors:
            self._factors[loss] = Scalar(x._matrix)
        self.blocks.append(block := _ScaleGradient(x, self._factors[loss].matrix))
        return block.output

    def _weight(self) -> float:
        counts = [self._count(node) if self.has_rows else 0.0 for node in self._losses]
        if len(counts) == 1:
            return counts[0]
        rows = self.row_count * self.has_rows
        all_rows, *totals = np.sum(self._ranks.gather("weighing the losses", [rows, *counts]), 0)
        for node, count, total in zip(self._losses, counts, totals, strict=True):
            if node in self._factors:
                self._factors[node].set(float(count / total * all_rows / rows) if count else 0.0)
        return rows

    def _count(self, node: Node) -> float:
        """What the loss divides its gradient by."""
        rows, block = self.row_count, self.value(node).output
        if isinstance(node._field, Loss):
            timeline = Builder(self, node).value(node._field._inputs[0]).timeline
            if timeline is None:
                return rows
            mask = self._batch.masks.get(self.network._inputs.timeline(timeline))
            return rows * len(self._batch.arrays[timeline]) if mask is None else int(np.count_nonzero(mask))
        if _reduction(block) == "batchmean":
            return rows
        # Only the block knows what it has counted, and asking costs the host its lead over the device.
        block.calculate_loss(self.context)
        self.context.synchronize()
        return total_and_count(block, rows)[1]


class _NetworkModel(ParallelModel):
    def __init__(self, network: Network, blocks: list[Any], count: Any) -> None:
        self._network = network
        super().__init__(blocks, count)

    def _statistics(self) -> Iterator[Matrix]:
        """A frozen Parameter is there to hold them, whatever its shape."""
        yield from super()._statistics()
        for node in self._network._scope.walk():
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
