"""Which column holds the text and which the label, by number, by name or by a name that people use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pyquagga._readers.lines import TextFile, composed, quoted

# A name, a number from 1 (also as a string), or None for the default.
Column = int | str | None

TEXT_NAMES = ("text", "sentence", "review", "tweet", "message", "comment", "content", "body", "document")
LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "target", "intent", "topic", "tag")

_ID_NAMES = ("", "id", "idx", "index", "unnamed: 0")
_LISTED_NAMES = 12


def folded(name: str) -> str:
    return " ".join(composed(name).casefold().split())


def column_number(column: Column) -> int | None:
    if isinstance(column, str):
        return int(column) if column.strip().isdecimal() else None
    return column


def column_name(column: Column) -> str | None:
    return folded(column) if isinstance(column, str) and column_number(column) is None else None


@dataclass(frozen=True)
class Wanted:
    """A column as the user asked for it. The first of the `usual` names wins over the others."""

    noun: str
    column: Column
    usual: tuple[str, ...]

    @property
    def flag(self) -> str:
        return f"--{self.noun}-column"

    def matches(self, header: Sequence[str]) -> list[int]:
        """The places in a row that name this column."""
        names = [folded(cell) for cell in header]
        asked = column_name(self.column)
        for choices in [(asked,)] if asked is not None else [self.usual[:1], self.usual]:
            if places := [place for place, name in enumerate(names) if name in choices]:
                return places
        return []

    def find(self, file: TextFile, line: int, header: Sequence[str]) -> int | None:
        """The column's place, or None if it was not asked for and has no usual name."""
        if (number := column_number(self.column)) is not None:
            if not 1 <= number <= len(header):
                raise file.error(line, f"no column {number}; give {self.flag} one from 1 to {len(header)}")
            return number - 1
        places = self.matches(header)
        if len(places) > 1:
            raise file.error(
                line,
                f"columns {places[0] + 1} and {places[1] + 1} could both be the {self.noun}; "
                f"give {self.flag} the number of one",
            )
        if not places and self.column is not None:
            raise file.error(
                line, f"no column {self.column!r} among {listed(header)}; give {self.flag} a name or a number"
            )
        return places[0] if places else None


def find_columns(
    file: TextFile, line: int, header: Sequence[str], text: Wanted, label: Wanted
) -> tuple[int | None, int | None]:
    """The places of the text and the label, as far as numbers and names settle them."""
    text_at, label_at = text.find(file, line, header), label.find(file, line, header)
    if text_at is None or text_at != label_at:
        return text_at, label_at
    if text.column is not None and label.column is not None:
        raise file.error(line, "--text-column and --label-column are the same column; choose two")
    return (None, label_at) if text.column is None else (text_at, None)


def is_id(name: str) -> bool:
    return folded(name) in _ID_NAMES


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:_LISTED_NAMES])) + ", ..." * (len(names) > _LISTED_NAMES)
