"""Writing CSV whose text stays text when a spreadsheet opens it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable

# Some spreadsheets skip white space first, and East Asian ones also take the full-width signs.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def as_text(cell: str) -> str:
    """`cell`, behind an apostrophe if it would be run as a formula. Numbers such as -1 stay as they are."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def csv_line(cells: Iterable[str | float | None]) -> str:
    """One row, without a line end. None is an empty cell."""
    line = io.StringIO()
    # The writer quotes the characters of its own line end, so that has to have both.
    writer = csv.writer(line, lineterminator="\r\n")
    writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue().removesuffix("\r\n")
