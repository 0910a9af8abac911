"""The ready-made tagger."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pyquagga._readers.columns import Parsed, Request
from pyquagga._readers.conll import Sentence
from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import Warn, composed
from pyquagga._readers.sentences import read_tagged, read_untagged
from pyquagga.learning._entities import find_entities, is_entity_scheme, tags_outside_the_scheme
from pyquagga.network import Network
from pyquagga.network._running.passes import Metrics
from pyquagga.text._arguments import listed, strings
from pyquagga.text._flags import SWITCH, Flag, Flags
from pyquagga.text._labelling import schemes
from pyquagga.text._labelling.dataset import Dataset, Example, Labelled
from pyquagga.text._labelling.labeller import Labeller
from pyquagga.text._labelling.networks import TRANSITIONS, CrfTagging, Tagging
from pyquagga.text._labelling.predictions import Prediction, SentenceSpans, Span, TaggedSentence
from pyquagga.text._labelling.scores import Tally
from pyquagga.text._labelling.settings import TaggerReading, TaggerSettings, UntaggedReading
from pyquagga.text._labelling.texts import Texts
from pyquagga.text._labelling.words import word_offsets
from pyquagga.text._model import TrainingData
from pyquagga.text._results import Report, TabularResult
from pyquagga.text._settings import Kind

Sentences = Iterable[str | Sequence[str]]

_WORDS_SHOWN = 10
_SPANS = Flag(SWITCH, "print a tagger's entities, with their character offsets")


class Tagger(Labeller):
    """Gives each word of a sentence one of its `labels`, such as a part of speech or a tag like B-PER.

    Get one from ``train("tagger", ...)`` or `load`. Several threads may call its methods at once.
    """

    _noun = "tagger"
    _training_file = "sentences in CoNLL columns, CoNLL-U or JSON Lines"
    _settings_class = TaggerSettings
    _reading_class = TaggerReading
    _commands: ClassVar[Mapping[str, Mapping[str, Flag]]] = {
        "predict": UntaggedReading.prediction_flags() | {"spans": _SPANS},
        "eval": TaggerReading.evaluation_flags(),
    }
    _recipe = TaggerSettings(
        hidden=128, layers=2, embed=64, batch=64, length=1024, dropout=0.3, lr=6e-3, steps=20_000
    )
    _epochs, _enough_steps = 12, 2000
    _example_noun, _label_noun, _labelled_noun = "sentence", "tag", "word"

    def predict(self, sentences: Sentences) -> list[list[Prediction]]:
        """Tag the words of each sentence.

        Args:
            sentences: Each is a list of words, or a string, which is split into words first.

        Returns:
            For each sentence, in order, a `Prediction` for each word.
        """
        tagged = self._tag(self._split(sentences))
        return [list(map(Prediction, each.words, each.labels, each.confidences)) for _, each in tagged]

    def spans(self, sentences: Sentences) -> list[list[Span]]:
        """Find the entities in each sentence, as `pyquagga predict --spans` does.

        Args:
            sentences: Each is a string, or a list of words, whose offsets are those in ``" ".join(words)``.

        Returns:
            For each sentence, in order, a `Span` for each entity.

        Raises:
            InputError: The model's tags do not mark entities.
        """
        return [each.spans for each in self._find_spans(self._split(sentences))]

    def encode(self, sentences: Sentences) -> dict[str, Any]:
        """Turn B sentences, as `predict` takes them, into the inputs of the model that `export_onnx` writes.

        Returns:
            `words`, int64 of shape (B, T), and `spelling`, int64 of shape (B, T, features of a word), both
            padded with zeros; and `lengths`, int32 of shape (B,).
        """
        return self._padded([sentence.words for sentence in self._split(sentences)])

    @cached_property
    def _marks_entities(self) -> bool:
        return is_entity_scheme(self.labels)

    def _split(self, sentences: Sentences) -> list[Sentence]:
        split = []
        for i, each in enumerate(listed("sentences", sentences)):
            if isinstance(each, str):
                split.append(Sentence(i, self._vocabulary.split(composed(each)), [], each))
            else:
                words = strings(f"sentences[{i}]", each)
                split.append(Sentence(i, list(map(composed, words)), [], " ".join(words)))
        return split

    def _predict_file(self, path: Path, flags: Flags) -> Iterator[TabularResult]:
        sentences = read_untagged(path, self._request(flags), self._warn, self._vocabulary.split)
        if flags.get("spans"):
            return self._find_spans(sentences)
        return (tagged for _, tagged in self._tag(sentences))

    def _tag(self, sentences: Iterable[Sentence]) -> Iterator[tuple[Sentence, TaggedSentence]]:
        for sentence, labels, confidences in self._label(sentences, attrgetter("words")):
            yield sentence, TaggedSentence(sentence.line, sentence.words, labels, confidences)

    def _find_spans(self, sentences: Iterable[Sentence]) -> Iterator[SentenceSpans]:
        if not self._marks_entities:
            examples = ", ".join(map(repr, self.labels[:3]))
            raise InputError(f"tags such as {examples} mark no entities, as B-PER does; leave out --spans")
        for sentence, tagged in self._tag(sentences):
            text = " ".join(sentence.words) if sentence.text is None else sentence.text
            offsets, spans = word_offsets(text, sentence.words), []
            for first, stop, kind in find_entities(tagged.labels):
                start, end = offsets[first][0], offsets[stop - 1][1]
                spans.append(Span(start, end, text[start:end], kind, min(tagged.confidences[first:stop])))
            yield SentenceSpans(tagged, text, spans)

    @classmethod
    def _read_examples(
        cls, path: Path, request: Request, tokens: Kind, word_rules: int, warn: Warn
    ) -> Parsed[Example]:
        sentences = read_tagged(path, request, warn)
        return Parsed(sentences.choice, (Example(each.words, each.tags) for each in sentences))

    @classmethod
    def _shown(cls, example: Example, tokens: Kind) -> str:
        pairs = list(map("/".join, zip(*example, strict=True)))
        return repr(" ".join(pairs[:_WORDS_SHOWN]) + (" ..." if len(pairs) > _WORDS_SHOWN else ""))

    def _schema(self) -> tuple[type[Network], dict[str, Any]]:
        return CrfTagging if self._run.settings.crf else Tagging, self._options()

    @classmethod
    def _count_pieces(cls, texts: Texts, length: int) -> NDArray[Any]:
        return texts.count_parts(length)

    def _count_labels(self, tokens: list[str]) -> int:
        return len(tokens)

    def _new_tally(self) -> Tally:
        return Tally(counts_entities=self._marks_entities)

    def _own_scores(self, tally: Tally) -> Metrics:
        return {} if tally.entities is None else tally.entities.total().shares()

    def _evaluate(self, path: Path, flags: Flags) -> Report:
        self._warn_of_odd_tags()
        return super()._evaluate(path, flags)

    def _training_data(self, data: Dataset) -> TrainingData:
        self._warn_of_odd_tags()
        return super()._training_data(data)

    def _warn_of_odd_tags(self) -> None:
        if odd := tags_outside_the_scheme(self.labels):
            self._warn(f"there is no entity F1, since the tag {odd[0]!r} is neither O nor of the form B-PER")

    def _training_pieces(self, examples: Labelled) -> Labelled:
        """A new run's CRF is held to the tag scheme here, and then the tags have to follow that too."""
        pieces = super()._training_pieces(examples)
        if not self._run.settings.crf:
            return pieces
        state, is_new = self.network.state_dict(), not self._run.weights
        was_forbidden = schemes.is_forbidden(state[TRANSITIONS])
        forbidden = np.zeros_like(was_forbidden)
        if self._marks_entities and (is_new or was_forbidden.any()):
            tags, forbidden = schemes.impose(self.labels, pieces.labels, examples.labels, self._warn)
            pieces = replace(pieces, labels=tags)
        if is_new:
            state[TRANSITIONS][was_forbidden] = 0  # The model of --init may have had another scheme.
            state[TRANSITIONS][forbidden] = schemes.FORBIDDEN
            self.network.load_state_dict(state)
        return pieces
