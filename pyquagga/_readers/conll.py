"""The formats with a word on each line and a blank line after each sentence: CoNLL columns and CoNLL-U."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pyquagga._readers.columns import Column, column_name, column_number, folded
from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import TextFile, quoted

CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
DOCUMENT_START = "-DOCSTART-"

_CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
_METADATA = re.compile(r"# +(new(doc|par)\b|[\w. ]+ = )")
_WORD_NAMES = frozenset({"word", "words", "token", "tokens", "form"})
_TAG_NAMES = frozenset({"tag", "tags", "label", "labels", "pos", "upos", "xpos", "ner", "ner_tags", "chunk"})
_NO_WORD = "the word is missing; fill it in, or remove the line"
_NO_TAG = "the tag is missing; fill it in, or choose another --label-column"
_LINES_BETWEEN_CHECKS = 1 << 16


class Sentence(NamedTuple):
    """`line` is that of the first word. `tags` is empty if they were not asked for."""

    line: int
    words: list[str]
    tags: list[str]
    text: str | None = None  # the line that the words were split from, if they were


def split_cells(line: str) -> list[str]:
    """A line's columns. Tabs separate them if there are any, so that a word may hold spaces."""
    line = line.rstrip()
    if "\t" not in line:
        return list(filter(None, line.split(" ")))
    return [cell.strip(" ") for cell in line.split("\t")] if " " in line else line.split("\t")


def looks_like_conllu(file: TextFile) -> bool:
    cells = next((split_cells(line) for _, line in file.filled_lines() if not line.startswith("#")), [])
    if len(cells) != len(CONLLU_FIELDS) or not _CONLLU_ID.fullmatch(cells[0]):
        return False
    head = cells[CONLLU_FIELDS.index("head")]
    return "_" in cells and (head == "_" or head.isdecimal())


def read_conllu(file: TextFile, word_column: Column, tag_column: Column, tagged: bool) -> Iterator[Sentence]:
    """The syntactic words: ranges such as 1-2 and empty nodes such as 8.1 are left out."""
    word_at = _find_column(file, "--text-column", word_column, CONLLU_FIELDS, len(CONLLU_FIELDS), 1)
    tag_at = _find_column(file, "--label-column", tag_column, CONLLU_FIELDS, len(CONLLU_FIELDS), 3)
    start = 0
    words: list[str] = []
    tags: list[str] = []
    for number, line in enumerate(itertools.chain(file.lines, [""]), 1):
        if not line.strip():
            if words:
                yield Sentence(start, words, tags)
                words, tags = [], []
            continue
        if line[0] == "#":
            continue
        cells = line.split("\t")
        if len(cells) != len(CONLLU_FIELDS) and len(cells := split_cells(line)) != len(CONLLU_FIELDS):
            raise file.error(
                number, f"CoNLL-U has 10 columns, not {len(cells)}; mend the line, or pass --format conll"
            )
        if cells[0] != str(len(words) + 1) and not _is_next_word(file, number, cells[0], len(words) + 1):
            continue
        if not words:
            start = number
        # A corpus has words such as the no-break space, so only plain spaces are padding.
        words.append(cells[word_at].strip(" "))
        if not words[-1]:
            raise file.error(number, _NO_WORD)
        if tagged:
            tags.append(cells[tag_at].strip())
            if not tags[-1]:
                raise file.error(number, _NO_TAG)


def read_columns(file: TextFile, word_column: Column, tag_column: Column, tagged: bool) -> Iterator[Sentence]:
    """By default the word is first, or second after a running number, and the tag is last."""
    table = _Table(file)
    try:
        yield from _sentences(file, table, word_column, tag_column, tagged)
    except InputError:
        table.check_widths()  # A line that is out of shape may be the cause, wherever it is.
        raise


def _sentences(
    file: TextFile, table: _Table, word_column: Column, tag_column: Column, tagged: bool
) -> Iterator[Sentence]:
    names = table.pop_header(word_column, tag_column)
    first_line, cells = table.first_row()
    if not cells:
        return
    usual = next((at for at, name in enumerate(names) if name in _WORD_NAMES), int(table.is_numbered()))
    word_at = _find_column(file, "--text-column", word_column, names, len(cells), usual)
    tag_at = _find_column(file, "--label-column", tag_column, names, len(cells), len(cells) - 1)
    if tagged and word_at == tag_at:
        raise file.error(
            first_line,
            f"{quoted(cells[word_at])} would be both word and tag; give each a column, with tabs or spaces "
            "between, or choose them with --text-column and --label-column",
        )
    for start, rows in table:
        words = [cells[word_at] for cells in rows]
        tags = [cells[tag_at].strip() for cells in rows] if tagged else []
        for values, fault in (words, _NO_WORD), (tags, _NO_TAG):
            if not all(values):
                raise file.error(start + values.index(""), fault)
        yield Sentence(start, words, tags)


def _is_next_word(file: TextFile, number: int, cell: str, expected: int) -> bool:
    word_id = _CONLLU_ID.fullmatch(cell.strip())
    if not word_id or not (word_id[1] or word_id[0] == str(expected)):
        raise file.error(
            number,
            f"the id is {quoted(cell)}, not {expected}; mend it, or end the sentence with a blank line",
        )
    return not word_id[1]


class _Table:
    """Each sentence without its comments: its first line's number, and rows that have equally many cells."""

    def __init__(self, file: TextFile) -> None:
        self._file, self._header_line = file, 0
        self._split: Callable[[str], list[str]] = split_cells
        widths = self._widths()
        if len(widths) > 1:
            self._split = _split_padded
            widths = self._widths()
        widths = widths or Counter(len(self._split(lines[-1])) for _, lines in _blocks(file))
        self._width = max(widths, key=widths.__getitem__, default=0)

    def __iter__(self) -> Iterator[tuple[int, list[list[str]]]]:
        for start, lines in _blocks(self._file):
            rows, top = list(map(self._split, lines)), 0
            while top < len(rows) and _is_comment(lines[top], rows[top], self._width):
                top += 1
            for at in range(top, len(rows)):
                if len(rows[at]) != self._width:
                    raise self._file.error(
                        start + at,
                        f"{quoted(lines[at])} does not have the {self._width} columns of other lines; "
                        "give one word a line with its tag, and use tabs if words hold spaces",
                    )
            top += start + top == self._header_line
            if top < len(rows):
                yield start + top, rows[top:]

    def check_widths(self) -> None:
        for _ in self:
            pass

    def first_row(self) -> tuple[int, list[str]]:
        return next(((start, rows[0]) for start, rows in self), (0, []))

    def pop_header(self, word_column: Column, tag_column: Column) -> list[str]:
        """Takes away a first line that names the columns, and returns the names."""
        line, cells = self.first_row()
        names = list(map(folded, cells))
        asked = {column_name(word_column), column_name(tag_column)}
        if asked & set(names) or (_WORD_NAMES & set(names) and _TAG_NAMES & set(names)):
            self._header_line = line
            return names
        return []

    def is_numbered(self) -> bool:
        if self._width == 1 or all(len(rows) == 1 for _, rows in self):
            return False
        return any(
            all(cells[0] == str(place) for _, rows in self for place, cells in enumerate(rows, first))
            for first in (0, 1)
        )

    def _widths(self) -> Counter[int]:
        lines = (line for line in filter(str.strip, self._file.lines) if not line.startswith(DOCUMENT_START))
        return Counter(len(cells) for cells in map(self._split, lines) if cells[0][:1] != "#")


def _split_padded(line: str) -> list[str]:
    """Runs of tabs may only be there to line the columns up."""
    first, *rest = split_cells(line)
    return [first, *filter(None, rest)]


def _blocks(file: TextFile) -> Iterator[tuple[int, list[str]]]:
    """Each run of lines between blank ones, with the number of its first."""
    lines: list[str] = []
    for number, line in enumerate(itertools.chain(file.lines, [""]), 1):
        if line.strip() and not line.startswith(DOCUMENT_START):
            lines.append(line)
            if not number % _LINES_BETWEEN_CHECKS:  # Without blank lines, the whole file is one sentence.
                file.require_room(len(lines))
        elif lines:
            yield number - len(lines), lines
            lines = []


def _is_comment(line: str, cells: list[str], width: int) -> bool:
    """Whether a line above a sentence is a comment, and not the word "#" or a hashtag."""
    if not line.startswith("#") or " " not in line.rstrip():
        return False
    return len(cells) != width or cells[0].startswith("# ") or bool(_METADATA.match(line))


def _find_column(
    file: TextFile, flag: str, column: Column, names: Sequence[str], width: int, default: int
) -> int:
    if column is None:
        return default
    if (name := column_name(column)) in names:
        return names.index(name)
    if 1 <= (number := column_number(column) or 0) <= width:
        return number - 1
    choices = f" or one of {', '.join(names)}" if names else ""
    raise InputError(f"{file.name} has no column {column!r}; give {flag} a number from 1 to {width}{choices}")
