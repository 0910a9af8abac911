"""Splitting running text into words as tagged corpora do, by Unicode's categories and a model's own words.

A model's ids depend on these rules, so its folder names their version, and a released version never changes.
Version 1 splits at white space, at English clitics, and at some punctuation round a word. Version 2 goes on
to split what is left at the marks of any script, at emoji, at apostrophes, and where a script has no spaces.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Container, Iterable, Iterator, Sequence

import regex

from pyquagga._readers.lines import composed
from pyquagga.text._scripts import GRAPHEME, UNSPACED, UNSPACED_RUN

VERSION = 2

_OPENERS = "\"'`([{<*$£€¿¡«„\u201c\u2018"
_CLOSERS = "\"')]}>*%.,;:!?…»\u201d\u2019"
_MARK = re.compile(r"[.!?…]+|[:;]\)|(.)\1*")
_CLITIC = re.compile(r"(n['\u2019]t|['\u2019](s|m|d|re|ve|ll))$", re.IGNORECASE)
_INITIALS = re.compile(r"([^\W\d]\.){2,}")

_SPACED = rf"[[\p{{L}}\p{{M}}]--{UNSPACED}]"
# ASCII marks are left alone inside a word, where they make up addresses, numbers and compounds.
_SYMBOL = regex.compile(
    rf"""(?!
        (?<={_SPACED}) [\p{{Word_Break=MidLetter}}\p{{Word_Break=ALetter}}\u05f4\u2010\u2011] {_SPACED}
        | (?<=\d) [\p{{Word_Break=MidNum}}\p{{Word_Break=MidNumLet}}\p{{Word_Break=Numeric}}] \d
    ) (?:
        ([\p{{P}}--[\p{{ASCII}}\u2019\u05f3]]) \1*
        | (?= [[\p{{So}}\p{{Sc}}\p{{Extended_Pictographic}}]--\p{{ASCII}}] | .\ufe0f?\u20e3 ) \X
    )""",
    regex.VERBOSE | regex.V1,
)
_APOSTROPHE = regex.compile(r"(?<=[\p{L}\p{M}])['\u2019](?=\w)")
_ZERO_WIDTH_SPACE = "\u200b"

_MAX_WORD_LENGTH = 24  # in graphemes, of the known words that are looked for in text without spaces
_CACHED_PIECES = 1 << 14


class Splitter:
    """Gives the words of a text in NFC, with no character changed or lost but white space.

    `known` has a tagger's words. Those stay whole, and a clitic such as "n't" or "d'" comes off only if it is
    one of them, so that the split follows the corpus that the model learnt from. With `by_character`, that
    corpus has a character for each word.
    """

    def __init__(
        self, version: int = VERSION, known: Container[str] | None = None, *, by_character: bool = False
    ) -> None:
        self._version, self._known, self._by_character = version, known, by_character and version > 1
        self._split_piece = functools.lru_cache(_CACHED_PIECES)(self._split)

    def __call__(self, text: str) -> list[str]:
        if self._version > 1:
            text = text.replace(_ZERO_WIDTH_SPACE, " ")
        if self._by_character:
            return [word for piece in text.split() for word in self._longest_matches(piece, alone=True)]
        pieces, done = text.split(), 0
        words: list[str] = []
        # Most pieces of ASCII text have nothing to split off, and are passed over without a loop in Python.
        for piece in itertools.filterfalse(str.isalnum, pieces) if text.isascii() else pieces:
            if len(parts := self._split_piece(piece)) > 1:
                place = pieces.index(piece, done)
                words += pieces[done:place]
                words += parts
                done = place + 1
        return words + pieces[done:] if done else pieces

    def _split(self, piece: str) -> tuple[str, ...]:
        if piece.isalnum() and (self._known is None or not UNSPACED_RUN.search(piece)):
            return (piece,)
        words = _split_at_edges(piece, self._known)
        if self._version > 1:
            words = [part for word in words for part in self._split_inside(word)]
        return tuple(words)

    def _split_inside(self, word: str) -> Iterator[str]:
        if word in (self._known or ()) or not word.strip(".!?…"):
            yield word
            return
        end = 0
        for symbol in _SYMBOL.finditer(word):
            yield from self._split_between_symbols(word[end : symbol.start()])
            yield symbol[0]
            end = symbol.end()
        yield from self._split_between_symbols(word[end:]) if end else self._split_letters(word)

    def _split_between_symbols(self, piece: str) -> Iterator[str]:
        for word in _split_at_edges(piece, self._known) if piece else ():
            yield from self._split_letters(word)

    def _split_letters(self, word: str) -> list[str]:
        if word in (self._known or ()) or _CLITIC.match(word):
            return [word]
        if self._known is not None and UNSPACED_RUN.search(word):
            return self._longest_matches(word, alone=False)
        if not (apostrophe := _APOSTROPHE.search(word)):
            return [word]
        start, end = apostrophe.span()
        elision, suffix = [word[:end], word[end:]], [word[:start], word[start:]]
        if self._known is None:  # The apostrophe goes with the shorter side: d'Italie, but Ankara'da.
            return elision if start < len(word) - end else suffix
        if elision[0] in self._known:
            return [elision[0], *_split_clitic(elision[1], self._known)]
        return suffix if suffix[1] in self._known else [word]

    def _longest_matches(self, text: str, alone: bool) -> list[str]:
        """The longest known word at each place. Unknown graphemes stay together, unless each is `alone`."""
        known, words = self._known or (), []
        runs = [text] if alone else UNSPACED_RUN.split(text)
        for run in filter(None, runs):
            if not alone and not UNSPACED_RUN.match(run):
                words += _split_at_edges(run, known)
                continue
            units, start, was_known = _graphemes(run, known), 0, True
            while start < len(units):
                stops = range(min(start + _MAX_WORD_LENGTH, len(units)), start, -1)
                stop = next((stop for stop in stops if "".join(units[start:stop]) in known), None)
                if stop or alone or was_known:
                    words.append("".join(units[start : stop or start + 1]))
                else:
                    words[-1] += units[start]
                start, was_known = stop or start + 1, stop is not None
        return words


def is_by_character(words: Sequence[str]) -> bool:
    """Whether a tagger's words are the characters of its corpus, as is usual in Chinese and Korean."""
    single = [word for word in words if len(word) == 1]
    has_syllables = any(UNSPACED_RUN.match(word) or regex.match(r"\p{Hangul}", word) for word in single)
    return has_syllables and len(single) > 0.9 * len(words)


def word_offsets(text: str, words: Iterable[str]) -> list[tuple[int, int]]:
    """The start and end in `text` of each of the words that its composed form (NFC) was split into."""
    normal = composed(text)
    places = list(range(len(text) + 1))  # in `text`, of each character of `normal`
    if normal != text:
        spans = (
            range(each.start(), each.start() + len(composed(each[0]))) for each in GRAPHEME.finditer(text)
        )
        places = [*itertools.chain.from_iterable(spans), len(text)]
    offsets, end = [], 0
    for word in words:
        start = normal.index(word, end)
        end = start + len(word)
        offsets.append((places[start], places[end]))
    return offsets


def _graphemes(text: str, known: Container[str]) -> list[str]:
    """A letter with its marks is one, unless the corpus has those marks as words of their own."""
    units = []
    for grapheme in GRAPHEME.findall(text):
        is_cut = (
            grapheme not in known and len(grapheme) > 1 and grapheme[-1] in known and grapheme[0].isalpha()
        )
        units += list(grapheme) if is_cut else [grapheme]
    return units


def _split_at_edges(piece: str, known: Container[str] | None) -> list[str]:
    words = known or ()
    start, stop = len(piece) - len(piece.lstrip(_OPENERS)), len(piece.rstrip(_CLOSERS))
    if start >= stop or piece in words or _CLITIC.match(piece):
        return [piece]
    dotted = piece[start : stop + 1]
    if dotted.endswith(".") and (dotted in words or _INITIALS.fullmatch(dotted)):
        stop += 1
    return [*_marks(piece[:start]), *_split_clitic(piece[start:stop], known), *_marks(piece[stop:])]


def _split_clitic(word: str, known: Container[str] | None) -> list[str]:
    clitic = _CLITIC.search(word, 1)
    if not clitic:
        return [word]
    if known is not None and (word in known or clitic[0].lower().replace("\u2019", "'") not in known):
        return [word]
    return [word[: clitic.start()], clitic[0]]


def _marks(punctuation: str) -> list[str]:
    return [mark[0] for mark in _MARK.finditer(punctuation)]
