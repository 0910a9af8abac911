"""`pyquagga predict`."""

from __future__ import annotations

import argparse
import io
import json
import sys
from collections.abc import Iterator

from pyquagga._readers.rows import Row
from pyquagga._readers.sentences import Sentence
from pyquagga.cli._models import given_flags, model_for
from pyquagga.cli._spreadsheet import csv_line
from pyquagga.text import Classifier, Tagger
from pyquagga.text._labelling.columns import read_as_trained
from pyquagga.text._messages import warn


def run(args: argparse.Namespace) -> int:
    model = model_for(args, "tagger", "classifier")
    reading = args.file, model._run.reading, given_flags(args), warn
    if isinstance(model, Tagger):
        lines = _tagged(model, read_as_trained(model._read_untagged, *reading, labelled=False), args)
    else:
        lines = _classified(model, read_as_trained(model._read_unlabelled, *reading, labelled=False), args)
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # Files are read as UTF-8 in any locale, and escapes would change the words.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    for line in lines:
        print(line)
    return 0


def _tagged(model: Tagger, sentences: list[Sentence], args: argparse.Namespace) -> Iterator[str]:
    if args.csv:
        yield csv_line(["line", "word", "label", "confidence"])
    for sentence, words in zip(sentences, model._predict([each.words for each in sentences]), strict=True):
        if args.json:
            labels, confidences = (
                [each.label for each in words],
                [_rounded(each.confidence) for each in words],
            )
            fields = {"words": sentence.words, "labels": labels, "confidences": confidences}
            yield json.dumps({"line": sentence.line, **fields})
        elif args.csv:
            for word, label, confidence in words:
                yield csv_line([sentence.line, word, label, _rounded(confidence)])
        else:
            yield "".join(f"{word}\t{label}\t{confidence:.4f}\n" for word, label, confidence in words)


def _classified(model: Classifier, rows: list[Row], args: argparse.Namespace) -> Iterator[str]:
    if args.csv:
        yield csv_line(["line", "text", "label", "confidence"])
    predictions = model._predict([row.text for row in rows])
    for row, (text, label, confidence) in zip(rows, predictions, strict=True):
        if args.json:
            fields = {"text": text, "label": label, "confidence": _rounded(confidence)}
            yield json.dumps({"line": row.line, **fields})
        elif args.csv:
            yield csv_line([row.line, text, label, _rounded(confidence)])
        else:
            yield "" if label is None else f"{' '.join(label.split())}\t{confidence:.4f}"


def _rounded(confidence: float | None) -> float | None:
    return None if confidence is None else round(confidence, 6)
