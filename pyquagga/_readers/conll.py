"""The formats with a word on each line and a blank line after each sentence: CoNLL columns and CoNLL-U."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pyquagga._readers.columns import CONLLU_FIELDS, Choice, Parsed, Request, given_columns
from pyquagga._readers.delimited import usual_width
from pyquagga._readers.lines import TextFile, composed, quoted
from pyquagga._readers.tags import choose_columns, is_header
from pyquagga._system.memory import available_bytes, format_bytes

DOCUMENT_START = "-DOCSTART-"

_CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
_CONLLU_WORD = re.compile(_CONLLU_ID.pattern + r"(\t[^\t]*){5}\t(\d+|_)(\t[^\t]*){3}")  # HEAD is seventh
_METADATA = re.compile(r"# +(new(doc|par)\b|[\w. ]+ = )")
_BLANK_LINE = re.compile(rf"\n(?:[^\S\n]+|{DOCUMENT_START}.*)(?=\n)")
_CONLLU_EXTRAS = re.compile(r"\n(?:#|\d+[-.]\d+\t).*")  # comments, ranges and empty nodes
_IDS = list(map(str, range(1, 1000)))
_BYTES_A_CHARACTER = 40  # of a sentence, roughly, once it is cut into cells
_SENTENCES_AT_ONCE = 100  # to be cut into cells, which shares out the cost of a call

_WordsAndTags = tuple[list[str], list[str]]


class Sentence(NamedTuple):
    """`line` is that of the first word. `tags` is empty if they were not asked for."""

    line: int
    words: list[str]
    tags: list[str]
    text: str | None = None  # the line that the words were split from, if they were, as it is in the file


def split_cells(line: str) -> list[str]:
    """A line's columns. Tabs separate them if there are any, so that a word may hold spaces."""
    line = line.rstrip()
    if "\t" not in line:
        return list(filter(None, line.split(" ")))
    return [cell.strip(" ") for cell in line.split("\t")]  # A no-break space may be a word.


def is_conllu(file: TextFile) -> bool:
    cells = next((split_cells(line) for line in file.sample.values() if not line.startswith("#")), [])
    return file.suffix == ".conllu" or bool(_CONLLU_WORD.fullmatch("\t".join(cells)))


def read_conllu(file: TextFile, request: Request, tagged: bool) -> Parsed[Sentence]:
    """The syntactic words: ranges such as 1-2 and empty nodes such as 8.1 are left out."""
    word_at, tag_at = given_columns(file, file.first_line, CONLLU_FIELDS, [CONLLU_FIELDS], request, tagged)
    word_at = CONLLU_FIELDS.index("form") if word_at is None else word_at
    tag_at = CONLLU_FIELDS.index("upos") if tag_at is None else tag_at

    def sentences() -> Iterator[Sentence]:
        for start, text in _blocks(file):
            columns = _even_columns(_CONLLU_EXTRAS.sub("", "\n" + text)[1:], "\t", len(CONLLU_FIELDS))
            if columns and columns[0] == _IDS[: len(columns[0])] and all(columns[word_at] + columns[tag_at]):
                line = start + text.count("\n", 0, ("\n" + text).index("\n1\t"))
                numbers = [line] * len(columns[0])
            elif rows := dict(_conllu_words(file, enumerate(text.split("\n"), start))):
                numbers, columns = list(rows), list(map(list, zip(*rows.values(), strict=True)))
            else:
                continue
            words = [word.strip(" ") for word in columns[word_at]]
            yield Sentence(numbers[0], *checked(file, numbers, words, columns[tag_at] if tagged else ()))

    return Parsed(Choice.of("conllu", CONLLU_FIELDS, word_at, tag_at), sentences())


def _conllu_words(file: TextFile, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, list[str]]]:
    expected = 1
    for number, line in lines:
        if line[0] == "#":
            continue
        cells = line.split("\t")
        if len(cells) != len(CONLLU_FIELDS) and len(cells := split_cells(line)) != len(CONLLU_FIELDS):
            raise file.error(number, f"CoNLL-U has 10 columns, not {len(cells)}; or pass --format conll")
        if (word_id := cells[0].strip()) == str(expected):
            expected += 1
            yield number, cells
        elif word_id.isdecimal() or not _CONLLU_ID.fullmatch(word_id):
            raise file.error(number, f"the id is {quoted(word_id)}, not {expected}; is a blank line missing?")


def read_columns(file: TextFile, request: Request, tagged: bool) -> Parsed[Sentence]:
    """Columns with tabs or spaces between them, perhaps below a header."""
    table = _Table(file)
    rows = table.sample
    if not rows:
        return Parsed(Choice("conll"), iter([]))
    first_line = min(rows)
    header = rows.pop(first_line) if is_header(file, first_line, list(rows.values()), request) else []
    sample: list[Sequence[str]] = [*rows.values()] or [header]
    word_at, tag_at = choose_columns(file, first_line, header, sample, request, tagged, table.is_numbered)

    def blocks() -> Iterator[tuple[int, str]]:
        for start, text in _blocks(file):
            while (header and text and start <= first_line) or (text[:1] == "#" and table.is_comment(text)):
                start, text = start + 1, text.partition("\n")[2]
            if text:
                yield start, text

    def sentences(blocks: Iterator[tuple[int, str]]) -> Iterator[Sentence]:
        while batch := list(itertools.islice(blocks, _SENTENCES_AT_ONCE)):
            lines = [range(start, start + text.count("\n") + 1) for start, text in batch]
            columns = table.columns(itertools.chain(*lines), "\n".join([text for _, text in batch]))
            tag_cells = columns[tag_at or 0] if tagged else ()
            words, tags = checked(file, itertools.chain(*lines), columns[word_at], tag_cells)
            end = 0
            for numbers in lines:
                first, end = end, end + len(numbers)
                yield Sentence(numbers.start, words[first:end], tags[first:end])

    return Parsed(Choice.of("conll", header, word_at, tag_at), sentences(blocks()))


def checked(file: TextFile, lines: Iterable[int], words: list[str], tags: Iterable[str]) -> _WordsAndTags:
    """The words, and the tags without padding, if none is missing. `lines` has the number of each."""
    tags = list(map(str.strip, tags))
    for noun, cells, otherwise in (
        ("word", words, "remove it"),
        ("tag", tags, "choose another --label-column"),
    ):
        if not all(cells):
            raise file.error(
                list(lines)[cells.index("")], f"the {noun} is missing; fill it in, or {otherwise}"
            )
    return words, tags


class _Table:
    """Cuts lines into the `width` that the file's first have. `sample` has their cells, by line."""

    def __init__(self, file: TextFile) -> None:
        self._file = file
        lines = {n: line for n, line in file.sample.items() if not line.startswith(DOCUMENT_START)}
        plain = {n: split_cells(line) for n, line in lines.items() if not line.startswith("#")}
        rows = list(plain.values()) or [split_cells(line) for n, line in lines.items() if n + 1 not in lines]
        self.width = usual_width(rows if len(set(map(len, rows))) == 1 else map(_without_padding, rows))
        self._last_cells = {cells[-1] for cells in rows if len(cells) == self.width}
        self.is_numbered = self.width > 1 and _count_up({n: cells[0] for n, cells in plain.items()})
        self.sample: dict[int, list[str]] = {}
        for number, line in lines.items():
            if number - 1 in self.sample or not self.is_comment(line):
                self.sample[number] = self._cells(number, line)

    def columns(self, numbers: Iterable[int], text: str) -> list[list[str]]:
        """Of the lines of `text`, which have those `numbers`."""
        separator, padding = ("\t", " ") if "\t" in text else (" ", "  ")
        is_plain = padding not in (text if separator == "\t" else f" {text} ".replace("\n", " "))
        if is_plain and (columns := _even_columns(text, separator, self.width)):
            return columns
        rows = map(self._cells, numbers, text.split("\n"))
        return list(map(list, zip(*rows, strict=True)))

    def _cells(self, number: int, line: str) -> list[str]:
        cells = split_cells(line)
        if len(cells) > self.width:
            cells = _without_padding(cells)
        # The word may be a space, as it is in corpora of characters.
        is_one_short = line[0] == " " and len(cells) == self.width - 1
        if line[0] == " " and not cells[0]:
            cells[0] = " "
        elif is_one_short and (line[1] == " " or cells[-1] in self._last_cells):
            cells.insert(0, " ")
        if len(cells) < self.width <= line.count("\t") + 1:
            cells += [""] * (self.width - len(cells))
        if len(cells) != self.width:
            raise self._file.error(
                number,
                f"{quoted(line)} does not have the {self.width} columns of other lines; "
                "give one word a line with its tag, and use tabs if words hold spaces",
            )
        return cells

    def is_comment(self, text: str) -> bool:
        """Whether a sentence's first line is a comment, and not the word "#" or a hashtag."""
        if not text.startswith("#"):
            return False
        cells = split_cells(line := text.partition("\n")[0])
        fits = self.width in (len(cells), len(_without_padding(cells)))
        if " " in line.rstrip():
            return self.is_numbered or not fits or cells[0].startswith("# ") or bool(_METADATA.match(line))
        return self.is_numbered or (not fits and cells[0] == "#" and cells[-1] not in self._last_cells)


def _without_padding(cells: list[str]) -> list[str]:
    """Runs of tabs may only be there to line the columns up."""
    return cells[:1] + list(filter(None, cells[1:]))


def _count_up(firsts: dict[int, str]) -> bool:
    """Whether the first cells of these lines number the words of each sentence, from 0 or 1."""
    if firsts and not next(iter(firsts.values())).isdecimal():
        firsts = dict(list(firsts.items())[1:])  # a header
    steps = [(firsts[number - 1], cell) for number, cell in firsts.items() if number - 1 in firsts]
    starts = {cell for number, cell in firsts.items() if number - 1 not in firsts}
    if not steps or starts not in ({"0"}, {"1"}):
        return False
    return all(cell == str(int(before) + 1) for before, cell in steps)  # `before` is a start, or has passed.


def _even_columns(text: str, separator: str, width: int) -> list[list[str]]:
    """The columns, if each line has `width` cells. One split serves, with a cell for each line end."""
    cells = text.replace("\n", f"{separator}\n{separator}").split(separator)
    ends = text.count("\n")
    is_even = len(cells) == (width + 1) * ends + width and cells[width :: width + 1].count("\n") == ends
    return [cells[at :: width + 1] for at in range(width)] if is_even else []


def _blocks(file: TextFile) -> Iterator[tuple[int, str]]:
    """Each run of lines between blank ones, with the number of its first."""
    start, rest = 1, ""
    for chunk in itertools.chain(map(composed, file.chunks), [""]):
        *blocks, rest = (rest + _BLANK_LINE.sub("\n", f"\n{chunk}\n")[1:]).split("\n\n")
        for block in blocks:
            if text := block.lstrip("\n"):
                yield start + len(block) - len(text), text
            start += block.count("\n") + 2
        if _BYTES_A_CHARACTER * len(rest) > (room := available_bytes()):
            cause = f"this sentence does not fit in the {format_bytes(room)} of free memory"
            raise file.error(start, f"{cause}; put a blank line after each")
