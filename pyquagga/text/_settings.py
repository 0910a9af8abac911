"""What defines a training run. Each field is named after its command-line flag."""

from __future__ import annotations

import math
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeVar

from pyquagga._base.settings import PRECISIONS

Kind = Literal["char", "byte", "word"]
KINDS = ("char", "byte", "word")
Flags = Mapping[str, Any]

_LARGEST_COUNT = 2**63 - 1


@dataclass(frozen=True)
class Settings:
    hidden: int
    layers: int
    embed: int
    batch: int
    length: int
    dropout: float
    lr: float
    steps: int
    seed: int = 0
    precision: str = "fp32"
    patience: int | None = None
    crf: bool = False

    def __post_init__(self) -> None:
        counts = ("hidden", "layers", "embed", "batch", "length", "steps")
        _require(self, {name: _is_count(getattr(self, name), 1) for name in counts})
        _require(
            self,
            {
                "seed": _is_count(self.seed, 0),
                "patience": self.patience is None or _is_count(self.patience, 1),
                "dropout": isinstance(self.dropout, (int, float)) and 0 <= self.dropout < 1,
                "lr": isinstance(self.lr, (int, float)) and 0 < self.lr < 1e38,
                "precision": self.precision in PRECISIONS,
                "crf": isinstance(self.crf, bool),
            },
        )


@dataclass(frozen=True)
class Reading:
    """How a run's files are read."""

    tokens: Kind
    vocabulary: int
    encoding: str | None = None
    valid: str | None = None
    format: str | None = None
    text_column: int | str | None = None
    label_column: int | str | None = None

    def __post_init__(self) -> None:
        _require(
            self,
            {"tokens": self.tokens in KINDS, "vocabulary": _is_count(self.vocabulary, 3)},
        )
        _require(self, {name: _is_name(getattr(self, name)) for name in ("encoding", "valid", "format")})
        _require(
            self,
            {
                name: isinstance(getattr(self, name), int | str | None)
                for name in ("text_column", "label_column")
            },
        )


Record = TypeVar("Record", Settings, Reading)


def with_flags(base: Record, flags: Flags) -> Record:
    return replace(base, **{field.name: flags[field.name] for field in fields(base) if field.name in flags})


def steps_for(epochs: float, steps_per_epoch: int) -> int:
    return min(math.ceil(epochs * steps_per_epoch), _LARGEST_COUNT)


def _is_count(value: object, lowest: int) -> bool:
    return type(value) is int and lowest <= value <= _LARGEST_COUNT


def _is_name(value: object) -> bool:
    """Whether it is None or could be an argument of a command, in which U+DC80 to U+DCFF stand for bytes."""
    return value is None or (
        isinstance(value, str) and not re.search("[\0\ud800-\udc7f\udd00-\udfff]", value)
    )


def _require(record: object, is_valid: Mapping[str, bool]) -> None:
    for name in (name for name in is_valid if not is_valid[name]):
        raise ValueError(f"{name} cannot be {reprlib.repr(getattr(record, name))}")
