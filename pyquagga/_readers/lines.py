"""A file as lines, within limits. Only CR and LF end a line: U+2028, U+0085 and form feeds are text."""

from __future__ import annotations

import contextlib
import itertools
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pyquagga._readers.errors import InputError
from pyquagga._readers.files import STDIN, name_of, read_text
from pyquagga._readers.memory import available_bytes, format_bytes

Warn = Callable[[str], None]

LONGEST_LINE = 1 << 24
MOST_LINES = 50_000_000
LARGEST_FILE = 1 << 31

# Roughly what the lines and the examples made of them take together.
_BYTES_A_CHARACTER = 4
_BYTES_A_LINE = 300
_QUOTED_CHARACTERS = 40


@dataclass(frozen=True)
class TextFile:
    """`lines` are in Unicode's composed form, NFC. `suffix` is in lower case, and never ".gz"."""

    name: str
    suffix: str
    lines: list[str]
    on_warning: Warn

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {message}")

    def warn(self, line: int, message: str) -> None:
        self.on_warning(f"{self.name}, line {line}: {message}")

    def filled_lines(self, most: int | None = None) -> Iterator[tuple[int, str]]:
        """The first `most` lines that are not blank, with their numbers."""
        return itertools.islice((pair for pair in enumerate(self.lines, 1) if pair[1].strip()), most)


Source = Path | TextFile  # A file that was read already can be read again in another way, even from a pipe.


def read_file(path: Source, encoding: str | None, warn: Warn) -> TextFile:
    """The whole file, without the blank lines at its end."""
    if isinstance(path, TextFile):
        return replace(path, on_warning=warn)
    name, room = name_of(path), available_bytes()
    blocks, needed = [], 0
    # Making lines is the slow part, so it waits until the whole file is known to be within the limits.
    for block in _stream_blocks(path, encoding, LARGEST_FILE, ""):
        needed += _BYTES_A_LINE * block.count("\n") + _BYTES_A_CHARACTER * len(block)
        if needed > room:
            raise InputError(f"{name} does not fit in the {format_bytes(room)} of free memory; use a part")
        blocks.append(block)
    lines = [line for block in blocks for line in composed(block).split("\n")]
    # Old Windows tools end a file with Ctrl-Z.
    lines[-1] = lines[-1].removesuffix("\x1a")
    while lines and not lines[-1].strip():
        lines.pop()
    if not lines:
        raise InputError(f"{name} is empty; give a file with text in it")
    return TextFile(name, Path(path.name.lower().removesuffix(".gz")).suffix, lines, warn)


def stream_lines(path: Path, encoding: str | None, largest: int, last_resort: str) -> Iterator[str]:
    """The lines as they are read. `largest` bounds both the bytes on disk and the characters."""
    for block in _stream_blocks(path, encoding, largest, last_resort):
        yield from block.split("\n")


def composed(text: str) -> str:
    """`text` with each accent joined to its letter, however it was typed."""
    return unicodedata.normalize("NFC", text)


def quoted(text: str) -> str:
    """The start of a value, for a message."""
    return repr(text if len(text) <= _QUOTED_CHARACTERS else text[:_QUOTED_CHARACTERS] + "...")


def _stream_blocks(path: Path, encoding: str | None, largest: int, last_resort: str) -> Iterator[str]:
    """Runs of whole lines, each without its last line end."""
    name = name_of(path)
    too_large = InputError(f"{name} is over the limit of {format_bytes(largest)}; use a part")
    with contextlib.suppress(OSError):  # Reading will say what is wrong with the path.
        if path != STDIN and path.stat().st_size > largest:
            raise too_large
    unfinished, size, count = "", 0, 0
    for chunk in read_text(path, encoding, last_resort):
        size += len(chunk)
        if size > largest:
            raise too_large
        # A chunk is shorter than the limit, so only a line that began before it can be longer.
        if len(unfinished) + len(chunk.partition("\n")[0]) > LONGEST_LINE:
            raise InputError(
                f"{name}, line {count + 1}: over the limit of {LONGEST_LINE:,} characters a line; split it"
            )
        block, line_end, unfinished = (unfinished + chunk).rpartition("\n")
        count += chunk.count("\n")
        if count + bool(unfinished) > MOST_LINES:
            raise InputError(f"{name} is over the limit of {MOST_LINES:,} lines; use a part")
        if line_end:
            yield block
    if unfinished:
        yield unfinished
