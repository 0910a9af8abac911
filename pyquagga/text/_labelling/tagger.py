"""The ready-made tagger."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import Source, Warn, composed
from pyquagga._readers.sentences import Sentence, read_tagged, read_untagged
from pyquagga._readers.words import split_words
from pyquagga.network import Network
from pyquagga.network._running.passes import Metrics
from pyquagga.text._arguments import listed, strings
from pyquagga.text._labelling.dataset import Example
from pyquagga.text._labelling.entities import is_entity_scheme, score_entities
from pyquagga.text._labelling.labeller import Labeller, Prediction
from pyquagga.text._labelling.lexicon import Lexicon
from pyquagga.text._labelling.networks import CrfTagging, Tagging
from pyquagga.text._labelling.texts import Texts
from pyquagga.text._settings import Reading, Settings

Sentences = Iterable[str | Sequence[str]]


class Tagger(Labeller):
    """Gives each word of a sentence one of its `labels`. A sentence is a list of words, or a string."""

    _job = "tagger"
    _default_reading = Reading("word", 50_000)
    _own_flags = ("crf",)
    _recipe = Settings(
        hidden=128, layers=2, embed=64, batch=64, length=1024, dropout=0.3, lr=6e-3, steps=20_000
    )
    _epochs, _enough_steps = 12, 2000
    _nouns = ("sentences", "tags")

    def predict(self, sentences: Sentences) -> list[list[Prediction]]:
        """For each sentence, in order, a prediction for each word."""
        return list(self._predict(self._split(sentences)))

    def encode(self, sentences: Sentences) -> dict[str, Any]:
        """The inputs of the exported model for a batch."""
        return self._padded(self._split(sentences))

    def _split(self, sentences: Sentences) -> list[list[str]]:
        return [
            split_words(composed(each), self._vocabulary)
            if isinstance(each, str)
            else list(map(composed, strings(f"sentences[{i}]", each)))
            for i, each in enumerate(listed("sentences", sentences))
        ]

    def _predict(self, texts: Sequence[list[str]]) -> Iterator[list[Prediction]]:
        for words, labelled in zip(texts, self._label(texts), strict=True):
            yield list(map(Prediction, words, *labelled))

    def _read_untagged(self, path: Source, reading: Reading, warn: Warn) -> list[Sentence]:
        return read_untagged(
            path,
            warn,
            format=reading.format,
            word_column=reading.text_column,
            known_words=self._vocabulary,
            known_tags=self.labels,
        )

    @classmethod
    def _read_examples(
        cls, path: Source, reading: Reading, warn: Warn, known: Lexicon | None
    ) -> Iterator[Example]:
        if reading.tokens != "word":
            raise InputError("a tagger's tokens are the words of its file; leave out --tokens")
        columns = {"word_column": reading.text_column, "tag_column": reading.label_column}
        sentences = read_tagged(path, warn, format=reading.format, encoding=reading.encoding, **columns)
        return (Example(sentence.words, sentence.tags) for sentence in sentences)

    def _schema(self) -> tuple[type[Network], dict[str, Any]]:
        return CrfTagging if self._run.settings.crf else Tagging, self._options()

    @classmethod
    def _count_pieces(cls, texts: Texts, length: int) -> NDArray[Any]:
        return texts.count_parts(length)

    def _agreement(self, gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> Metrics:
        if not is_entity_scheme(self.labels):
            return {}
        entities = score_entities(gold, predicted)
        return {"f1": entities.f1, "precision": entities.precision, "recall": entities.recall}
