"""A file as lines, within limits. Only CR and LF end a line: U+2028, U+0085 and form feeds are text."""

from __future__ import annotations

import contextlib
import itertools
import os
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pyquagga._readers.errors import InputError
from pyquagga._readers.files import STDIN, name_of, read_text
from pyquagga._readers.repeatable import Repeatable
from pyquagga._system.memory import available_bytes, format_bytes

Warn = Callable[[str], None]

LONGEST_LINE = 1 << 24
MAX_LINES = 500_000_000
LARGEST_FILE = 1 << 31

# Roughly what lines and the examples made of them take together, where they are held as strings.
_BYTES_A_CHARACTER = 4
_BYTES_A_LINE = 300
_QUOTED_CHARACTERS = 40


@dataclass(frozen=True)
class TextFile:
    """`lines` are in Unicode's composed form, NFC. `suffix` is in lower case, and never ".gz".

    Each loop over `lines` reads them again.
    """

    name: str
    suffix: str
    lines: Iterable[str]
    line_count: int
    characters: int
    on_warning: Warn

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {message}")

    def warn(self, line: int, message: str) -> None:
        self.on_warning(f"{self.name}, line {line}: {message}")

    def line(self, number: int) -> str:
        return next(itertools.islice(self.lines, number - 1, None))

    def require_room(self, lines: int) -> None:
        """Refuses the file unless so many of its lines can be held at once."""
        needed = lines * (_BYTES_A_LINE + _BYTES_A_CHARACTER * self.characters / self.line_count)
        if needed > (room := available_bytes()):
            raise _no_room(self.name, room)

    def filled_lines(self, most: int | None = None) -> Iterator[tuple[int, str]]:
        """The first `most` lines that are not blank, with their numbers."""
        return itertools.islice((pair for pair in enumerate(self.lines, 1) if pair[1].strip()), most)


Source = Path | TextFile  # A file that was read already can be read again in another way, even from a pipe.


def read_file(path: Source, encoding: str | None, warn: Warn) -> TextFile:
    """The whole file, without the blank lines at its end."""
    if isinstance(path, TextFile):
        return replace(path, on_warning=warn)
    name = name_of(path)
    blocks = _Reread(path, encoding) if path != STDIN and os.path.isfile(path) else _packed(path, encoding)
    count = seen = characters = 0
    for block in blocks:
        if filled := block.rstrip():
            count = seen + filled.count("\n") + 1
        seen += block.count("\n") + 1
        characters += len(block)
    if not count:
        raise InputError(f"{name} is empty; give a file with text in it")

    def lines() -> Iterator[str]:
        runs = (composed(block).split("\n") for block in blocks)
        return itertools.islice(itertools.chain.from_iterable(runs), count)

    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return TextFile(name, suffix, Repeatable(lines), count, characters, warn)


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


class _Reread:
    """A regular file's blocks. What one pass has checked must hold in the next, so they may not change."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._encoding = path, encoding
        self._hashes = list(map(hash, _example_blocks(path, encoding)))

    def __iter__(self) -> Iterator[str]:
        for block, expected in itertools.zip_longest(
            _example_blocks(self._path, self._encoding), self._hashes
        ):
            if hash(block) != expected:
                raise InputError(f"{self._path} changed while it was read; try again once it is written")
            yield block


def _packed(path: Path, encoding: str | None) -> Iterable[str]:
    """A pipe gives its blocks only once, so they are kept, compressed."""
    kept, size, room = [], 0, available_bytes()
    for block in _example_blocks(path, encoding):
        kept.append(zlib.compress(block.encode(errors="surrogatepass"), zlib.Z_BEST_SPEED))
        if (size := size + len(kept[-1])) > room:
            raise _no_room(name_of(path), room)
    return Repeatable(lambda: (zlib.decompress(each).decode(errors="surrogatepass") for each in kept))


def _no_room(name: str, room: int) -> InputError:
    return InputError(f"{name} does not fit in the {format_bytes(room)} of free memory; use a part")


def _example_blocks(path: Path, encoding: str | None) -> Iterator[str]:
    blocks = _stream_blocks(path, encoding, LARGEST_FILE, "")
    last = next(blocks)
    for block in blocks:
        yield last
        last = block
    yield last.removesuffix("\x1a")  # Old Windows tools end a file with Ctrl-Z.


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
        if count + bool(unfinished) > MAX_LINES:
            raise InputError(f"{name} is over the limit of {MAX_LINES:,} lines; use a part")
        if line_end:
            yield block
    if unfinished:
        yield unfinished
