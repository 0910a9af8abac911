"""Finding the examples in a table: below any titles and the header, in the text and label columns."""

from __future__ import annotations

import itertools
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyquagga._readers.columns import Wanted, column_name, find_columns, is_id, listed
from pyquagga._readers.delimited import SNIFFED_LINES, Record, usual_width
from pyquagga._readers.labels import KnownLabels, clean_label, is_integer, likeness, look_like_labels
from pyquagga._readers.lines import TextFile, quoted
from pyquagga._readers.repeatable import Repeatable


class Row(NamedTuple):
    """An example and the line on which it starts. A missing text or label is empty."""

    line: int
    text: str
    label: str


@dataclass(frozen=True)
class Request:
    """What is wanted of a file. Without `labelled`, a label column only helps to find the text."""

    text: Wanted
    label: Wanted
    known: KnownLabels
    labelled: bool

    def count_names(self, cells: list[str]) -> int:
        return len({*self.text.matches(cells)[:1], *self.label.matches(cells)[:1]})


def read_table(file: TextFile, records: Iterable[Record], request: Request) -> Iterator[Row]:
    """A row for each record below the header. The last is not empty. `records` are gone through often."""
    filled = Repeatable(lambda: (record for record in records if any(record.cells)))
    if (first := next(iter(filled), None)) is None:
        return
    header = find_header(filled, request)
    top = header or first
    body = Repeatable(lambda: _below(header, filled))
    usual = usual_width(body)
    if top != first:
        file.warn(top.line, "taking this line as the header, and skipping the rows above it")
    if not usual:
        return
    last_line = _check_widths(file, top, body, usual, has_header=header is not None)
    text_at, label_at = choose_columns(file, top, body, request, has_header=header is not None)
    if header is None and label_at is not None and _is_unnamed_header(body, label_at, request.known):
        header = top
        file.warn(
            top.line,
            f"taking this line as the header, since no other has the label {quoted(_cell(top, label_at))}; "
            "if it is an example, put a header above it",
        )
    for record in _below(header, records):
        if record.line <= last_line:
            yield Row(record.line, _cell(record, text_at), _cell(record, label_at))


def find_header(filled: Iterable[Record], request: Request) -> Record | None:
    """The row that names the wanted columns, among rows that are not empty."""
    sample = list(itertools.islice(filled, SNIFFED_LINES))
    if both := next((record for record in sample if request.count_names(record.cells) == 2), None):
        return both
    for wanted in (request.text, request.label):
        if column_name(wanted.column) is not None:
            width = usual_width(sample)
            named = [record for record in sample if wanted.matches(record.cells)]
            # A title may be the very name of a column.
            return next((record for record in named if _span(record) >= min(width, 2)), None)
    # One usual name proves less: "review" may be a label. It must head the table and not recur.
    span = Counter(map(_span, sample)).most_common(1)[0][0]
    top = next(record for record in sample if _span(record) >= span)
    for place in request.text.matches(top.cells) + request.label.matches(top.cells):
        if all(_cell(record, place) != top.cells[place] or record.cells == top.cells for record in filled):
            return top
    return None


def choose_columns(
    file: TextFile, top: Record, body: Iterable[Record], request: Request, has_header: bool
) -> tuple[int, int | None]:
    """The places of the text and the label: by number or name, by elimination, or by their values."""
    text_at, label_at = find_columns(file, top.line, top.cells, request.text, request.label)
    if not has_header:
        text_at = None if request.text.column is None else text_at
        label_at = None if request.label.column is None else label_at
    free = [
        place
        for place, name in enumerate(top.cells)
        if place not in (text_at, label_at)
        and not (has_header and is_id(name))
        and any(_cell(record, place) for record in body)
    ]
    if label_at is None and (request.labelled or len(free) > (text_at is None)):
        label_at = _guess_label(body, free, request, has_text=text_at is not None)
    free = [place for place in free if place != label_at]
    if text_at is None and len(free) == 1:
        text_at = free[0]
        if has_header:
            file.warn(top.line, f"taking {quoted(top.cells[text_at])} as the text; --text-column chooses")
    if text_at is not None and (label_at is not None or not request.labelled):
        return text_at, label_at
    missing = [request.text] * (text_at is None) + [request.label] * (label_at is None and request.labelled)
    raise file.error(
        top.line,
        f"cannot find the {' and the '.join(wanted.noun for wanted in missing)} among {listed(top.cells)}; "
        f"pass {' and '.join(wanted.flag for wanted in missing)} with a name or a number"
        + ("" if request.labelled else ", or --format text for whole lines"),
    )


def holds_labels(records: list[Record], place: int, known: KnownLabels) -> bool:
    return sum(_cell(record, place) in known for record in records) > len(records) / 2


def _below(header: Record | None, records: Iterable[Record]) -> Iterator[Record]:
    if header is None:
        return iter(records)
    # Files joined with cat repeat their header.
    return (record for record in records if record.line > header.line and record.cells != header.cells)


def _guess_label(body: Iterable[Record], free: list[int], request: Request, has_text: bool) -> int | None:
    sample = list(itertools.islice(body, SNIFFED_LINES))
    known = [place for place in free if holds_labels(sample, place, request.known)]
    if len(known) == 1:
        return known[0]
    if not request.labelled or len(free) != 2 - has_text:
        return None
    # Labels are fewer than texts, or else shorter.
    variety = {place: _variety(_cell(record, place) for record in body) for place in free}
    place = min(free, key=variety.__getitem__)
    is_clear = len(set(variety.values())) == len(free)
    labels = (_cell(record, place) for record in itertools.islice(body, 1, None))
    return place if is_clear and look_like_labels(map(likeness, labels)) else None


def _variety(cells: Iterable[str]) -> tuple[int, int]:
    """How many are distinct, and their total length. Hashes stand in for them, since they may be texts."""
    hashes, length = array("q"), 0
    for cell in cells:
        hashes.append(hash(cell))
        length += len(cell)
    return int(np.count_nonzero(np.diff(np.sort(hashes)))) + 1, length


def _is_unnamed_header(body: Iterable[Record], label_at: int, known: KnownLabels) -> bool:
    """Whether the first row's label is unlike all the others, and so the name of their column."""
    labels = (clean_label(_cell(record, label_at)) for record in body)
    first = next(labels)
    counts: Counter[str] = Counter()
    for label in filter(None, labels):
        if label == first:
            return False
        counts[label] += 1
    if not first or not counts or first in known or is_integer(first):
        return False
    if all(label in known for label in counts) or all(map(is_integer, counts)):
        return True
    return sum(count > 1 for count in counts.values()) >= max(2, len(counts) / 2)


def _check_widths(file: TextFile, top: Record, body: Iterable[Record], usual: int, has_header: bool) -> int:
    """Refuses rows whose cells may have slid into other columns. Returns the line of the last row."""
    width = len(top.cells) if has_header else usual
    # Either the header or the rows may end in separators that the other lacks.
    fewest, most = (_span(top), max(width, usual)) if has_header else (width, width)
    for record in body:
        if not fewest <= len(record.cells) <= most or any(record.cells[width:]):
            raise file.error(
                record.line,
                f"{quoted(file.line(record.line))} does not have the table's {width} columns; "
                "give every row all its cells, and quote a text that holds a separator or a line break",
            )
    return record.line


def _span(record: Record) -> int:
    """The number of cells up to the last that is not empty."""
    return max((place for place, cell in enumerate(record.cells, 1) if cell), default=0)


def _cell(record: Record, place: int | None) -> str:
    return record.cells[place] if place is not None and place < len(record.cells) else ""
