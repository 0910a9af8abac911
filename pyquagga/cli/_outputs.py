"""Checking a file that a command is asked to write."""

from pathlib import Path

from pyquagga._readers.errors import InputError
from pyquagga.learning._checkpoint import MANIFEST
from pyquagga.text._run import FILES


def check_output(path: Path, folder: Path) -> None:
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else "its folder does not exist"
        raise InputError(f"cannot write {path}: {cause}; choose another file")
    if path.resolve() in [(folder / name).resolve() for name in (*FILES, MANIFEST)]:
        raise InputError(f"{path} is a part of the model; choose another file")
