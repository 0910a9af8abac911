"""Sources and their targets: two columns of a table, or the lines of two files."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pyquagga._readers.columns import folded, listed, places_of
from pyquagga._readers.delimited import Record, declared_separator, read_records, sniff, usual_width
from pyquagga._readers.errors import InputError
from pyquagga._readers.files import STDIN
from pyquagga._readers.json_lines import as_cell, is_json_lines, load_object, sample_objects
from pyquagga._readers.lines import SAMPLE_LINES, TextFile, Warn, quoted

PAIR_FORMATS = ("tsv", "csv", "jsonl")
SOURCE_FORMATS = (*PAIR_FORMATS, "text")

_NOUNS = ("source", "target")
_USUAL_NAMES = (("source", "src", "input"), ("target", "tgt", "trg", "output"))

Columns = Sequence[str | None]  # for the source and the target: a name, a number from 1, or None


class Pair(NamedTuple):
    """With the line on which it starts. A missing text is empty."""

    line: int
    source: str
    target: str = ""


class PairRequest(NamedTuple):
    """The flags for reading a file, and the columns with which the model was trained."""

    format: str | None = None
    encoding: str | None = None
    columns: Columns = (None, None)
    trained: Columns = (None, None)


class Pairs(NamedTuple):
    """They are read as they are looped over, once. An error may follow the last."""

    description: str
    pairs: Iterator[Pair]


def read_pairs(path: Path, targets: Path | None, request: PairRequest, warn: Warn) -> Pairs:
    """With a file of `targets`, each line of `path` is a source. Lines that are blank in both are skipped."""
    if targets is not None:
        if request.format or any(request.columns):
            raise InputError("parallel files are read as whole lines; leave out --format and the columns")
        if path == targets == STDIN:
            raise InputError("only one of the parallel files can be stdin; name the other")
        files = [TextFile(each, request.encoding, warn) for each in (path, targets)]
        found = Pairs(f"sources, with their targets in {files[1].name}", _parallel(*files))
    else:
        file = TextFile(path, request.encoding, warn)
        found = _read_table(file, request.format or _recognise(file, request), request, len(_NOUNS))
    return found._replace(pairs=(each for each in found.pairs if each.source or each.target))


def read_sources(path: Path, request: PairRequest, warn: Warn) -> Iterator[Pair]:
    """Without targets. A blank line gives an empty source, so that results line up."""
    file = TextFile(path, request.encoding, warn)
    format = request.format or _recognise(file, request)
    has_tabs = all("\t" in line for line in file.sample.values())
    if format == "tsv" and not (request.format or request.columns[0] or has_tabs or file.suffix == ".tsv"):
        format = "text"
    if format != "text":
        return _read_table(file, format, request, 1).pairs
    if request.columns[0]:
        raise file.error(file.first_line, "--format text has no columns; leave out --source-column")
    return _whole_lines(file, warns_of_tabs=not request.format)


def _whole_lines(file: TextFile, *, warns_of_tabs: bool) -> Iterator[Pair]:
    for number, line in enumerate(file.lines(), 1):
        if warns_of_tabs and "\t" in line.strip():
            file.warn(number, "reading a tab as a space; pass --format tsv if there are columns")
        yield Pair(number, line.strip())


def _parallel(sources: TextFile, targets: TextFile) -> Iterator[Pair]:
    counts = [0, 0]
    for number, lines in enumerate(itertools.zip_longest(sources.lines(), targets.lines()), 1):
        counts = [count + (line is not None) for count, line in zip(counts, lines, strict=True)]
        if counts[0] == counts[1]:
            yield Pair(number, *map(str.strip, lines))
    if counts[0] != counts[1]:
        raise InputError(
            f"{sources.name} has {counts[0]:,} lines, but {targets.name} has {counts[1]:,}; "
            "give each source its target on the same line (a lone CR ends a line, and blank lines at the end "
            "do not count)"
        )


def _recognise(file: TextFile, request: PairRequest) -> str:
    if file.suffix not in (".csv", ".tsv") and is_json_lines(file):
        return "jsonl"
    first = file.sample[file.first_line].replace('"', "")
    has_header = any(all(places_of(names, first.split(each)) for names in _names(request)) for each in ",;")
    return "csv" if file.suffix == ".csv" or declared_separator(file) or has_header else "tsv"


def _names(request: PairRequest) -> list[list[str]]:
    """Those that a header may have for the source, and for the target."""
    return [
        [*usual, *(folded(each) for each in columns if each and not each.isdecimal())]
        for usual, *columns in zip(_USUAL_NAMES, request.columns, request.trained, strict=True)
    ]


def _read_table(file: TextFile, format: str, request: PairRequest, count: int) -> Pairs:
    """`count` is 2 for pairs, and 1 for their sources alone."""
    if format == "jsonl":
        return _read_objects(file, request, count)
    records, ahead = itertools.tee(_records(file, format, request))
    sample = list(itertools.islice((each for each in ahead if any(each[1])), SAMPLE_LINES))
    del ahead  # or it would hold every row
    if not sample:
        raise InputError(f"{file.name} has no row with a text; check the file and its columns")
    sample = _without_titles(file, sample, request)
    # A spreadsheet may end every row in empty cells.
    width = 1 + max(at for _, cells in sample for at, cell in enumerate(cells) if cell)
    line, first = sample[0][0], sample[0][1][:width]
    if len(first) == 1 < width and usual_width(cells for _, cells in sample) > 1:
        raise _misfit(file, line, first, width)
    places, has_header = _choose(file, line, first, request, count, has_keys=False)

    def pairs() -> Iterator[Pair]:
        for number, cells in records:
            if has_header and number <= line:
                continue
            if has_header and len(first) > 1 and cells[: len(first)] == first:
                if count == 1:  # Its outputs no longer line up with the rows.
                    file.warn(number, "skipping the header, which comes again")
                continue  # Files joined with cat repeat their header.
            if any(cells) and (len(cells) < len(first) or any(cells[len(first) :])):
                raise _misfit(file, number, cells, len(first))
            yield Pair(number, *(cells[at] if any(cells) else "" for at in places))

    return Pairs(_describe(format, places, first if has_header else None), pairs())


def _without_titles(file: TextFile, rows: list[Record], request: PairRequest) -> list[Record]:
    """Rows of one text are titles, if a header that names both columns follows them."""
    start = next((at for at, (_, cells) in enumerate(rows) if sum(map(bool, cells)) > 1), 0)
    line, cells = rows[start]
    if not start or not all(places_of(names, cells) for names in _names(request)):
        return rows
    file.warn(line, f"skipping the rows above this header, {start:,} in all")
    return rows[start:]


def _misfit(file: TextFile, line: int, cells: list[str], width: int) -> InputError:
    return file.error(
        line,
        f"the row {listed(cells)} does not have the table's {width} columns; remove it or give it all its "
        "cells, and quote a text that holds a separator",
    )


def _records(file: TextFile, format: str, request: PairRequest) -> Iterator[Record]:
    if format == "tsv":
        return read_records(file, "\t", False if request.format else None)
    names = list(itertools.chain(*_names(request)))
    return read_records(file, sniff(file, lambda cells: len(places_of(names, cells))).separator, True)


def _read_objects(file: TextFile, request: PairRequest, count: int) -> Pairs:
    keys, _ = sample_objects(file)
    if len(keys) < count:
        raise file.error(
            file.first_line,
            f"found too few keys, {listed(keys) or 'none'}; give the source and the target a key each",
        )
    places, _ = _choose(file, file.first_line, keys, request, count, has_keys=True)

    def pairs() -> Iterator[Pair]:
        for number, line in enumerate(file.lines(), 1):
            fields = load_object(file, number, line)
            if count == 1 and fields and keys[places[0]] not in fields:
                file.warn(number, f"no key {quoted(keys[places[0]])}; such a line gets an empty output")
            cells = (as_cell(file, number, keys[at], fields.get(keys[at])) for at in places)
            yield Pair(number, *map(str.strip, cells))

    return Pairs(_describe("jsonl", places, keys), pairs())


def _describe(format: str, places: list[int], header: list[str] | None) -> str:
    parts = (
        f"the {noun} in column {at + 1}" + (f" ({quoted(header[at])})" if header else "")
        for noun, at in zip(_NOUNS, places, strict=False)
    )
    return ", ".join([format, *parts])


def _choose(
    file: TextFile, line: int, first: list[str], request: PairRequest, count: int, *, has_keys: bool
) -> tuple[list[int], bool]:
    """The places of the columns, and whether the `first` row is a header. It is if it names them."""
    places, usual = [], [places_of(names, first) for names in _USUAL_NAMES]
    is_lone = len(first) == 1
    names_both = not is_lone and all(places_of(names, first) for names in _names(request))
    has_header = has_keys or names_both or (is_lone and folded(first[0]) == _NOUNS[0])
    if any(usual) and not (has_header or any(request.columns) or any(request.trained) or len(first) < count):
        raise file.error(
            line,
            f"{listed(first)} could be a header or a row; give --source-column a name in it if it is a "
            "header, and otherwise a number",
        )
    for noun, given, trained, by_name in zip(_NOUNS[:count], *request[2:], usual, strict=False):
        column = given or trained
        if column is None or (not given and (is_lone or all(usual)) and not _places(column, first)):
            found = by_name if has_header else []
        elif not (found := _places(column, first)):
            raise file.error(
                line,
                f"no column {column!r} among {listed(first)}; give --{noun}-column a name in the header, "
                f"or a number from 1 to {len(first)}",
            )
        else:
            has_header |= not column.isdecimal()
        if len(found) > 1:
            raise file.error(
                line,
                f"{listed([first[at] for at in found])} could each be the {noun}; "
                f"choose with --{noun}-column and a number",
            )
        places.append(found[0] if found else None)
    free = [at for at in range(len(first)) if at not in places]
    # Keys have no order that could tell the two apart.
    if None in places and (len(first) > len(_NOUNS) or (has_keys and len(free) > 1)):
        flags = " and ".join(
            f"--{noun}-column" for noun, at in zip(_NOUNS, places, strict=False) if at is None
        )
        raise file.error(line, f"found {len(first)} columns, {listed(first)}; choose with {flags}")
    if len(first) < count:
        raise file.error(
            line,
            f"found one column, {listed(first)}; put a tab between a source and its target, pass "
            "--format csv for commas or semicolons, or give the targets' file as --target",
        )
    chosen = [free.pop(0) if at is None else at for at in places]
    if len(set(chosen)) < count:
        raise file.error(line, "--source-column and --target-column are the same column; choose two")
    return chosen, has_header


def _places(column: str, first: list[str]) -> list[int]:
    if column.isdecimal():
        return [int(column) - 1] if 0 < int(column) <= len(first) else []
    return places_of([folded(column)], first)
