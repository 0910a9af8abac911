"""The settings of a language model that other jobs do not have, or have with other defaults."""

from __future__ import annotations

from dataclasses import dataclass

from pyquagga.text._flags import COUNT, NOT_NEGATIVE, STRING, Record, setting, whole_numbers
from pyquagga.text._settings import Kind, Reading, tokens_setting, vocabulary_setting


@dataclass(frozen=True)
class CorpusReading(Reading):
    tokens: Kind = tokens_setting("char")
    vocabulary: int = vocabulary_setting(10_000)


@dataclass(frozen=True)
class Sampling(Record):
    prompt: str = setting(STRING, "the text to go on from", "TEXT", default="")
    length: int = setting(whole_numbers(0), "tokens to draw (default: {default})", "N", default=500)
    temperature: float = setting(
        NOT_NEGATIVE,
        "0 takes the likeliest token, 1 the model's own probabilities (default: {default})",
        "T",
        default=0.8,
    )
    top_k: int | None = setting(COUNT, "draw among the K likeliest tokens", "K", default=None)
    seed: int | None = setting(whole_numbers(0), "makes the text repeatable", "N", default=None)
