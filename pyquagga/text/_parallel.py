"""What a run does differently on the ranks other than 0."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from pyquagga._readers.errors import InputError
from pyquagga._system import ranks as _ranks
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._flags import Flags
from pyquagga.text._model import File


class _ReadOnlyCheckpoint(Checkpoint):
    """A folder that rank 0 checks, locks and writes, and this rank only reads."""

    def entries(self) -> list[str]:
        return []

    def save(self, files: Mapping[str, Any]) -> None:
        """Rank 0 has the same files."""

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        yield


def join_run(file: File, checkpoint: Checkpoint, flags: Flags) -> Checkpoint:
    """The folder as this rank may use it."""
    ranks = _ranks.join()
    if ranks.size > 1 and "-" in map(str, (file, flags.get("valid"), flags.get("vectors"))):
        raise InputError("every rank reads the data, but only one has the standard input; give a file")
    return _ReadOnlyCheckpoint(checkpoint.path) if ranks.rank else checkpoint


def agree_on(signals: list[int]) -> None:
    """Give every rank the signals of all. It also keeps them from going on before rank 0 has saved."""
    for theirs in _ranks.current().gather("ending", list(signals)):
        signals.extend(theirs)
