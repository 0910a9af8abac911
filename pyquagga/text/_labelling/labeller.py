"""What the tagger and the classifier share: from examples to a trained network, and to its scores."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyquagga._readers.errors import InputError
from pyquagga._readers.files import name_of
from pyquagga._readers.lines import Source, Warn
from pyquagga.blocks._data.examples import CodedColumn, Examples
from pyquagga.network._core.store import Arrays
from pyquagga.network._running.passes import Metrics
from pyquagga.text._device import GPU_PRECISION
from pyquagga.text._labelling.columns import read_as_trained
from pyquagga.text._labelling.dataset import Dataset, Example, Labelled, WordDropoutBatches, collect, hold_out
from pyquagga.text._labelling.lexicon import Lexicon
from pyquagga.text._labelling.networks import SPELLING_WIDTH
from pyquagga.text._labelling.texts import Texts
from pyquagga.text._model import File, TextModel, TrainingData, perplexity
from pyquagga.text._settings import Flags, Reading, Settings, steps_for, with_flags

_MIN_STEPS = 200
_MAX_EPOCHS = 40
_MIN_STEPS_BETWEEN_VALIDATIONS = 25
_TRIAL_EXAMPLES = 4
_LABELS_NAMED = 5
_FEW_LABELS = 20
_TEXTS_AT_ONCE = 20_000  # which bounds the memory that their scores take
_LEAST_CHANCE = float(np.finfo(np.float32).tiny)  # Below it a probability underflows.


class Prediction(NamedTuple):
    """A word or a text, its label, and the probability that the model gives to that label."""

    text: str
    label: str | None
    confidence: float | None


class Labeller(TextModel):
    _table = "word_vectors"
    _reading_flags = ("encoding", "format", "text_column", "label_column")
    _recipe: ClassVar[Settings]  # Its `steps` are the most that a run takes unasked, beyond one epoch.
    _epochs: ClassVar[int]
    _enough_steps: ClassVar[int]  # On little data, it takes more epochs to get there.
    _nouns: ClassVar[tuple[str, str]]  # for the examples and the labels

    _vocabulary: Lexicon

    @property
    def labels(self) -> list[str]:
        """In the order of the network's scores."""
        return list(self._vocabulary.labels)

    def _evaluate(self, path: Path, flags: Flags) -> dict[str, Any]:
        def read(file: Source, reading: Reading, warn: Warn) -> Labelled:
            examples = self._read_examples(file, reading, warn, self._vocabulary)
            return self._collect_for_scoring(path, examples, self._vocabulary, warn)[0]

        scores = self._judge(read_as_trained(read, path, self._run.reading, flags, self._warn, labelled=True))
        shared = {"loss": scores["loss"], "perplexity": perplexity(scores["loss"])}
        return shared | dict.fromkeys(("count", "accuracy", "f1")) | scores

    @classmethod
    def _read_examples(
        cls, path: Source, reading: Reading, warn: Warn, known: Lexicon | None
    ) -> Iterator[Example]:
        raise NotImplementedError

    @classmethod
    def _count_pieces(cls, texts: Texts, length: int) -> NDArray[Any]:
        """For each text, how many parts of at most `length` the network reads."""
        raise NotImplementedError

    def _pieces(self, texts: Texts) -> Texts:
        length = self._run.settings.length
        return texts.cut(length, self._count_pieces(texts, length))

    def _agreement(self, gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> Metrics:
        """The scores beyond accuracy."""
        raise NotImplementedError

    @classmethod
    def _parse_vocabulary(cls, document: Any, reading: Reading) -> Lexicon | None:
        return Lexicon.parse(document)

    @classmethod
    def _read(
        cls, file: File, reading: Reading, warn: Warn, known: Any = None, *, extend: bool = True
    ) -> Dataset:
        path = Path(file)
        examples, digest = collect(
            cls._read_examples(path, reading, warn, known), name_of(path), scored=False
        )
        labels = set(examples.labels.types)
        if len(labels) < 2 and (known is None or labels.isdisjoint(known.labels)):
            raise InputError(
                f"{name_of(path)} has only the {cls._nouns[1][:-1]} {min(labels)!r}; check --label-column"
            )
        if len(labels) > max(examples.labels.total // 2, _FEW_LABELS):
            warn(
                f"{name_of(path)} has {len(labels):,} {cls._nouns[1]} that hardly recur; check --label-column"
            )
        train, valid = (examples, examples[:0]) if reading.valid else hold_out(examples)
        lexicon, valid_digest = known, None
        if extend:
            lexicon = Lexicon.build(train.tokens.counts(), labels, reading.vocabulary)
            lexicon = lexicon if known is None else known.extended(lexicon)
        if reading.valid:
            given = cls._read_examples(Path(reading.valid), reading, warn, lexicon)
            valid, valid_digest = cls._collect_for_scoring(Path(reading.valid), given, lexicon, warn)
        elif not valid:
            warn(f"{name_of(path)} is too short to hold out a tenth; training without validation")
        return Dataset(lexicon, train, valid, digest, valid_digest)

    @classmethod
    def _collect_for_scoring(
        cls, path: Path, given: Iterator[Example], lexicon: Lexicon, warn: Warn
    ) -> tuple[Labelled, str]:
        examples, digest = collect(given, name_of(path), scored=True)
        counts = examples.labels.counts()
        new = Counter({label: count for label, count in counts.items() if label not in lexicon.label_ids})
        names = ", ".join(repr(label[:30]) for label, _ in new.most_common(_LABELS_NAMED))
        if new == counts:
            raise InputError(
                f"{name_of(path)} has none of the model's {cls._nouns[1]}, but {names}; check --label-column"
            )
        if new:
            warn(
                f"{name_of(path)}: {new.total():,} of {counts.total():,} {cls._nouns[1]} were not in "
                f"training, and count as misses: {names}"
            )
        return examples, digest

    @classmethod
    def _knows_labels(cls, data: Dataset) -> bool:
        return data.train.labels.counts().keys() <= data.vocabulary.label_ids.keys()

    @classmethod
    def _default_settings(cls, device: str, data: Dataset, flags: Flags) -> Settings:
        recipe = replace(cls._recipe, precision=GPU_PRECISION if device == "gpu" else "fp32")
        epoch = cls._apply_flags(recipe, {**flags, "epochs": 1}, data).steps
        epochs = min(max(cls._epochs, math.ceil(cls._enough_steps / epoch)), _MAX_EPOCHS)
        return replace(recipe, steps=max(min(epochs * epoch, recipe.steps), epoch, _MIN_STEPS))

    @classmethod
    def _apply_flags(cls, base: Settings, flags: Flags, data: Dataset, warn: Warn | None = None) -> Settings:
        settings = with_flags(base, flags)
        if "epochs" in flags:
            epoch = math.ceil(cls._count_pieces(data.train.tokens, settings.length).sum() / settings.batch)
            return replace(settings, steps=steps_for(flags["epochs"], epoch))
        return settings

    @classmethod
    def _footprint(cls, settings: Settings, data: Dataset) -> tuple[int, int]:
        lexicon, embed, hidden, layers = (
            data.vocabulary,
            settings.embed + SPELLING_WIDTH,
            settings.hidden,
            settings.layers,
        )
        tables = settings.embed * len(lexicon.words) + SPELLING_WIDTH * len(lexicon.features)
        parameters = tables + 8 * hidden * (embed + 3 * layers * hidden) + 2 * hidden * len(lexicon.labels)
        longest = min(int(data.train.tokens.lengths.max()), settings.length)
        rows = min(settings.batch, int(cls._count_pieces(data.train.tokens, settings.length).sum()))
        tokens = rows * longest + (1 << 15)  # with those of validation
        return parameters + settings.crf * len(lexicon.labels) ** 2, tokens * (
            12 * embed + 50 * layers * hidden
        )

    def _options(self) -> dict[str, Any]:
        lexicon, settings = self._vocabulary, self._run.settings
        sizes = {
            "word_types": len(lexicon.words),
            "feature_types": len(lexicon.features),
            "classes": len(lexicon.labels),
        }
        return sizes | {name: getattr(settings, name) for name in ("embed", "hidden", "layers", "dropout")}

    def _course(self, data: Dataset) -> TrainingData:
        settings, network = self._run.settings, self.network
        table = self._vocabulary.look_up(data.train.tokens.types)
        pieces = Labelled(self._pieces(data.train.tokens), self._pieces(data.train.labels))
        examples = self._numbered(pieces, table)
        word_counts = np.bincount(table[:, 0], pieces.tokens.uses())
        batches = WordDropoutBatches(
            network._state.inputs, examples, settings.batch, settings.seed, word_counts
        )
        trial_pieces = self._count_pieces(data.train.tokens[:_TRIAL_EXAMPLES], settings.length).sum()
        scores = self._agreement([self.labels], [self.labels])

        def validate(report: Callable[[Metrics], None], between: Callable[[], None]) -> None:
            between()
            report(self._judge(data.valid))

        return TrainingData(
            batches=batches,
            validation=validate if data.valid else None,
            trial=partial(network._inference.evaluation.queue, self._numbered(pieces[:trial_pieces], table)),
            validation_period=batches.steps_per_epoch
            * math.ceil(_MIN_STEPS_BETWEEN_VALIDATIONS / batches.steps_per_epoch),
            monitor="f1" if "f1" in scores else "accuracy",
            keeps_best=True,
            classes=len(self.labels),
            tokens_per_step=examples.lengths.sum() / batches.steps_per_epoch,
            description=(
                f"{len(data.train):,} {self._nouns[0]} of {examples.lengths.sum():,} tokens, "
                f"{len(self.labels):,} {self._nouns[1]}, {settings.steps:,} steps of {batches.rows}"
            ),
        )

    def _numbered(self, pieces: Labelled, table: NDArray[Any]) -> Examples:
        """`table` has the lexicon's row for each type. Only a batch holds such a row for each token."""

        def column(rows: NDArray[Any], texts: Texts) -> CodedColumn:
            return CodedColumn(rows, texts.ids, texts.starts, texts.lengths)

        tokens, labels = pieces.tokens, pieces.labels
        # A label without an id can only be one of the held-out examples'.
        ids = np.array([[self._vocabulary.label_ids.get(label, 0)] for label in labels.types])
        is_sequence = self.network._state.inputs.forms["labels"].is_sequence
        fields = {
            "words": column(table[:, :1], tokens),
            "spelling": column(table[:, 1:], tokens),
            "labels": column(ids, labels) if is_sequence else ids[labels.ids[labels.starts]],
        }
        return Examples(fields, ())

    def _outputs(self, texts: Iterable[list[str]]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """For each text in turn: the ids of its N labels, and every label's probability, (N, labels)."""
        loss, texts = self.network._state.node("loss"), iter(texts)
        targets = [(loss, "prediction"), (loss, "probabilities")]
        nothing = np.zeros(0, np.int32), np.zeros((0, len(self.labels)), np.float32)
        while group := Texts.of(itertools.islice(texts, _TEXTS_AT_ONCE)):
            inputs = self._vocabulary.encode(self._pieces(group))
            results = zip(*self.network._inference.collect(targets, inputs), strict=True)
            for pieces in self._count_pieces(group, self._run.settings.length).tolist():
                best, probabilities = zip(nothing, *itertools.islice(results, pieces), strict=True)
                yield np.hstack(best), np.vstack(probabilities)

    def _label(self, texts: Iterable[list[str]]) -> Iterator[tuple[list[str], list[float]]]:
        """For each text in turn, its labels and their probabilities."""
        names = self._vocabulary.labels
        for ids, probabilities in self._outputs(texts):
            yield [names[each] for each in ids.tolist()], probabilities[np.arange(len(ids)), ids].tolist()

    def _judge(self, examples: Labelled) -> Metrics:
        """The loss is the mean surprise at each true label. An unknown one has none, and is just a miss."""
        names, known = self._vocabulary.labels, self._vocabulary.label_ids
        gold, predicted, chances = list(examples.labels), [], []
        for labels, (ids, probabilities) in zip(gold, self._outputs(examples.tokens), strict=True):
            predicted.append([names[each] for each in ids.tolist()])
            chances += [probabilities.item(i, known[each]) for i, each in enumerate(labels) if each in known]
        hits = [a == b for pair in zip(gold, predicted, strict=True) for a, b in zip(*pair, strict=True)]
        loss = float(np.log(1 / np.maximum(chances, _LEAST_CHANCE)).mean())
        scores = {"loss": loss, "count": len(hits), "accuracy": sum(hits) / len(hits)}
        return scores | self._agreement(gold, predicted)

    def _padded(self, texts: Sequence[list[str]]) -> dict[str, Any]:
        """The inputs of the exported model."""
        lengths = np.array([len(text) for text in texts], np.int32)
        inputs = {"lengths": lengths}
        # The empty text gives the shapes even of an empty batch.
        for name, (*rows, empty) in self._vocabulary.encode(Texts.of([*texts, []])).items():
            inputs[name] = np.zeros((len(texts), lengths.max(initial=1), *empty.shape[1:]), np.int64)
            for padded, row in zip(inputs[name], rows, strict=True):
                padded[: len(row)] = row
        return inputs

    def _inherit(self, weights: Arrays, vocabulary: Lexicon) -> None:
        weights, transitions = dict(weights), "loss.transitions"
        old, new = len(vocabulary.labels), len(self.labels)
        if vocabulary.labels != self.labels[:old]:
            weights = {
                name: w for name, w in weights.items() if not name.startswith(("scores.", transitions))
            }
        elif transitions in weights:  # The start and the end come after the labels.
            places = [old] * (new - old)
            weights[transitions] = np.insert(np.insert(weights[transitions], places, 0, 0), places, 0, 1)
        super()._inherit(weights, vocabulary)
