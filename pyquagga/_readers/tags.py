"""Which columns of a tagger's file hold the words and the tags, where no flag says."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from pyquagga._readers.columns import Cells, Request, folded, given_columns, places_of
from pyquagga._readers.lines import TextFile, quoted

WORD_NAMES = ("word", "words", "token", "tokens", "form", "text")

_TAG_NAME = re.compile(r"(.*[ _])?(tags?|labels?|[ux]?pos|ner|chunk|entity|bio|iob2?)")
_ENTITY_TAG = re.compile(r"O|[BIESLUM]([-_].+)?")


def is_header(file: TextFile, line: int, rows: list[list[str]], request: Request) -> bool:
    """Whether the first row names the columns."""
    first = rows[0]
    if places_of(request.names, first) or len(places_of(request.trained_names, first)) == 2:
        return True
    if places_of(WORD_NAMES, first) and any(_TAG_NAME.fullmatch(folded(cell)) for cell in first):
        return True
    for name, *cells in list(zip(*rows, strict=True))[1:]:
        if name.isalpha() and name[1:].islower() and _are_entity_tags(cells) and _entity_types(cells):
            file.warn(line, f"taking this line as the header, since {quoted(name)} is above entity tags")
            return True
    return False


def choose_columns(
    file: TextFile, line: int, header: Cells, rows: list[Cells], request: Request, tagged: bool, ids: bool
) -> tuple[int, int | None]:
    """The places of the word and the tag in `rows`. With `ids`, the first column only numbers the words."""
    word_at, tag_at = given_columns(file, line, header, rows, request, tagged)
    columns = {at: [cells[at] for cells in rows] for at in range(1 if ids else 0, len(rows[0]))}
    if word_at is None:  # Some corpora have their entity tags first.
        others = (
            at for at, cells in columns.items() if not (_are_entity_tags(cells) and _entity_types(cells))
        )
        word_at = next((at for at in (*places_of(WORD_NAMES, header), *others) if at != tag_at), min(columns))
    if tag_at is None and tagged:
        columns.pop(word_at, None)
        tag_at = _choose_tags(file, line, header, columns, request)
    if tagged and tag_at in (None, word_at):
        raise file.error(
            line,
            f"{quoted(rows[0][word_at])} would be both word and tag; give each a column, with tabs or "
            "spaces between, or choose them with --text-column and --label-column",
        )
    return word_at, tag_at


def _choose_tags(
    file: TextFile, line: int, header: Cells, columns: Mapping[int, Cells], request: Request
) -> int | None:
    """The place of the tags among `columns`, which have the first cells of all but the words."""

    def narrowed(places: list[int], fits: Callable[[int], object]) -> list[int]:
        return list(filter(fits, places)) or places

    places = narrowed(list(columns), lambda at: request.known.fill(set(columns[at])))
    places = narrowed(places, lambda at: header and _TAG_NAME.fullmatch(folded(header[at])))
    if len(places) <= 1:
        return min(places, default=None)
    if request.known and (trained := (request.trained.label_number or 0) - 1) in places:
        return trained
    varied = [at for at in places if len(set(columns[at])) > 1]
    entities = [at for at in places if _are_entity_tags(columns[at])]
    rivals = narrowed(entities or places, varied.__contains__)
    chosen = rivals[-1]
    if types := _entity_types(columns[chosen]):
        # CoNLL-2003 has chunks and then entities. Nested entities share their types, and the outer are first.
        rivals = [at for at in rivals if types & _entity_types(columns[at])]
        chosen = rivals[0]
    if request.known and not request.trained.format and places[-1] == max(columns):
        chosen = places[-1]  # as a version 1 model was trained
    if len(rivals := sorted({*rivals, chosen, *(at for at in varied if at > chosen)})) > 1:
        others = ", ".join(f"{at + 1} ({quoted(header[at] if header else columns[at][0])})" for at in rivals)
        file.warn(line, f"taking column {chosen + 1} as the tag, of {others}; --label-column chooses")
    return chosen


def _are_entity_tags(cells: Cells) -> bool:
    return all(map(_ENTITY_TAG.fullmatch, set(cells)))


def _entity_types(cells: Cells) -> set[str]:
    return {cell[2:] for cell in set(cells) if cell[2:] and _ENTITY_TAG.fullmatch(cell)}
