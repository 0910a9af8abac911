"""`pyquagga predict`."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator

from pyquagga._readers.rows import read_unlabelled
from pyquagga._readers.sentences import read_untagged
from pyquagga.cli._models import model_for
from pyquagga.cli._spreadsheet import csv_line
from pyquagga.text import Classifier, Tagger
from pyquagga.text._messages import warn

_AT_ONCE = 20_000  # examples, which bounds the memory that their scores take


def run(args: argparse.Namespace) -> int:
    model = model_for(args, "tagger", "classifier")
    for line in _tagged(model, args) if isinstance(model, Tagger) else _classified(model, args):
        print(line)
    return 0


def _tagged(model: Tagger, args: argparse.Namespace) -> Iterator[str]:
    sentences = read_untagged(
        args.file,
        warn,
        format=args.format,
        word_column=args.text_column,
        encoding=args.encoding,
        known_words=model._vocabulary,
        known_tags=model.labels,
    )
    if args.csv:
        yield csv_line(["line", "word", "label", "confidence"])
    for start in range(0, len(sentences), _AT_ONCE):
        part = sentences[start : start + _AT_ONCE]
        for sentence, words in zip(part, model.predict(each.words for each in part), strict=True):
            labels, confidences = (
                [word.label for word in words],
                [_rounded(word.confidence) for word in words],
            )
            if args.json:
                yield json.dumps(
                    {
                        "line": sentence.line,
                        "words": sentence.words,
                        "labels": labels,
                        "confidences": confidences,
                    }
                )
            elif args.csv:
                yield from (
                    csv_line([sentence.line, *row])
                    for row in zip(sentence.words, labels, confidences, strict=True)
                )
            else:
                yield "".join(f"{word}\t{label}\t{confidence:.4f}\n" for word, label, confidence in words)


def _classified(model: Classifier, args: argparse.Namespace) -> Iterator[str]:
    reading = {"format": args.format, "text_column": args.text_column, "encoding": args.encoding}
    rows = read_unlabelled(args.file, warn, known_labels=model.labels, **reading)
    if args.csv:
        yield csv_line(["line", "text", "label", "confidence"])
    for start in range(0, len(rows), _AT_ONCE):
        part = rows[start : start + _AT_ONCE]
        for row, (text, label, confidence) in zip(
            part, model.predict(each.text for each in part), strict=True
        ):
            if args.json:
                yield json.dumps(
                    {"line": row.line, "text": text, "label": label, "confidence": _rounded(confidence)}
                )
            elif args.csv:
                yield csv_line([row.line, text, label, _rounded(confidence)])
            else:
                yield "" if label is None else f"{' '.join(label.split())}\t{confidence:.4f}"


def _rounded(confidence: float | None) -> float | None:
    return None if confidence is None else round(confidence, 6)
