"""The settings that only a tagger or a classifier has."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyquagga._readers.columns import Choice
from pyquagga._readers.errors import InputError
from pyquagga._readers.rows import LABELLED_FORMATS, UNLABELLED_FORMATS
from pyquagga._readers.sentences import TAGGED_FORMATS, UNTAGGED_FORMATS
from pyquagga.text._flags import COLUMN, NAME, SWITCH, Flag, Values, one_of, setting
from pyquagga.text._labelling.class_weights import CLASS_WEIGHTS
from pyquagga.text._settings import Kind, Reading, Settings, data_setting, tokens_setting

_COLUMN_HELP = "its name, or its number from 1"
_SEPARATOR = Values("one or more characters", (str,), str, lambda text: bool(text) and NAME.accepts(text))
THRESHOLD = 0.5
THRESHOLD_FLAG = Flag(
    Values("a number from 0 to 1", (numbers.Real,), float, lambda value: 0 <= value <= 1),
    f"the least probability at which a multi-label classifier gives a label (default: {THRESHOLD})",
    "P",
)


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
        return {name: flag for name, flag in cls.file_flags().items() if not name.startswith("label_")}


@dataclass(frozen=True)
class TaggerReading(ColumnReading):
    tokens: Kind = tokens_setting("word", ["word"])
    format: str | None = _format_setting(TAGGED_FORMATS)


@dataclass(frozen=True)
class ClassifierReading(ColumnReading):
    format: str | None = _format_setting(LABELLED_FORMATS)
    multi_label: bool | None = setting(
        SWITCH, "a text has any number of labels", default=None, group="text", from_base="default"
    )
    label_separator: str | None = data_setting(
        _SEPARATOR, "what stands between a text's labels; it implies --multi-label", "TEXT"
    )

    def __post_init__(self) -> None:
        """`multi_label` becomes True or None, so that runs compare equal however they were asked for."""
        super().__post_init__()
        if self.multi_label is False and self.label_separator:
            raise InputError("label_separator is for several labels; leave it out, or multi_label=False")
        object.__setattr__(self, "multi_label", bool(self.multi_label or self.label_separator) or None)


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


@dataclass(frozen=True)
class ClassifierSettings(Settings):
    # A run has the numbers that "balanced" stands for.
    class_weights: str | dict[str, float] | None = setting(  # noqa: RUF009
        CLASS_WEIGHTS,
        "how much each label counts in the loss: balanced, or as in spam=5,ham=1",
        "WEIGHTS",
        default=None,
        group="training",
    )
