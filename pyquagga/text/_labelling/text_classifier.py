"""What the classifiers share, whether a text has one label or any number."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

from numpy.typing import NDArray

from pyquagga._readers.columns import Parsed, Request
from pyquagga._readers.files import name_of
from pyquagga._readers.label_sets import read_label_sets
from pyquagga._readers.lines import Warn, composed, quoted
from pyquagga._readers.rows import read_labelled
from pyquagga.network._running.passes import Metrics
from pyquagga.text._arguments import strings
from pyquagga.text._flags import Flag, Flags
from pyquagga.text._labelling import class_weights
from pyquagga.text._labelling.dataset import Dataset, Example
from pyquagga.text._labelling.labeller import Labeller
from pyquagga.text._labelling.scores import Tally
from pyquagga.text._labelling.settings import (
    THRESHOLD_FLAG,
    ClassifierReading,
    ClassifierSettings,
    ColumnReading,
    UnlabelledReading,
)
from pyquagga.text._labelling.texts import Texts
from pyquagga.text._labelling.words import Splitter
from pyquagga.text._model import File
from pyquagga.text._scripts import warn_if_unspaced
from pyquagga.text._settings import Kind, Settings
from pyquagga.text._tokens import split_plainly

_SAMPLED_TEXTS = 100


class TextClassifier(Labeller):
    _noun = "classifier"
    _training_file = "CSV, TSV, JSON Lines, or lines that start with their label"
    _settings_class = ClassifierSettings
    _reading_class = ClassifierReading
    _commands: ClassVar[Mapping[str, Mapping[str, Flag]]] = {
        "predict": UnlabelledReading.prediction_flags() | {"threshold": THRESHOLD_FLAG},
        "eval": ClassifierReading.evaluation_flags() | {"threshold": THRESHOLD_FLAG},
    }
    _recipe = ClassifierSettings(
        hidden=64, layers=1, embed=64, batch=64, length=1024, dropout=0.5, lr=1e-2, steps=20_000
    )
    _epochs, _enough_steps = 3, 300
    _example_noun, _label_noun, _labelled_noun = "text", "label", "text"

    _has_warned = False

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
        split = _tokenizer(self._run.reading.tokens, self._vocabulary.word_rules)
        subwords = self._vocabulary.subwords
        return split if subwords is None else lambda text: subwords(split(text))

    @classmethod
    def _read(
        cls, file: File, reading: ColumnReading, warn: Warn, known: Any = None, *, extend: bool = True
    ) -> Dataset:
        data = super()._read(file, reading, warn, known, extend=extend)
        if reading.tokens == "word":
            texts = list(data.train.tokens[:_SAMPLED_TEXTS])
            warn_if_unspaced(name_of(Path(file)), map(" ".join, texts), len(texts), warn)
        if (
            _is_multi_label(data)
            and max(each.labels.lengths.max(initial=0) for each in (data.train, data.valid)) < 2
        ):
            warn(f"no text of {name_of(Path(file))} has several labels; check --label-separator")
        return data

    @classmethod
    def _read_examples(
        cls, path: Path, request: Request, tokens: Kind, word_rules: int, warn: Warn
    ) -> Parsed[Example]:
        split = _tokenizer(tokens, word_rules)
        if request.multi_label:
            sets = read_label_sets(path, request, warn)
            return Parsed(sets.choice, (Example(split(row.text) or [" "], row.labels or []) for row in sets))
        rows = read_labelled(path, request, warn)
        return Parsed(rows.choice, (Example(split(row.text) or [" "], [row.label]) for row in rows))

    @classmethod
    def _shown(cls, example: Example, tokens: Kind) -> str:
        text = (" " if tokens in ("word", "bpe") else "").join(example.tokens)
        if tokens == "byte":
            text = text.encode("latin-1").decode(errors="replace")
        return f"{quoted(text)}, labelled {', '.join(map(quoted, example.labels)) or 'with nothing'}"

    @classmethod
    def _apply_flags(cls, base: Settings, flags: Flags, data: Dataset, warn: Warn | None = None) -> Settings:
        settings = super()._apply_flags(base, flags, data, warn)
        assert isinstance(settings, ClassifierSettings)
        if isinstance(settings.class_weights, dict):
            class_weights.require_known(settings.class_weights, data.vocabulary.labels)
        elif settings.class_weights == class_weights.BALANCED:
            counts = data.train.labels.counts()
            weights = class_weights.balanced(counts, len(data.train), multi_label=_is_multi_label(data))
            return replace(settings, class_weights=weights or None)
        return settings

    def _class_weights(self) -> list[float] | None:
        """In the order of the labels."""
        weights = self._run.settings.class_weights
        return [weights.get(label, 1.0) for label in self.labels] if isinstance(weights, dict) else None

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"class_weights": self._class_weights()}

    def _monitor(self, tracked: set[str]) -> str:
        """Accuracy would choose the weights that most favour the common labels."""
        return "accuracy" if self._class_weights() is None else "macro_f1"

    @classmethod
    def _count_pieces(cls, texts: Texts, length: int) -> NDArray[Any]:
        return texts.lengths.clip(max=1)

    def _pieces(self, texts: Texts) -> Texts:
        length = self._run.settings.length
        if texts.lengths.max(initial=0) > length and not self._has_warned:
            self._has_warned = True
            self._warn(f"the model reads only the first {length:,} tokens of a text, and some have more")
        return super()._pieces(texts)

    def _own_scores(self, tally: Tally) -> Metrics:
        """The mean of each label's F1, over those that are true or predicted of some text."""
        scores = [counts.f1 for counts in tally.labels.by_label().values()]
        return {"macro_f1": sum(scores) / max(len(scores), 1)}


def _is_multi_label(data: Dataset) -> bool:
    return isinstance(data.reading, ClassifierReading) and bool(data.reading.multi_label)


def _tokenizer(kind: Kind, word_rules: int) -> Callable[[str], list[str]]:
    """Its words do not depend on the vocabulary, which is made of them. For subwords it gives words."""
    if kind != "word":
        return partial(split_plainly, kind)
    split_words = Splitter(word_rules)
    return lambda text: split_words(composed(text))
