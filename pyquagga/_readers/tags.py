"""Which columns of a tagger's file hold the words and the tags, where no flag says."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from pyquagga._readers.columns import Request, Trained, column_name, folded, places_of, trained_names
from pyquagga._readers.lines import TextFile, quoted

WORD_NAMES = ("word", "words", "token", "tokens", "form", "text")

_TAG_NAME = re.compile(r"(.*[ _])?(tags?|labels?|[ux]?pos|ner|chunk|entity|bio|iob2?)")
_ENTITY_TAG = re.compile(r"O|[BIESLUM]([-_].+)?")


def is_header(file: TextFile, line: int, rows: list[list[str]], request: Request) -> bool:
    """Whether the first row names the columns."""
    first = rows[0]
    given = column_name(request.text_column), column_name(request.label_column)
    trained = trained_names(request.trained)
    if places_of(given, first) or len(places_of(trained, first)) == 2:
        return True
    if places_of(WORD_NAMES, first) and any(_TAG_NAME.fullmatch(folded(cell)) for cell in first):
        return True
    for name, *cells in list(zip(*rows, strict=True))[1:]:
        if name.isalpha() and name[1:].islower() and _are_entity_tags(cells) and _entity_types(cells):
            file.warn(line, f"taking this line as the header, since {quoted(name)} is above entity tags")
            return True
    return False


def choose_word_column(header: Sequence[str], is_numbered: bool, tag_at: int | None, width: int) -> int:
    """The one that the header names, or else the first that is neither a running number nor the tag."""
    places = [*places_of(WORD_NAMES, header), *range(1 if is_numbered else 0, width)]
    return next((at for at in places if at != tag_at), places[0])


def choose_tag_column(
    file: TextFile, line: int, header: Sequence[str], columns: Mapping[int, Sequence[str]], trained: Trained
) -> int | None:
    """The place of the tags among `columns`, which have the first cells of all but the words.

    Each rule narrows the candidates, unless it would leave none. If several remain, a warning lists them.
    """
    places = list(columns)
    for fits in (
        lambda at: trained.labels.fill(set(columns[at])),
        lambda at: header and _TAG_NAME.fullmatch(folded(header[at])),
        lambda at: _are_entity_tags(columns[at]),
        lambda at: len(set(columns[at])) > 1,
    ):
        places = list(filter(fits, places)) or places
    if len(places) <= 1:
        return next(iter(places), None)
    chosen = places[-1]
    if trained.labels:
        if (number := trained.choice.label_number) and number - 1 in places:
            return number - 1
    elif types := _entity_types(columns[chosen]):
        # CoNLL-2003 has chunks and then entities. Nested entities share their types, and the outer are first.
        places = [at for at in places if types & _entity_types(columns[at])]
        chosen = places[0]
    if len(places) > 1:
        others = (f"{at + 1} ({quoted(header[at] if header else columns[at][0])})" for at in places)
        file.warn(
            line, f"taking column {chosen + 1} as the tag, of {', '.join(others)}; --label-column chooses"
        )
    return chosen


def _are_entity_tags(cells: Sequence[str]) -> bool:
    return all(map(_ENTITY_TAG.fullmatch, set(cells)))


def _entity_types(cells: Sequence[str]) -> set[str]:
    return {cell[2:] for cell in set(cells) if cell[2:] and _ENTITY_TAG.fullmatch(cell)}
