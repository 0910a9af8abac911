"""Finding a classifier's examples in a table: below any titles and the header, in two of the columns."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyquagga._readers.columns import Choice, Parsed, Request, given_columns, listed, only_place, places_of
from pyquagga._readers.delimited import Record, usual_width
from pyquagga._readers.labels import KnownLabels, is_integer, likeness, look_like_labels, without_decimals
from pyquagga._readers.lines import SAMPLE_LINES, TextFile, quoted

# The first of each is the default, and the others count only without it.
_TEXT_NAMES = ("text", "sentence", "review", "tweet", "message", "comment", "content", "body", "document")
_LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "target", "intent", "topic", "tag")
_ID_NAMES = ("", "id", "idx", "index", "unnamed: 0")
_MAX_DISTINCT_SHARE = 0.8  # of a sample's labels, which leaves room for thousands of classes


class Row(NamedTuple):
    """An example and the line on which it starts. A missing text or label is empty."""

    line: int
    text: str
    label: str


def read_table(
    file: TextFile, records: Iterator[Record], separator: str, request: Request, labelled: bool
) -> Parsed[Row]:
    """A row for each record below the header, up to the last that is not empty."""
    format = "tsv" if separator == "\t" else "csv"
    records, ahead = itertools.tee(records)
    sample = list(itertools.islice((record for record in ahead if any(record[1])), SAMPLE_LINES))
    header = find_header(sample, request)
    if header and header != sample[0]:
        file.warn(header[0], "taking this line as the header, and skipping the rows above it")
    body = [each for each in sample if not header or (each[0] > header[0] and each[1] != header[1])]
    if not body:
        return Parsed(Choice(format), iter([]))
    top_line, top = header or body[0]
    usual = usual_width(cells for _, cells in body)
    width = len(top) if header else usual
    # Either the header or the rows may end in separators that the other lacks.
    fewest, most = (_span(top), max(width, usual)) if header else (width, width)

    def fitted(line: int, cells: list[str]) -> list[str]:
        if not fewest <= len(cells) <= most or any(cells[width:]):
            raise file.error(
                line,
                f"{quoted(separator.join(cells))} does not have the table's {width} columns; "
                "give every row all its cells, and quote a text that holds a separator or a line break",
            )
        return cells[:width] + [""] * (width - len(cells))

    rows = [fitted(*record) for record in body]
    names = top if header else []
    text_at, label_at = choose_columns(file, top_line, names, rows, request, labelled)
    if not header and _starts_with_header(file, top_line, rows, label_at, request):
        header = body[0]
    labels = set() if label_at is None else {cells[label_at] for cells in rows}

    def examples() -> Iterator[Row]:
        blanks: list[int] = []
        for line, cells in records:
            if header and (line <= top_line or (cells == top and _skips_repeat(file, line, width, labelled))):
                continue
            if not any(cells):
                blanks.append(line)
                continue
            if blanks:
                yield from (Row(blank, "", "") for blank in blanks)
                blanks.clear()
            if len(cells) != width:
                cells = fitted(line, cells)
            if "\n" in (whole := separator.join(cells)):
                _warn_of_merged_rows(file, line, whole, separator, label_at, labels)
            yield Row(line, cells[text_at], "" if label_at is None else cells[label_at])

    return Parsed(Choice.of(format, top if header else [], text_at, label_at), examples())


def named_places(cells: Sequence[str], request: Request) -> list[list[int]]:
    """The places of the cells that name the text, and of those that name the label."""
    result = []
    usuals = _TEXT_NAMES, _LABEL_NAMES
    for asked, trained, usual in zip(request.names, request.trained_names, usuals, strict=True):
        ranks = [[asked]] if asked else [[trained], usual[:1], usual]
        result.append(next(filter(None, (places_of(names, cells) for names in ranks)), []))
    return result


def count_names(cells: Sequence[str], request: Request) -> int:
    return len({places[0] for places in named_places(cells, request) if places})


def find_header(sample: list[Record], request: Request) -> Record | None:
    """The row that names the wanted columns, among rows that are not empty."""
    if not sample:
        return None
    if both := next((record for record in sample if count_names(record[1], request) == 2), None):
        return both
    if name := next(filter(None, request.names), None):
        span = min(usual_width(cells for _, cells in sample), 2)  # A title may be the very name of a column.
        return next((each for each in sample if places_of([name], each[1]) and _span(each[1]) >= span), None)
    # One usual name proves less: "review" may be a label. It must head the table and not recur.
    span = Counter(_span(cells) for _, cells in sample).most_common(1)[0][0]
    line, top = next(record for record in sample if _span(record[1]) >= span)
    for at in itertools.chain(*named_places(top, request)):
        if all(cells[at : at + 1] != [top[at]] or cells == top for _, cells in sample):
            return line, top
    return None


def choose_columns(
    file: TextFile, line: int, header: list[str], rows: list[list[str]], request: Request, labelled: bool
) -> tuple[int, int | None]:
    """The places of the text and the label: as given, by a usual name, by elimination or by their values."""
    text_at, label_at = given_columns(file, line, header, rows, request, labelled)
    columns = list(zip(*rows, strict=True))
    by_name = {}
    texts, labels = (
        [at for at in places if at not in (text_at, label_at)] for places in named_places(header, request)
    )
    if text_at is None and texts:
        text_at = by_name["text"] = only_place(file, line, texts, "text")
    if label_at is None and labels and labelled:
        label_at = by_name["label"] = only_place(file, line, labels, "label")
    taken = [text_at, label_at, *places_of(_ID_NAMES, header), *([] if labelled else labels)]
    free = [at for at, cells in enumerate(columns) if at not in taken and any(cells)]
    doubts = {noun: header[at] for noun, at in by_name.items() if not places_of([noun], [header[at]])}
    # A column of numbers may be another reading of the label, but not of the text.
    rivals = [at for at in free if "label" in doubts or not all(map(is_integer, columns[at]))]
    if doubts and rivals:
        chosen = " and ".join(f"{quoted(name)} as the {noun}" for noun, name in doubts.items())
        flags = " and ".join(f"--{noun}-column" for noun in doubts)
        others = listed([header[at] for at in rivals])
        file.warn(line, f"taking {chosen}, and not {others}; pass {flags} to choose")
    if label_at is None and (labelled or len(free) > (1 if text_at is None else 0)):
        may_guess = labelled and len(free) == (2 if text_at is None else 1)
        label_at = _guess_label({at: columns[at] for at in free}, request.known, may_guess)
    free = [at for at in free if at != label_at]
    if text_at is None and len(free) == 1:
        text_at = free[0]
        if header:
            file.warn(line, f"taking {quoted(header[text_at])} as the text; --text-column chooses")
    missing = ["text"] if text_at is None else []
    missing += ["label"] if label_at is None and labelled else []
    if text_at is None or missing:
        raise file.error(
            line,
            f"cannot find the {' and the '.join(missing)} among {listed(header or rows[0])}; "
            f"pass {' and '.join(f'--{noun}-column' for noun in missing)} with a name or a number"
            + ("" if labelled else ", or --format text for whole lines"),
        )
    return text_at, label_at


def _guess_label(columns: dict[int, Sequence[str]], known: KnownLabels, may_guess: bool) -> int | None:
    """The one column of the model's labels, or else the one with fewer distinct values, or shorter ones."""
    if len(holders := [at for at, cells in columns.items() if known.fill(cells)]) == 1:
        return holders[0]
    variety = {at: (len(set(cells)), sum(map(len, cells))) for at, cells in columns.items()}
    if not may_guess or len(set(variety.values())) < len(columns):
        return None
    at = min(columns, key=variety.__getitem__)
    has_many = len(columns[at]) > SAMPLE_LINES / 2 and variety[at][0] < _MAX_DISTINCT_SHARE * len(columns[at])
    return at if has_many or look_like_labels(map(likeness, columns[at][1:])) else None


def _starts_with_header(
    file: TextFile, line: int, rows: list[list[str]], label_at: int | None, request: Request
) -> bool:
    """Whether a first row without known names is a header, since it is unlike the others. Says so."""
    known = request.known
    first, *others = (without_decimals(cells[label_at or 0]) for cells in rows)
    counts = Counter(filter(None, others))
    if len(rows[0]) == 1:
        is_header = " " not in first and sum(" " in text for text in others) > len(others) / 2
        if not is_header and request.text_column is None:
            file.warn(line, f"reading {quoted(first)} as a text; if it is a header, give it to --text-column")
    elif label_at is None or not (first and counts) or first in counts or first in known or is_integer(first):
        is_header = False
    else:
        recur = sum(count > 1 for count in counts.values()) >= max(2, len(counts) / 2)
        is_header = recur or all(label in known for label in counts) or all(map(is_integer, counts))
    if is_header:
        cause = f"taking this line as the header, since {quoted(first)} is unlike the rest of its column"
        file.warn(line, f"{cause}; if it is an example, put a header above it")
    return is_header


def _skips_repeat(file: TextFile, line: int, width: int, labelled: bool) -> bool:
    """Files joined with cat repeat their header, but a single cell may well be a text."""
    if not labelled:
        file.warn(line, f"this row repeats the header, and is {'skipped' if width > 1 else 'read as a text'}")
    return width > 1


def _warn_of_merged_rows(
    file: TextFile, line: int, whole: str, separator: str, label_at: int | None, labels: set[str]
) -> None:
    """Between two stray quotes, each line is a whole row by itself."""
    rows = [each.split(separator) for each in whole.split("\n") if each.strip()]
    if len(rows) < 2 or len(set(map(len, rows))) > 1:
        return
    if label_at is None or sum("".join(cells[label_at:][:1]).strip() in labels for cells in rows) > 1:
        file.warn(line, 'quotes join lines that look like rows into one; write a quote that is text as ""')


def _span(cells: list[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return max((count for count, cell in enumerate(cells, 1) if cell), default=0)
