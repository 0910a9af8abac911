"""What a run does differently on the ranks other than 0."""

from __future__ import annotations

from pyquagga._readers.errors import InputError
from pyquagga._system import ranks as _ranks
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.learning._saving import for_this_rank
from pyquagga.text._flags import Flags
from pyquagga.text._model import File


def join_run(file: File, checkpoint: Checkpoint, flags: Flags) -> Checkpoint:
    """The folder as this rank may use it."""
    ranks = _ranks.join()
    files = [file, *map(flags.get, ("valid", "vectors", "target", "valid_target"))]
    if ranks.size > 1 and "-" in map(str, files):
        raise InputError("every rank reads the data, but only one has the standard input; give a file")
    return for_this_rank(checkpoint)
