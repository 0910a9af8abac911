"""The settings that only a sequence-to-sequence model has."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace

from pyquagga._readers.pairs import PAIR_FORMATS, SOURCE_FORMATS
from pyquagga.text._flags import COLUMN, COUNT, PATH, Flag, Record, Values, one_of, setting
from pyquagga.text._settings import KINDS, Kind, Reading, data_setting, tokens_setting, vocabulary_setting

_COLUMN_HELP = "its name, or its number from 1"
# A length to a much higher power would overflow.
_EXPONENT = Values("a number from 0 to 10", (numbers.Real,), float, lambda value: 0 <= value <= 10)


@dataclass(frozen=True)
class PairReading(Reading):
    tokens: Kind = tokens_setting("word")
    vocabulary: int = vocabulary_setting(10_000)
    target_tokens: str | None = setting(
        one_of(KINDS),
        "what is written (default: as --tokens)",
        default=None,
        group="text",
        from_base="required",
    )
    target: str | None = data_setting(PATH, "the targets, one for each line of FILE", "FILE")
    valid_target: str | None = data_setting(PATH, "the same for --valid", "FILE")
    format: str | None = data_setting(one_of(PAIR_FORMATS), "default: recognised from the file")
    source_column: str | None = data_setting(COLUMN, _COLUMN_HELP, "COLUMN")
    target_column: str | None = data_setting(COLUMN, _COLUMN_HELP, "COLUMN")

    @property
    def kinds(self) -> tuple[str, ...]:
        return self.tokens, self.target_tokens or self.tokens

    @classmethod
    def evaluation_flags(cls) -> dict[str, Flag]:
        flags = {name: flag for name, flag in cls.file_flags().items() if name != "valid_target"}
        return flags | Decoding.flags()

    @classmethod
    def prediction_flags(cls) -> dict[str, Flag]:
        flags = {name: flag for name, flag in cls.evaluation_flags().items() if not name.startswith("target")}
        return flags | {"format": replace(flags["format"], values=one_of(SOURCE_FORMATS))}


@dataclass(frozen=True)
class Decoding(Record):
    beam: int = setting(COUNT, "hypotheses to keep; 1 decodes greedily (default: {default})", "N", default=5)
    length_penalty: float = setting(
        _EXPONENT, "rank by log-probability / length^A (default: {default})", "A", default=1.0
    )
