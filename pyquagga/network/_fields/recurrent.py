"""Stacks of recurrent layers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from pyquagga import blocks
from pyquagga.connector import Connector
from pyquagga.network._core.builder import Builder, Value, uniform
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._core.node import Node
from pyquagga.network._fields import pytorch
from pyquagga.network._fields.layers import drop
from pyquagga.utils import List


class Recurrent(Field):
    """`layers` of `width` units that start from zeros, each followed by `dropout`.

    If `bidirectional`, each layer also runs backward, and gives both directions side by side. Layer 0 has
    the parameters ``0.W``, ``0.R`` and ``0.b``, and backward ``0.reverse.W`` and so on.
    """

    _block: ClassVar[Any]

    def __init__(
        self,
        x: Field,
        width: int | Deferred,
        *,
        layers: int | Deferred = 1,
        bidirectional: bool | Deferred = False,
        dropout: float | Deferred = 0.0,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
    ) -> None:
        super().__init__(x, tied=tied, frozen=frozen)
        self._width, self._layers, self._bidirectional, self._dropout = width, layers, bidirectional, dropout

    def _build(self, builder: Builder) -> Value:
        builder.floats(self._inputs[0])
        x = builder.sequence(self._inputs[0])
        rate, h = builder.chance("dropout", self._dropout), x.output
        for layer, prefixes in enumerate(self._prefixes(builder)):
            # Padding comes after a sequence's end, so only the backward direction meets it first.
            masks = [None, builder.graph.mask_of(x) if prefixes[1:] else None]
            h, *backward = (self._run(builder, *each, h) for each in zip(prefixes, masks, strict=False))
            if backward:
                h = builder.add(blocks.HorizontalStackBlock(h, *backward, device_id=builder.device_id)).output
            h = drop(builder, h, rate, layer)
        return x.holding(h)

    def _prefixes(self, builder: Builder) -> Iterator[list[str]]:
        """For each layer, how its directions' parameters are named."""
        for layer in range(builder.size("layers", self._layers)):
            yield [f"{layer}.", f"{layer}.reverse."][: 1 + bool(builder.setting(self._bidirectional))]

    def _run(self, builder: Builder, prefix: str, mask: Connector | None, x: Connector) -> Connector:
        cell, width = self._block._cell, builder.size("width", self._width)
        rows = {"W": x.shape[-1], "R": width, "b": 1} | ({"recurrent_bias": 1} if cell.name == "gru" else {})
        init = uniform(width**-0.5)
        W, R, b, *more = (
            builder.parameter(prefix + name, (n, cell.gates * width), init) for name, n in rows.items()
        )
        layer = blocks.SequencerBlock(
            self._block,
            [W, R, b, None],
            [List._of_steps(x), None if mask is None else List._of_steps(mask)],
            ["h"],
            cell.states,
            reverse="reverse" in prefix,
            device_id=builder.device_id,
            carry_state=builder.graph.stream,
            **dict(zip(["recurrent_bias"], more, strict=False)),
        )
        h: Connector = builder.add(layer).h._whole
        return h

    def _offer_to_pytorch(self, node: Node, prefix: str = "") -> dict[str, Any]:
        """The weights as numpy arrays, under `prefix` and the names in PyTorch's state dict."""
        return pytorch.to_state_dict(node, self._block._cell, prefix)

    def _offer_load_pytorch(self, node: Node, state_dict: Mapping[str, Any], prefix: str = "") -> None:
        """Take the weights from the entries that start with `prefix`. On any mismatch nothing changes."""
        pytorch.load_state_dict(node, self._block._cell, state_dict, prefix)


class Lstm(Recurrent):
    __doc__ = Recurrent.__doc__
    _block = blocks.LstmBlock


class Gru(Recurrent):
    __doc__ = Recurrent.__doc__
    _block = blocks.GruBlock


class Rnn(Recurrent):
    __doc__ = Recurrent.__doc__
    _block = blocks.RnnBlock
