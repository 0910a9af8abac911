"""Counter-based random numbers.

A number is a hash of a key, a count of draws and the element's position. The count lives on the
device and advances there, so a replayed graph draws afresh and a saved count resumes the stream.
"""

from __future__ import annotations

import hashlib
import math
import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, SupportsIndex

from pyquagga._base import dtypes, tracing
from pyquagga._base.tracing import Tracked
from pyquagga.context import Context
from pyquagga.matrix._core.access import Access, Scalar, number, read_each
from pyquagga.matrix._core.view import Operand, matrix_of

if TYPE_CHECKING:
    from pyquagga.matrix._matrix import Matrix


class Generator:
    """A stream of random numbers, from ``Matrix.get_random_generator(seed)``."""

    def __init__(self, seed: SupportsIndex, draws: Matrix) -> None:
        self._draws = draws
        self._key = Tracked(_hash(0, operator.index(seed)))
        for made in _watchers.lists:
            made.append(self)

    def _branch(self, label: int) -> None:
        """Move to an independent stream."""
        self._key._set(_hash(self._key._value, label))

    def _restart(self, context: Context, seed: int) -> None:
        self._key._set(_hash(0, seed))
        self._draws.fill(context, 0)

    def _advance(self, context: Context) -> None:
        with tracing.side_stream():  # It depends on nothing, and would only part calls that could be fused.
            self._draws._apply(context, "copy", beta=1.0)

    def _read_beside(self, context: Context, matrix: Access) -> Any:
        """The count of draws, as an array on the device of `matrix`."""
        draws = self._draws
        if (draws._backend, draws.device_id) != (matrix._backend, matrix.device_id):
            draws = matrix._temporary("draws", draws.shape, draws.dtype)
            draws.assign(context, self._draws)
        return draws._read(context)


def _hash(key: int, label: int) -> int:
    return int.from_bytes(hashlib.blake2b(f"{key} {label}".encode(), digest_size=8).digest(), "little")


class _Watchers(threading.local):
    def __init__(self) -> None:
        self.lists: list[list[Generator]] = []


_watchers = _Watchers()


@contextmanager
def watching_generators() -> Iterator[list[Generator]]:
    """Collects the generators made meanwhile, however deep inside a user's block."""
    _watchers.lists.append([])
    try:
        yield _watchers.lists[-1]
    finally:
        _watchers.lists.pop()


def probability(value: Scalar) -> float:
    if not 0 <= number(value) <= 1:
        raise ValueError(f"a dropout probability lies between 0 and 1, but {number(value)} was given")
    return number(value)


def normal_parameters(mean: Scalar, std: Scalar) -> tuple[float, float]:
    if not (math.isfinite(number(mean)) and 0 <= number(std) < math.inf):
        raise ValueError(
            f"noise needs a finite mean and a std of 0 or more, not {number(mean)} and {number(std)}"
        )
    return number(mean), number(std)


class Random(Access):
    def dropout(self, context: Context, generator: Generator, dropout_prob: Scalar, out: Operand) -> None:
        """``out = self``, with some elements zeroed at random. Nothing is rescaled.

        Args:
            context: The Context that queues the work.
            generator: The random numbers, from ``Matrix.get_random_generator(seed)``.
            dropout_prob: The probability that an element is zeroed.
            out: The result, of this matrix's shape.
        """
        dropout_prob = probability(dropout_prob)
        generator._advance(context)
        matrix_of(out)._drop(context, self._matrix, generator, dropout_prob)

    def assign_gaussian_noise(
        self, context: Context, generator: Generator, mean: Scalar, std: Scalar
    ) -> None:
        """Fill this matrix with normal noise.

        Args:
            context: The Context that queues the work.
            generator: The random numbers, from ``Matrix.get_random_generator(seed)``.
            mean, std: The noise's mean and standard deviation.
        """
        self._draw(context, generator, "normal", *normal_parameters(mean, std))

    def add_gaussian_noise(
        self, context: Context, generator: Generator, mean: Scalar, std: Scalar, out: Operand
    ) -> None:
        """``out = self + noise``, where the noise is normal.

        Args:
            context: The Context that queues the work.
            generator: The random numbers, from ``Matrix.get_random_generator(seed)``.
            mean, std: The noise's mean and standard deviation.
            out: The result, of this matrix's shape.
        """
        parameters, result = normal_parameters(mean, std), matrix_of(out)
        result._require("a matrix with noise", *dtypes.FLOATS)
        result._apply(context, "copy", self)
        result._draw(context, generator, "normal", *parameters, beta=1.0)

    def _draw(
        self,
        context: Context,
        generator: Generator,
        distribution: str,
        shift: float = 0.0,
        scale: float = 1.0,
        beta: float = 0.0,
    ) -> None:
        """``self = shift + scale * z + beta * self``, where z is 'uniform' in [0, 1) or standard 'normal'."""
        self._require("a matrix of random numbers", *dtypes.FLOATS)
        context = self._context_for(context)
        generator._advance(context)
        key, draws = generator._key._get(), generator._read_beside(context, self)
        out, beta = self._blend(context, beta)
        context._launch(self._backend.draw, out, distribution, key, draws, shift, scale, beta)

    def _drop(
        self,
        context: Context,
        x: Matrix,
        generator: Generator,
        dropout_prob: float,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> None:
        """``self = alpha * keep * x + beta * self``, with the mask of the generator's latest draw."""
        self._require("the result of dropout", *dtypes.FLOATS)
        context = self._context_for(context, x)
        (source,) = self._broadcast_inputs(context, [x])
        draws = generator._read_beside(context, self)
        out, beta = self._blend(context, beta)
        context._launch(
            self._backend.dropout, out, source, generator._key._get(), draws, dropout_prob, alpha, beta
        )

    def _sample_rows(
        self,
        context: Context,
        scores: Operand,
        generator: Generator,
        temperature: float,
        top_k: int = 0,
        top_p: float = 1.0,
        row_numbers: Access | None = None,
    ) -> None:
        """Draw a class for each row from ``softmax(scores / temperature)``, among the `top_k` highest.

        A `top_k` of 0 admits all, and a temperature of 0 takes the highest. The primitive describes the rest.
        """
        source = matrix_of(scores)
        self._require("drawn classes", *dtypes.INTEGERS)
        source._require("scores", "float", "float64")
        if not source.ndim or not source.shape[-1] or self.shape != (*source.shape[:-1], 1):
            raise ValueError(f"scores of shape {source.shape} do not give classes of shape {self.shape}")
        if not temperature >= 0 or top_k < 0:
            raise ValueError(f"temperature and top_k must be 0 or more, not {temperature} and {top_k}")
        context = self._context_for(context, source)
        generator._advance(context)
        array, draws = source._read(context), generator._read_beside(context, self)
        options = float(temperature), min(top_k, source.shape[-1]), top_p, *read_each(context, row_numbers)
        key = generator._key._get()
        context._launch(self._backend.sample_rows, self._write(context), array, key, draws, *options)
