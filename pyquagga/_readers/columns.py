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
    def of(cls, format: str, header: Sequence[str], text_at: int, label_at: int | None) -> Choice:
        names = [None if at is None or not header else header[at] for at in (text_at, label_at)]
        return cls(format, text_at + 1, None if label_at is None else label_at + 1, *names)

    def __str__(self) -> str:
        columns = ("text", self.text_number, self.text_name), ("label", self.label_number, self.label_name)
        parts = [
            f"the {noun} in column {number}" + (f" ({quoted(name)})" if name else "")
            for noun, number, name in columns
            if number
        ]
        return ", ".join([self.format, *parts])


@dataclass(frozen=True)
class Parsed(Generic[T]):
    """A file's examples, read as they are looped over, once. An error or a warning may follow the last."""

    choice: Choice
    examples: Iterator[T]

    def __iter__(self) -> Iterator[T]:
        return self.examples


@dataclass(frozen=True)
class Trained:
    """What a model remembers: its labels, the column flags of its training, and what was then chosen."""

    labels: KnownLabels = field(default_factory=KnownLabels)
    text_column: Column = None
    label_column: Column = None
    choice: Choice = field(default_factory=Choice)


@dataclass(frozen=True)
class Request:
    """The flags for reading a file, and the model that it is read for."""

    format: str | None = None
    text_column: Column = None
    label_column: Column = None
    encoding: str | None = None
    trained: Trained = field(default_factory=Trained)

    def refuse_columns(self, file: TextFile, format: str, text: int | None, label: int | None) -> None:
        """For a format that has no columns to choose, but the `text` and the `label` at fixed numbers."""
        for noun, column, fixed in ("text", self.text_column, text), ("label", self.label_column, label):
            if column is not None and str(column) != str(fixed):
                raise file.error(
                    file.first_line,
                    f"--{noun}-column {column} does not apply to the format {format}; "
                    "leave it out, or separate the columns with tabs",
                )


@functools.lru_cache(1 << 10)
def folded(name: str) -> str:
    return " ".join(composed(name).casefold().split())


def column_number(column: Column) -> int | None:
    if isinstance(column, str):
        return int(column) if column.strip().isdecimal() else None
    return column


def column_name(column: Column) -> str | None:
    return folded(column) if isinstance(column, str) and column_number(column) is None else None


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:_LISTED_NAMES])) + (", ..." if len(names) > _LISTED_NAMES else "")


def places_of(names: Sequence[str | None], header: Sequence[str]) -> list[int]:
    return [at for at, cell in enumerate(header) if folded(cell) in names]


def trained_names(trained: Trained) -> tuple[str | None, str | None]:
    """The text's and the label's, if the training file had a header."""
    text, label = trained.choice.text_name, trained.choice.label_name
    return (
        folded(text) if text else column_name(trained.text_column),
        folded(label) if label else column_name(trained.label_column),
    )


def given_columns(
    file: TextFile,
    line: int,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    request: Request,
    labelled: bool,
) -> tuple[int | None, int | None]:
    """The places of the text and the label, as far as the flags and then the model's training settle them.

    `rows` are the first of the table, of equal width. `header` is empty if there is none.
    """
    trained = request.trained
    text_at = _find(file, line, header, rows[0], "text", request.text_column)
    label_at = _find(file, line, header, rows[0], "label", request.label_column)
    if text_at is not None and text_at == label_at:
        raise file.error(line, "--text-column and --label-column are the same column; choose two")
    names = trained_names(trained)
    text, label = (next(iter(places_of([name], header)), None) for name in names)
    # Numbers mean nothing where both files have names, and CoNLL-U's fields are in an order of their own.
    if not (header and (any(names) or (trained.choice.format and header == CONLLU_FIELDS))):
        text, label = _trained_numbers(rows, trained, labelled)
        if text is not None and text_at is None and text != label_at:
            file.warn(line, f"column {text + 1} is the text, as in training; or pass --text-column")
    if text_at is None and text != label_at:
        text_at = text
    if label_at is None and label != text_at:
        label_at = label
    return text_at, label_at


def _trained_numbers(
    rows: Sequence[Sequence[str]], trained: Trained, labelled: bool
) -> tuple[int | None, int | None]:
    """The places that the flags of training gave by number, unless the table is plainly of another shape."""

    def has_labels(at: int | None) -> bool:
        return at is not None and trained.labels.fill([cells[at] for cells in rows])

    numbers = column_number(trained.text_column), column_number(trained.label_column)
    text, label = (number - 1 if number and number <= len(rows[0]) else None for number in numbers)
    if labelled:
        fits = all(number <= len(rows[0]) for number in numbers if number)
    else:
        fits = has_labels(label) or not has_labels(text)
    return (text, label) if fits else (None, None)


def _find(
    file: TextFile, line: int, header: Sequence[str], cells: Sequence[str], noun: str, column: Column
) -> int | None:
    if column is None:
        return None
    if (number := column_number(column)) and 1 <= number <= len(cells):
        return number - 1
    places = places_of([column_name(column)], header)
    if not places:
        raise file.error(
            line,
            f"no column {column!r} among {listed(header or cells)}; "
            f"give --{noun}-column a name in the header, or a number from 1 to {len(cells)}",
        )
    return only_place(file, line, places, noun)


def only_place(file: TextFile, line: int, places: list[int], noun: str) -> int:
    if len(places) > 1:
        raise file.error(
            line,
            f"columns {places[0] + 1} and {places[1] + 1} could both be the {noun}; "
            f"give --{noun}-column the number of one",
        )
    return places[0]
