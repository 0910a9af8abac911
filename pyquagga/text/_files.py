"""Reading files as people save them, in one pass and a chunk at a time, so that pipes work too."""

from __future__ import annotations

import codecs
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from pathlib import Path

from pyquagga.text._errors import InputError

CHUNK_BYTES = 1 << 20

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


def read_bytes(path: Path) -> Iterator[bytes]:
    """The file's bytes, unpacked if it is gzip. An empty file is refused."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            chunk = stream.read(CHUNK_BYTES)
            if not chunk:
                raise InputError(f"{path} is empty; give a file with text in it")
            while chunk:
                yield chunk
                chunk = stream.read(CHUNK_BYTES)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist; check the path") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a directory; give one text file (cat joins several)") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a cut or damaged gzip file ({error}); fetch it again") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path and permissions") from error


def read_text(path: Path, encoding: str | None = None) -> Iterator[str]:
    r"""The file's text, with "\n" for every kind of line end and without byte-order marks.

    A leading mark settles the encoding; otherwise it is `encoding`, or UTF-8. Nothing else is guessed.
    """
    chunks = read_bytes(path)
    head = next(chunks)
    encoding = _choose_encoding(path, head[:_SNIFFED_BYTES], encoding)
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
                f"{path}, line {line}: byte 0x{error.object[error.start]:02x} is not valid {encoding}; "
                "name the file's encoding, such as --encoding cp1252 for Windows text"
            ) from None
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise InputError(
                f"{path}, line {line}: a NUL character, so this is not {encoding} text; "
                "remove it, name the right --encoding, or use --tokens byte"
            )
        # Files joined with cat have marks in the middle as well.
        text = text.replace("\ufeff", "")
        line += text.count("\n")
        is_blank = is_blank and not text.strip()
        yield text
    if is_blank:
        raise InputError(f"{path} is empty apart from white space; give a file with text in it")


def _choose_encoding(path: Path, head: bytes, requested: str | None) -> str:
    encoding = _canonical_name(requested or "utf-8")
    for mark, marked_encoding in _MARKS.items():
        if head.startswith(mark):
            return marked_encoding
    if encoding in ("utf-16", "utf-32"):
        raise InputError(
            f"{path} has no byte-order mark; give the order too: --encoding {encoding}-le or {encoding}-be"
        )
    if encoding.startswith(("utf-16", "utf-32", "iso2022")) or _control_share(head) < _BINARY_SHARE:
        return encoding
    if wide := _likely_wide_encoding(head):
        raise InputError(
            f"{path}, line 1: this looks like {wide[:6].upper()} without a byte-order mark; "
            f"if it is, pass --encoding {wide}"
        )
    raise InputError(f"{path} is binary, not text; give a text or gzip file, or use --tokens byte")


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
