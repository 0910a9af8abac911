"""The ready-made classifier."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from pyquagga._readers.lines import Source, Warn, composed
from pyquagga._readers.rows import Row, read_labelled, read_unlabelled
from pyquagga._readers.words import split_words
from pyquagga.network import Network
from pyquagga.network._running.passes import Metrics
from pyquagga.text._arguments import strings
from pyquagga.text._labelling.dataset import Example
from pyquagga.text._labelling.labeller import Labeller, Prediction
from pyquagga.text._labelling.lexicon import Lexicon
from pyquagga.text._labelling.networks import Classifying
from pyquagga.text._labelling.texts import Texts
from pyquagga.text._settings import Kind, Reading, Settings


class Classifier(Labeller):
    """Gives a text one of its `labels`."""

    _job = "classifier"
    _default_reading = Reading("word", 50_000)
    _recipe = Settings(
        hidden=64, layers=1, embed=64, batch=64, length=1024, dropout=0.5, lr=1e-2, steps=20_000
    )
    _epochs, _enough_steps = 3, 300
    _nouns = ("texts", "labels")

    _has_warned = False

    def predict(self, texts: Iterable[str]) -> list[Prediction]:
        """A prediction for each text, in order. A blank text has None for its label and confidence."""
        return list(self._predict(strings("texts", texts)))

    def encode(self, texts: Iterable[str]) -> dict[str, Any]:
        """The inputs of the exported model for a batch."""
        kind, length = self._run.reading.tokens, self._run.settings.length
        return self._padded([_split(text, kind)[:length] for text in strings("texts", texts)])

    def _predict(self, texts: Sequence[str]) -> Iterator[Prediction]:
        labelled = self._label(_split(text, self._run.reading.tokens) for text in texts)
        for text, (labels, confidences) in zip(texts, labelled, strict=True):
            yield Prediction(text, labels[0], confidences[0]) if labels else Prediction(text, None, None)

    def _read_unlabelled(self, path: Source, reading: Reading, warn: Warn) -> list[Row]:
        return read_unlabelled(
            path, warn, format=reading.format, text_column=reading.text_column, known_labels=self.labels
        )

    @classmethod
    def _read_examples(
        cls, path: Source, reading: Reading, warn: Warn, known: Lexicon | None
    ) -> Iterator[Example]:
        columns = {"text_column": reading.text_column, "label_column": reading.label_column}
        labels = () if known is None else known.labels
        rows = read_labelled(
            path, warn, format=reading.format, encoding=reading.encoding, known_labels=labels, **columns
        )
        return (Example(_split(row.text, reading.tokens) or [" "], [row.label]) for row in rows)

    def _schema(self) -> tuple[type[Network], dict[str, Any]]:
        return Classifying, self._options()

    @classmethod
    def _count_pieces(cls, texts: Texts, length: int) -> NDArray[Any]:
        return texts.lengths.clip(max=1)

    def _pieces(self, texts: Texts) -> Texts:
        length = self._run.settings.length
        if texts.lengths.max() > length and not self._has_warned:
            self._has_warned = True
            self._warn(f"the model reads only the first {length:,} tokens of a text, and some have more")
        return super()._pieces(texts)

    def _agreement(self, gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> Metrics:
        """The mean of each label's F1, over those that are true or predicted of some text."""
        uses = Counter(labels[0] for labels in (*gold, *predicted))
        hits = Counter(a[0] for a, b in zip(gold, predicted, strict=True) if a == b)
        return {"macro_f1": sum(2 * hits[label] / count for label, count in uses.items()) / len(uses)}


def _split(text: str, kind: Kind) -> list[str]:
    if kind == "word":
        return split_words(composed(text))
    text = " ".join(composed(text).split())
    return list(text if kind == "char" else text.encode(errors="replace").decode("latin-1"))
