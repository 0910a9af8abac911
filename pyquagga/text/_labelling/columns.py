"""What a job tells the readers about a file's columns, and what it tells the user of their choice."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pyquagga._readers.columns import Choice, Request
from pyquagga._readers.labels import KnownLabels
from pyquagga._readers.lines import quoted
from pyquagga.text._flags import Flags
from pyquagga.text._labelling.settings import ClassifierReading, ColumnReading


def request_for(flags: Flags, trained: ColumnReading, labels: Iterable[str]) -> Request:
    """For a file that is to match a model with those `labels`."""
    given: dict[str, Any] = {name: flags.get(name) for name in trained.file_flags()}
    if isinstance(trained, ClassifierReading) and trained.multi_label:
        given |= {"multi_label": True, "label_separator": given["label_separator"] or trained.label_separator}
    return Request(
        **given,
        known=KnownLabels(labels, given.get("label_separator")),
        trained_columns=(trained.text_column, trained.label_column),
        trained=Choice(**trained.chosen or {}),
    )


def describe(choice: Choice) -> str:
    """As training prints it."""
    columns = (
        ("text", choice.text_number, choice.text_name),
        ("label", choice.label_number, choice.label_name),
    )
    parts = [
        f"the {noun} in column {number}" + (f" ({quoted(name)})" if name else "")
        for noun, number, name in columns
        if number
    ]
    return ", ".join([choice.format, *parts])
