"""The settings that only a tagger or a classifier has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyquagga._readers.columns import Choice
from pyquagga._readers.rows import LABELLED_FORMATS, UNLABELLED_FORMATS
from pyquagga._readers.sentences import TAGGED_FORMATS, UNTAGGED_FORMATS
from pyquagga.text._flags import COLUMN, SWITCH, Flag, one_of, setting
from pyquagga.text._settings import Kind, Reading, Settings, data_setting, tokens_setting

_COLUMN_HELP = "its name, or its number from 1"


def _format_setting(formats: Sequence[str]) -> Any:
    return data_setting(one_of(formats), "default: recognised from the file")


@dataclass(frozen=True)
class ColumnReading(Reading):
    format: str | None = _format_setting([])  # Each job has its own.
    text_column: str | None = data_setting(COLUMN, _COLUMN_HELP, "COLUMN")
    label_column: str | None = data_setting(COLUMN, _COLUMN_HELP, "COLUMN")
    chosen: dict[str, Any] | None = None  # the readers' `Choice` for the training file; version 1 lacks it

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chosen is not None:
            format, *columns = Choice(**self.chosen)
            kinds = (int | None, int | None, str | None, str | None)
            if not isinstance(format, str) or not all(map(isinstance, columns, kinds)):
                raise TypeError("chosen must be a format, with its columns' numbers and names")

    @classmethod
    def evaluation_flags(cls) -> dict[str, Flag]:
        return cls.file_flags() | {"by_label": Flag(SWITCH, "add the table of each label's scores to --json")}

    @classmethod
    def prediction_flags(cls) -> dict[str, Flag]:
        return {name: flag for name, flag in cls.file_flags().items() if name != "label_column"}


@dataclass(frozen=True)
class TaggerReading(ColumnReading):
    tokens: Kind = tokens_setting("word", ["word"])
    format: str | None = _format_setting(TAGGED_FORMATS)


@dataclass(frozen=True)
class ClassifierReading(ColumnReading):
    format: str | None = _format_setting(LABELLED_FORMATS)


# A file to predict on needs no labels, and so has more formats.


@dataclass(frozen=True)
class UntaggedReading(TaggerReading):
    format: str | None = _format_setting(UNTAGGED_FORMATS)


@dataclass(frozen=True)
class UnlabelledReading(ClassifierReading):
    format: str | None = _format_setting(UNLABELLED_FORMATS)


@dataclass(frozen=True)
class TaggerSettings(Settings):
    crf: bool = setting(
        SWITCH, "learn which tags follow which", default=False, group="model", from_base="default"
    )
