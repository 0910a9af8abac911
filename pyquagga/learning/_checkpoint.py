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
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy

from pyquagga._atomic import flush_folder, write_through

MANIFEST = "checkpoint.json"
VERSION = 1

_DRAFT = ".draft"
_INCOMING = ".incoming"


class CheckpointError(Exception):
    """A folder cannot be read or written. The message names the file, the cause and the remedy."""


@dataclass(frozen=True)
class Checkpoint:
    """The folder at `path`.

    A file's name gives its type: `*.safetensors` holds a dict of arrays, `*.json` anything that JSON can.
    """

    path: Path

    def exists(self) -> bool:
        """Whether a save was ever completed here."""
        return (self.path / _INCOMING / MANIFEST).exists() or (self.path / MANIFEST).exists()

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
            self._move_incoming()
            shutil.rmtree(draft, ignore_errors=True)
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
                "so make room or mend the permissions and run again"
            ) from error

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Makes the folder and keeps other writers out. A folder made here and left empty is removed."""
        is_new = not self.path.exists()
        with contextlib.ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(self.path, os.O_RDONLY)
            except OSError as error:
                cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
                raise CheckpointError(
                    f"cannot save to {self.path}: {cause}; choose another folder"
                ) from error
            stack.callback(os.close, descriptor)
            self._lock(descriptor)
            if not os.access(self.path, os.W_OK | os.X_OK):
                raise CheckpointError(f"cannot save to {self.path}: it is read-only; choose another folder")
            try:
                yield
            finally:
                if is_new:
                    with contextlib.suppress(OSError):
                        self.path.rmdir()

    def damaged(self, name: str, cause: str) -> CheckpointError:
        """The error for a file of this folder that cannot be used."""
        return CheckpointError(f"{self.path / name} {cause}; restore it from a copy or train again")

    def _lock(self, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CheckpointError(
                f"another run is writing to {self.path}; wait for it or choose another folder"
            ) from None
        except OSError:
            # Some network file systems cannot lock a folder, which is no reason not to train on them.
            pass

    def _move_incoming(self) -> None:
        incoming = self.path / _INCOMING
        if incoming.is_dir():
            for file in list(incoming.iterdir()):
                file.replace(self.path / file.name)
            flush_folder(self.path)
            incoming.rmdir()

    def _read(self, name: str) -> bytes:
        for file in (self.path / _INCOMING / name, self.path / name):
            # Reading a pipe or a device that took the file's place might never end.
            if file.is_file():
                with contextlib.suppress(FileNotFoundError):
                    return file.read_bytes()
        raise self.damaged(name, "is missing")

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
            return json.loads(data) if name.endswith(".json") else safetensors.numpy.load(data)
        except (ValueError, KeyError, RecursionError, safetensors.SafetensorError) as error:
            raise self.damaged(name, f"is cut or malformed ({error})") from error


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
