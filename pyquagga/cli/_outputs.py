"""Where the commands' results go: stdout, or a file."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Iterable
from pathlib import Path

from pyquagga._readers.errors import InputError
from pyquagga.cli._spreadsheet import csv_line
from pyquagga.learning._checkpoint import MANIFEST
from pyquagga.text._results import Result, TabularResult
from pyquagga.text._run import FILES


def prepare_stdout() -> None:
    """A file or a pipe gets UTF-8, as files are read in any locale. A terminal gets what it can show."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def print_results(results: Iterable[Result], *, as_json: bool) -> None:
    for result in results:
        print(f"{json.dumps(result.as_json())}\n" if as_json else result.as_text(), end="")


def print_csv(results: Iterable[TabularResult]) -> None:
    for position, result in enumerate(results):
        if position == 0:  # No sooner, so that a file that cannot be read leaves no output.
            print(csv_line(result.header))
        for row in result.as_rows():
            print(csv_line(row))


def check_output(path: Path, flag: str, folder: Path) -> None:
    """Refuses what not even --overwrite allows."""
    if path.is_dir() or not path.resolve().parent.is_dir():
        cause = "it is a folder" if path.is_dir() else "its folder does not exist"
        raise InputError(f"cannot write {path}: {cause}; choose another {flag}")
    if path.resolve() in [(folder / name).resolve() for name in (*FILES, MANIFEST)]:
        raise InputError(f"{path} is a part of the model; choose another {flag}")
