"""A classifier's files: texts with their labels to learn from, and texts to label."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pyquagga._readers import labels
from pyquagga._readers.columns import Choice, Parsed, Request, folded
from pyquagga._readers.delimited import NO_SEPARATOR, Dialect, declared_separator, read_records, sniff
from pyquagga._readers.errors import InputError
from pyquagga._readers.json_lines import as_cell, is_json_lines, load_object, sample_objects
from pyquagga._readers.lines import SAMPLE_LINES, TextFile, Warn, lines_of, quoted
from pyquagga._readers.tables import Row, choose_columns, count_names, find_header, read_table

LABELLED_FORMATS = ("csv", "tsv", "jsonl", "label-first", "fasttext")
UNLABELLED_FORMATS = (*LABELLED_FORMATS, "text")

_FASTTEXT_LABEL = re.compile(r"__label__(?<!\S__label__)(\S+)\s*")
_FASTTEXT_LINE = re.compile(r"(.*\s)?__label__\S")
# So many lines do not all start with a label by chance: if the labels differ, and in any case.
_MIN_VARIED_LINES = 3
_MIN_LINES = 20
_ONE_LABEL = "give each text one label, or train with --multi-label"


def read_labelled(path: Path, request: Request, warn: Warn) -> Parsed[Row]:
    """At least one row, each with a text and a label. Rows that lack either are skipped, with a warning."""
    file = TextFile(path, request.encoding, warn)
    rows = read_rows(file, request, labelled=True)
    return Parsed(rows.choice, _with_labels(file, rows.examples, request.known))


def read_unlabelled(path: Path, request: Request, warn: Warn) -> Parsed[Row]:
    """The texts in order. A blank line or an empty cell gives an empty text, so that results line up."""
    file = TextFile(path, request.encoding, warn)
    parsed = read_rows(file, request, labelled=False)
    rows, ahead = itertools.tee(parsed.examples)
    if not any(row.text for row in ahead):
        raise InputError(f"{file.name} has no row with a text; check the file and its columns")
    return Parsed(parsed.choice, rows)


def format_of(file: TextFile, request: Request) -> str:
    """Of a labelled file."""
    return request.format or _recognise(
        file, sniff(file, partial(count_names, request=request)), request, True
    )


def read_rows(file: TextFile, request: Request, labelled: bool) -> Parsed[Row]:
    """Every row, with its label as it is written."""
    dialect = sniff(file, partial(count_names, request=request))
    format = request.format or _recognise(file, dialect, request, labelled)
    if format == "jsonl":
        return _read_json_lines(file, request, labelled)
    if format == "tsv":
        return read_table(file, read_records(file, "\t", quoting=False), "\t", request, labelled)
    if format == "csv":
        separator, is_declared = dialect.separator, bool(declared_separator(file))
        is_prose = not (labelled or separator == "\t" or dialect.is_tight or is_declared)
        if is_prose and dialect.records and len(dialect.records[0][1]) == 1:
            separator = NO_SEPARATOR  # The first row lacks it, so it is the texts' punctuation.
        quoting = None if separator == "\t" and not (request.format or is_declared) else True
        return read_table(file, read_records(file, separator, quoting), separator, request, labelled)
    request.refuse_columns(file, format)
    lines = enumerate(file.lines(), 1)
    if format == "fasttext":
        rows = (_fasttext_row(file, number, line, labelled) for number, line in lines)
    elif format == "label-first":
        only = None if labelled or request.format else request.known
        rows = (_label_first_row(number, line, only) for number, line in lines)
    else:
        rows = (Row(number, line.strip(), "") for number, line in lines)
    return Parsed(Choice(format), rows)


def _label_first_row(number: int, line: str, only: labels.KnownLabels | None = None) -> Row:
    """With `only`, any other first word stays in the text."""
    label, text, *_ = *line.split(maxsplit=1), "", ""
    is_label = only is None or label in only
    return Row(number, text.rstrip(), label) if is_label else Row(number, line.strip(), "")


def split_fasttext(line: str) -> tuple[str, list[str]]:
    """Its text and its labels."""
    parts = _FASTTEXT_LABEL.split(line)
    return "".join(parts[::2]).strip(), parts[1::2]


def _fasttext_row(file: TextFile, number: int, line: str, labelled: bool) -> Row:
    text, found = split_fasttext(line)
    if labelled and len(set(found)) > 1:
        raise file.error(number, f"{len(found)} labels; {_ONE_LABEL}")
    return Row(number, text, found[0] if found else "")


def json_columns(file: TextFile, request: Request, labelled: bool) -> tuple[list[str], int, int | None]:
    """The keys, and the places of the text and the label among them."""
    keys, objects = sample_objects(file)
    sample = [[str(fields.get(key) or "") for key in keys] for fields in objects]
    return keys, *choose_columns(file, file.first_line, keys, sample, request, labelled)


def _read_json_lines(file: TextFile, request: Request, labelled: bool) -> Parsed[Row]:
    keys, text_at, label_at = json_columns(file, request, labelled)

    def row(number: int, line: str) -> Row:
        fields, label = load_object(file, number, line), ""
        if labelled and label_at is not None:
            if isinstance(value := fields.get(keys[label_at]), list):
                raise file.error(number, f"{quoted(keys[label_at])} holds a list; {_ONE_LABEL}")
            label = as_cell(file, number, keys[label_at], value).strip()
        return Row(number, as_cell(file, number, keys[text_at], fields.get(keys[text_at])).strip(), label)

    return Parsed(Choice.of("jsonl", keys, text_at, label_at), map(row, itertools.count(1), file.lines()))


def _recognise(file: TextFile, dialect: Dialect, request: Request, labelled: bool) -> str:
    """The file's format, with "csv" for a table with any separator."""
    if is_json_lines(file):
        return "jsonl"
    if file.suffix != ".csv" and file.shows(_FASTTEXT_LINE):
        return "fasttext"
    if file.suffix in (".csv", ".tsv", ".tab") or declared_separator(file) or _is_table(dialect, request):
        return "csv"
    if not labelled:
        return "label-first" if _start_with_labels(file, request) else "text"
    is_regular = dialect.width > 1 and dialect.share == 1
    if is_regular and dialect.is_tight:
        return "csv"
    first_words = [word for line in lines_of(file.head) for word in line.split(maxsplit=1)[:1]]
    if request.known.fill(first_words) or labels.look_like_labels(first_words):
        return "label-first"
    if is_regular or (dialect.is_tight and dialect.width > 1):
        return "csv"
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
        return header is not None or dialect.width > 1 or request.names[0] is not None
    if dialect.width <= 1:
        return len(records) > 1 and folded(records[0][1][0]) in ("text", request.trained_names[0])
    if dialect.share <= 0.5 or dialect.separator == "\t":
        return dialect.share > 0.5
    columns = itertools.zip_longest(*(cells for _, cells in records), fillvalue="")
    has_labels = any(map(request.known.fill, columns))
    return len(records) > 1 and (header is not None or has_labels) and dialect.is_tight


def _start_with_labels(file: TextFile, request: Request) -> bool:
    """Whether the first words are labels. In doubt they are kept, which loses nothing. Either is said."""
    starts = list(itertools.starmap(_label_first_row, file.sample.items()))
    labelled = [row for row in starts if row.text and row.label in request.known]
    if len(labelled) <= len(starts) / 2:
        return False
    words = {row.label for row in labelled}
    if all(map(labels.is_integer, words)):  # Texts start with numbers too, so go by the training file.
        is_likely = request.trained.format in ("", "label-first")
    else:
        is_likely = len(words) > 1
    are_labels = len(labelled) == len(starts) >= (_MIN_VARIED_LINES if is_likely else _MIN_LINES)
    file.warn(
        labelled[0].line,
        f"reading {quoted(labelled[0].label)} as {'a label' if are_labels else 'a word of the text'}; "
        "pass --format label-first if the lines start with labels, or --format text if not",
    )
    return are_labels


def _with_labels(file: TextFile, rows: Iterator[Row], known: labels.KnownLabels) -> Iterator[Row]:
    sample = list(itertools.islice(rows, SAMPLE_LINES))
    spellings = labels.Spellings({row.label for row in sample}, known)
    first_partial, partial_count = None, 0
    for row in itertools.chain(sample, rows):
        if row.text and row.label:
            label = spellings.of(row.label, row.line)
            yield row if label == row.label else row._replace(label=label)
        elif row.text or row.label:
            first_partial, partial_count = first_partial or row, partial_count + 1
    if not spellings:
        raise InputError(f"{file.name} has no row with both a text and a label; check it and its columns")
    if first_partial:
        warn_of_partial_rows(file, first_partial.line, first_partial.text, partial_count)
    spellings.check(file)


def warn_of_partial_rows(file: TextFile, line: int, text: str, count: int) -> None:
    """`line` and `text` are those of the first."""
    file.warn(line, f"no {'label' if text else 'text'}; skipping such incomplete rows, {count:,} in all")
