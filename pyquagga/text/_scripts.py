"""Scripts that are written without spaces between their words."""

from __future__ import annotations

from collections.abc import Iterable

import regex

from pyquagga._readers.lines import Warn

# In Thai, Lao, Khmer, Burmese, Chinese and Japanese, among others, a line may break between two letters.
UNSPACED = r"[[\p{Line_Break=SA}\p{Line_Break=ID}\p{Line_Break=CJ}\p{Han}]&&[\p{L}\p{M}]]"
UNSPACED_RUN = regex.compile(rf"({UNSPACED}+)", regex.V1)
GRAPHEME = regex.compile(r"\X")

# Once someone has put spaces between the words, those are short, and a text has several.
_MAX_GRAPHEMES_A_WORD = 4
_MIN_WORDS_A_TEXT = 1.5


def warn_if_unspaced(source: str, words: Iterable[str], text_count: int, warn: Warn) -> None:
    """Warns if the `words` of so many texts or lines are really whole phrases."""
    text = " ".join(words)
    runs = UNSPACED_RUN.findall(text)
    if sum(map(len, runs)) <= sum(map(str.isalpha, text)) / 2:
        return
    graphemes = len(GRAPHEME.findall("".join(runs)))
    if len(runs) < _MIN_WORDS_A_TEXT * text_count or graphemes > _MAX_GRAPHEMES_A_WORD * len(runs):
        warn(f"{source} has no spaces between its words, so whole phrases count as words; pass --tokens char")
