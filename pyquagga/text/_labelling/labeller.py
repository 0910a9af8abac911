"""What the tagger and the classifier share: from examples to a trained network, and to its scores."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyquagga._readers.columns import Parsed, Request
from pyquagga._readers.errors import InputError
from pyquagga._readers.files import name_of
from pyquagga._readers.lines import Warn, quoted
from pyquagga.blocks._data.examples import CodedColumn, Examples
from pyquagga.network._core.store import Arrays
from pyquagga.network._running.passes import Metrics
from pyquagga.text._cross_entropy import loss_limit, loss_report
from pyquagga.text._device import GPU_PRECISION
from pyquagga.text._flags import Flags, with_flags
from pyquagga.text._labelling.columns import describe, request_for
from pyquagga.text._labelling.dataset import (
    Dataset,
    Example,
    Labelled,
    WordDropoutBatches,
    collect,
    digest_of,
    hold_out,
    in_subwords,
)
from pyquagga.text._labelling.inference import Labels, in_groups, run_network
from pyquagga.text._labelling.lexicon import Lexicon
from pyquagga.text._labelling.networks import TRANSITIONS
from pyquagga.text._labelling.scores import Tally, table_lines
from pyquagga.text._labelling.settings import ColumnReading
from pyquagga.text._labelling.subwords import SubwordSplitter
from pyquagga.text._labelling.texts import Texts
from pyquagga.text._labelling.words import VERSION
from pyquagga.text._model import File, TextModel, TrainingData
from pyquagga.text._results import Report, score_line
from pyquagga.text._settings import Kind, Reading, Settings, steps_for

T = TypeVar("T")

_MIN_STEPS = 200
_MAX_EPOCHS = 40
_MIN_STEPS_BETWEEN_VALIDATIONS = 25
_SANITY_CHECK_EXAMPLES = 4
_LABELS_NAMED = 5
_FEW_LABELS = 20
_SCORE_UNITS = {
    "f1": "of entities",
    "precision": "of entities",
    "recall": "of entities",
    "macro_f1": "the mean over labels",
}


class Labeller(TextModel):
    _first_use = "predict {folder} FILE"
    _embedding = "word_vectors"
    _recipe: ClassVar[Settings]  # Its `steps` are the most that a run takes unasked, beyond one epoch.
    _epochs: ClassVar[int]
    _enough_steps: ClassVar[int]  # On little data, it takes more epochs to get there.
    _example_noun: ClassVar[str]
    _label_noun: ClassVar[str]
    _labelled_noun: ClassVar[str]  # what gets one label

    _vocabulary: Lexicon

    @property
    def labels(self) -> list[str]:
        """The labels that the model can give, in the order of the network's scores."""
        return list(self._vocabulary.labels)

    @classmethod
    def _read_examples(
        cls, path: Path, request: Request, tokens: Kind, word_rules: int, warn: Warn
    ) -> Parsed[Example]:
        raise NotImplementedError

    @classmethod
    def _count_pieces(cls, texts: Texts, length: int) -> NDArray[Any]:
        """For each text, how many parts of at most `length` the network reads."""
        raise NotImplementedError

    def _pieces(self, texts: Texts) -> Texts:
        length = self._run.settings.length
        return texts.cut(length, self._count_pieces(texts, length))

    def _new_tally(self) -> Tally:
        return Tally(counts_entities=False)

    def _own_scores(self, tally: Tally) -> Metrics:
        """Those beyond the loss and the accuracy."""
        raise NotImplementedError

    @classmethod
    def _parse_vocabulary(cls, document: Any, reading: Reading) -> Lexicon | None:
        return Lexicon.parse(document, has_subwords=reading.tokens == "bpe")

    @classmethod
    def _read(
        cls, file: File, reading: ColumnReading, warn: Warn, known: Any = None, *, extend: bool = True
    ) -> Dataset:
        path, word_rules = Path(file), VERSION if known is None else known.word_rules

        def read(path: Path, labels: Iterable[str]) -> Parsed[Example]:
            request = request_for(asdict(reading), reading, labels)
            return cls._read_examples(path, request, reading.tokens, word_rules, warn)

        # A tagger may be fine-tuned on another column of the same file, so its old tags choose nothing.
        is_matched = known is not None and (cls._labelled_noun != "word" or not extend)
        parsed = read(path, known.labels if is_matched else ())
        examples = collect(parsed.examples, name_of(path))
        reading = replace(reading, chosen=parsed.choice._asdict())
        labels = set(examples.labels.types)
        if len(labels) < 2 and (known is None or labels.isdisjoint(known.labels)):
            raise InputError(
                f"{name_of(path)} has only the {cls._label_noun} {min(labels)!r}; check --label-column"
            )
        if len(labels) > max(examples.labels.total // 2, _FEW_LABELS):
            warn(
                f"{name_of(path)} has {len(labels):,} {cls._label_noun}s that hardly recur; "
                "check --label-column"
            )
        train, valid = (examples, examples[:0]) if reading.valid else hold_out(examples)
        lexicon, valid_digest = known, None
        subwords, max_words = None, reading.vocabulary
        if reading.tokens == "bpe":
            subwords = SubwordSplitter.learn(train.tokens, max_words) if known is None else known.subwords
            train = collect(in_subwords(train, subwords), name_of(path))
            max_words = len(subwords.bpe.types) + 1  # with the unknown
        if extend:
            lexicon = Lexicon.build(*train.tokens.used_types(), labels, max_words, word_rules)
            lexicon = replace(lexicon, subwords=subwords) if known is None else known.extended(lexicon)
        if reading.valid:
            valid_path = Path(reading.valid)
            valid = collect(read(valid_path, lexicon.labels).examples, name_of(valid_path))
            valid_digest = digest_of(valid, word_rules)
            cls._check_labels(valid_path, valid.labels.counts(), lexicon, warn)
        elif not valid:
            warn(f"{name_of(path)} is too short to hold out a tenth; training without validation")
        if subwords is not None:
            valid = collect(in_subwords(valid, subwords), name_of(Path(reading.valid or path)))
        as_read = [
            f"read {name_of(path)} as {describe(parsed.choice)}",
            f"first {cls._example_noun}: {cls._shown(next(iter(examples)), reading.tokens)}",
            f"{cls._label_noun}s: {_counted(examples.labels.counts())}",
        ]
        return Dataset(lexicon, train, valid, digest_of(examples, word_rules), valid_digest, reading, as_read)

    @classmethod
    def _reading_to_save(cls, reading: ColumnReading, data: Dataset) -> ColumnReading:
        return data.reading

    @classmethod
    def _shown(cls, example: Example, tokens: Kind) -> str:
        """The start of an example, for the user to check."""
        raise NotImplementedError

    @classmethod
    def _check_labels(cls, path: Path, counts: Counter[str], lexicon: Lexicon, warn: Warn) -> None:
        """`counts` has the true labels of a file to be scored."""
        new = Counter({label: count for label, count in counts.items() if label not in lexicon.label_ids})
        names = ", ".join(repr(label[:30]) for label, _ in new.most_common(_LABELS_NAMED))
        if new == counts:
            raise InputError(
                f"{name_of(path)} has none of the model's {cls._label_noun}s, but {names}; "
                "check --label-column"
            )
        if new:
            warn(
                f"{name_of(path)}: {new.total():,} of {counts.total():,} {cls._label_noun}s were not in "
                f"training, and count as misses: {names}"
            )

    @classmethod
    def _knows_targets(cls, data: Dataset) -> bool:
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

    def _options(self) -> dict[str, Any]:
        lexicon, settings = self._vocabulary, self._run.settings
        sizes = {
            "word_types": len(lexicon.words),
            "feature_types": len(lexicon.features),
            "classes": len(lexicon.labels),
        }
        return sizes | {name: getattr(settings, name) for name in ("embed", "hidden", "layers", "dropout")}

    def _training_pieces(self, examples: Labelled) -> Labelled:
        return Labelled(self._pieces(examples.tokens), self._pieces(examples.labels))

    def _training_data(self, data: Dataset) -> TrainingData:
        settings, network = self._run.settings, self.network
        table = self._vocabulary.look_up(data.train.tokens.types)
        pieces = self._training_pieces(data.train)
        examples = self._numbered(pieces, table)
        word_counts = np.bincount(table[:, 0], pieces.tokens.uses())
        batches = WordDropoutBatches(
            network._state.inputs, examples, settings.batch, settings.seed, word_counts
        )
        first_pieces = self._count_pieces(data.train.tokens[:_SANITY_CHECK_EXAMPLES], settings.length).sum()
        epochs_between_validations = math.ceil(_MIN_STEPS_BETWEEN_VALIDATIONS / batches.steps_per_epoch)
        # A resumed run keeps to the scores that it began with, or its curves would have gaps.
        tracked = set(self.history.metrics or self._scores(self._new_tally())) | {"loss"}

        def validate(report: Callable[[Metrics], None], between: Callable[[], None]) -> None:
            scores = self._scores(self._tally(data.valid, between))
            report({name: score for name, score in scores.items() if name in tracked})

        return TrainingData(
            batches=batches,
            validation=validate if data.valid else None,
            sanity_check=partial(
                network._inference.evaluation.queue, self._numbered(pieces[:first_pieces], table)
            ),
            validation_period=epochs_between_validations * batches.steps_per_epoch,
            monitor=self._monitor(tracked),
            keeps_best=True,
            loss_limit=loss_limit(len(self.labels)),
            tokens_per_step=examples.lengths.sum() / batches.steps_per_epoch,
            description=(
                f"{len(data.train):,} {self._example_noun}s of {examples.lengths.sum():,} tokens, "
                f"{len(self.labels):,} {self._label_noun}s, {settings.steps:,} steps of {batches.rows}"
            ),
            as_read=data.as_read,
        )

    def _monitor(self, tracked: set[str]) -> str:
        """The validation score that chooses the weights."""
        return "f1" if "f1" in tracked else "accuracy"

    def _numbered(self, pieces: Labelled, table: NDArray[Any]) -> Examples:
        """`table` has the lexicon's row for each type. Only a batch holds such a row for each token."""
        # A label without an id can only be one of the held-out examples'.
        ids = np.array([[self._vocabulary.label_ids.get(label, 0)] for label in pieces.labels.types])
        fields = {
            "words": _column(table[:, :1], pieces.tokens),
            "spelling": _column(table[:, 1:], pieces.tokens),
            "labels": self._targets(pieces.labels, ids),
        }
        return Examples(fields, ())

    def _targets(self, labels: Texts, ids: NDArray[Any]) -> Any:
        """The network's input `labels`. `ids` has a row for each of their types."""
        is_sequence = self.network._state.inputs.forms["labels"].is_sequence
        return _column(ids, labels) if is_sequence else ids[labels.ids[labels.starts]]

    def _infer(self, texts: Iterable[list[str]], true_ids: NDArray[Any] | None = None) -> Labels:
        """The labels of all the `texts`, one after another."""
        return run_network(self.network, self._vocabulary.encode(self._pieces(Texts.of(texts))), true_ids)

    def _count_labels(self, tokens: list[str]) -> int:
        """How many labels an example gets."""
        raise NotImplementedError

    def _label(
        self, examples: Iterable[T], tokens_of: Callable[[T], list[str]]
    ) -> Iterator[tuple[T, list[str], list[float]]]:
        """Each example in turn, with its labels and their probabilities."""
        for group in in_groups(examples, tokens_of):
            found = self._infer(map(tokens_of, group))
            labels, confidences = self._names(found.ids), iter(found.confidences.tolist())
            for example in group:
                count = self._count_labels(tokens_of(example))
                yield example, list(islice(labels, count)), list(islice(confidences, count))

    def _names(self, ids: NDArray[Any]) -> Iterator[str]:
        return map(self._vocabulary.labels.__getitem__, ids.tolist())

    def _tally(self, examples: Iterable[Example], between: Callable[[], None] = lambda: None) -> Tally:
        """A true label that the model does not know has no loss, and is just a miss."""
        tally, known = self._new_tally(), self._vocabulary.label_ids
        for group in in_groups(examples, attrgetter("tokens")):
            between()
            true_ids = np.array([known.get(label, -1) for example in group for label in example.labels])
            found = self._infer((example.tokens for example in group), true_ids)
            tally.add_losses(found.true_probabilities[true_ids >= 0])
            predicted = self._names(found.ids)
            for example in group:
                tally.add_example(example.labels, list(islice(predicted, len(example.labels))))
        return tally

    def _scores(self, tally: Tally) -> Metrics:
        total = tally.labels.total()
        return {"loss": tally.loss, "accuracy": total.correct / max(total.gold, 1)} | self._own_scores(tally)

    def _examples_in(self, path: Path, flags: Flags) -> Parsed[Example]:
        kind, word_rules = self._run.reading.tokens, self._vocabulary.word_rules
        parsed = self._read_examples(path, self._request(flags), kind, word_rules, self._warn)
        subwords = self._vocabulary.subwords
        return parsed if subwords is None else Parsed(parsed.choice, in_subwords(parsed.examples, subwords))

    def _evaluate(self, path: Path, flags: Flags) -> Report:
        tally = self._tally(self._examples_in(path, flags))
        self._check_labels(path, tally.labels.gold, self._vocabulary, self._warn)
        return self._report(tally, by_label=flags.get("by_label", False))

    def _request(self, flags: Flags) -> Request:
        return request_for(flags, self._run.reading, self.labels)

    def _report(self, tally: Tally, *, by_label: bool) -> Report:
        noun, own = self._labelled_noun, self._scores(tally)
        unit = "token" if noun == "word" else noun
        scores, lines = loss_report(own.pop("loss"), tally.labels.gold.total(), unit, f"{noun}s")
        scores |= {"accuracy": None, "f1": None} | own
        for name, score in own.items():
            lines.append(score_line(name, f"{score:.4f}", _SCORE_UNITS.get(name, f"of {noun}s")))
        return self._with_table(Report(scores, lines), tally, by_label=by_label)

    def _with_table(self, report: Report, tally: Tally, *, by_label: bool) -> Report:
        scores, lines = report
        heading = self._label_noun if tally.entities is None else "entity"
        table = (tally.entities or tally.labels).by_label()
        if by_label:
            scores["labels"] = {label: each.shares() | {"count": each.gold} for label, each in table.items()}
        return Report(scores, [*lines, "", *table_lines(heading, table)])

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
        old, new = len(vocabulary.labels), len(self.labels)
        if vocabulary.labels != self.labels[:old]:  # They are another task's.
            weights = {
                name: w for name, w in weights.items() if not name.startswith(("scores.", TRANSITIONS))
            }
        elif (
            TRANSITIONS in weights
        ):  # The new labels go before the last row and column, the start and the end.
            places = [old] * (new - old)
            with_rows = np.insert(weights[TRANSITIONS], places, 0, axis=0)
            weights = weights | {TRANSITIONS: np.insert(with_rows, places, 0, axis=1)}
        super()._inherit(weights, vocabulary)


def _column(rows: NDArray[Any], texts: Texts) -> CodedColumn:
    return CodedColumn(rows, texts.ids, texts.starts, texts.lengths)


def _counted(labels: Counter[str]) -> str:
    named = ", ".join(f"{quoted(label)} {count:,}" for label, count in labels.most_common(_FEW_LABELS))
    return f"{named}, and {len(labels) - _FEW_LABELS:,} more" if len(labels) > _FEW_LABELS else named
