"""A folder of safetensors and JSON files that is replaced as a whole or not at all.

The folder itself is never renamed, since it may be a mount point or hold the user's own files. A save
writes everything into a draft subfolder and commits by renaming that to `.incoming`; the files then move
to their places one by one. Readers look in `.incoming` first, so whenever the writer dies they see one
complete save. The manifest carries the format's version and a digest of every other file.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.numpy

from pyquagga._system.atomic import flush_folder, reserve, write_through
from pyquagga._system.memory import available_bytes, format_bytes

MANIFEST = "checkpoint.json"
VERSION = 2

_DRAFT = ".draft"
_INCOMING = ".incoming"
_LARGEST_MANIFEST = 1 << 20
# The most memory that reading takes for each byte of a file. A JSON list of empty lists is the worst.
_SWELLING = {".json": 32, ".safetensors": 2}


class CheckpointError(Exception):
    """A folder cannot be read or written. The message names the file, the cause and the remedy."""


class Checkpoint:
    """The folder at `path`.

    A file's name gives its type: `*.safetensors` holds a dict of arrays, `*.json` anything that JSON can.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._claim: int | None = None  # While writing: the descriptor that holds the folder's lock.

    def exists(self) -> bool:
        """Whether a save was ever completed here."""
        return any(os.path.lexists(folder / MANIFEST) for folder in self._places())

    def entries(self) -> list[str]:
        """The names in the folder, apart from what an interrupted save left behind."""
        return sorted(set(os.listdir(self.path)) - {_DRAFT, _INCOMING})

    def load(self, names: Iterable[str]) -> dict[str, Any]:
        """The contents of the named files, all from one save even while another process is saving."""
        names = list(names)
        while True:
            digests = self._read_manifest()
            try:
                return {name: self._read_verified(name, digests) for name in names}
            except CheckpointError:
                if self._read_manifest() == digests:
                    raise

    def save(self, files: Mapping[str, Any]) -> None:
        """Replaces the previous save with `files`, a mapping from file name to content."""
        draft = self.path / _DRAFT
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._renew_claim()
            self._tidy()
            draft.mkdir()
            digests = {name: _write(draft / name, content) for name, content in files.items()}
            _write(draft / MANIFEST, {"format": "pyquagga", "version": VERSION, "sha256": digests})
            flush_folder(draft)
            draft.rename(self.path / _INCOMING)
            flush_folder(self.path)
            self._move_incoming()
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            raise CheckpointError(
                f"cannot save to {self.path}: {error.strerror}; any earlier save there is intact, "
                "so make room or fix the permissions and run again"
            ) from error

    def require_room(self, sizes: Sequence[int]) -> None:
        """While `writing`: fail now if files of so many bytes could not be saved."""
        if self._claim is not None:
            with contextlib.suppress(OSError):
                self._tidy()
            self._try_room(sizes)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Makes the folder and keeps other writers out. A folder made here and left empty is removed."""
        is_new = not os.path.exists(self.path)
        self._claim = self._lock()
        try:
            if not os.access(self.path, os.W_OK | os.X_OK):
                raise CheckpointError(f"cannot save to {self.path}: it is read-only; choose another folder")
            self._try_room([1])
            yield
        finally:
            if is_new and self._is_claimed():
                with contextlib.suppress(OSError):
                    self.path.rmdir()
            os.close(self._claim)
            self._claim = None

    def damaged(self, name: str, cause: str) -> CheckpointError:
        """The error for a file of this folder that cannot be used."""
        return CheckpointError(f"{self.path / name} {cause}; restore it from a copy or train again")

    def _lock(self) -> int:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise CheckpointError(f"cannot save to {self.path}: {cause}; choose another folder") from error
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise CheckpointError(
                f"another run is writing to {self.path}; wait for it or choose another folder"
            ) from None
        except OSError:
            # Some network file systems cannot lock a folder, which is no reason not to train on them.
            pass
        return descriptor

    def _is_claimed(self) -> bool:
        with contextlib.suppress(OSError):
            return self._claim is not None and os.path.samestat(os.fstat(self._claim), self.path.stat())
        return False

    def _renew_claim(self) -> None:
        """A lock stays with a folder that is moved or removed, and leaves its name free for another run."""
        if self._claim is None or self._is_claimed():
            return
        descriptor = self._lock()
        if self.exists():
            os.close(descriptor)
            raise CheckpointError(
                f"{self.path} was replaced during this run, and holds a save that is not its own; "
                "choose another folder"
            )
        os.close(self._claim)
        self._claim = descriptor

    def _try_room(self, sizes: Sequence[int]) -> None:
        """Only trying tells, since the disk's free space leaves out quotas and limits on a file's size."""
        try:
            with contextlib.ExitStack() as stack:
                for size in sizes:
                    reserve(stack.enter_context(tempfile.TemporaryFile(dir=self.path)), size)
        except OSError as error:
            raise CheckpointError(
                f"cannot save to {self.path}: {error.strerror}; any earlier save there is intact, so make "
                f"room for {math.ceil(sum(sizes) / 2**20):,} MiB or fix the permissions, and run again"
            ) from error

    def _places(self) -> list[Path]:
        """Where a file of the last save may be, in the order to look. A link could lead anywhere."""
        incoming = self.path / _INCOMING
        return [incoming, self.path] if _is_folder(incoming) else [self.path]

    def _tidy(self) -> None:
        """Finishes a save that was committed, and removes one that was not."""
        self._move_incoming()
        for leftover in (self.path / _DRAFT, self.path / _INCOMING):
            if _is_folder(leftover):
                shutil.rmtree(leftover)
            else:
                leftover.unlink(missing_ok=True)

    def _move_incoming(self) -> None:
        incoming = self.path / _INCOMING
        if _is_folder(incoming):
            for file in list(incoming.iterdir()):
                file.replace(self.path / file.name)
            flush_folder(self.path)
            incoming.rmdir()

    def _read(self, name: str) -> bytes:
        for file in (folder / name for folder in self._places()):
            try:
                # Reading a pipe or a device that took the file's place might never end.
                if file.is_file():
                    with file.open("rb") as stream:
                        return stream.read(self._readable(name, os.fstat(stream.fileno()).st_size))
            except FileNotFoundError:
                pass  # A save has just moved it to the next place.
            except OSError as error:
                raise CheckpointError(
                    f"cannot read {self.path / name}: {error.strerror}; check the disk and the permissions"
                ) from error
        raise self.damaged(name, "is missing")

    def _readable(self, name: str, size: int) -> int:
        if name == MANIFEST and size > _LARGEST_MANIFEST:
            raise self.damaged(MANIFEST, "is not a pyquagga manifest")
        if size * _SWELLING[Path(name).suffix] > (room := available_bytes()):
            raise CheckpointError(
                f"{self.path / name} has {format_bytes(size)}, too much to read with {format_bytes(room)} of "
                "free memory; restore it from a copy or, if it is sound, use a larger machine"
            )
        return size

    def _read_manifest(self) -> dict[str, str]:
        if not self.path.is_dir():
            cause = "is a file" if self.path.exists() else "does not exist"
            raise CheckpointError(f"{self.path} {cause}; give the folder that a model was saved to")
        if not self.exists():
            raise CheckpointError(f"{self.path} has no {MANIFEST}; give the folder that a model was saved to")
        manifest = self._parse(MANIFEST, self._read(MANIFEST))
        match manifest:
            case {"format": "pyquagga", "version": int(version)} if version > VERSION:
                raise CheckpointError(
                    f"{self.path / MANIFEST} has format version {version}, and this pyquagga reads up to "
                    f"{VERSION}; upgrade pyquagga"
                )
            case {"format": "pyquagga", "version": int(version), "sha256": dict(digests)} if version > 0:
                return digests
        raise self.damaged(MANIFEST, "is not a pyquagga manifest")

    def _read_verified(self, name: str, digests: Mapping[str, str]) -> Any:
        if name not in digests:
            raise self.damaged(MANIFEST, f"does not list {name}")
        data = self._read(name)
        if hashlib.sha256(data).hexdigest() != digests[name]:
            raise self.damaged(name, f"was cut or changed after it was saved (see its digest in {MANIFEST})")
        return self._parse(name, data)

    def _parse(self, name: str, data: bytes) -> Any:
        try:
            if name.endswith(".json"):
                return json.loads(data, parse_float=finite, parse_constant=finite)
            return safetensors.numpy.load(data)
        except (ValueError, KeyError, RecursionError, safetensors.SafetensorError) as error:
            raise self.damaged(name, f"is cut or malformed ({error})") from error


def finite(number: Any) -> float:
    """Or ValueError. Python reads NaN and infinity from JSON, but the next save could not keep them."""
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{value} is not a finite number")
    return value


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _write(file: Path, content: Any) -> str:
    """Puts `content` on the disk and returns its digest."""
    if file.suffix == ".json":
        data = (json.dumps(content, indent=1, allow_nan=False) + "\n").encode()
    else:
        # safetensors writes an array's memory as it lies, whatever its strides.
        contiguous = {name: a if a.flags.c_contiguous else a.copy() for name, a in content.items()}
        data = safetensors.numpy.save(contiguous)
    write_through(file, data)
    return hashlib.sha256(data).hexdigest()
