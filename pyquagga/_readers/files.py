"""Reading files as people save them, in one pass and a chunk at a time, so that pipes work too."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import itertools
import re
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from pyquagga._readers.errors import InputError

STDIN = Path("-")
CHUNK_BYTES = 1 << 20
# Text packs to a third or a tenth. A gzip file is refused once it has passed both of these.
LARGEST_GZIP_RATIO = 200
UNCHECKED_GZIP_BYTES = 1 << 28

_GZIP_MAGIC = b"\x1f\x8b"
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_SNIFFED_BYTES = 4096
# The control codes that text does without. They make up a tenth of random bytes.
_CONTROLS = frozenset(range(32)) - frozenset(b"\a\b\t\n\v\f\r\x1a\x1b")
_BINARY_SHARE = 0.04
_OTHER_FORMATS = {
    rb"PK\x03\x04": "a spreadsheet, a document or a zip archive; save it as CSV or text, or unpack it",
    rb"\xd0\xcf\x11\xe0": "an Excel or Word file; save it as CSV or text",
    rb"PAR1\x15": "a Parquet file; export it as CSV or JSON Lines",
    rb"%PDF-\d": "a PDF file; extract its text",
    rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd": "packed, but not with gzip; unpack it",
    rb"(?s).{257}ustar[ \0]": "a tar archive; unpack it",
}


def name_of(path: Path) -> str:
    """What messages call the file."""
    return "stdin" if path == STDIN else str(path)


def read_bytes(path: Path) -> Iterator[bytes]:
    """The bytes of the file, or of stdin for "-", unpacked if they are gzip. An empty file is refused."""
    name = name_of(path)
    try:
        with _open(path) as file:
            source = _Source(file)
            stream = gzip.open(source) if source.is_gzip else source  # noqa: SIM115
            size = 0
            while chunk := stream.read(CHUNK_BYTES):
                size += len(chunk)
                if size > max(UNCHECKED_GZIP_BYTES, LARGEST_GZIP_RATIO * source.position):
                    raise InputError(
                        f"{name} unpacks to over {LARGEST_GZIP_RATIO} times its size, which text does not; "
                        "if it is sound, unpack it first"
                    )
                yield chunk
            if not size:
                raise InputError(f"{name} is empty; give a file with text in it")
    except FileNotFoundError:
        raise InputError(f"{name} does not exist; check the path") from None
    except IsADirectoryError:
        raise InputError(f"{name} is a directory; give one text file (cat joins several)") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name} is a cut or damaged gzip file ({error}); fetch it again") from error
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}; check the path and permissions") from error


def read_text(
    path: Path, encoding: str | None = None, last_resort: str = ", or use --tokens byte"
) -> Iterator[str]:
    r"""The file's text, with "\n" for every kind of line end and without byte-order marks.

    A leading mark settles the encoding; otherwise it is `encoding`, or UTF-8. Nothing else is guessed.
    `last_resort` ends the advice on a file that is not text.
    """
    name = name_of(path)
    chunks = read_bytes(path)
    head = next(chunks)
    encoding = _choose_encoding(name, head[:_SNIFFED_BYTES], encoding, last_resort)
    decoder = codecs.getincrementaldecoder(encoding)()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line, is_blank = 1, True
    for chunk in itertools.chain([head], chunks, [b""]):
        try:
            text = newlines.decode(decoder.decode(chunk, final=not chunk), final=not chunk)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(encoding, "replace")
            line += newlines.decode(before, final=True).count("\n")
            raise InputError(
                f"{name}, line {line}: byte 0x{error.object[error.start]:02x} is not valid {encoding}; "
                "name the file's encoding, such as --encoding cp1252 for Windows text"
            ) from None
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise InputError(
                f"{name}, line {line}: a NUL character, so this is not {encoding} text; "
                f"remove it or name the right --encoding{last_resort}"
            )
        # Files joined with cat have marks in the middle as well.
        text = text.replace("\ufeff", "")
        line += text.count("\n")
        is_blank = is_blank and not text.strip()
        yield text
    if is_blank:
        raise InputError(f"{name} is empty apart from white space; give a file with text in it")


class _Source(io.RawIOBase):
    """A file that is recognised by its start and knows its position, even if it is a pipe."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._unread = file.read(len(_GZIP_MAGIC))
        self.is_gzip = self._unread == _GZIP_MAGIC
        self.position = 0

    def read(self, size: int = CHUNK_BYTES) -> bytes:
        data, self._unread = self._unread[:size], self._unread[size:]
        data += self._file.read(size - len(data))
        self.position += len(data)
        return data


def _open(path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    if path != STDIN:
        return path.open("rb")
    if sys.stdin is None:
        raise InputError("stdin is closed; pipe the text in, or name a file")
    return contextlib.nullcontext(sys.stdin.buffer)


def _choose_encoding(name: str, head: bytes, requested: str | None, last_resort: str) -> str:
    encoding = _canonical_name(requested or "utf-8")
    for mark, marked_encoding in _MARKS.items():
        if head.startswith(mark):
            return marked_encoding
    for signature, verdict in _OTHER_FORMATS.items():
        if re.match(signature, head):
            raise InputError(f"{name} is {verdict}")
    if encoding in ("utf-16", "utf-32"):
        raise InputError(
            f"{name} has no byte-order mark; give the order too: --encoding {encoding}-le or {encoding}-be"
        )
    if encoding.startswith(("utf-16", "utf-32", "iso2022")) or _control_share(head) < _BINARY_SHARE:
        return encoding
    if wide := _likely_wide_encoding(head):
        raise InputError(
            f"{name}, line 1: this looks like {wide[:6].upper()} without a byte-order mark; "
            f"if it is, pass --encoding {wide}"
        )
    raise InputError(f"{name} is binary, not text; give a text or gzip file{last_resort}")


def _canonical_name(encoding: str) -> str:
    try:
        # Unlike codecs.lookup, this also refuses the codecs that do not give text, such as hex.
        io.TextIOWrapper(io.BytesIO(), encoding)
        b"\xff".decode(encoding, "replace")  # Those that are not meant for files, such as idna, fail here.
    except (LookupError, UnicodeError):
        raise InputError(f"--encoding {encoding} is unknown; try utf-8, cp1252 or utf-16-le") from None
    return codecs.lookup(encoding).name


def _control_share(data: bytes) -> float:
    return sum(byte in _CONTROLS for byte in data) / max(len(data), 1)


def _likely_wide_encoding(head: bytes) -> str | None:
    """The form of UTF-16 or UTF-32 in which `head` reads as words or lines, to suggest it."""
    scores = {}
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(head)
        except UnicodeDecodeError:
            continue
        if text and not any(ord(character) in _CONTROLS for character in text):
            # In the wrong byte order, spaces and the letters of alphabets turn into far higher code points.
            scores[encoding] = sum(character < "\u2000" for character in text)
    return max(scores, key=scores.__getitem__, default=None)
