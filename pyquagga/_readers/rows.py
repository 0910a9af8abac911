"""A classifier's files: texts with their labels to learn from, and texts to label."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pyquagga._readers.columns import LABEL_NAMES, TEXT_NAMES, Column, Wanted, column_name, folded
from pyquagga._readers.delimited import SNIFFED_LINES, Layout, declared_separator, read_records, sniff
from pyquagga._readers.errors import InputError, check_format
from pyquagga._readers.json_lines import looks_like_json, read_json_lines
from pyquagga._readers.labels import KnownLabels, is_integer, likeness, look_like_labels
from pyquagga._readers.lines import Source, TextFile, Warn, quoted, read_file
from pyquagga._readers.tables import Request, Row, find_header, holds_labels, read_table

__all__ = ["LABELLED_FORMATS", "UNLABELLED_FORMATS", "Row", "read_labelled", "read_unlabelled"]

LABELLED_FORMATS = ("csv", "tsv", "jsonl", "label-first", "fasttext")
UNLABELLED_FORMATS = (*LABELLED_FORMATS, "text")

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
# So many lines do not all start with a label by chance: if the labels differ, and if they are all one word.
_MIN_VARIED_LINES = 3
_MIN_LIKE_LINES = 20


class _Spelling(NamedTuple):
    """What a cell is read as, and the first line that has it."""

    label: str
    line: int


def read_labelled(
    path: Source,
    warn: Warn,
    *,
    format: str | None = None,
    text_column: Column = None,
    label_column: Column = None,
    encoding: str | None = None,
    known_labels: Iterable[str] = (),
) -> Iterator[Row]:
    """At least one row, each with a text and a label. Rows that lack either are skipped, with a warning.

    Give `known_labels` for a file that is to match a model or another file: labels then take their spelling.
    The rows come as they are read, so an error or a warning may follow the last.
    """
    request = _request(text_column, label_column, known_labels, labelled=True)
    check_format(format, LABELLED_FORMATS, "classifier")
    file = read_file(path, encoding, warn)
    spellings: dict[str, _Spelling] = {}
    first_partial, partial_count = None, 0
    for row in _rows(file, format, request):
        if row.text and row.label:
            if row.label not in spellings:
                spellings[row.label] = _Spelling(request.known.spell(row.label), row.line)
            yield Row(row.line, row.text, spellings[row.label].label)
        elif row.text or row.label:
            first_partial, partial_count = first_partial or row, partial_count + 1
    if not spellings:
        raise InputError(
            f"{file.name} has no row with both a text and a label; check the file and its columns"
        )
    if first_partial:
        file.warn(
            first_partial.line,
            f"no {'label' if first_partial.text else 'text'}; "
            f"skipping the rows that lack a text or a label, {partial_count:,} in all",
        )
    _check_spellings(file, spellings, request.known)


def read_unlabelled(
    path: Source,
    warn: Warn,
    *,
    format: str | None = None,
    text_column: Column = None,
    encoding: str | None = None,
    known_labels: Iterable[str] = (),
) -> list[Row]:
    """The texts in order, without labels. The model's labels help to tell the file's labels from its words.

    So that results line up with the input, a blank line or an empty cell gives a row with an empty text.
    Only blank lines at the end are dropped.
    """
    request = _request(text_column, None, known_labels, labelled=False)
    check_format(format, UNLABELLED_FORMATS, "classifier")
    file = read_file(path, encoding, warn)
    file.require_room(file.line_count)
    rows = [Row(row.line, row.text, "") for row in _rows(file, format, request)]
    if not any(row.text for row in rows):
        raise InputError(f"{file.name} has no row with a text; check the file and its columns")
    return rows


def _request(text: Column, label: Column, known: Iterable[str], labelled: bool) -> Request:
    return Request(
        Wanted("text", text, TEXT_NAMES), Wanted("label", label, LABEL_NAMES), KnownLabels(known), labelled
    )


def _rows(file: TextFile, format: str | None, request: Request) -> Iterator[Row]:
    lines = enumerate(file.lines, 1)
    match format or _recognise(file, request):
        case "text":
            return (Row(number, line.strip(), "") for number, line in lines)
        case "label-first":
            return (_label_first_row(number, line) for number, line in lines)
        case "fasttext":
            return (_fasttext_row(file, number, line, request.labelled) for number, line in lines)
        case "jsonl":
            return read_json_lines(file, request)
        case "tsv":
            return read_table(file, read_records(file, "\t", quoting=False), request)
        case _:
            layout = sniff(file, request.count_names)
            is_tsv = (
                layout.separator == "\t" and layout.width > 1 and not (format or declared_separator(file))
            )
            records = read_records(file, layout.separator, quoting=None if is_tsv else True)
            return read_table(file, records, request)


def _label_first_row(number: int, line: str) -> Row:
    label, text, *_ = *line.split(maxsplit=1), "", ""
    return Row(number, text.rstrip(), label)


def _fasttext_row(file: TextFile, number: int, line: str, labelled: bool) -> Row:
    labels = _FASTTEXT_LABEL.findall(line)
    if labelled and len(set(labels)) > 1:
        raise file.error(number, f"{len(labels)} labels, but a classifier learns one for a text; keep one")
    return Row(number, _FASTTEXT_LABEL.sub("", line).strip(), labels[0] if labels else "")


def _recognise(file: TextFile, request: Request) -> str:
    """The file's format, with "table" for both CSV and TSV."""
    number, first = next(file.filled_lines())
    if file.suffix in (".jsonl", ".ndjson", ".json") or _shows(file, looks_like_json):
        return "jsonl"
    if file.suffix != ".csv" and _shows(file, _FASTTEXT_LABEL.search):
        return "fasttext"
    layout = sniff(file, request.count_names)
    if file.suffix in (".csv", ".tsv", ".tab") or declared_separator(file) or _is_table(layout, request):
        return "table"
    starts = (_label_first_row(*line) for line in file.filled_lines())
    if not request.labelled:
        return "label-first" if _start_with_labels(file, list(starts), request.known) else "text"
    is_regular = layout.width > 1 and layout.share == 1
    if is_regular and layout.is_tight:
        return "table"
    labels = Counter(row.label for row in starts)
    known = sum(count for label, count in labels.items() if label in request.known)
    if known > labels.total() / 2 or look_like_labels(labels.elements()):
        return "label-first"
    if is_regular or (layout.is_tight and layout.width > 1):
        return "table"
    raise file.error(
        number,
        f"found no labels in lines such as {quoted(first)}; start each line with its label, "
        f"or pass one of --format {', '.join(LABELLED_FORMATS)}",
    )


def _shows(file: TextFile, has_sign: Callable[[str], object]) -> bool:
    """Whether the first line has a format's sign or, since a comment may come first, half of the lines do."""
    signs = [bool(has_sign(line)) for _, line in file.filled_lines(SNIFFED_LINES)]
    return signs[0] or sum(signs) >= len(signs) / 2


def _is_table(layout: Layout, request: Request) -> bool:
    """Whether the content shows a table, although prose has commas too."""
    if not layout.records:
        return False
    header = find_header(layout.records, request)
    if header and request.count_names(header.cells) == 2:
        return True
    if request.text.column is not None or request.label.column is not None:
        return header is not None or layout.width > 1 or column_name(request.text.column) is not None
    if layout.width == 1:
        return len(layout.records) > 1 and folded(layout.records[0].cells[0]) == TEXT_NAMES[0]
    if layout.share <= 0.5:
        return False
    if layout.separator == "\t":
        return True
    has_labels = any(holds_labels(layout.records, place, request.known) for place in range(layout.width))
    return len(layout.records) > 1 and (header is not None or has_labels) and layout.is_tight


def _start_with_labels(file: TextFile, starts: list[Row], known: KnownLabels) -> bool:
    """Whether the first words can only be labels. In doubt they are kept, which loses nothing."""
    labelled = [row for row in starts if row.text and row.label in known]
    labels = {row.label for row in labelled}
    is_varied = len(labels) > 1 or all(map(is_integer, labels))
    if len(labelled) == len(starts) >= (_MIN_VARIED_LINES if is_varied else _MIN_LIKE_LINES):
        return True
    if len(labelled) > len(starts) / 2:
        file.warn(
            labelled[0].line,
            f"reading {quoted(labelled[0].label)} as a word of the text; "
            "pass --format label-first if the lines start with labels, or --format text if not",
        )
    return False


def _check_spellings(file: TextFile, spellings: dict[str, _Spelling], known: KnownLabels) -> None:
    firsts: dict[str, str] = {}
    for cell, (label, line) in spellings.items():
        first = firsts.setdefault(likeness(label), cell)
        if spellings[first].label != label and label not in known:
            raise file.error(
                line,
                f"the label {quoted(cell)} is nearly {quoted(first)} of line {spellings[first].line}; "
                "spell them alike, or further apart if they differ",
            )
