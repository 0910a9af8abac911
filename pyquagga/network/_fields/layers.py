"""The fields that transform values. On a sequence, all but Pool work on each step."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from pyquagga import blocks
from pyquagga._base import settings
from pyquagga.blocks._layers.bag import BagBlock
from pyquagga.blocks._layers.nonlinearity import OPTIONS
from pyquagga.connector import Connector
from pyquagga.network._core.builder import Builder, Init, Value, normal, uniform
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._core.node import Node

_ACTIVATIONS = tuple(name for name in OPTIONS if name != "scale")
_POOLS: dict[str, Any] = {
    "max": blocks.SequentialMaxPoolingBlock,
    "mean": blocks.SequentialMeanPoolingBlock,
    "sum": blocks.SequentialSumPoolingBlock,
}


class Embedding(Field):
    """A learnt vector for each id, in the table `W`, standard normal at first. A step's ids add up."""

    def __init__(
        self,
        ids: Field,
        width: int | Deferred,
        *,
        init: Init | Deferred | None = None,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
    ) -> None:
        super().__init__(ids, tied=tied, frozen=frozen)
        self._width, self._init = width, init

    def _build(self, builder: Builder) -> Value:
        ids = builder.ids(self._inputs[0])
        shape = (ids.classes or 0, builder.size("width", self._width))
        W = builder.parameter("W", shape, normal(1.0), self._init)
        return ids.holding(builder.add(BagBlock(W, ids.output)).output)

    def _offer_load_vectors(
        self, node: Node, path: str | Path, words: Sequence[str], encoding: str | None = None
    ) -> int:
        """Take the vectors of `words`, listed by id, from a word2vec or GloVe text file.

        Return how many of them it has. The others keep their vectors.
        """
        from pyquagga._readers.vectors import read_vectors

        W = node.parameters["W"]
        if isinstance(words, (str, Mapping, Set)) or len(words) != W.shape[0]:
            raise ValueError(f"{node.name} needs a list of the words of its {W.shape[0]} ids, in that order")
        vectors = read_vectors(Path(path), words, warnings.warn, encoding=encoding)
        if vectors.width != W.shape[1]:
            raise ValueError(f"{node.name} has a width of {W.shape[1]}, but {path} has {vectors.width}")
        table = W.to_host()
        for number, word in enumerate(words):
            table[number] = vectors.found.get(word, table[number])
        W.assign_npa(node._scope.network._context, table)
        return len(vectors.found)


class Dense(Field):
    """``activation(x @ W + b)``, where `activation` is None, or 'relu' or another nonlinearity.

    Both start within ±1/√(x's width), unless `init` gives W. Tied to an Embedding, it uses that table's
    transpose as W, and keeps a bias of its own.
    """

    def __init__(
        self,
        x: Field,
        width: int | Deferred,
        activation: str | Deferred | None = None,
        *,
        bias: bool | Deferred = True,
        init: Init | Deferred | None = None,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
    ) -> None:
        super().__init__(x, tied=tied, frozen=frozen)
        self._width, self._activation, self._bias, self._init = width, activation, bias, init

    def _build(self, builder: Builder) -> Value:
        x, width = builder.floats(self._inputs[0]), builder.size("width", self._width)
        default, transposes = uniform(x.width**-0.5), self._transposes(builder)
        if transposes:
            W = _transposed(builder.parameter("W", (width, x.width), default))
        else:
            W = builder.parameter("W", (x.width, width), default, self._init)
        b = (
            builder.parameter("b", (1, width), default, shared=not transposes)
            if builder.setting(self._bias)
            else None
        )
        y = builder.add(blocks.DotBlock(W, b, x.output, builder.device_id)).output
        if (activation := builder.setting(self._activation)) is not None:
            settings.one_of("activation", activation, _ACTIVATIONS)
            y = builder.add(blocks.NonlinearityBlock(y, activation, builder.device_id)).output
        return x.holding(y)

    def _transposes(self, builder: Builder) -> bool:
        if self._tied is None:
            return False
        home = builder.learn_about(self._tied)._home
        return isinstance(builder.graph.network._node(home)._field, Embedding)


def _transposed(table: Connector) -> Connector:
    """The same memory, and the same gradient, seen the other way round."""
    device = table.device_id
    view = Connector(table._matrix._transposed(), device if table.bpropagable else None)
    if table.bpropagable:
        view._gradients[device] = table.register_usage(device, device)[1]._transposed()
    return view


class Dropout(Field):
    """In training, zeroes each element with the probability `rate` and scales the rest up to match."""

    def __init__(self, x: Field, rate: float | Deferred) -> None:
        super().__init__(x)
        self._rate = rate

    def _build(self, builder: Builder) -> Value:
        x = builder.arrays(self._inputs[0])
        return x.holding(drop(builder, x.output, builder.chance("rate", self._rate)))


def drop(builder: Builder, x: Connector, rate: float, label: object = "") -> Connector:
    if not (rate and builder.graph.training):
        return x
    return builder.add(
        blocks.DropoutBlock(rate, x, builder.seed(label), builder.device_id, inverted=True)
    ).output


class Concat(Field):
    """Its inputs side by side."""

    def __init__(self, *inputs: Field) -> None:
        super().__init__(*inputs)

    def _build(self, builder: Builder) -> Value:
        parts = [builder.floats(each) for each in self._inputs]
        builder.align(*self._inputs)
        stack = blocks.HorizontalStackBlock(*(part.output for part in parts), device_id=builder.device_id)
        return parts[0].holding(builder.add(stack).output)


class Flatten(Field):
    """One vector of all the numbers of an example, in row-major order."""

    def __init__(self, x: Field) -> None:
        super().__init__(x)

    def _build(self, builder: Builder) -> Value:
        x = builder.arrays(self._inputs[0])
        shape = (*x.output._matrix._sizes[: x.output.ndim - len(x.shape)], math.prod(x.shape))
        return x.holding(
            builder.add(blocks.ReshapeBlock(x.output, shape, device_id=builder.device_id)).output
        )


class Pool(Field):
    """One vector for a sequence: the 'max', 'mean', 'sum' or 'last' of its steps, or their 'attention'.

    Padding counts for nothing, and an empty sequence gives zeros. Attention learns the column `u`.
    """

    def __init__(
        self,
        x: Field,
        how: str | Deferred = "max",
        *,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
    ) -> None:
        super().__init__(x, tied=tied, frozen=frozen)
        self._how = how

    def _build(self, builder: Builder) -> Value:
        builder.floats(self._inputs[0])
        x = builder.sequence(self._inputs[0])
        how = settings.one_of("how", builder.setting(self._how), (*_POOLS, "last", "attention"))
        mask = builder.graph.mask_of(x)
        block: Any
        if how == "attention":
            u = builder.parameter("u", (x.width, 1), uniform(x.width**-0.5))
            block = blocks.AttentionBlock(x.output, u, mask, builder.device_id)
        elif how == "last":
            block = blocks.LastSelectorBlock(x.output, mask=mask)
        else:
            block = _POOLS[how](x.output, builder.device_id, mask=mask)
        return Value(builder.add(block).output)
