"""One definition of a setting gives its command-line flag, its keyword, its check and its saved form."""

from __future__ import annotations

import math
import numbers
import os
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, Literal, TypeVar

import numpy as np

from pyquagga._readers.errors import InputError
from pyquagga.network._core.schema import suggestion

Flags = Mapping[str, Any]  # The values that a user gave, by name.
R = TypeVar("R", bound="Record")

MAX_COUNT = 2**63 - 1
# What no argument of a command can hold. The other surrogates, U+DC80 to U+DCFF, stand for bytes.
_NOT_IN_AN_ARGUMENT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


class _WrongValueError(InputError, ValueError):
    """Programs catch it as either."""


@dataclass(frozen=True)
class Values:
    """What a setting can be. `convert` makes a plain value of a command's text, or of one of `types`."""

    description: str
    types: tuple[type, ...]
    convert: Callable[[Any], Any]
    accepts: Callable[[Any], bool] = lambda value: True
    choices: tuple[str, ...] | None = None

    def check(self, name: str, value: Any) -> Any:
        """The plain form of a value from Python or from a folder. Otherwise TypeError or ValueError."""
        # To Python, True is a number.
        if not isinstance(value, self.types) or (isinstance(value, bool) and bool not in self.types):
            raise TypeError(f"{name} {self._complaint(value)}")
        try:
            return self.parse(value)
        except ValueError as error:
            raise _WrongValueError(f"{name} {error}") from None

    def parse(self, text: Any) -> Any:
        """The value of a command's argument, or ValueError."""
        try:
            if self.accepts(value := self.convert(text)):
                return value
        except (ValueError, OverflowError):
            pass
        raise ValueError(self._complaint(text))

    def _complaint(self, value: Any) -> str:
        return f"must be {self.description}, not {reprlib.repr(value)}"


def whole_numbers(lowest: int) -> Values:
    description = f"a whole number from {lowest} to 2^63 - 1"
    return Values(description, (numbers.Integral,), int, lambda value: lowest <= value <= MAX_COUNT)


def one_of(choices: Sequence[str]) -> Values:
    description = f"one of {', '.join(map(repr, choices))}"
    return Values(description, (str,), str, lambda value: value in choices, tuple(choices))


def _real_numbers(description: str, accepts: Callable[[float], bool]) -> Values:
    return Values(description, (numbers.Real,), float, accepts)


def _is_argument(text: str) -> bool:
    return not _NOT_IN_AN_ARGUMENT.search(text)


COUNT = whole_numbers(1)
POSITIVE = _real_numbers("a number above 0 and below 1e38", lambda value: 0 < value < 1e38)
NOT_NEGATIVE = _real_numbers("a number of 0 or more", lambda value: 0 <= value < math.inf)
PROBABILITY = _real_numbers("a number from 0 to below 1", lambda value: 0 <= value < 1)
SWITCH = Values("True or False", (bool, np.bool_), bool)
STRING = Values("a string", (str,), str)
NAME = Values("a name", (str,), str, _is_argument)
PATH = Values("a path", (str, os.PathLike), os.fsdecode, _is_argument)
COLUMN = Values("a name, or a number from 1", (str, numbers.Integral), str, _is_argument)


@dataclass(frozen=True)
class Flag:
    """A setting, as users meet it. A record's field, or a key of a dict, gives it its name."""

    values: Values
    help: str
    metavar: str | None = None
    group: str | None = None  # its heading in --help
    default: Any = None
    excludes: str | None = None  # a flag that cannot be given with it
    # What --init does with the base model's value: insists on it, or takes it unless another is given.
    from_base: Literal["required", "default"] | None = None
    locates_data: bool = False  # --resume may change it, since the data's digest is what must stay the same.


def setting(
    values: Values, help: str, metavar: str | None = None, *, default: Any = MISSING, **more: Any
) -> Any:
    """A field of a `Record`, with the arguments of its `Flag`. "{default}" in `help` is filled in."""
    flag = Flag(values, help.format(default=default), metavar, **more)
    if default is not MISSING:
        flag = replace(flag, default=default)
    return field(default=default, metadata={"flag": flag})


@dataclass(frozen=True)
class Record:
    """Settings that are checked when they are made. A folder holds them as a JSON object, by name."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value, flag = getattr(self, each.name), each.metadata.get("flag")
            is_unset = value is None and each.default is None
            if flag is not None and not is_unset:
                object.__setattr__(self, each.name, flag.values.check(each.name, value))

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        return {each.name: each.metadata["flag"] for each in fields(cls) if "flag" in each.metadata}

    @classmethod
    def from_saved(cls: type[R], document: Any) -> R:
        """TypeError or ValueError if it is not of this class.

        The first release also saved the settings of the other jobs, as null or false.
        """
        names = {each.name for each in fields(cls)}
        saved = dict(document)
        return cls(**{name: value for name, value in saved.items() if name in names or value})


def with_flags(base: R, flags: Flags) -> R:
    """The record `base`, with those of the `flags` that are its own."""
    return replace(base, **{name: flags[name] for name in base.flags() if name in flags})


def checked_flags(keywords: Flags, known: Mapping[str, Flag], action: str) -> dict[str, Any]:
    """Python's keywords as plain values. None stands for a flag that is not given."""
    for name in keywords.keys() - known.keys():
        raise TypeError(f"{action} has no flag {name!r}{suggestion(name, known)}")
    given = {
        name: known[name].values.check(name, value) for name, value in keywords.items() if value is not None
    }
    for name, value in given.items():
        if value and (other := known[name].excludes) and given.get(other):
            raise ValueError(f"give {other} or {name}, not both")
    return given


def option(name: str) -> str:
    """A flag's name, as the command line spells it."""
    return "--" + name.replace("_", "-")
