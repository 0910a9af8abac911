"""Cutting CSV and TSV into cells, with the separator and the quoting that the file shows."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import MAX_LINE_LENGTH, TextFile

NO_SEPARATOR = "\ufeff"  # for a single column: the reader has removed this character

_SEPARATOR_LINE = re.compile(r'"?sep=([^"\w])"?[,;\t ]*', re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?:^|\t)"((?:[^"]|"")*)"(?=\t|$)')
_SNIFFED_LINES = 200
_LOOKAHEAD_ROWS = 20_000  # Quotes are rare, so it takes many rows to see how a file uses them.

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells without padding


class _QuotingError(InputError):
    """A quoted cell is not well formed."""


class Dialect(NamedTuple):
    """How a separator cuts the start of a file: `share` of its `records` have the usual `width`."""

    separator: str
    records: list[Record]
    width: int
    share: float
    is_tight: bool  # whether the separator goes without the space that follows it in prose


def declared_separator(file: TextFile) -> str | None:
    """What a first line such as "sep=;" tells Excel."""
    declaration = _SEPARATOR_LINE.fullmatch(file.sample.get(1, ""))
    return declaration[1] if declaration else None


def sniff(file: TextFile, count_names: Callable[[list[str]], int]) -> Dialect:
    """The separator that names most of the wanted columns, and then gives most rows one width."""

    def merit(dialect: Dialect) -> tuple[int, float, bool, bool]:
        names = max((count_names(cells) for _, cells in dialect.records), default=0)
        is_cut = dialect.width > 1
        share = dialect.share if is_cut or names else 0
        return names, share, is_cut and dialect.separator == "\t", dialect.is_tight

    declared = declared_separator(file)
    lines = list(file.sample.values())[1 if declared else 0 : _SNIFFED_LINES]
    dialects = [_measure(file, lines, each, quoting=True) for each in declared or (NO_SEPARATOR, *";,\t")]
    if not declared:
        dialects.append(_measure(file, lines, "\t", quoting=False))
    return max(dialects, key=merit)


def read_records(file: TextFile, separator: str, quoting: bool | None) -> Iterator[Record]:
    """Every row, empty ones too. If `quoting` is None, quotes are text unless a program clearly put them."""
    lines, number = file.lines(), 1
    if declared_separator(file):
        lines, number = itertools.islice(lines, 1, None), 2
    if quoting is None:
        for line in lines:
            if line.startswith('"') or '\t"' in line:
                lines, ahead = itertools.tee(itertools.chain([line], lines))
                quoting = _is_quoted(file, number, ahead)
                del ahead  # or it would hold every line
                break
            yield number, list(map(str.strip, line.split(separator)))
            number += 1
    yield from _records(file, number, lines, separator, bool(quoting))


def usual_width(rows: Iterable[Sequence[str]]) -> int:
    """The commonest number of cells. In a tie, the first row decides."""
    widths = Counter(map(len, rows))
    return max(widths, key=widths.__getitem__, default=0)


def _measure(file: TextFile, lines: list[str], separator: str, quoting: bool) -> Dialect:
    parsed = _records(file, 1, iter(lines), separator, quoting, strict=False)
    records = [record for record in parsed if any(record[1])]
    width = usual_width(cells for _, cells in records)
    share = sum(len(cells) == width for _, cells in records) / max(len(records), 1)
    tight = sum(line.count(separator) > line.count(separator + " ") for line in lines)
    return Dialect(separator, records, width, share, tight > len(records) / 2)


def _records(
    file: TextFile, number: int, lines: Iterator[str], separator: str, quoting: bool, strict: bool = True
) -> Iterator[Record]:
    """`number` is that of the first line. Only rows with a quote need the csv module, which is slower."""
    for line in lines:
        if not quoting or '"' not in line:
            yield number, list(map(str.strip, line.split(separator)))
            number += 1
            continue
        ended = (each.rstrip(" ") + "\n" for each in itertools.chain([line], lines))
        reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=strict)
        limit = csv.field_size_limit(MAX_LINE_LENGTH)
        try:
            cells = next(reader)
        except csv.Error:
            otherwise = ", or pass --format tsv if quotes are text" if separator == "\t" else ""
            raise _QuotingError(
                f"{file.name}, line {number}: a quote opens a cell but does not close at its end; "
                f'quote the whole cell, and write a quote inside it as ""{otherwise}'
            ) from None
        finally:
            csv.field_size_limit(limit)  # The limit is the whole process's.
        yield number, list(map(str.strip, cells))
        number += reader.line_num


def _is_quoted(file: TextFile, number: int, lines: Iterator[str]) -> bool:
    """Whether a TSV's quotes, from its first on, are well formed and such as Excel, pandas or R write."""
    lines, seen = itertools.tee(lines)
    records = itertools.islice(_records(file, number, lines, "\t", quoting=True), _LOOKAHEAD_ROWS)
    try:
        parsed = [cells for _, cells in records]
    except _QuotingError:
        return False
    plain = list(itertools.islice(seen, sum("".join(cells).count("\n") + 1 for cells in parsed)))
    first = file.sample[file.first_line].split("\t")
    before = {len(first)} if number > file.first_line else set()
    is_ragged = len(before | {line.count("\t") + 1 for line in plain if line.strip()}) > 1
    if is_ragged != (len(before | {len(cells) for cells in parsed if any(cells)}) > 1):
        return is_ragged
    if file.suffix == ".csv" or all(cell.startswith('"') for cell in first):
        return True
    if len(parsed) == len(plain):  # Programs quote only a cell that needs it.
        return all(re.search('[",]', cell) for line in plain for cell in _QUOTED_CELL.findall(line))
    file.warn(number, "reading quotes as text; pass --format csv if they enclose cells, or else --format tsv")
    return False
