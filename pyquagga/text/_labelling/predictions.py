"""What a tagger or a classifier predicts, for Python and in each of the forms that `predict` prints."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple


class Prediction(NamedTuple):
    """A word or a text, with the label that a model gives it.

    Attributes:
        text: The word, for a tagger, or the text, for a classifier.
        label: One of the model's `labels`, or None for a blank text.
        confidence: The model's probability of that label, from 0 to 1, or None for a blank text.
    """

    text: str
    label: str | None
    confidence: float | None


class Span(NamedTuple):
    """An entity that a tagger has found in a sentence.

    Attributes:
        start: The offset of its first character.
        end: The offset after its last one, so that ``sentence[start:end] == text``.
        text: The entity, as the sentence spells it.
        label: Its type: 'PER' for the tags B-PER and I-PER.
        confidence: The lowest of the probabilities of its words' tags.
    """

    start: int
    end: int
    text: str
    label: str
    confidence: float


@dataclass(frozen=True)
class TaggedSentence:
    header = ("line", "word", "label", "confidence")

    line: int
    words: list[str]
    labels: list[str]
    confidences: list[float]

    def as_text(self) -> str:
        rows = zip(self.words, self.labels, self.confidences, strict=True)
        return "".join(f"{word}\t{label}\t{confidence:.4f}\n" for word, label, confidence in rows) + "\n"

    def as_json(self) -> dict[str, Any]:
        confidences = list(map(_rounded, self.confidences))
        return {"line": self.line, "words": self.words, "labels": self.labels, "confidences": confidences}

    def as_rows(self) -> list[list[Any]]:
        rows = zip(self.words, self.labels, self.confidences, strict=True)
        return [[self.line, word, label, _rounded(confidence)] for word, label, confidence in rows]


@dataclass(frozen=True)
class SentenceSpans:
    header = ("line", *Span._fields)

    tagged: TaggedSentence
    text: str
    spans: list[Span]

    def as_text(self) -> str:
        return "".join(
            f"{self.tagged.line}\t{start}\t{end}\t{_one_cell(text)}\t{label}\t{confidence:.4f}\n"
            for start, end, text, label, confidence in self.spans
        )

    def as_json(self) -> dict[str, Any]:
        spans = [span._asdict() | {"confidence": _rounded(span.confidence)} for span in self.spans]
        return self.tagged.as_json() | {"text": self.text, "spans": spans}

    def as_rows(self) -> list[list[Any]]:
        return [
            [self.tagged.line, start, end, text, label, _rounded(confidence)]
            for start, end, text, label, confidence in self.spans
        ]


@dataclass(frozen=True)
class ClassifiedText:
    header = ("line", *Prediction._fields)

    line: int
    prediction: Prediction

    def as_text(self) -> str:
        _, label, confidence = self.prediction
        return "\n" if label is None else f"{_one_cell(label)}\t{confidence:.4f}\n"

    def as_json(self) -> dict[str, Any]:
        return dict(zip(self.header, self.as_rows()[0], strict=True))

    def as_rows(self) -> list[list[Any]]:
        text, label, confidence = self.prediction
        return [[self.line, text, label, _rounded(confidence)]]


@dataclass(frozen=True)
class MultiLabelledText:
    header = ClassifiedText.header

    line: int
    text: str
    labels: list[str]
    confidences: list[float]

    def as_text(self) -> str:
        pairs = zip(self.labels, self.confidences, strict=True)
        return "\t".join(f"{_one_cell(label)}\t{confidence:.4f}" for label, confidence in pairs) + "\n"

    def as_json(self) -> dict[str, Any]:
        confidences = list(map(_rounded, self.confidences))
        return {"line": self.line, "text": self.text, "labels": self.labels, "confidences": confidences}

    def as_rows(self) -> list[list[Any]]:
        pairs = zip(self.labels, self.confidences, strict=True)
        rows = [[self.line, self.text, label, _rounded(confidence)] for label, confidence in pairs]
        return rows or [[self.line, self.text, None, None]]


def _rounded(confidence: float | None) -> float | None:
    return None if confidence is None else round(confidence, 6)


def _one_cell(text: str) -> str:
    """Without the tabs and line breaks that would shift the output's columns and rows."""
    return " ".join(text.split())
