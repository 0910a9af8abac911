"""Reading a file by the columns that a model was trained on, where it has them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pyquagga._readers.columns import column_name, column_number
from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import Source, Warn, read_file
from pyquagga.text._flags import Flags, with_flags
from pyquagga.text._labelling.settings import ColumnReading

T = TypeVar("T")


def read_as_trained(
    read: Callable[[Source, ColumnReading, Warn], T],
    path: Path,
    trained: ColumnReading,
    flags: Flags,
    warn: Warn,
    *,
    labelled: bool,
) -> T:
    """What `read` gives for the `flags` and the columns of training or, if those do not fit, for `flags`.

    Numbers fit nearly any file, even prose with commas, so they are tried only where labels bear them out.
    """
    asked = with_flags(type(trained)(trained.tokens, trained.vocabulary), flags)
    file = read_file(path, asked.encoding, warn)  # just once, since it may be a pipe
    usual = asked
    if asked.text_column is None and (labelled or column_name(trained.text_column)):
        usual = replace(usual, text_column=trained.text_column)
    if asked.label_column is None and labelled:
        usual = replace(usual, label_column=trained.label_column)
    if usual == asked:
        return read(file, asked, warn)
    warnings = []
    if asked.text_column is None and (number := column_number(usual.text_column)):
        warnings.append(f"{file.name}: column {number} is the text, as in training; or pass --text-column")
    try:
        result = read(file, usual, warnings.append)
    except InputError:
        return read(file, asked, warn)
    for warning in warnings:
        warn(warning)
    return result
