"""Holding a CRF to its tag scheme, so that it never predicts I-PER after O where the scheme has no such move.

A move that breaks the scheme starts with a very low transition score. No path takes it, so it gets no
gradient and stays there. The constraint is thus a part of the weights, and of the exported model.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyquagga._readers.lines import Warn
from pyquagga.learning._entities import OUTSIDE, parse_tag
from pyquagga.text._labelling.texts import Texts

# Far below any sum of learnt scores, and finite, as saved weights must be.
FORBIDDEN = -10_000.0


class Scheme(NamedTuple):
    """The `roles` that its tags have, and those that cannot start or end an entity, with what does so."""

    name: str
    roles: str
    at_start: dict[str, str]
    at_end: dict[str, str]
    # IOB1 and IOE1 use B and E only between two entities of one type, so any tag of that type is a neighbour.
    marks_only_boundaries: bool = False


_SCHEMES = (
    Scheme("IOB2", "BI", {"I": "B"}, {}),
    Scheme("IOB1", "BI", {"B": "I"}, {}, marks_only_boundaries=True),
    Scheme("IOE2", "IE", {}, {"I": "E"}),
    Scheme("IOE1", "IE", {}, {"E": "I"}, marks_only_boundaries=True),
    Scheme("IOBES", "BIES", {"I": "B", "E": "S"}, {"B": "S", "I": "E"}),
    Scheme("IOBS", "BIS", {"I": "B"}, {"B": "S"}),
)


def impose(tags: list[str], pieces: Texts, whole: Texts, warn: Warn) -> tuple[Texts, NDArray[np.bool_]]:
    """The `pieces` in the scheme of the `whole` sentences that they are cut from, and the moves to forbid."""
    sentences = _as_sequence(tags, whole)
    grammar = _Grammar.of(tags, sentences)
    if count := np.count_nonzero(grammar.corrected(sentences) != sentences):
        warn(
            f"{count:,} of the {whole.total:,} tags break the {grammar.name} scheme of the others; "
            "the CRF learns the same entities, with tags that follow it"
        )
    corrected = grammar.corrected(_as_sequence(tags, pieces))  # A cut may go through an entity.
    starts = np.cumsum(pieces.lengths + 1) - pieces.lengths
    return Texts(tags, corrected, starts, pieces.lengths), grammar.forbidden(corrected)


def is_forbidden(transitions: NDArray[Any]) -> NDArray[np.bool_]:
    return transitions < FORBIDDEN / 2


def _as_sequence(tags: list[str], sentences: Texts) -> NDArray[Any]:
    numbers = {tag: number for number, tag in enumerate(tags)}
    # A tag without an id can only be one of the held-out sentences'.
    table = np.array([numbers.get(tag, 0) for tag in sentences.types])
    sequence = np.full(sentences.total + len(sentences) + 1, len(tags), np.min_scalar_type(len(tags)))
    start = 1
    for ids in sentences.spans():
        sequence[start : start + len(ids)] = table[ids]
        start += len(ids) + 1
    return sequence


class _Grammar:
    """A scheme over K tags. A sequence is the ids of many sentences, with id K on both sides of each."""

    def __init__(self, scheme: Scheme, tags: Sequence[str]) -> None:
        self.name = scheme.name
        parsed = [*map(parse_tag, tags), (OUTSIDE, "")]
        roles, kinds = (np.array(each) for each in zip(*parsed, strict=True))
        before, after = ("BIE", "BIE") if scheme.marks_only_boundaries else ("BI", "IE")
        # Element [i, j] of these is about tag j after tag i.
        self._joined = np.outer(np.isin(roles, [*before]), np.isin(roles, [*after])) & (
            kinds[:, None] == kinds
        )
        cannot_start, cannot_end = np.isin(roles, [*scheme.at_start]), np.isin(roles, [*scheme.at_end])
        self.breaks: NDArray[np.bool_] = ~self._joined & (cannot_end[:, None] | cannot_start)

        ids = {each: number for number, each in enumerate(parsed)}

        def replacement(number: int, starts: int, ends: int) -> int:
            old, kind = parsed[number]
            new = scheme.at_start.get(old, old) if starts else old
            new = scheme.at_end.get(new, new) if ends else new
            return number if new == old else ids.get((new, kind), number)

        shape = (len(parsed), 2, 2)
        self._replacements = np.array([replacement(*each) for each in np.ndindex(shape)]).reshape(shape)

    @classmethod
    def of(cls, tags: Sequence[str], sequence: NDArray[Any]) -> _Grammar:
        """The scheme that has the roles of the `tags`, and that `sequence` breaks least."""
        roles = {parse_tag(tag)[0] for tag in tags} - {OUTSIDE}
        grammars = (cls(scheme, tags) for scheme in _SCHEMES if roles <= set(scheme.roles))
        return min(grammars, key=lambda grammar: grammar.breaks[sequence[:-1], sequence[1:]].sum())

    def corrected(self, sequence: NDArray[Any]) -> NDArray[Any]:
        """The same entities in the tags that the scheme has for them, wherever the model has those tags."""
        is_boundary = (~self._joined[sequence[:-1], sequence[1:]]).astype(np.uint8)
        corrected = sequence.copy()
        replacements = self._replacements.astype(sequence.dtype)
        corrected[1:-1] = replacements[sequence[1:-1], is_boundary[:-1], is_boundary[1:]]
        return corrected

    def forbidden(self, corrected: NDArray[Any]) -> NDArray[np.bool_]:
        """Of the (K + 1, K + 1) moves. One that could not be corrected stays, or its loss would be huge."""
        forbidden = self.breaks.copy()
        forbidden[corrected[:-1], corrected[1:]] = False
        return forbidden
