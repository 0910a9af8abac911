"""Sources and their targets: two columns of a table, or the lines of two files."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pyquagga._readers.columns import folded, listed, places_of
from pyquagga._readers.delimited import Record, declared_separator, read_records, sniff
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
        found = _read_table(file, request.format or _recognise(file), request, len(_NOUNS))
    return found._replace(pairs=(each for each in found.pairs if each.source or each.target))


def read_sources(path: Path, request: PairRequest, warn: Warn) -> Iterator[Pair]:
    """Without targets. A blank line gives an empty source, so that results line up."""
    file = TextFile(path, request.encoding, warn)
    format = request.format or _recognise(file)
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
            "give each source its target on the same line"
        )


def _recognise(file: TextFile) -> str:
    if file.suffix not in (".csv", ".tsv") and is_json_lines(file):
        return "jsonl"
    return "csv" if file.suffix == ".csv" or declared_separator(file) else "tsv"


def _read_table(file: TextFile, format: str, request: PairRequest, count: int) -> Pairs:
    """`count` is 2 for pairs, and 1 for their sources alone."""
    records = _json_records(file) if format == "jsonl" else _records(file, format, request)
    records, ahead = itertools.tee(records)
    sample = list(itertools.islice((each for each in ahead if any(each[1])), SAMPLE_LINES))
    del ahead  # or it would hold every row
    if not sample:
        raise InputError(f"{file.name} has no row with a text; check the file and its columns")
    # A spreadsheet may end every row in empty cells.
    width = 1 + max(at for _, cells in sample for at, cell in enumerate(cells) if cell)
    line, first = sample[0][0], sample[0][1][:width]
    places, has_header = _choose(file, line, first, request, count, has_keys=format == "jsonl")

    def pairs() -> Iterator[Pair]:
        for number, cells in records:
            if has_header and cells[: len(first)] == first:
                continue  # Files joined with cat repeat their header.
            if any(cells) and (len(cells) < len(first) or any(cells[len(first) :])):
                raise file.error(
                    number,
                    f"the row {listed(cells)} does not have the table's {len(first)} columns; give every "
                    "row all its cells, and quote a text that holds a separator",
                )
            if any(cells) or not has_header or number > line:
                yield Pair(number, *(cells[at] if any(cells) else "" for at in places))

    parts = (
        f"the {noun} in column {at + 1}" + (f" ({quoted(first[at])})" if has_header else "")
        for noun, at in zip(_NOUNS, places, strict=False)
    )
    return Pairs(", ".join([format, *parts]), pairs())


def _records(file: TextFile, format: str, request: PairRequest) -> Iterator[Record]:
    if format == "tsv":
        return read_records(file, "\t", False if request.format else None)
    names = [*itertools.chain(*_USUAL_NAMES), *(folded(c) for c in (*request.columns, *request.trained) if c)]
    return read_records(file, sniff(file, lambda cells: len(places_of(names, cells))).separator, True)


def _json_records(file: TextFile) -> Iterator[Record]:
    """As a table whose header has the keys that hold no list or object."""
    keys, objects = sample_objects(file)
    keys = [key for key in keys if not any(isinstance(each.get(key), list | dict) for each in objects)]
    yield 0, keys
    for number, line in enumerate(file.lines(), 1):
        fields = load_object(file, number, line)
        yield number, [as_cell(file, number, key, fields.get(key)).strip() for key in keys]


def _choose(
    file: TextFile, line: int, first: list[str], request: PairRequest, count: int, *, has_keys: bool
) -> tuple[list[int], bool]:
    """The places of the columns, and whether the `first` row is a header. It is if it names one of them."""
    line, places, usual = max(line, file.first_line), [], [places_of(names, first) for names in _USUAL_NAMES]
    is_lone = len(first) == 1
    has_header = has_keys or all(usual) or (is_lone and folded(first[0]) == _NOUNS[0])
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
            raise file.error(line, f"{listed([first[at] for at in found])} could each be the {noun}")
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
            f"found one column, {listed(first)}; put a tab between a source and its target, or give the "
            "targets' file as --target",
        )
    chosen = [free.pop(0) if at is None else at for at in places]
    if len(set(chosen)) < count:
        raise file.error(line, "--source-column and --target-column are the same column; choose two")
    return chosen, has_header


def _places(column: str, first: list[str]) -> list[int]:
    if column.isdecimal():
        return [int(column) - 1] if 0 < int(column) <= len(first) else []
    return places_of([folded(column)], first)
