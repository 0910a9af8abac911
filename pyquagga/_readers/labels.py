"""Labels: one spelling for each, and telling them from other words."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

# pandas, numpy and spreadsheets write a whole number so once its column holds floats.
_DECIMAL = re.compile(r"-?\d{1,15}\.\d+([eE][+-]\d\d)?")
_INTEGER = re.compile(r"[+-]?\d+")
_TRUTHS = {"true": "1", "false": "0"}
_FEW_NUMBERS = 10


def clean_label(cell: str) -> str:
    """The label without padding, and 1 for 1.0."""
    label = cell.strip()
    return str(int(float(label))) if _DECIMAL.fullmatch(label) and float(label).is_integer() else label


def likeness(label: str) -> str:
    """What labels have in common if they differ only in case, width or a full stop, or as true and 1 do."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    key = clean_label(key.removesuffix(".") or key)
    return _TRUTHS.get(key, key)


def is_integer(cell: str) -> bool:
    return bool(_INTEGER.fullmatch(clean_label(cell)))


def look_like_labels(values: Iterable[str]) -> bool:
    """Labels recur. Of the words that start sentences, or of ids, about half or more occur only once."""
    counts = Counter(values)
    if len(counts) <= _FEW_NUMBERS and all(map(is_integer, counts)):
        return True
    return sum(count == 1 for count in counts.values()) <= max(2, len(counts) // 4)


class KnownLabels:
    """A model's labels, which a file may spell in its own way."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._labels = frozenset(labels)
        self._by_likeness = {likeness(label): label for label in sorted(self._labels)}

    def __bool__(self) -> bool:
        return bool(self._labels)

    def __contains__(self, cell: str) -> bool:
        """Strict about case, since "Sport is fun" starts with a word and not with the label "sport"."""
        return cell in self._labels or clean_label(cell) in self._labels

    def spell(self, cell: str) -> str:
        """The model's spelling of the label, if it has one."""
        label = clean_label(cell)
        return label if label in self._labels else self._by_likeness.get(likeness(label), label)
