"""What the readers are told: a command's flags, and what a model remembers of its training file."""

from __future__ import annotations

from collections.abc import Iterable

from pyquagga._readers.columns import Choice, Request, Trained
from pyquagga._readers.labels import KnownLabels
from pyquagga.text._flags import Flags
from pyquagga.text._labelling.settings import ColumnReading


def request_for(flags: Flags, trained: ColumnReading, labels: Iterable[str]) -> Request:
    """For a file that is to match a model with those `labels`."""
    choice = Choice(**trained.chosen) if trained.chosen else Choice()
    remembered = Trained(KnownLabels(labels), trained.text_column, trained.label_column, choice)
    return Request(**{name: flags.get(name) for name in trained.file_flags()}, trained=remembered)
