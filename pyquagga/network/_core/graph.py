"""A network as ordinary blocks, for batches up to a certain size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pyquagga._base import dtypes, settings
from pyquagga.blocks._core.block import call_each
from pyquagga.blocks._core.collecting import collecting
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.model import Model
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.data import Batch, Form
from pyquagga.network._core.field import FieldError
from pyquagga.network._core.node import Node

if TYPE_CHECKING:
    from pyquagga.network._network import Network

# A node, and which of its field's methods builds what is wanted of it: `_build`, or `_build_<role>`.
Target = tuple[Node, str]


class Graph:
    """The blocks that compute `targets`, on the network's own parameters.

    In a `stream`, recurrent states are carried from batch to batch. Unless `masked`, there is no padding.
    """

    def __init__(
        self,
        network: Network,
        targets: Iterable[Target],
        rows: int,
        length: int,
        *,
        training: bool = False,
        seed: int = 0,
        stream: bool = False,
        masked: bool = True,
    ) -> None:
        self.network, self.rows, self.length = network, rows, length
        self.training, self.seed, self.stream, self._masked = training, seed, stream, masked
        self.blocks: list[Any] = [network._store.container] if training else []
        self.inputs: dict[str, Connector] = {}
        self._rows = ShapeElement(rows)
        self._steps: dict[str, ShapeElement] = {}  # by timeline
        self._masks: dict[str, Connector] = {}
        self._values: dict[Target, Value | None] = {}
        with settings.using(**network._settings), collecting():
            self.context = Context.default(network._device_id)
            self.results = [self.value(*target) for target in targets]
            self.model = Model(self.blocks)
        if not training:
            self.model.set_testing_mode()

    def value(self, node: Node, role: str = "") -> Value:
        if (node, role) in self._values:
            if (known := self._values[node, role]) is None:
                raise ValueError(f"it uses {node.name}, which depends on it")
            return known
        self._values[node, role] = None
        try:
            value = self._values[node, role] = self._build(node, role)
        except FieldError:
            raise
        except (ArithmeticError, AttributeError, NotImplementedError, TypeError, ValueError) as error:
            raise FieldError(f"{type(self.network).__name__}.{node.name}: {error}") from error
        return value

    def input(self, name: str, form: Form) -> Value:
        self.network._inputs.forms[name] = form
        steps = [self._steps_of(name)] if form.is_sequence else []
        self.inputs[name] = self._new(
            (*steps, self._rows, *form.shape), "int" if form.classes else self.network._settings["dtype"]
        )
        return Value(self.inputs[name], name if form.is_sequence else None, form.classes)

    def mask_of(self, value: Value, *, even_if_full: bool = False) -> Any:
        """The (T, B, 1) mask of a sequence, or None where nothing is padding."""
        if value.timeline is None or not (self._masked or even_if_full):
            return None
        timeline = self.network._inputs.timeline(value.timeline)
        if timeline not in self._masks:
            sizes = (self._steps_of(timeline), self._rows, 1)
            self._masks[timeline] = self._new(sizes, self.network._settings["dtype"])
            self._masks[timeline].fill(self.context, 1.0)
        return self._masks[timeline]

    def feed(self, batch: Batch) -> None:
        self._upload(self.inputs, batch.arrays)
        self._upload(self._masks, batch.masks)

    def reset_state(self) -> None:
        call_each(self.blocks, "reset_state")

    def _build(self, node: Node, role: str) -> Value:
        builder, field = Builder(self, node), node._field
        is_first = not role and "width" not in vars(node)
        if is_first:
            node._is_frozen |= bool(builder.setting(field._frozen))
            if field._tied is not None:
                node._home = builder.learn_about(field._tied)._home
        value: Value = getattr(field, f"_build_{role}" if role else "_build")(builder)
        if is_first:
            node.width, node._shape, node._is_sequence = value.width, value.shape, value.timeline is not None
        return value

    def _steps_of(self, name: str) -> ShapeElement:
        return self._steps.setdefault(self.network._inputs.timeline(name), ShapeElement(self.length))

    def _new(self, sizes: tuple[Any, ...], dtype: str) -> Connector:
        return Connector(Matrix._kind()._zeros(sizes, dtype, self.context.device_id))

    def _upload(self, connectors: Mapping[str, Connector], arrays: Mapping[str, Any]) -> None:
        for name, connector in connectors.items():
            if name in arrays:
                connector.assign_npa(self.context, np.asarray(arrays[name], dtypes.NUMPY[connector.dtype]))
                connector.fprop()
