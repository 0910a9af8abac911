"""Files in which a text has any number of labels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pyquagga._readers import rows
from pyquagga._readers.columns import Choice, Parsed, Request
from pyquagga._readers.errors import InputError
from pyquagga._readers.json_lines import as_cell, load_object
from pyquagga._readers.labels import KnownLabels, Spellings, split_labels
from pyquagga._readers.lines import SAMPLE_LINES, TextFile, Warn, quoted


class LabelSet(NamedTuple):
    """An example and the line on which it starts. Its labels are None where they are missing."""

    line: int
    text: str
    labels: list[str] | None


def read_label_sets(path: Path, request: Request, warn: Warn) -> Parsed[LabelSet]:
    """Rows with a text and its distinct labels, sorted. At least one row has a label."""
    file, separator = TextFile(path, request.encoding, warn), request.label_separator
    format = rows.format_of(file, request)
    if format == "jsonl":
        parsed = _read_json_lines(file, request)
    elif format == "fasttext":
        request.refuse_columns(file, format)
        parsed = Parsed(Choice(format), _fasttext_rows(file, separator))
    else:
        cells = rows.read_rows(file, request, labelled=True)
        parsed = Parsed(
            cells.choice,
            (LabelSet(line, text, _split(file, line, cell, separator)) for line, text, cell in cells),
        )
    return Parsed(
        parsed.choice, _complete(file, parsed.examples, request.known, is_explicit=format == "jsonl")
    )


def _split(file: TextFile, line: int, cell: str, separator: str | None) -> list[str]:
    if cell.startswith("[") and cell.endswith("]"):
        cause = f"the labels {quoted(cell)} are a list written as text"
        raise file.error(line, f"{cause}; join them with a separator, or save JSON Lines with real lists")
    if separator is not None:
        return split_labels(cell, separator)
    if cell:
        cause = f"{quoted(cell)} may be one label or several, as a text can have any number"
        raise file.error(line, f"{cause}; give the --label-separator that this file would put between them")
    return []


def _fasttext_rows(file: TextFile, separator: str | None) -> Iterator[LabelSet]:
    for number, line in enumerate(file.lines(), 1):
        text, found = rows.split_fasttext(line)
        if separator is not None:
            found = [label for each in found for label in split_labels(each, separator)]
        yield LabelSet(number, text, found)


def _read_json_lines(file: TextFile, request: Request) -> Parsed[LabelSet]:
    keys, text_at, label_at = rows.json_columns(file, request, labelled=True)
    assert label_at is not None
    text_key, label_key = keys[text_at], keys[label_at]

    def row(number: int, line: str) -> LabelSet:
        fields = load_object(file, number, line)
        text, value = as_cell(file, number, text_key, fields.get(text_key)).strip(), fields.get(label_key)
        if value is None:
            return LabelSet(number, text, None)
        if not isinstance(value, list | dict):
            cell = as_cell(file, number, label_key, value).strip()
            return LabelSet(number, text, _split(file, number, cell, request.label_separator))
        # Numbers have been read as strings.
        if isinstance(value, dict) or not all(isinstance(each, str) and each.strip() for each in value):
            raise file.error(number, f"{quoted(label_key)} must be a list of the names of the text's labels")
        return LabelSet(number, text, [as_cell(file, number, label_key, each).strip() for each in value])

    return Parsed(Choice.of("jsonl", keys, text_at, label_at), map(row, itertools.count(1), file.lines()))


def _complete(
    file: TextFile, found: Iterator[LabelSet], known: KnownLabels, *, is_explicit: bool
) -> Iterator[LabelSet]:
    """If the format `is_explicit`, it tells a text with no labels from one whose labels are missing."""
    sample = list(itertools.islice(found, SAMPLE_LINES))
    spellings = Spellings({label for row in sample for label in row.labels or ()}, known)
    first_partial, partial_count = None, 0
    for row in itertools.chain(sample, found):
        line, text, labels = row
        if text and labels is not None:
            if not (labels or is_explicit):
                file.warn(
                    line, "no labels; such a text counts as having none, so remove any that are unlabelled"
                )
            distinct = {spellings.of(label, line) for label in labels}
            if len(distinct) < len(labels) and distinct <= {"0", "1"}:
                raise file.error(
                    line, "the labels are a 0 or a 1 for each class; name those that apply instead"
                )
            yield LabelSet(line, text, sorted(distinct))
        elif text or labels:
            first_partial, partial_count = first_partial or row, partial_count + 1
    if not spellings:
        raise InputError(f"{file.name} has no row with both a text and a label; check it and its columns")
    if first_partial:
        rows.warn_of_partial_rows(file, first_partial.line, first_partial.text, partial_count)
    spellings.check(file)
