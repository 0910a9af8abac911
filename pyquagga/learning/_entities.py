"""Tags that mark entities, and the entities that they mark."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

OUTSIDE = "O"

# Begin, inside, end and single. BILOU has "last" and "unit"; BMES has "middle", and BMEWO "whole".
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S", "W": "S"}
_TAG = re.compile(r"([A-Za-z])(?:[-_](.*))?", re.DOTALL)
_BEGINNING_OR_INSIDE = re.compile(r"[BI][-_].+|.+[-_][BI]")


@lru_cache(1 << 14)
def parse_tag(tag: str) -> tuple[str, str]:
    """Its role, which is B, I, E, S or O, and its entity's type."""
    match = _TAG.fullmatch(tag)
    if match is None or match[1].upper() not in _ROLES:
        return OUTSIDE, ""
    return _ROLES[match[1].upper()], match[2] or ""


def is_entity_scheme(tags: Iterable[str]) -> bool:
    """Whether the tags mark spans, as O, B-PER and I-PER do, and not single words, as NOUN does."""
    parsed = {parse_tag(tag) for tag in tags if tag.upper() != OUTSIDE}
    roles = {role for role, _ in parsed}
    if OUTSIDE in roles:
        return False
    # Without types, letters such as S and E may well be parts of speech.
    return any(kind for _, kind in parsed) or roles >= {"B", "I"}


def tags_outside_the_scheme(tags: Sequence[str]) -> list[str]:
    """Where most tags look like those of entities: the ones that keep the set from being read so."""
    if 2 * sum(bool(_BEGINNING_OR_INSIDE.fullmatch(tag)) for tag in tags) < len(tags):
        return []
    return [tag for tag in tags if tag.upper() != OUTSIDE and parse_tag(tag)[0] == OUTSIDE]


def find_entities(tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """A sentence's entities as (start, stop, type), from IOB1, IOB2, IOE, IOBES, BILOU or BMES tags.

    As in conlleval, no sequence is invalid: a tag that cannot continue an entity starts one.
    """
    entities: list[tuple[int, int, str]] = []
    open_kind = None
    for position, tag in enumerate(tags):
        role, kind = parse_tag(tag)
        if role != OUTSIDE:
            start = entities.pop()[0] if role in "IE" and kind == open_kind else position
            entities.append((start, position + 1, kind))
        open_kind = kind if role in "BI" else None
    return entities
