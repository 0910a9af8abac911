"""What the jobs' tokens have in common: their names, how a line is cut, and the report of unknown ones."""

from __future__ import annotations

from collections.abc import Sequence

from pyquagga._readers.lines import composed

UNKNOWN = "<unk>"
NOUNS = {"char": "characters", "byte": "bytes", "word": "words", "bpe": "subwords"}
UNKNOWN_NAMED = 5  # the most in a warning


def single_spaced(text: str) -> str:
    """In NFC, with one space between words and none at the ends."""
    return " ".join(composed(text).split())


def split_plainly(kind: str, text: str) -> list[str]:
    """Characters, bytes, or else what lies between spaces. A byte is the character with the same number."""
    if kind == "char":
        return list(single_spaced(text))
    if kind == "byte":
        return list(single_spaced(text).encode(errors="replace").decode("latin-1"))
    return composed(text).split()


def describe_unknown(
    count: int, total: int, noun: str, named: Sequence[str], types: int, *, are_left_out: bool = False
) -> str:
    """`count` of the `total` tokens are unknown. They are of so many `types`, the commonest `named`."""
    fate = "left out" if are_left_out else f"read as {UNKNOWN}"
    more = f" and {types - len(named):,} others" if types > len(named) else ""
    return (
        f"{count:,} of {total:,} {noun} are not in the model's vocabulary and are {fate}: "
        f"{', '.join(named)}{more}"
    )
