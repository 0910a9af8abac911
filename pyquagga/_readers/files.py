"""Reading files as people save them, in one pass and a chunk at a time, so that pipes work too."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import itertools
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from pyquagga._readers.errors import InputError

STDIN = Path("-")
CHUNK_BYTES = 1 << 20
# Text packs to a third or a tenth. A gzip file is refused once it has passed both of these.
MAX_GZIP_RATIO = 200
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
_REMEDY = "save it as text or CSV in UTF-8, or name its encoding, such as --encoding cp1252 or utf-16-le"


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
                if size > max(UNCHECKED_GZIP_BYTES, MAX_GZIP_RATIO * source.position):
                    raise InputError(
                        f"{name} unpacks to over {MAX_GZIP_RATIO} times its size, which text does not; "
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
    path: Path, encoding: str | None = None, *, errors: str = "strict", remedy: str = _REMEDY
) -> Iterator[str]:
    r"""The file's text, with "\n" for every kind of line end and without byte-order marks.

    A leading mark settles the encoding; otherwise it is `encoding`, or UTF-8. `errors` is the codec's, and
    `remedy` ends the message about a file that is not such text.
    """
    name = name_of(path)
    chunks = read_bytes(path)
    head = next(chunks)
    encoding = _canonical_name(encoding or "utf-8")
    encoding = next((marked for mark, marked in _MARKS.items() if head.startswith(mark)), encoding)
    if encoding in ("utf-16", "utf-32"):
        raise InputError(f"{name} has no byte-order mark; pass --encoding {encoding}-le or {encoding}-be")
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line, is_blank = 1, True
    for chunk in itertools.chain([head], chunks, [b""]):
        try:
            text = newlines.decode(decoder.decode(chunk, final=not chunk), final=not chunk)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(encoding, "replace")
            line += newlines.decode(before, final=True).count("\n")
            byte = error.object[error.start]
            raise InputError(f"{name}, line {line}: byte {byte:#04x} is not {encoding}; {remedy}") from None
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise InputError(f"{name}, line {line}: a NUL character, which text does not have; {remedy}")
        text = text.replace("\ufeff", "")  # Files joined with cat have marks in the middle as well.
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


def _canonical_name(encoding: str) -> str:
    try:
        # Unlike codecs.lookup, this also refuses the codecs that do not give text, such as hex.
        io.TextIOWrapper(io.BytesIO(), encoding)
        b"\xff".decode(encoding, "replace")  # Those that are not meant for files, such as idna, fail here.
    except (LookupError, UnicodeError):
        raise InputError(f"--encoding {encoding} is unknown; try utf-8, cp1252 or utf-16-le") from None
    return codecs.lookup(encoding).name
