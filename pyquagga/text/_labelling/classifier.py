"""The ready-made classifier, which gives a text one label."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

from pyquagga._readers.columns import Request
from pyquagga._readers.errors import InputError
from pyquagga._readers.rows import read_unlabelled
from pyquagga.network import Network
from pyquagga.text._arguments import strings
from pyquagga.text._flags import Flags, option
from pyquagga.text._labelling.multi_label import MultiLabelClassifier
from pyquagga.text._labelling.networks import Classifying
from pyquagga.text._labelling.predictions import ClassifiedText, Prediction
from pyquagga.text._labelling.text_classifier import TextClassifier
from pyquagga.text._model import TextModel
from pyquagga.text._run import Run


class Classifier(TextClassifier):
    """Gives a text one of its `labels`, such as a topic or a sentiment.

    Get one from ``train("classifier", ...)`` or `load`. Several threads may call its methods at once.
    """

    def predict(self, texts: Iterable[str]) -> list[Prediction]:
        """Label each of the `texts`, a list of strings.

        Returns:
            A `Prediction` for each, in order. A blank text has None for its label and confidence.
        """
        return [each.prediction for each in self._classify(enumerate(strings("texts", texts)))]

    @classmethod
    def _class_for(cls, run: Run) -> type[TextModel]:
        return MultiLabelClassifier if run.reading.multi_label else cls

    def _request(self, flags: Flags) -> Request:
        for name in ("label_separator", "threshold"):
            if name in flags:
                raise InputError(f"the classifier gives a text one label; leave out {option(name)}")
        return super()._request(flags)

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

    def _schema(self) -> tuple[type[Network], dict[str, Any]]:
        return Classifying, self._options()

    def _count_labels(self, tokens: list[str]) -> int:
        return 1 if tokens else 0
