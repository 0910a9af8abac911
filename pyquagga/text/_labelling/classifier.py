"""The ready-made classifier."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from pyquagga._readers.columns import Parsed, Request
from pyquagga._readers.files import name_of
from pyquagga._readers.lines import Warn, composed, quoted
from pyquagga._readers.rows import read_labelled, read_unlabelled
from pyquagga.network import Network
from pyquagga.network._running.passes import Metrics
from pyquagga.text._arguments import strings
from pyquagga.text._flags import Flag, Flags
from pyquagga.text._labelling.dataset import Dataset, Example
from pyquagga.text._labelling.labeller import Labeller
from pyquagga.text._labelling.networks import Classifying
from pyquagga.text._labelling.predictions import ClassifiedText, Prediction
from pyquagga.text._labelling.scores import Tally
from pyquagga.text._labelling.settings import ClassifierReading, ColumnReading, UnlabelledReading
from pyquagga.text._labelling.texts import Texts
from pyquagga.text._labelling.words import Splitter
from pyquagga.text._model import File
from pyquagga.text._scripts import warn_if_unspaced
from pyquagga.text._settings import Kind, Settings

_SAMPLED_TEXTS = 100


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
        length = self._run.settings.length
        return self._padded([self._split(text)[:length] for text in strings("texts", texts)])

    @cached_property
    def _split(self) -> Callable[[str], list[str]]:
        return _tokenizer(self._run.reading.tokens, self._vocabulary.word_rules)

    def _predict_file(self, path: Path, flags: Flags) -> Iterator[ClassifiedText]:
        rows = read_unlabelled(path, self._request(flags), self._warn)
        return self._classify((row.line, row.text) for row in rows)

    def _classify(self, lines: Iterable[tuple[int, str]]) -> Iterator[ClassifiedText]:
        examples = ((self._split(text), line, text) for line, text in lines)
        for (_, line, text), labels, confidences in self._label(examples, itemgetter(0)):
            prediction = (
                Prediction(text, labels[0], confidences[0]) if labels else Prediction(text, None, None)
            )
            yield ClassifiedText(line, prediction)

    @classmethod
    def _read(
        cls, file: File, reading: ColumnReading, warn: Warn, known: Any = None, *, extend: bool = True
    ) -> Dataset:
        data = super()._read(file, reading, warn, known, extend=extend)
        if reading.tokens == "word":
            texts = list(data.train.tokens[:_SAMPLED_TEXTS])
            warn_if_unspaced(name_of(Path(file)), map(" ".join, texts), len(texts), warn)
        return data

    @classmethod
    def _read_examples(
        cls, path: Path, request: Request, tokens: Kind, word_rules: int, warn: Warn
    ) -> Parsed[Example]:
        rows, split = read_labelled(path, request, warn), _tokenizer(tokens, word_rules)
        return Parsed(rows.choice, (Example(split(row.text) or [" "], [row.label]) for row in rows))

    @classmethod
    def _shown(cls, example: Example, tokens: Kind) -> str:
        text = (" " if tokens == "word" else "").join(example.tokens)
        if tokens == "byte":
            text = text.encode("latin-1").decode(errors="replace")
        return f"{quoted(text)}, labelled {quoted(example.labels[0])}"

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


def _tokenizer(kind: Kind, word_rules: int) -> Callable[[str], list[str]]:
    """Its words do not depend on the vocabulary, which is made of them."""
    split_words = Splitter(word_rules)

    def split(text: str) -> list[str]:
        if kind == "word":
            return split_words(composed(text))
        text = " ".join(composed(text).split())
        return list(text if kind == "char" else text.encode(errors="replace").decode("latin-1"))

    return split
