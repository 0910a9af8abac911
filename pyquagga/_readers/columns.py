"""Which column holds the text and which the label: by a flag, as in training, or by a usual name."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from pyquagga._readers.labels import KnownLabels
from pyquagga._readers.lines import TextFile, composed, quoted

T = TypeVar("T")
Column = int | str | None  # a name, a number from 1 (also as a string), or None for the default
Cells = Sequence[str]

NOUNS = ("text", "label")
CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_LISTED_NAMES = 12


class Choice(NamedTuple):
    """How a file is read. Columns count from 1, and have names if the file has a header."""

    format: str = ""
    text_number: int | None = None
    label_number: int | None = None
    text_name: str | None = None
    label_name: str | None = None

    @classmethod
    def of(cls, format: str, header: Cells, text_at: int, label_at: int | None) -> Choice:
        names = [None if at is None or not header else header[at] for at in (text_at, label_at)]
        return cls(format, text_at + 1, None if label_at is None else label_at + 1, *names)


@dataclass(frozen=True)
class Parsed(Generic[T]):
    """A file's examples, read as they are looped over, once. An error or a warning may follow the last."""

    choice: Choice
    examples: Iterator[T]

    def __iter__(self) -> Iterator[T]:
        return self.examples


@dataclass(frozen=True)
class Request:
    """The flags for reading a file, and what the model that it is read for remembers of its training."""

    format: str | None = None
    text_column: Column = None
    label_column: Column = None
    encoding: str | None = None
    known: KnownLabels = field(default_factory=KnownLabels)
    trained_columns: tuple[Column, Column] = (None, None)  # the two flags, as they were then
    trained: Choice = field(default_factory=Choice)
    multi_label: bool = False
    label_separator: str | None = None

    @property
    def names(self) -> list[str | None]:
        """Of the text and the label, where the flags give names."""
        return [_column_name(self.text_column), _column_name(self.label_column)]

    @property
    def trained_names(self) -> list[str | None]:
        pairs = zip((self.trained.text_name, self.trained.label_name), self.trained_columns, strict=True)
        return [folded(name) if name else _column_name(flag) for name, flag in pairs]

    def refuse_columns(self, file: TextFile, format: str) -> None:
        """For a format with no columns to choose. Flags may only say where the text and the label are."""
        fixed = (2, 1) if format in ("label-first", "fasttext") else (1, None)
        for noun, column, number in zip(NOUNS, (self.text_column, self.label_column), fixed, strict=True):
            if column is not None and str(column) != str(number):
                cause = f"--{noun}-column {column} does not apply to the format {format}"
                raise file.error(file.first_line, f"{cause}; leave it out, or put tabs between the columns")


@functools.lru_cache(1 << 10)
def folded(name: str) -> str:
    return " ".join(composed(name).casefold().split())


def listed(names: Cells) -> str:
    return ", ".join(map(quoted, names[:_LISTED_NAMES])) + (", ..." if len(names) > _LISTED_NAMES else "")


def places_of(names: Sequence[str | None], header: Cells) -> list[int]:
    return [at for at, cell in enumerate(header) if folded(cell) in names]


def given_columns(
    file: TextFile, line: int, header: Cells, rows: Sequence[Cells], request: Request, labelled: bool
) -> tuple[int | None, int | None]:
    """The places of the text and the label, as far as the flags and then the model's training settle them.

    `rows` are the first of the table, of equal width. `header` is empty if there is none.
    """
    text_at = _find(file, line, header, rows[0], "text", request.text_column)
    label_at = _find(file, line, header, rows[0], "label", request.label_column)
    if text_at is not None and text_at == label_at:
        raise file.error(line, "--text-column and --label-column are the same column; choose two")
    # Numbers mean nothing where both files have names, and CoNLL-U's fields are in an order of their own.
    if header and (any(request.trained_names) or (request.trained.format and header == CONLLU_FIELDS)):
        text, label = (min(places_of([name], header), default=None) for name in request.trained_names)
    else:
        text, label = _trained_places(rows, request, labelled)
        if text is not None and text_at is None and text != label_at:
            file.warn(line, f"column {text + 1} is the text, as in training; or pass --text-column")
    text_at = text if text_at is None and text != label_at else text_at
    return text_at, label if label_at is None and label != text_at else label_at


def only_place(file: TextFile, line: int, places: list[int], noun: str) -> int:
    if len(places) > 1:
        cause = f"columns {places[0] + 1} and {places[1] + 1} could both be the {noun}"
        raise file.error(line, f"{cause}; give --{noun}-column the number of one")
    return places[0]


def _trained_places(rows: Sequence[Cells], request: Request, labelled: bool) -> tuple[int | None, int | None]:
    """Those that the flags of training gave by number, unless the table is plainly of another shape."""
    numbers = list(map(_column_number, request.trained_columns))
    text, label = (number - 1 if 0 < number <= len(rows[0]) else None for number in numbers)
    has_labels = [
        at is not None and request.known.fill([cells[at] for cells in rows]) for at in (text, label)
    ]
    is_other = max(numbers) > len(rows[0]) if labelled else has_labels == [True, False]
    return (None, None) if is_other else (text, label)


def _find(file: TextFile, line: int, header: Cells, cells: Cells, noun: str, column: Column) -> int | None:
    if column is None:
        return None
    if 0 < _column_number(column) <= len(cells):
        return _column_number(column) - 1
    if places := places_of([_column_name(column)], header):
        return only_place(file, line, places, noun)
    remedy = f"give --{noun}-column a name in the header, or a number from 1 to {len(cells)}"
    raise file.error(line, f"no column {column!r} among {listed(header or cells)}; {remedy}")


def _column_number(column: Column) -> int:
    return int(str(column)) if str(column).strip().isdecimal() else 0


def _column_name(column: Column) -> str | None:
    return None if column is None or _column_number(column) else folded(str(column))
