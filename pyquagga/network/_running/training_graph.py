"""A graph for training, which knows what each loss is a mean over, and can weigh each loss's gradient."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from pyquagga.blocks import SequencerBlock
from pyquagga.blocks._core.block import Block
from pyquagga.connector import Connector
from pyquagga.learning._scalar import Scalar
from pyquagga.matrix import Matrix
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.data import Batch
from pyquagga.network._core.graph import Graph
from pyquagga.network._core.node import Node
from pyquagga.network._core.state import NetworkState
from pyquagga.network._fields.inputs import DataField
from pyquagga.network._fields.losses import Loss
from pyquagga.network._running.passes import total_and_count

Factors = dict[Node, Scalar]  # by loss
Totals = list[tuple[float, float]]  # For each loss, a total and the count that it is to be divided by.


def new_factors(state: NetworkState) -> Factors:
    beside = next(iter(state.store.container.trainable_parameters.values()))._matrix
    return {node: Scalar(beside) for node in state.losses}


class TrainingGraph(Graph):
    """Of all the losses. Each multiplies the gradients that it passes back by its entries in `factors`."""

    def __init__(
        self, state: NetworkState, rows: int, length: int, *factors: Mapping[Node, Scalar], **kind: Any
    ) -> None:
        self.losses, self._factors = state.require_losses(), factors
        self.batch = Batch({})  # the last that was fed
        self._building: list[Node] = []
        self._follow_the_data: set[Node] = set()  # unlike a penalty on weights
        super().__init__(state, [(node, "") for node in self.losses], rows, length, training=True, **kind)

    @property
    def counted_rows(self) -> int:
        return self.state.inputs.rows(self.batch)

    def feed(self, batch: Batch) -> None:
        self.batch = batch
        super().feed(batch)

    def value(self, node: Node, role: str = "") -> Value:
        value = super().value(node, role)
        if isinstance(node._field, DataField) or node in self._follow_the_data:
            self._follow_the_data.update(self._building)
        if self._building and self._is_weighed(user := self._building[-1]):
            return replace(value, output=self._scaled(user, value.output))
        return value

    def calculate_losses(self) -> None:
        for loss in self.results:
            loss.output.calculate_loss(self.context)

    def totals_and_counts(self, rows: int) -> Totals:
        """For each loss, once it is calculated for so many rows. A sum counts 0, so that parts add up."""
        found = []
        for node, result in zip(self.losses, self.results, strict=True):
            total, count = total_and_count(result.output, rows) if rows else (0, 0)
            found.append((total, 0 if self.is_sum(node) else count))
        return found

    def count(self, node: Node) -> float:
        """What the loss divides its gradient by, after a forward pass."""
        rows, block = self.counted_rows, self.value(node).output
        if not rows:
            return 0
        builder = Builder(self, node)
        if isinstance(node._field, Loss) and node._field._divides_by_rows(builder, self.batch.arrays):
            timeline = builder.value(node._field._inputs[0]).timeline
            return rows if timeline is None else int(self.state.inputs.mask(self.batch, timeline).sum())
        if _reduction(block) in ("batchmean", "sum"):
            return rows
        # Only the block knows what it has counted, and asking costs the host its lead over the device.
        block.calculate_loss(self.context)
        self.context.synchronize()
        return total_and_count(block, rows)[1] if isinstance(block.loss, Real) else rows

    def count_into(self, node: Node, result: Matrix) -> None:
        """Give the whole batch's `count` to a matrix of one number. A built-in block has it on the device."""
        block = self.value(node).output
        while isinstance(block, SequencerBlock) and len(block._form.members) == 1:
            block = block._form.members[0]
        totals = getattr(block, "_totals", None) if isinstance(block, Block) else None
        if totals is None or _reduction(block) in ("batchmean", "sum"):
            result.fill(self.context, self.count(node))
        else:
            block.calculate_loss(self.context)
            result._sum_of(self.context, totals[..., 1:])

    def is_sum(self, node: Node) -> bool:
        return node in self._follow_the_data and _reduction(self.value(node).output) == "sum"

    def _build(self, node: Node, role: str) -> Value:
        parameters = node.parameters
        if self._is_weighed(node):
            node._parameters = {name: self._scaled(node, each) for name, each in parameters.items()}
        self._building.append(node)
        try:
            return super()._build(node, role)
        finally:
            self._building.pop()
            node._parameters = parameters

    def _is_weighed(self, node: Node) -> bool:
        return any(node in factors for factors in self._factors)

    def _scaled(self, loss: Node, x: Any) -> Any:
        for factors in self._factors:
            if loss in factors and isinstance(x, Connector) and x.bpropagable:
                self.blocks.append(block := _ScaleGradient(x, factors[loss].matrix))
                x = block.output
        return x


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
