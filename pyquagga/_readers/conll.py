"""The formats with a word on each line and a blank line after each sentence: CoNLL columns and CoNLL-U."""

from __future__ import annotations

import itertools
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyquagga._readers.columns import Column, column_name, column_number, folded
from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import TextFile, quoted

CONLLU_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
DOCUMENT_START = "-DOCSTART-"

_CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
_METADATA = re.compile(r"# +(new(doc|par)\b|[\w. ]+ = )")
_WORD_NAMES = frozenset({"word", "words", "token", "tokens", "form"})
_TAG_NAMES = frozenset({"tag", "tags", "label", "labels", "pos", "upos", "xpos", "ner", "ner_tags", "chunk"})


@dataclass(frozen=True)
class Sentence:
    """`line` is that of the first word. `tags` is empty if they were not asked for."""

    line: int
    words: list[str]
    tags: list[str]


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


def read_conllu(file: TextFile, word_column: Column, tag_column: Column, tagged: bool) -> list[Sentence]:
    """The syntactic words: ranges such as 1-2 and empty nodes such as 8.1 are left out."""
    word_at = _find_column(file, "--text-column", word_column, CONLLU_FIELDS, len(CONLLU_FIELDS), 1)
    tag_at = _find_column(file, "--label-column", tag_column, CONLLU_FIELDS, len(CONLLU_FIELDS), 3)
    sentences = []
    words: list[str] = []
    tags: list[str] = []
    for number, line in enumerate(file.lines, 1):
        if not line.strip():
            words = []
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
            tags = []
            sentences.append(Sentence(number, words, tags))
        words.append(_word(file, number, cells[word_at]))
        if tagged:
            tags.append(_tag(file, number, cells[tag_at]))
    return sentences


def read_columns(file: TextFile, word_column: Column, tag_column: Column, tagged: bool) -> list[Sentence]:
    """By default the word is first, or second after a running number, and the tag is last."""
    table = _Table(file)
    names = table.pop_header(word_column, tag_column)
    if not table.blocks:
        return []
    first_line = table.blocks[0].start
    width = len(cells := table.cells(first_line))
    usual = next((at for at, name in enumerate(names) if name in _WORD_NAMES), int(table.is_numbered()))
    word_at = _find_column(file, "--text-column", word_column, names, width, usual)
    tag_at = _find_column(file, "--label-column", tag_column, names, width, width - 1)
    if tagged and word_at == tag_at:
        raise file.error(
            first_line,
            f"{quoted(cells[word_at])} would be both word and tag; give each a column, with tabs or spaces "
            "between, or choose them with --text-column and --label-column",
        )
    sentences = []
    for block in table.blocks:
        rows = [(number, table.cells(number)) for number in block]
        words = [_word(file, number, cells[word_at]) for number, cells in rows]
        tags = [_tag(file, number, cells[tag_at]) for number, cells in rows] if tagged else []
        sentences.append(Sentence(block.start, words, tags))
    return sentences


def _is_next_word(file: TextFile, number: int, cell: str, expected: int) -> bool:
    word_id = _CONLLU_ID.fullmatch(cell.strip())
    if not word_id or not (word_id[1] or word_id[0] == str(expected)):
        raise file.error(
            number,
            f"the id is {quoted(cell)}, not {expected}; mend it, or end the sentence with a blank line",
        )
    return not word_id[1]


class _Table:
    """The line numbers of each sentence, without its comments. Every line has as many cells.

    A line is split whenever it is needed, since keeping the cells would take hundreds of bytes a word.
    """

    def __init__(self, file: TextFile) -> None:
        self._file, self._is_padded = file, False
        self.blocks = list(_blocks(file))
        widths = self._widths()
        if len(widths) > 1:
            self._is_padded = True  # Runs of tabs may only be there to line the columns up.
            widths = self._widths()
        widths = widths or Counter(len(self.cells(block[-1])) for block in self.blocks)
        width = max(widths, key=widths.__getitem__, default=0)
        self.blocks = [rest for block in self.blocks if (rest := self._aligned(block, width))]

    def cells(self, number: int) -> list[str]:
        cells = split_cells(self._file.lines[number - 1])
        return [cells[0], *filter(None, cells[1:])] if self._is_padded else cells

    def pop_header(self, word_column: Column, tag_column: Column) -> list[str]:
        """Takes away a first line that names the columns, and returns the names."""
        names = [folded(cell) for cell in self.cells(self.blocks[0].start)] if self.blocks else []
        asked = {column_name(word_column), column_name(tag_column)}
        if asked & set(names) or (_WORD_NAMES & set(names) and _TAG_NAMES & set(names)):
            self.blocks[:1] = filter(None, [self.blocks[0][1:]])
            return names
        return []

    def is_numbered(self) -> bool:
        if len(self.cells(self.blocks[0].start)) == 1 or all(len(block) == 1 for block in self.blocks):
            return False
        return any(
            all(
                self.cells(n)[0] == str(place)
                for block in self.blocks
                for place, n in enumerate(block, start)
            )
            for start in (0, 1)
        )

    def _widths(self) -> Counter[int]:
        rows = map(self.cells, itertools.chain.from_iterable(self.blocks))
        return Counter(len(cells) for cells in rows if not cells[0].startswith("#"))

    def _aligned(self, block: range, width: int) -> range:
        lines = self._file.lines
        while block and _is_comment(lines[block.start - 1], self.cells(block.start), width):
            block = block[1:]
        for number in block:
            if len(self.cells(number)) != width:
                raise self._file.error(
                    number,
                    f"{quoted(lines[number - 1])} does not have the {width} columns of other lines; "
                    "give one word a line with its tag, and use tabs if words hold spaces",
                )
        return block


def _blocks(file: TextFile) -> Iterator[range]:
    start = 1
    for number, line in enumerate(itertools.chain(file.lines, [""]), 1):
        if not line.strip() or line.startswith(DOCUMENT_START):
            if start < number:
                yield range(start, number)
            start = number + 1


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


def _word(file: TextFile, number: int, cell: str) -> str:
    # A corpus has words such as the no-break space, so only plain spaces are padding.
    if word := cell.strip(" "):
        return sys.intern(word)
    raise file.error(number, "the word is missing; fill it in, or remove the line")


def _tag(file: TextFile, number: int, cell: str) -> str:
    if tag := cell.strip():
        return sys.intern(tag)
    raise file.error(number, "the tag is missing; fill it in, or choose another --label-column")
