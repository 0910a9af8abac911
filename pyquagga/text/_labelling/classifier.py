"""The ready-made classifier."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from pyquagga._readers.lines import Source, Warn, composed
from pyquagga._readers.rows import Row, read_labelled, read_unlabelled
from pyquagga._readers.words import split_words
from pyquagga.network import Network
from pyquagga.network._running.passes import Metrics
from pyquagga.text._arguments import strings
from pyquagga.text._flags import Flag, Flags
from pyquagga.text._labelling.columns import read_as_trained
from pyquagga.text._labelling.dataset import Example
from pyquagga.text._labelling.labeller import Labeller
from pyquagga.text._labelling.lexicon import Lexicon
from pyquagga.text._labelling.networks import Classifying
from pyquagga.text._labelling.predictions import ClassifiedText, Prediction
from pyquagga.text._labelling.scores import Tally
from pyquagga.text._labelling.settings import ClassifierReading, ColumnReading, UnlabelledReading
from pyquagga.text._labelling.texts import Texts
from pyquagga.text._settings import Kind, Settings


class Classifier(Labeller):
    """Gives a text one of its `labels`, such as a topic or a sentiment.

    Get one from ``train("classifier", ...)`` or `load`. Several threads may call its methods at once.
    """

    _noun = "classifier"
    _training_file = "CSV, TSV, JSON Lines, or lines that start with their label"
    _reading_class = ClassifierReading
    _commands: ClassVar[Mapping[str, Mapping[str, Flag]]] = {
        "predict": UnlabelledReading.prediction_flags(),
        "eval": ClassifierReading.evaluation_flags(),
    }
    _recipe = Settings(
        hidden=64, layers=1, embed=64, batch=64, length=1024, dropout=0.5, lr=1e-2, steps=20_000
    )
    _epochs, _enough_steps = 3, 300
    _example_noun, _label_noun, _labelled_noun = "text", "label", "text"

    _has_warned = False

    def predict(self, texts: Iterable[str]) -> list[Prediction]:
        """Label each of the `texts`, a list of strings.

        Returns:
            A `Prediction` for each, in order. A blank text has None for its label and confidence.
        """
        return [each.prediction for each in self._classify(enumerate(strings("texts", texts)))]

    def encode(self, texts: Iterable[str]) -> dict[str, Any]:
        """Turn B texts into the inputs of the model that `export_onnx` writes.

        Returns:
            `words`, int64 of shape (B, T), and `spelling`, int64 of shape (B, T, features of a word), both
            padded with zeros; and `lengths`, int32 of shape (B,).
        """
        kind, length = self._run.reading.tokens, self._run.settings.length
        return self._padded([_split(text, kind)[:length] for text in strings("texts", texts)])

    def _predict_file(self, path: Path, flags: Flags) -> Iterator[ClassifiedText]:
        trained = UnlabelledReading(**asdict(self._run.reading))
        rows = read_as_trained(self._read_unlabelled, path, trained, flags, self._warn, labelled=False)
        return self._classify((row.line, row.text) for row in rows)

    def _classify(self, lines: Iterable[tuple[int, str]]) -> Iterator[ClassifiedText]:
        examples = ((_split(text, self._run.reading.tokens), line, text) for line, text in lines)
        for (_, line, text), labels, confidences in self._label(examples, itemgetter(0)):
            prediction = (
                Prediction(text, labels[0], confidences[0]) if labels else Prediction(text, None, None)
            )
            yield ClassifiedText(line, prediction)

    def _read_unlabelled(self, path: Source, reading: ColumnReading, warn: Warn) -> list[Row]:
        return read_unlabelled(
            path, warn, format=reading.format, text_column=reading.text_column, known_labels=self.labels
        )

    @classmethod
    def _read_examples(
        cls, path: Source, reading: ColumnReading, warn: Warn, known: Lexicon | None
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
        if texts.lengths.max(initial=0) > length and not self._has_warned:
            self._has_warned = True
            self._warn(f"the model reads only the first {length:,} tokens of a text, and some have more")
        return super()._pieces(texts)

    def _count_labels(self, tokens: list[str]) -> int:
        return 1 if tokens else 0

    def _own_scores(self, tally: Tally) -> Metrics:
        """The mean of each label's F1, over those that are true or predicted of some text."""
        scores = [counts.f1 for counts in tally.labels.by_label().values()]
        return {"macro_f1": sum(scores) / max(len(scores), 1)}


def _split(text: str, kind: Kind) -> list[str]:
    if kind == "word":
        return split_words(composed(text))
    text = " ".join(composed(text).split())
    return list(text if kind == "char" else text.encode(errors="replace").decode("latin-1"))
