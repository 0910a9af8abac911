"""The settings that every job has. A job adds its own in subclasses of `Settings` and `Reading`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from pyquagga._base.settings import PRECISIONS, PROCESSOR_TYPES
from pyquagga.text._flags import (
    COUNT,
    MAX_COUNT,
    NAME,
    PATH,
    POSITIVE,
    PROBABILITY,
    SWITCH,
    Flag,
    Record,
    one_of,
    setting,
    whole_numbers,
)

Kind = Literal["char", "byte", "word", "bpe"]
KINDS = get_args(Kind)

DEVICE = Flag(one_of(PROCESSOR_TYPES), "default: the GPU if there is one")

# These steer one command, and so are not saved.
RUN_FLAGS = {
    "resume": Flag(SWITCH, "go on with the run in DIR, if it has one"),
    "overwrite": Flag(SWITCH, "start a new run though DIR is not empty", excludes="resume"),
    "init": Flag(PATH, "a trained model to fine-tune", "DIR"),
    "device": DEVICE,
    "vectors": Flag(PATH, "word2vec or GloVe text to start from", "FILE", "text"),
    "epochs": Flag(POSITIVE, "passes over the data", "N", "training", excludes="steps"),
}


@dataclass(frozen=True)
class Settings(Record):
    """A model's sizes, and how it is trained. The job chooses those without a default to suit the data."""

    hidden: int = setting(COUNT, "units in each LSTM layer", "N", group="model", from_base="required")
    layers: int = setting(COUNT, "LSTM layers", "N", group="model", from_base="required")
    embed: int = setting(COUNT, "width of a token's embedding", "N", group="model", from_base="required")
    batch: int = setting(COUNT, "rows in a batch", "N", group="training")
    length: int = setting(COUNT, "most tokens in a row", "N", group="training")
    dropout: float = setting(PROBABILITY, "probability of dropping an activation", "P", group="training")
    lr: float = setting(POSITIVE, "Adam's learning rate, which decays to zero", "R", group="training")
    steps: int = setting(COUNT, "updates to make", "N", group="training")
    seed: int = setting(
        whole_numbers(0), "for all that is random (default: {default})", "N", default=0, group="training"
    )
    precision: str = setting(
        one_of(PRECISIONS),
        "of matrix products on the GPU (default: mixed); the CPU always uses fp32",
        default="fp32",
        group="training",
    )
    patience: int | None = setting(
        COUNT,
        "stop after N validations without a new best, and keep that",
        "N",
        default=None,
        group="training",
    )


def tokens_setting(default: Kind, kinds: Sequence[str] = KINDS) -> Any:
    help = "what is read (default: {default})"
    return setting(one_of(kinds), help, default=default, group="text", from_base="required")


def vocabulary_setting(default: int) -> Any:
    return setting(
        whole_numbers(3),
        "most words or subwords to know (default: {default})",
        "N",
        default=default,
        group="text",
    )


def data_setting(*definition: Any) -> Any:
    """One that says where the data is, or how it was saved."""
    return setting(*definition, default=None, group="text", locates_data=True)


@dataclass(frozen=True)
class Reading(Record):
    """How a run's files are read."""

    tokens: Kind = tokens_setting("word")
    vocabulary: int = vocabulary_setting(50_000)
    encoding: str | None = data_setting(NAME, "of files with no byte-order mark (default: utf-8)", "NAME")
    valid: str | None = data_setting(PATH, "data to validate on (default: a part of FILE)", "FILE")

    @property
    def kinds(self) -> tuple[str, ...]:
        """Of all the tokens that the job reads or writes."""
        return (self.tokens,)

    @classmethod
    def file_flags(cls) -> dict[str, Flag]:
        """Those that also say how to read a file after training."""
        return {name: flag for name, flag in cls.flags().items() if flag.locates_data and name != "valid"}


def steps_for(epochs: float, steps_per_epoch: int) -> int:
    return min(math.ceil(epochs * steps_per_epoch), MAX_COUNT)
