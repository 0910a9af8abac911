"""A tagger's files: sentences with their tags to learn from, and sentences to tag."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pyquagga._readers import conll
from pyquagga._readers.columns import Choice, Parsed, Request, listed, places_of
from pyquagga._readers.conll import Sentence
from pyquagga._readers.errors import InputError
from pyquagga._readers.json_lines import as_cell, is_json_lines, load_object, sample_objects
from pyquagga._readers.labels import check_labels
from pyquagga._readers.lines import TextFile, Warn, composed, quoted
from pyquagga._readers.tags import WORD_NAMES, choose_columns

TAGGED_FORMATS = ("conll", "conllu", "jsonl")
UNTAGGED_FORMATS = (*TAGGED_FORMATS, "text", "words")

Split = Callable[[str], list[str]]

_COLUMN_SUFFIXES = (".conll", ".iob", ".iob2", ".bio")
_INLINE_TAGS = re.compile(r"\s*(?:\S+([/_|\\])[^\sa-z]\S*)(?:\s+\S+\1\S+)+\s*$")  # Ann/B-PER left/O
_LONG_SENTENCE = 500
_UNSET = "_"


def read_tagged(path: Path, request: Request, warn: Warn) -> Parsed[Sentence]:
    """At least one sentence, each with at least one word and a tag for every word."""
    file = TextFile(path, request.encoding, warn)
    format = request.format or _recognise_tagged(file)
    sentences = _read(file, format, request, None)
    return Parsed(sentences.choice, _checked(file, sentences, request))


def read_untagged(path: Path, request: Request, warn: Warn, split: Split) -> Parsed[Sentence]:
    """The sentences in order. In plain text each line is one, even if blank, and `split` gives its words."""
    file = TextFile(path, request.encoding, warn)
    format = request.format or _recognise(file, request)
    if format in TAGGED_FORMATS:
        return _read(file, format, request, split)
    request.refuse_columns(file, format)
    split = split if format == "text" else str.split
    lines = enumerate(file.lines(compose=False), 1)
    return Parsed(Choice(format), (Sentence(n, split(composed(line)), [], line) for n, line in lines))


def _read(file: TextFile, format: str, request: Request, split: Split | None) -> Parsed[Sentence]:
    """With their tags, unless there is a `split`."""
    if format == "jsonl":
        parsed = _read_json_lines(file, request, split)
    else:
        read = conll.read_conllu if format == "conllu" else conll.read_columns
        parsed = read(file, request, split is None)
    if (first := next(parsed.examples, None)) is None:
        raise InputError(f"{file.name} has no sentences, only comments or headers; give one word a line")
    return Parsed(parsed.choice, itertools.chain([first], parsed.examples))


def _read_json_lines(file: TextFile, request: Request, split: Split | None) -> Parsed[Sentence]:
    keys, objects = sample_objects(file)
    # The lists make a table, with a row for each word. Without one, a string can be split.
    lists = [key for key in keys if any(isinstance(fields.get(key), list) for fields in objects)]
    if split and (request.text_column is not None or not places_of(WORD_NAMES, lists)):
        lists = keys
    is_named = places_of([*WORD_NAMES, *request.trained_names], lists) or request.text_column is not None
    if not is_named or len(lists) < (1 if split else 2):
        remedy = 'write {"tokens": [...], "tags": [...]}, or pass --text-column and --label-column'
        raise file.error(file.first_line, f"no lists of words and tags among {listed(keys)}; {remedy}")
    columns = [[str(item) for fields in objects for item in _as_list(fields.get(key))] for key in lists]
    rows: list[Sequence[str]] = list(itertools.zip_longest(*columns, fillvalue="O")) or [lists]
    word_at, tag_at = choose_columns(file, file.first_line, lists, rows, request, split is None, ids=False)
    word_key, tag_key = lists[word_at], lists[tag_at or 0]

    def items(number: int, fields: dict[str, Any], key: str) -> list[str]:
        if not isinstance(values := fields.get(key) if fields else [], list):
            raise file.error(number, f"{quoted(key)} is not a list; give one with an item for each word")
        return [as_cell(file, number, key, value) for value in values]

    def sentences() -> Iterator[Sentence]:
        for number, line in enumerate(file.lines(compose=False), 1):
            fields = load_object(file, number, line)
            if split and isinstance(text := fields.get(word_key), str):
                yield Sentence(number, split(as_cell(file, number, word_key, text)), [], text)
                continue
            words, tags = items(number, fields, word_key), [] if split else items(number, fields, tag_key)
            if not split and len(words) != len(tags):
                raise file.error(number, f"{len(words)} words but {len(tags)} tags; give each word one tag")
            if words or split:
                yield Sentence(number, *conll.checked(file, [number] * len(words), words, tags))

    return Parsed(Choice.of("jsonl", lists, word_at, tag_at), sentences())


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _recognise_tagged(file: TextFile) -> str:
    if is_json_lines(file):
        return "jsonl"
    inline = [number for number, line in file.sample.items() if _INLINE_TAGS.match(line)]
    if len(inline) > len(file.sample) / 2:
        raise file.error(
            inline[0],
            f"{quoted(file.sample[inline[0]])} has its tags joined to its words, as word/TAG, which is not "
            "read; give a word, a tab and its tag on each line, and a blank line after each sentence",
        )
    return "conllu" if conll.is_conllu(file) else "conll"


def _recognise(file: TextFile, request: Request) -> str:
    """Whether a line is a word or a sentence."""
    if is_json_lines(file):
        return "jsonl"
    if conll.is_conllu(file):
        return "conllu"
    sample, first = file.sample, file.sample[file.first_line]
    has_columns = request.text_column is not None or first.startswith(conll.DOCUMENT_START)
    if has_columns or file.suffix in _COLUMN_SUFFIXES:
        return "conll"
    lines = [line.strip() for line in sample.values() if not line.startswith("#")] or list(sample.values())
    rows = [conll.split_cells(line) for line in lines]
    half = len(rows) / 2
    # Columns are counted from the end. Some tag sets have "." for a tag, and sentences end in that too.
    columns = itertools.zip_longest(*(reversed(cells) for cells in rows if len(cells) > 1), fillvalue="")
    words = ([cell for cell in column if any(map(str.isalnum, cell))] for column in columns)
    is_tagged = any(sum(cell in request.known for cell in cells) > half for cells in words)
    if sum("\t" in line for line in lines) > half:
        if is_tagged or sum(" " in line for line in lines) <= half:
            return "conll"
    elif len(rows) == 1:
        return "text"
    elif is_tagged:
        return "conll"
    elif all(len(cells) == 1 for cells in rows):
        has_gaps = len(sample) <= max(sample) - file.first_line
        if has_gaps and any(number + 1 in sample for number in sample):
            return "conll"
    elif len(set(map(len, rows))) > 1 or sum(map(_ends_like_a_tag, rows)) <= half:
        return "text"
    raise file.error(
        file.first_line,
        f"lines such as {quoted(first)} could be words or sentences; "
        "pass --format conll for one word a line, or --format text for one sentence a line",
    )


def _ends_like_a_tag(cells: list[str]) -> bool:
    return cells[-1].partition("-")[0].isupper() and not cells[0].isupper()


def _checked(file: TextFile, sentences: Parsed[Sentence], request: Request) -> Iterator[Sentence]:
    """Passes the sentences on, and then speaks up if they do not look like a tagger's."""
    opening: list[Sentence] = []
    first_lines: dict[str, int] = {}  # of the first sentence with each tag
    for sentence in sentences:
        if len(opening) < 2 or sentence.line in file.sample:
            opening.append(sentence)
        for tag in itertools.filterfalse(first_lines.__contains__, sentence.tags):
            first_lines[tag] = sentence.line
        yield sentence
    line, words = opening[0].line, [word for sentence in opening for word in sentence.words]
    if len(phrases := [word for word in words if " " in word]) > len(words) / 2:
        file.warn(line, f"most words hold spaces, as {quoted(phrases[0])} does; give one word a line")
    elif len(opening) == 1 and len(words) > _LONG_SENTENCE:
        file.warn(line, f"all {len(words):,} words are one sentence; put a blank line after each")
    if list(first_lines) == [_UNSET]:
        raise file.error(line, f"every tag is {_UNSET!r}; choose another --label-column")
    if all(re.fullmatch('".+"', tag) for tag in first_lines):
        raise file.error(line, "every tag is in quotes, as R writes them; save the file without quoting")
    if _UNSET in first_lines and sentences.choice.label_name == "upos" and request.label_column is None:
        file.warn(first_lines[_UNSET], f"this sentence lacks a UPOS; {_UNSET!r} counts as a tag of its own")
    check_labels(file, first_lines, request.known, strict=False)  # Some tag sets do tell case apart.
