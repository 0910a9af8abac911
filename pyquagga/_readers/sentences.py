"""A tagger's files: sentences with their tags to learn from, and sentences to tag."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Container, Iterator

from pyquagga._readers.columns import Column
from pyquagga._readers.conll import (
    DOCUMENT_START,
    Sentence,
    looks_like_conllu,
    read_columns,
    read_conllu,
    split_cells,
)
from pyquagga._readers.errors import InputError, check_format
from pyquagga._readers.lines import Source, TextFile, Warn, quoted, read_file
from pyquagga._readers.words import split_words

__all__ = ["TAGGED_FORMATS", "UNTAGGED_FORMATS", "Sentence", "read_tagged", "read_untagged"]

TAGGED_FORMATS = ("conll", "conllu")
UNTAGGED_FORMATS = (*TAGGED_FORMATS, "text", "words")

_READERS = {"conll": read_columns, "conllu": read_conllu}
_COLUMN_SUFFIXES = (".conll", ".iob", ".iob2", ".bio")
_SNIFFED_LINES = 1000
_LONG_SENTENCE = 500
_UNSET = "_"


def read_tagged(
    path: Source,
    warn: Warn,
    *,
    format: str | None = None,
    word_column: Column = None,
    tag_column: Column = None,
    encoding: str | None = None,
) -> Iterator[Sentence]:
    """At least one sentence, each with at least one word and a tag for every word.

    They come as they are read, so an error or a warning may follow the last.
    """
    check_format(format, TAGGED_FORMATS, "tagger")
    file = read_file(path, encoding, warn)
    format = format or ("conllu" if _is_conllu(file) else "conll")
    opening: list[Sentence] = []
    first_lines: dict[str, int] = {}  # of the first sentence with each tag
    for sentence in _require_some(file, _READERS[format](file, word_column, tag_column, tagged=True)):
        if len(opening) < _SNIFFED_LINES:
            opening.append(sentence)
        for tag in itertools.filterfalse(first_lines.__contains__, sentence.tags):
            first_lines[tag] = sentence.line
        yield sentence
    _check_words(file, opening)
    _check_tags(file, first_lines)
    if _UNSET in first_lines and format == "conllu" and tag_column is None:
        file.warn(first_lines[_UNSET], f"this sentence lacks a UPOS; {_UNSET!r} counts as a tag of its own")


def read_untagged(
    path: Source,
    warn: Warn,
    *,
    format: str | None = None,
    word_column: Column = None,
    encoding: str | None = None,
    known_words: Container[str] | None = None,
    known_tags: Collection[str] = (),
) -> list[Sentence]:
    """The sentences in order, without tags. The model's words and tags help to read the file.

    Plain text gives a sentence for every line up to the last that has words; a blank one's has none.
    """
    check_format(format, UNTAGGED_FORMATS, "tagger")
    file = read_file(path, encoding, warn)
    file.require_room(file.line_count)
    format = format or _recognise(file, word_column, frozenset(known_tags))
    if format in _READERS:
        return list(_require_some(file, _READERS[format](file, word_column, None, tagged=False)))
    return [
        Sentence(number, split_words(line, known_words) if format == "text" else line.split(), [], line)
        for number, line in enumerate(file.lines, 1)
    ]


def _is_conllu(file: TextFile) -> bool:
    return file.suffix == ".conllu" or looks_like_conllu(file)


def _recognise(file: TextFile, word_column: Column, known_tags: frozenset[str]) -> str:
    """Whether a line is a word or a sentence."""
    if _is_conllu(file):
        return "conllu"
    sample = dict(file.filled_lines(_SNIFFED_LINES))
    first = min(sample)
    if file.suffix in _COLUMN_SUFFIXES or word_column is not None or sample[first].startswith(DOCUMENT_START):
        return "conll"
    lines = {number: line.strip() for number, line in sample.items() if not line.startswith("#")} or sample
    rows = [split_cells(line) for line in lines.values()]
    half = len(rows) / 2
    # Some tag sets have "." for a tag, and sentences end in that too.
    tags = {tag for tag in known_tags if any(map(str.isalnum, tag))}
    is_tagged = sum(len(cells) > 1 and cells[-1] in tags for cells in rows) > half
    if sum("\t" in line for line in lines.values()) > half:
        if is_tagged or sum(" " in line for line in lines.values()) <= half:
            return "conll"
    elif len(rows) == 1:
        return "text"
    elif is_tagged:
        return "conll"
    elif all(len(cells) == 1 for cells in rows):
        has_gaps = len(sample) <= max(sample) - first
        if has_gaps and any(number + 1 in sample for number in sample):
            return "conll"
    elif len(set(map(len, rows))) > 1 or sum(map(_ends_like_a_tag, rows)) <= half:
        return "text"
    raise file.error(
        first,
        f"lines such as {quoted(sample[first])} could be words or sentences; "
        "pass --format conll for one word a line, or --format text for one sentence a line",
    )


def _ends_like_a_tag(cells: list[str]) -> bool:
    return cells[-1].partition("-")[0].isupper() and not cells[0].isupper()


def _require_some(file: TextFile, sentences: Iterator[Sentence]) -> Iterator[Sentence]:
    if (first := next(sentences, None)) is None:
        raise InputError(f"{file.name} has no sentences, only comments or headers; give one word a line")
    return itertools.chain([first], sentences)


def _check_words(file: TextFile, sentences: list[Sentence]) -> None:
    """Warns of the signs of a file that was meant for a classifier."""
    first = sentences[0]
    words = [word for sentence in sentences for word in sentence.words]
    if len(phrases := [word for word in words if " " in word]) > len(words) / 2:
        file.warn(first.line, f"most words hold spaces, as {quoted(phrases[0])} does; check the columns")
    elif len(sentences) == 1 and len(words) > _LONG_SENTENCE:
        file.warn(first.line, f"all {len(words):,} words are one sentence; put a blank line after each")


def _check_tags(file: TextFile, first_lines: dict[str, int]) -> None:
    if list(first_lines) == [_UNSET]:
        raise file.error(first_lines[_UNSET], f"every tag is {_UNSET!r}; choose another --label-column")
    spellings: dict[str, str] = {}
    for tag, line in first_lines.items():
        # Only a warning, since some tag sets do tell case apart.
        if (other := spellings.setdefault(tag.casefold(), tag)) != tag:
            file.warn(line, f"this sentence has {quoted(tag)}, which is kept apart from {quoted(other)}")
            return
