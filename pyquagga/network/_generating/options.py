"""The arguments of `generate`."""

from __future__ import annotations

import math
import numbers
import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyquagga.blocks._data.examples import Column
from pyquagga.network._core.builder import require_count
from pyquagga.network._core.data import Form, Indexes, checked_column

_SPARE_TOKENS = 50
_MAX_TOKENS = 1 << 30  # The device counts them in int32.


@dataclass
class DecodingOptions:
    """As `Network.generate` describes them."""

    beam: int = 1
    n: int | None = None
    length_penalty: float = 0.0
    max_length: Any = None
    prefix: Any = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self.beam = require_count("beam", self.beam)
        self.count = self.beam if self.n is None else require_count("n", self.n)
        self.samples = any(each is not None for each in (self.temperature, self.top_k, self.top_p))
        if not _is_number(self.length_penalty):
            raise ValueError(f"length_penalty must be a finite number, not {self.length_penalty!r}")
        if self.temperature is not None and not (_is_number(self.temperature) and self.temperature >= 0):
            raise ValueError(f"temperature must be a number of 0 or more, not {self.temperature!r}")
        if self.top_p is not None and not (_is_number(self.top_p) and 0 < self.top_p <= 1):
            raise ValueError(f"top_p must be a number above 0, up to 1, not {self.top_p!r}")
        if self.top_k is not None:
            self.top_k = require_count("top_k", self.top_k)
        if isinstance(self.seed, bool) or not isinstance(self.seed, numbers.Integral):
            raise ValueError(f"seed must be a whole number, not {self.seed!r}")
        if self.samples and self.beam > 1:
            raise ValueError("a beam is searched, and not sampled; for several samples give n")
        if not self.samples and self.count > self.beam:
            raise ValueError(f"a beam of {self.beam} cannot give n={self.count} results; widen it, or sample")
        if not self.samples and self.seed:
            raise ValueError("seed acts only in sampling; give a temperature, top_k or top_p as well")

    @property
    def rows(self) -> int:
        """That the decoder has for each example."""
        return self.count if self.samples else self.beam

    @property
    def sampling(self) -> tuple[float, int, float] | None:
        if not self.samples:
            return None
        temperature = 1.0 if self.temperature is None else float(self.temperature)
        return temperature, self.top_k or 0, float(self.top_p or 1)

    def require_only_a_beam(self, why: str) -> None:
        for name in ("max_length", "prefix", "temperature", "top_k", "top_p"):
            if getattr(self, name) is not None:
                raise ValueError(f"{why}, so leave {name} out")
        if self.length_penalty:
            raise ValueError(f"{why}, so leave length_penalty out")

    def prefixes(self, count: int | None, classes: int) -> Column:
        """`count` is the number of examples, if the inputs tell it."""
        given = [[]] * (1 if count is None else count) if self.prefix is None else self.prefix
        column = checked_column("prefix", given, Form((1,), classes, True))
        if count not in (None, len(column)):
            raise ValueError(f"prefix needs ids for each of the {count} examples, not for {len(column)}")
        return column

    def max_lengths(self, input_lengths: Indexes) -> Indexes:
        if self.max_length is None:
            return 2 * input_lengths + _SPARE_TOKENS
        if np.ndim(self.max_length) == 0:
            return np.full(len(input_lengths), _limit(self.max_length))
        if len(self.max_length) != len(input_lengths):
            raise ValueError(
                f"max_length is one number, or one for each of the {len(input_lengths)} examples, "
                f"not {reprlib.repr(self.max_length)}"
            )
        return np.array([_limit(each) for each in self.max_length], np.intp)


def _limit(max_length: Any) -> int:
    return min(require_count("max_length", max_length), _MAX_TOKENS)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
