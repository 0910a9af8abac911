"""A file as lines, read once. Only CR and LF end a line: U+2028, U+0085 and form feeds are text."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pyquagga._readers.errors import InputError
from pyquagga._readers.files import name_of, read_text

Warn = Callable[[str], None]

MAX_LINE_LENGTH = 1 << 24
SAMPLE_LINES = 1000

_QUOTED_CHARACTERS = 40


class TextFile:
    """A file or a pipe, to be gone through once: by its `chunks` of whole lines, or by its `lines`.

    Whatever is chosen about a file is chosen from its `sample`: the first lines that are not blank, by their
    numbers, in NFC. `suffix` is in lower case, and never ".gz".
    """

    def __init__(self, path: Path, encoding: str | None, warn: Warn) -> None:
        self.name, self._warn = name_of(path), warn
        self.suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        self.head: list[str] = []  # the chunks that the sample comes from
        self._said: set[str] = set()
        rest = whole_lines(self.name, read_text(path, encoding))
        lines = enumerate(lines_of(map(self._kept, rest)), 1)
        self.sample = dict(itertools.islice(((n, composed(s)) for n, s in lines if s.strip()), SAMPLE_LINES))
        self.chunks = itertools.chain(self.head, rest)
        if not self.sample:
            raise InputError(f"{self.name} is empty; give a file with text in it")
        self.first_line = min(self.sample)

    def _kept(self, chunk: str) -> str:
        self.head.append(chunk)
        return chunk

    def lines(self, compose: bool = True) -> Iterator[str]:
        return lines_of(map(composed, self.chunks) if compose else self.chunks)

    def shows(self, sign: re.Pattern[str]) -> bool:
        """Whether the first line starts with a format's sign or, since a comment may be first, half do."""
        signs = [bool(sign.match(line)) for line in self.sample.values()]
        return signs[0] or sum(signs) >= len(signs) / 2

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {message}")

    def warn(self, line: int, message: str) -> None:
        """Each message once, with the first line that it is about."""
        if message not in self._said:
            self._said.add(message)
            self._warn(f"{self.name}, line {line}: {message}")


def whole_lines(name: str, chunks: Iterable[str]) -> Iterator[str]:
    """The text in runs of whole lines, each without its last line end. Blank lines at the end are dropped."""
    rest, count = "", 0
    for chunk in chunks:
        text = rest + chunk
        # The last line with text may go on, and blank lines after it count only if more text comes.
        end = text.rfind("\n", 0, len(text.rstrip()))
        # A chunk is shorter than the limit, so only a line that began before it can be longer.
        if (text.index("\n") if end >= 0 else len(text)) > MAX_LINE_LENGTH:
            raise InputError(f"{name}, line {count + 1}: over the limit of {MAX_LINE_LENGTH:,} characters")
        rest, count = text[end + 1 :], count + text.count("\n", 0, end + 1)
        if end >= 0:
            yield text[:end]
    if last := rest.partition("\n")[0].removesuffix("\x1a"):  # Old Windows tools end a file with Ctrl-Z.
        yield last


def lines_of(chunks: Iterable[str]) -> Iterator[str]:
    return itertools.chain.from_iterable(chunk.split("\n") for chunk in chunks)


def composed(text: str) -> str:
    """`text` in NFC: with each accent joined to its letter, however it was typed."""
    return unicodedata.normalize("NFC", text)


def quoted(text: str) -> str:
    """The start of a value, for a message."""
    return repr(text if len(text) <= _QUOTED_CHARACTERS else text[:_QUOTED_CHARACTERS] + "...")
