"""The ready-made classifier."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pyquagga._readers.lines import Warn, composed
from pyquagga._readers.rows import read_labelled
from pyquagga._readers.words import split_words
from pyquagga.network import Network
from pyquagga.network._passes import Metrics
from pyquagga.text._labelling.dataset import Example
from pyquagga.text._labelling.labeller import Labeller, Prediction
from pyquagga.text._labelling.lexicon import Lexicon
from pyquagga.text._labelling.networks import Classifying
from pyquagga.text._settings import Kind, Reading, Settings


class Classifier(Labeller):
    """Gives a text one of its `labels`."""

    _job = "classifier"
    _default_reading = Reading("word", 50_000)
    _own_flags = ("format", "text_column", "label_column")
    _recipe = Settings(
        hidden=128, layers=1, embed=128, batch=32, length=1024, dropout=0.5, lr=3e-3, steps=20_000
    )
    _epochs = 6
    _nouns = ("texts", "labels")

    _has_warned = False

    def predict(self, texts: Iterable[str]) -> list[Prediction]:
        """A prediction for each text, in order. A blank text has None for its label and confidence."""
        texts = self._listed(texts)
        labelled = self._label([_split(text, self._run.reading.tokens) for text in texts])
        return [
            Prediction(text, *(each[0] if each else None for each in result))  # type: ignore[arg-type]
            for text, result in zip(texts, labelled, strict=True)
        ]

    def encode(self, texts: Iterable[str]) -> dict[str, Any]:
        """The inputs of the exported model for a batch."""
        run = self._run
        return self._padded(
            [_split(text, run.reading.tokens)[: run.settings.length] for text in self._listed(texts)]
        )

    def _listed(self, texts: Iterable[str]) -> list[str]:
        listed = [None] if isinstance(texts, str) else list(texts)
        if not all(isinstance(text, str) for text in listed):
            raise TypeError("a classifier takes a list of strings; put a single one in brackets")
        return [text or "" for text in listed]

    @classmethod
    def _read_examples(cls, path: Path, reading: Reading, warn: Warn, known: Lexicon | None) -> list[Example]:
        columns = {"text_column": reading.text_column, "label_column": reading.label_column}
        labels = () if known is None else known.labels
        rows = read_labelled(
            path, warn, format=reading.format, encoding=reading.encoding, known_labels=labels, **columns
        )
        return [Example(_split(row.text, reading.tokens) or [" "], [row.label]) for row in rows]

    def _schema(self) -> tuple[type[Network], dict[str, Any]]:
        return Classifying, self._options()

    def _pieces(self, example: Example) -> list[Example]:
        length = self._run.settings.length
        if len(example.tokens) > length and not self._has_warned:
            self._has_warned = True
            self._warn(f"the model reads only the first {length:,} tokens of a text, and some have more")
        return [Example(example.tokens[:length], example.labels)] if example.tokens else []

    def _targets(self, labels: Sequence[str]) -> int:
        return self._vocabulary.label_ids[labels[0]]

    def _agreement(self, gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> Metrics:
        """The mean of each label's F1, over those that are true or predicted of some text."""
        uses = Counter(labels[0] for labels in (*gold, *predicted))
        hits = Counter(a[0] for a, b in zip(gold, predicted, strict=True) if a == b)
        return {"macro_f1": sum(2 * hits[label] / count for label, count in uses.items()) / len(uses)}


def _split(text: str, kind: Kind) -> list[str]:
    text = " ".join(composed(text).split())
    if kind == "word":
        return split_words(text)
    return list(text if kind == "char" else text.encode(errors="replace").decode("latin-1"))
