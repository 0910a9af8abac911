"""Replacing a file as a whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

FilePath = str | os.PathLike[str]


def write(path: FilePath, data: bytes | memoryview, what: str) -> None:
    """Missing folders are made, and links are followed. An OSError names `what` could not be saved."""
    with _saving(path, what):
        target = _target(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with _draft(target.parent, data) as draft:
            with contextlib.suppress(OSError):  # There may be no old file, or no modes on this disk.
                shutil.copymode(target, draft)
            os.replace(draft, target)
    # The new file is in place, and some file systems cannot flush a folder.
    with contextlib.suppress(OSError):
        flush_folder(target.parent)


def check_writable(path: FilePath, data: bytes | memoryview, what: str) -> None:
    """Raise what `write` would, and change nothing."""
    with _saving(path, what), _draft(next(each for each in _target(path).parents if each.exists()), data):
        pass


def write_through(file: Path, data: bytes | memoryview) -> None:
    """Make a new file, and return once it is on the disk."""
    with file.open("xb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def reserve(stream: IO[bytes], size: int) -> None:
    """Take so many bytes of the disk for an empty file, where that can be done without writing them."""
    try:
        if size and hasattr(os, "posix_fallocate"):
            os.posix_fallocate(stream.fileno(), 0, size)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise


def flush_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _target(path: FilePath) -> Path:
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise OSError(errno.EISDIR, "it is a folder")
    if target.exists() and not target.is_file():  # Renaming onto a device or a pipe would remove it.
        raise OSError(errno.EINVAL, "it is not a regular file")
    return target


@contextlib.contextmanager
def _draft(folder: Path, data: bytes | memoryview) -> Iterator[Path]:
    """A new file that is removed afterwards, unless it was renamed."""
    draft = folder / f".{secrets.token_hex(8)}.draft"
    try:
        write_through(draft, data)
        yield draft
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def _saving(path: FilePath, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise OSError(
            error.errno, f"cannot save {what} to {path}: {cause}; whatever was there is unchanged"
        ) from error
