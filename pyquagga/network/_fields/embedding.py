"""The field that looks up a vector for each id."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

import numpy as np

from pyquagga.blocks._layers.bag import BagBlock, WordDropoutBagBlock
from pyquagga.network._core.builder import Builder, Init, Value, normal
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._core.node import Node
from pyquagga.network._onnx.builder import OnnxBuilder


class EmbeddingNode(Node):
    """An Embedding of one network."""

    def load_vectors(self, path: str | Path, words: Sequence[str], encoding: str | None = None) -> int:
        """Take vectors from a word2vec or GloVe text file, and return how many of `words` it has.

        Args:
            path: The file. Its vectors must be as wide as the embedding.
            words: The word of each id, in order. Those that the file lacks keep their vectors.
            encoding: The file's encoding, if it is not UTF-8.
        """
        from pyquagga._readers.vectors import read_vectors

        W, state = self.parameters["W"], self._scope.state
        if isinstance(words, (str, Mapping, Set)) or len(words) != W.shape[0]:
            raise ValueError(f"{self.name} needs a list of the words of its {W.shape[0]} ids, in that order")
        vectors = read_vectors(Path(path), words, warnings.warn, encoding=encoding)
        if vectors.width != W.shape[1]:
            raise ValueError(f"{self.name} has a width of {W.shape[1]}, but {path} has {vectors.width}")
        with state.lock:
            table = W.to_host()
            for number, word in enumerate(words):
                table[number] = vectors.found.get(word, table[number])
            W.assign_npa(state.context, table)
        return len(vectors.found)


class Embedding(Field):
    """A learnt vector for each id, from the table `W` of shape (ids, width). Those of one step add up.

    On an instance it has `load_vectors`, which reads pretrained vectors.

    Args:
        ids: Tokens, which give a sequence, or a Label, which gives one vector for each example.
        width: The length of each vector.
        init: W at first: a number, an array, or a function of (rng, shape). By default standard normal.
        tied: Another Embedding, whose table it uses.
        frozen: Whether training leaves its parameters as they are.
        word_dropout: In training, the probability that an id's vector is zeros wherever a batch has it. The
            others are divided by ``1 - word_dropout``. A field that is tied to this one sees the whole table.
    """

    _node_class = EmbeddingNode

    def __init__(
        self,
        ids: Field,
        width: int | Deferred,
        *,
        init: Init | Deferred | None = None,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
        word_dropout: float | Deferred = 0.0,
    ) -> None:
        super().__init__(ids, tied=tied, frozen=frozen)
        self._width, self._init, self._word_dropout = width, init, word_dropout

    def build(self, builder: Builder) -> Value:
        ids = builder.ids(self._inputs[0])
        shape = (ids.classes or 0, builder.size("width", self._width))
        W = builder.parameter("W", shape, builder._init_or(self._init, normal(1.0)))
        if (rate := builder._probability("word_dropout", self._word_dropout)) and builder.training:
            return ids.with_output(
                builder.add(WordDropoutBagBlock(W, ids.output, rate, builder.seed())).output
            )
        return ids.with_output(builder.add(BagBlock(W, ids.output)).output)

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        ids, value = onnx.tensor(self._inputs[0]), onnx.value(self._inputs[0])
        # Gather would count a negative id from the table's end, so it is moved to where Gather refuses it.
        is_negative = onnx.op("Less", ids, onnx.constant(0, np.int64))
        ids = onnx.op("Where", is_negative, onnx.constant(value.classes or 0, np.int64), ids)
        rows = onnx.op("Gather", onnx.parameter("W"), ids)
        return onnx.op("ReduceSum", rows, onnx.constant([-2], np.int64), keepdims=0)
