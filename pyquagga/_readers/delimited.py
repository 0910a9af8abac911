"""Cutting CSV and TSV into cells, with the separator and the quoting that the file shows."""

from __future__ import annotations

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import LONGEST_LINE, TextFile
from pyquagga._readers.repeatable import Repeatable

SNIFFED_LINES = 200

_SEPARATOR_LINE = re.compile(r'"?sep=([^"\w])"?[,;\t ]*', re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?:^|\t)"((?:[^"]|"")*)"(?=\t|$)')


class Record(NamedTuple):
    """The cells of a row, without padding, and the line on which it starts."""

    line: int
    cells: list[str]


class Layout(NamedTuple):
    """How a separator cuts the start of a file: `share` of its `records` have the usual `width`."""

    separator: str
    records: list[Record]
    width: int
    share: float
    is_tight: bool  # Whether the separator goes without the space that follows it in prose.


def declared_separator(file: TextFile) -> str | None:
    """What a first line such as "sep=;" tells Excel."""
    declaration = _SEPARATOR_LINE.fullmatch(file.line(1))
    return declaration[1] if declaration else None


def sniff(file: TextFile, count_names: Callable[[list[str]], int]) -> Layout:
    """The likeliest layout. `count_names` says how many of the wanted columns a row names."""

    def merit(layout: Layout) -> tuple[int, float, bool, bool]:
        names = max((count_names(record.cells) for record in layout.records), default=0)
        is_cut = layout.width > 1
        return (
            names,
            layout.share * (is_cut or names > 0),
            is_cut and layout.separator == "\t",
            layout.is_tight,
        )

    return max((_try(file, separator) for separator in declared_separator(file) or ";,\t"), key=merit)


def read_records(file: TextFile, separator: str, quoting: bool | None) -> Iterable[Record]:
    """Every row, empty ones too. If `quoting` is None, quotes are text unless a program clearly put them."""
    parsed = Repeatable(lambda: _parse(file, separator, file.lines, strict=True))
    if quoting:
        return parsed
    plain = Repeatable(lambda: _split(file.lines, separator))
    if quoting is None and any(map(_opens_a_quote, file.lines)):
        with contextlib.suppress(InputError):
            if _was_quoted(file, plain, parsed):
                return parsed
    return plain


def usual_width(records: Iterable[Record]) -> int:
    """The commonest number of cells in the rows that have any. In a tie, the first row decides."""
    widths = _widths(records)
    return max(widths, key=widths.__getitem__, default=0)


def _try(file: TextFile, separator: str) -> Layout:
    lines = list(itertools.islice(file.lines, SNIFFED_LINES))
    layouts = [_measure(_parse(file, separator, lines, strict=False), separator, lines)]
    if separator == "\t":
        layouts.append(_measure(_split(lines, separator), separator, lines))
    return max(layouts, key=lambda layout: (layout.width > 1, layout.share))


def _measure(rows: Iterable[Record], separator: str, lines: list[str]) -> Layout:
    records = [record for record in rows if any(record.cells)]
    width = usual_width(records)
    share = sum(len(record.cells) == width for record in records) / max(len(records), 1)
    tight = sum(line.count(separator) > line.count(separator + " ") for line in lines)
    return Layout(separator, records, width, share, tight > len(records) / 2)


def _split(lines: Iterable[str], separator: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        yield Record(number, list(map(str.strip, line.split(separator))))


def _parse(file: TextFile, separator: str, lines: Iterable[str], strict: bool) -> Iterator[Record]:
    skipped = int(declared_separator(file) is not None)
    reader = csv.reader(
        (line.rstrip(" ") + "\n" for line in itertools.islice(lines, skipped, None)),
        delimiter=separator,
        skipinitialspace=True,
        strict=strict,
    )
    start = skipped + 1
    try:
        while (cells := _next_row(reader)) is not None:
            yield Record(start, list(map(str.strip, cells)))
            start = skipped + reader.line_num + 1
    except csv.Error:
        raise file.error(
            start,
            "a quote opens a cell but does not close at its end, or not within "
            f'{LONGEST_LINE:,} characters; quote the whole cell, and write a quote inside it as ""',
        ) from None


def _next_row(reader: Iterator[list[str]]) -> list[str] | None:
    limit = csv.field_size_limit(LONGEST_LINE)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(limit)  # The limit is the whole process's.


def _was_quoted(file: TextFile, plain: Iterable[Record], parsed: Iterable[Record]) -> bool:
    """Whether quotes that are well formed are also of the kind that Excel, pandas or R write."""
    if (is_ragged := len(_widths(plain)) > 1) != (len(_widths(parsed)) > 1):
        return is_ragged
    first = next((record.cells for record in plain if any(record.cells)), [])
    if file.suffix == ".csv" or all(cell.startswith('"') for cell in first):
        return True
    if sum(1 for _ in parsed) == file.line_count:
        return all(re.search('[",]', cell) for line in file.lines for cell in _QUOTED_CELL.findall(line))
    line = next(number for number, line in enumerate(file.lines, 1) if _opens_a_quote(line))
    file.warn(line, "reading quotes as text; pass --format csv if they enclose cells, or --format tsv if not")
    return False


def _opens_a_quote(line: str) -> bool:
    return line.startswith('"') or '\t"' in line


def _widths(records: Iterable[Record]) -> Counter[int]:
    return Counter(len(record.cells) for record in records if any(record.cells))
