"""A classifier's files: texts with their labels to learn from, and texts to label."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pyquagga._readers.columns import Choice, Parsed, Request, column_name, folded, trained_names
from pyquagga._readers.delimited import NO_SEPARATOR, Dialect, declared_separator, read_records, sniff
from pyquagga._readers.errors import InputError, check_format
from pyquagga._readers.json_lines import as_cell, is_json_lines, load_object, sample_objects
from pyquagga._readers.labels import (
    KnownLabels,
    are_codes,
    is_integer,
    likeness,
    look_like_labels,
    warn_of_missing_values,
    without_decimals,
)
from pyquagga._readers.lines import SAMPLE_LINES, TextFile, Warn, quoted
from pyquagga._readers.tables import Row, choose_columns, count_names, find_header, read_table

__all__ = ["LABELLED_FORMATS", "UNLABELLED_FORMATS", "Row", "read_labelled", "read_unlabelled"]

LABELLED_FORMATS = ("csv", "tsv", "jsonl", "label-first", "fasttext")
UNLABELLED_FORMATS = (*LABELLED_FORMATS, "text")

_FASTTEXT_LABEL = re.compile(r"__label__(?<!\S__label__)(\S+)\s*")
_FASTTEXT_LINE = re.compile(r"(.*\s)?__label__\S")
# So many lines do not all start with a label by chance: if the labels differ, and in any case.
_MIN_VARIED_LINES = 3
_MIN_LINES = 20


def read_labelled(path: Path, request: Request, warn: Warn) -> Parsed[Row]:
    """At least one row, each with a text and a label. Rows that lack either are skipped, with a warning."""
    check_format(request.format, LABELLED_FORMATS, "classifier")
    file = TextFile(path, request.encoding, warn)
    rows = _read(file, request, labelled=True)
    return Parsed(rows.choice, _with_labels(file, rows.examples, request.trained.labels))


def read_unlabelled(path: Path, request: Request, warn: Warn) -> Parsed[Row]:
    """The texts in order. A blank line or an empty cell gives an empty text, so that results line up."""
    check_format(request.format, UNLABELLED_FORMATS, "classifier")
    file = TextFile(path, request.encoding, warn)
    parsed = _read(file, request, labelled=False)
    rows, ahead = itertools.tee(parsed.examples)
    if not any(row.text for row in ahead):
        raise InputError(f"{file.name} has no row with a text; check the file and its columns")
    return Parsed(parsed.choice, rows)


def _read(file: TextFile, request: Request, labelled: bool) -> Parsed[Row]:
    dialect = sniff(file, partial(count_names, request=request))
    format = request.format or _recognise(file, dialect, request, labelled)
    lines = enumerate(file.lines(), 1)
    match format:
        case "text":
            request.refuse_columns(file, format, text=1, label=None)
            rows = (Row(number, line.strip(), "") for number, line in lines)
        case "label-first":
            request.refuse_columns(file, format, text=2, label=1)
            only = None if labelled or request.format else request.trained.labels
            rows = (_label_first_row(number, line, only) for number, line in lines)
        case "fasttext":
            request.refuse_columns(file, format, text=2, label=1)
            rows = (_fasttext_row(file, number, line, labelled) for number, line in lines)
        case "jsonl":
            return _read_json_lines(file, request, labelled)
        case "tsv":
            return read_table(file, read_records(file, "\t", quoting=False), "\t", request, labelled)
        case _:
            separator = dialect.separator
            if not labelled and _is_one_column(file, dialect):
                separator = NO_SEPARATOR
            is_tsv = separator == "\t" and not (request.format or declared_separator(file))
            records = read_records(file, separator, quoting=None if is_tsv else True)
            return read_table(file, records, separator, request, labelled)
    return Parsed(Choice(format), rows)


def _is_one_column(file: TextFile, dialect: Dialect) -> bool:
    """Whether the separator is missing from the first row, and elsewhere is the punctuation of prose."""
    is_prose = dialect.separator != "\t" and not dialect.is_tight and not declared_separator(file)
    return is_prose and bool(dialect.records) and len(dialect.records[0][1]) == 1


def _label_first_row(number: int, line: str, only: KnownLabels | None = None) -> Row:
    """With `only`, any other first word stays in the text."""
    label, text, *_ = *line.split(maxsplit=1), "", ""
    return (
        Row(number, text.rstrip(), label) if only is None or label in only else Row(number, line.strip(), "")
    )


def _fasttext_row(file: TextFile, number: int, line: str, labelled: bool) -> Row:
    parts = _FASTTEXT_LABEL.split(line)
    labels = parts[1::2]
    if labelled and len(set(labels)) > 1:
        raise file.error(number, f"{len(labels)} labels, but a classifier learns one for a text; keep one")
    return Row(number, "".join(parts[::2]).strip(), labels[0] if labels else "")


def _read_json_lines(file: TextFile, request: Request, labelled: bool) -> Parsed[Row]:
    keys, objects = sample_objects(file)
    sample = [[str(fields.get(key) or "") for key in keys] for fields in objects]
    text_at, label_at = choose_columns(file, file.first_line, keys, sample, request, labelled)
    text, label = keys[text_at], keys[label_at] if label_at is not None and labelled else None

    def rows() -> Iterator[Row]:
        for number, line in enumerate(file.lines(), 1):
            fields = load_object(file, number, line)
            cells = [
                as_cell(file, number, key, fields.get(key)).strip() if key else "" for key in (text, label)
            ]
            yield Row(number, *cells)

    return Parsed(Choice.of("jsonl", keys, text_at, label_at), rows())


def _recognise(file: TextFile, dialect: Dialect, request: Request, labelled: bool) -> str:
    """The file's format, with "table" for both CSV and TSV."""
    if is_json_lines(file):
        return "jsonl"
    if file.suffix != ".csv" and file.shows(_FASTTEXT_LINE):
        return "fasttext"
    if file.suffix in (".csv", ".tsv", ".tab") or declared_separator(file) or _is_table(dialect, request):
        return "table"
    starts = [_label_first_row(number, line) for number, line in file.sample.items()]
    if not labelled:
        return "label-first" if _start_with_labels(file, starts, request) else "text"
    is_regular = dialect.width > 1 and dialect.share == 1
    if is_regular and dialect.is_tight:
        return "table"
    labels = [row.label for row in starts]
    if request.trained.labels.fill(labels) or look_like_labels(labels):
        return "label-first"
    if is_regular or (dialect.is_tight and dialect.width > 1):
        return "table"
    raise file.error(
        file.first_line,
        f"found no labels in lines such as {quoted(file.sample[file.first_line])}; start each line with its "
        f"label, or pass one of --format {', '.join(LABELLED_FORMATS)}",
    )


def _is_table(dialect: Dialect, request: Request) -> bool:
    """Whether the content shows a table, although prose has commas too."""
    records = dialect.records
    header = find_header(records, request)
    if header and count_names(header[1], request) == 2:
        return True
    if request.text_column is not None or request.label_column is not None:
        return header is not None or dialect.width > 1 or column_name(request.text_column) is not None
    if dialect.width <= 1:
        return len(records) > 1 and folded(records[0][1][0]) in ("text", trained_names(request.trained)[0])
    if dialect.share <= 0.5 or dialect.separator == "\t":
        return dialect.share > 0.5
    columns = itertools.zip_longest(*(cells for _, cells in records), fillvalue="")
    has_labels = any(map(request.trained.labels.fill, columns))
    return len(records) > 1 and (header is not None or has_labels) and dialect.is_tight


def _start_with_labels(file: TextFile, starts: list[Row], request: Request) -> bool:
    """Whether the first words are labels. In doubt they are kept, which loses nothing. Either is said."""
    labelled = [row for row in starts if row.text and row.label in request.trained.labels]
    if len(labelled) <= len(starts) / 2:
        return False
    labels = {row.label for row in labelled}
    if all(map(is_integer, labels)):  # Texts start with numbers too, so go by how the model was trained.
        is_likely = request.trained.choice.format in ("", "label-first")
    else:
        is_likely = len(labels) > 1
    are_labels = len(labelled) == len(starts) >= (_MIN_VARIED_LINES if is_likely else _MIN_LINES)
    file.warn(
        labelled[0].line,
        f"reading {quoted(labelled[0].label)} as {'a label' if are_labels else 'a word of the text'}; "
        "pass --format label-first if the lines start with labels, or --format text if not",
    )
    return are_labels


def _with_labels(file: TextFile, rows: Iterator[Row], known: KnownLabels) -> Iterator[Row]:
    sample = list(itertools.islice(rows, SAMPLE_LINES))
    keeps_decimals = are_codes({row.label for row in sample})
    spellings: dict[str, str] = {}
    first_lines: dict[str, int] = {}
    first_partial, partial_count = None, 0
    for row in itertools.chain(sample, rows):
        if row.text and row.label:
            if (label := spellings.get(row.label)) is None:
                label = known.spell(row.label)
                if not keeps_decimals and label not in known:
                    label = without_decimals(label)
                spellings[row.label] = label
                first_lines.setdefault(label, row.line)
            yield row if label == row.label else row._replace(label=label)
        elif row.text or row.label:
            first_partial, partial_count = first_partial or row, partial_count + 1
    if not spellings:
        raise InputError(f"{file.name} has no row with both a text and a label; check it and its columns")
    if first_partial:
        file.warn(
            first_partial.line,
            f"no {'label' if first_partial.text else 'text'}; "
            f"skipping the rows that lack a text or a label, {partial_count:,} in all",
        )
    warn_of_missing_values(file, first_lines, known)
    _check_spellings(file, first_lines, known)


def _check_spellings(file: TextFile, first_lines: dict[str, int], known: KnownLabels) -> None:
    firsts: dict[str, str] = {}
    for label, line in first_lines.items():
        if (first := firsts.setdefault(likeness(label), label)) != label and label not in known:
            raise file.error(
                line,
                f"the label {quoted(label)} is nearly {quoted(first)} of line {first_lines[first]}; "
                "spell them alike, or further apart if they differ",
            )
        if (whole := without_decimals(label)) != label and whole in first_lines:
            file.warn(line, f"the label {quoted(label)} is kept apart from {quoted(whole)}; spell them alike")
