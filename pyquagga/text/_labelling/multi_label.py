"""The ready-made classifier for texts that have any number of labels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyquagga._readers.rows import read_unlabelled
from pyquagga.blocks._data.examples import Column
from pyquagga.network import Network
from pyquagga.network._running.passes import Metrics
from pyquagga.text._arguments import strings
from pyquagga.text._flags import Flags
from pyquagga.text._labelling.dataset import Dataset, Example, Labelled
from pyquagga.text._labelling.inference import PROBABILITIES_AT_ONCE, in_groups
from pyquagga.text._labelling.networks import MultiLabelClassifying
from pyquagga.text._labelling.predictions import MultiLabelledText, Prediction
from pyquagga.text._labelling.scores import Tally
from pyquagga.text._labelling.settings import THRESHOLD, THRESHOLD_FLAG
from pyquagga.text._labelling.text_classifier import TextClassifier
from pyquagga.text._labelling.texts import Texts
from pyquagga.text._model import TrainingData
from pyquagga.text._results import Report, score_line

T = TypeVar("T")

_UNITS = {
    "loss": "nats a text and label",
    "accuracy": "of texts, with all their labels and no other",
    "micro_f1": "of all labels together",
    "precision": "of all labels together",
    "recall": "of all labels together",
    "macro_f1": "the mean over labels",
}


class MultiLabelClassifier(TextClassifier):
    """Gives a text any number of its `labels`, each with a probability of its own.

    Get one from ``train("classifier", ..., multi_label=True)`` or `load`. Several threads may call its
    methods at once.
    """

    def predict(self, texts: Iterable[str], *, threshold: float = THRESHOLD) -> list[list[Prediction]]:
        """Find the labels of each text.

        Args:
            texts: A list of strings.
            threshold: The least probability at which a label is given. With 0, all are.

        Returns:
            For each text, in order, a `Prediction` for each of its labels, the likeliest first. A blank text
            has none.
        """
        threshold = THRESHOLD_FLAG.values.check("threshold", threshold)
        return [
            [Prediction(each.text, *found) for found in zip(each.labels, each.confidences, strict=True)]
            for each in self._classify(enumerate(strings("texts", texts)), threshold)
        ]

    def _predict_file(self, path: Path, flags: Flags) -> Iterator[MultiLabelledText]:
        rows = read_unlabelled(path, self._request(flags), self._warn)
        return self._classify(((row.line, row.text) for row in rows), flags.get("threshold", THRESHOLD))

    def _classify(self, lines: Iterable[tuple[int, str]], threshold: float) -> Iterator[MultiLabelledText]:
        examples = ((self._split(text), line, text) for line, text in lines)
        for (tokens, line, text), scores in self._scored(examples, itemgetter(0)):
            found = self._chosen(scores, threshold) if tokens else {}
            yield MultiLabelledText(line, text, list(found), list(found.values()))

    def _scored(
        self,
        examples: Iterable[T],
        tokens_of: Callable[[T], list[str]],
        between: Callable[[], None] = lambda: None,
    ) -> Iterator[tuple[T, NDArray[np.float64]]]:
        """Each example in turn, with every label's score before the sigmoid."""
        rows = max(PROBABILITIES_AT_ONCE // len(self._vocabulary.labels), 1)
        for group in in_groups(examples, tokens_of):
            for start in range(0, len(group), rows):
                between()
                part = group[start : start + rows]
                texts = self._pieces(Texts.of(tokens_of(each) or [" "] for each in part))
                scores = self.network.predict("scores", **self._vocabulary.encode(texts))
                yield from zip(part, scores.astype(np.float64), strict=True)

    def _chosen(self, scores: NDArray[np.float64], threshold: float) -> dict[str, float]:
        """The labels with their probabilities, the likeliest first."""
        probabilities = np.exp(-np.logaddexp(0, -scores))
        ids = np.flatnonzero(probabilities >= threshold)
        ids = ids[np.argsort(-scores[ids], kind="stable")]
        return dict(zip(self._names(ids), probabilities[ids].tolist(), strict=True))

    def _schema(self) -> tuple[type[Network], dict[str, Any]]:
        return MultiLabelClassifying, self._options()

    def _training_pieces(self, examples: Labelled) -> Labelled:
        return Labelled(self._pieces(examples.tokens), examples.labels)

    def _targets(self, labels: Texts, ids: NDArray[Any]) -> Column:
        return _MultiHotColumn(_MultiHotRows(labels, ids[:, 0], len(self.labels)))

    def _training_data(self, data: Dataset) -> TrainingData:
        training = super()._training_data(data)
        # The mean's divisor does not grow with the weights, so a sound loss does.
        heaviest = max([1, *(self._class_weights() or ())])
        return replace(training, loss_limit=training.loss_limit * heaviest)

    def _monitor(self, tracked: set[str]) -> str:
        return "micro_f1" if self._class_weights() is None else "macro_f1"

    def _tally(
        self,
        examples: Iterable[Example],
        between: Callable[[], None] = lambda: None,
        threshold: float = THRESHOLD,
    ) -> Tally:
        """A true label that the model does not know has no loss, and is just a miss."""
        tally, known = self._new_tally(), self._vocabulary.label_ids
        for example, scores in self._scored(examples, itemgetter(0), between):
            against = scores.copy()  # −ln σ(s) = ln(1 + e⁻ˢ) if a label is true, and else ln(1 + eˢ).
            against[[known[label] for label in example.labels if label in known]] *= -1
            loss = float(np.logaddexp(0, against).mean())
            tally.add_label_set(set(example.labels), set(self._chosen(scores, threshold)), loss)
        return tally

    def _scores(self, tally: Tally) -> Metrics:
        scores = {"loss": tally.loss, "accuracy": tally.exact_matches / max(tally.label_sets, 1)}
        return scores | {"micro_f1": tally.labels.total().f1} | self._own_scores(tally)

    def _evaluate(self, path: Path, flags: Flags) -> Report:
        tally = self._tally(self._examples_in(path, flags), threshold=flags.get("threshold", THRESHOLD))
        self._check_labels(path, tally.labels.gold, self._vocabulary, self._warn)
        total = tally.labels.total()
        scores = self._scores(tally) | {"precision": total.precision, "recall": total.recall}
        lines = [score_line(name, f"{scores[name]:.4f}", unit) for name, unit in _UNITS.items()]
        lines.insert(1, score_line("count", f"{tally.label_sets:,}", "texts"))
        report = Report({**scores, "count": tally.label_sets, "perplexity": None, "f1": None}, lines)
        return self._with_table(report, tally, by_label=flags.get("by_label", False))


class _MultiHotRows:
    """Indexed as an array with a 1 for each label of each text, which only a batch holds in full."""

    def __init__(self, labels: Texts, ids: NDArray[Any], classes: int) -> None:
        self._labels, self._ids, self._classes = labels, ids, classes

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, chosen: NDArray[Any]) -> NDArray[np.float32]:
        rows = np.zeros((len(chosen), self._classes), np.float32)
        for row, types in zip(rows, self._labels[chosen].spans(), strict=True):
            row[self._ids[types]] = 1
        return rows


class _MultiHotColumn(Column):
    def __init__(self, rows: Any) -> None:
        self.rows, self.lengths = rows, None
