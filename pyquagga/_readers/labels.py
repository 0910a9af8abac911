"""Labels: how they are spelt, and telling them from other words."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from pyquagga._readers.lines import TextFile, quoted

# pandas, numpy and spreadsheets write a whole number so once its column holds floats.
_FLOAT = re.compile(r"-?\d{1,15}\.\d+([eE][+-]\d\d)?")
_INTEGER = re.compile(r"[+-]?\d+")
_TRUTHS = {"true": "1", "false": "0"}
# How R, spreadsheets, databases, pandas and Python write a missing value.
_MISSING = re.compile(r"#?N/A|n/a|<?NA>?|NULL|null|\\N|NaN|nan|None|#[A-Z/0]+[!?]")
_FEW_NUMBERS = 10


def without_decimals(label: str) -> str:
    """1 for 1.0, and any label that is not a whole number as it is."""
    return str(int(float(label))) if _FLOAT.fullmatch(label) and float(label).is_integer() else label


def is_integer(cell: str) -> bool:
    return bool(_INTEGER.fullmatch(without_decimals(cell)))


def are_codes(labels: Iterable[str]) -> bool:
    """Whether the digits after a point matter, as they do beside 1.5 or 01.0."""
    return any(re.match(r"0\d", each) or not is_integer(each) for each in filter(_FLOAT.fullmatch, labels))


def split_labels(cell: str, separator: str) -> list[str]:
    return [label for part in cell.split(separator) if (label := part.strip())]


def likeness(label: str) -> str:
    """What labels have in common if they differ only in case, width or a full stop, or as true and 1 do."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    key = key.removesuffix(".") or key
    return _TRUTHS.get(key, key)


def look_like_labels(values: Iterable[str]) -> bool:
    """Labels recur. Of the words that start sentences, or of ids, about half or more occur only once."""
    counts = Counter(values)
    if len(counts) <= _FEW_NUMBERS and all(map(is_integer, counts)):
        return True
    return sum(count == 1 for count in counts.values()) <= max(2, len(counts) // 4)


def check_labels(file: TextFile, first_lines: Mapping[str, int], known: KnownLabels, *, strict: bool) -> None:
    """Speaks up about new labels that may be accidents. `strict` refuses two that are nearly the same."""
    firsts: dict[str, str] = {}
    for label, line in first_lines.items():
        other = firsts.setdefault(likeness(label) if strict else label.casefold(), label)
        if label in known:
            continue
        if other != label and strict:
            cause = f"the label {quoted(label)} is nearly {quoted(other)} of line {first_lines[other]}"
            raise file.error(line, f"{cause}; spell them alike, or further apart if they differ")
        if other != label or ((other := without_decimals(label)) != label and other in first_lines):
            file.warn(line, f"the label {quoted(label)} is kept apart from {quoted(other)}")
        if _MISSING.fullmatch(label):  # It stays a label, since NA may be North America.
            file.warn(line, f"{quoted(label)} counts as a label; if it marks a missing one, remove its rows")


class KnownLabels:
    """A model's labels, which a file may spell in its own way."""

    def __init__(self, labels: Iterable[str] = (), separator: str | None = None) -> None:
        self._labels, self._separator = frozenset(labels), separator
        self._by_likeness = {without_decimals(likeness(label)): label for label in sorted(self._labels)}

    def __bool__(self) -> bool:
        return bool(self._labels)

    def __contains__(self, cell: str) -> bool:
        """Strict about case, since "Sport is fun" starts with a word and not with the label "sport"."""
        if cell in self._labels or without_decimals(cell) in self._labels:
            return True
        if self._separator is None or self._separator not in cell:
            return False
        parts = split_labels(cell, self._separator)
        return bool(parts) and all(map(self.__contains__, parts))

    def fill(self, cells: Collection[str]) -> bool:
        """Whether they are most of the cells."""
        return sum(map(self.__contains__, cells)) > len(cells) / 2

    def spell(self, label: str) -> str:
        """The model's spelling of the label, if it has one."""
        if label in self:
            return label if label in self._labels else without_decimals(label)
        return self._by_likeness.get(likeness(label), label)


class Spellings:
    """Gives each label of a file its one spelling. It is true once it has been asked for any."""

    def __init__(self, sample: Iterable[str], known: KnownLabels) -> None:
        self._keeps_decimals, self._known = are_codes(sample), known
        self._spellings: dict[str, str] = {}
        self._first_lines: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def of(self, written: str, line: int) -> str:
        if (label := self._spellings.get(written)) is None:
            label = self._known.spell(written)
            if not self._keeps_decimals and label not in self._known:
                label = without_decimals(label)
            self._spellings[written] = label
            self._first_lines.setdefault(label, line)
        return label

    def check(self, file: TextFile) -> None:
        """Once the whole file has been read."""
        check_labels(file, self._first_lines, self._known, strict=True)
