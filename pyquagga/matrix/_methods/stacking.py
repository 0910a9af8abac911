"""Joining matrices side by side or one above another, and taking them apart again."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, SupportsIndex

from pyquagga._base.layout import Layout
from pyquagga.context import Context
from pyquagga.matrix._core.access import Access
from pyquagga.matrix._core.view import Operand, matrix_of

if TYPE_CHECKING:
    from pyquagga.matrix._matrix import Matrix

# Counted from the end, so that a leading time axis changes nothing.
ROWS, COLUMNS = -2, -1

_Slices = Iterable[tuple[SupportsIndex, SupportsIndex]]


class Stacking(Access):
    def assign_hstack(self, context: Context, matrices: Iterable[Operand]) -> None:
        """Fill this matrix (B, D) with others, side by side.

        Args:
            context: The Context that queues the work.
            matrices: Matrices of B rows, with D columns in all.
        """
        self._join(context, list(map(matrix_of, matrices)), COLUMNS)

    def assign_vstack(self, context: Context, matrices: Iterable[Operand]) -> None:
        """Fill this matrix (B, D) with others, one above another.

        Args:
            context: The Context that queues the work.
            matrices: Matrices of D columns, with B rows in all.
        """
        self._join(context, list(map(matrix_of, matrices)), ROWS)

    def hsplit(
        self, context: Context, matrices: Iterable[Operand], col_slices: _Slices | None = None
    ) -> None:
        """Overwrite `matrices` with ranges of the columns of this matrix (B, D).

        Args:
            context: The Context that queues the work.
            matrices: The results, each of B rows.
            col_slices: A (start, stop) pair for each. By default they take successive columns, D in all.
        """
        self._split(context, list(map(matrix_of, matrices)), COLUMNS, col_slices)

    def vsplit(
        self, context: Context, matrices: Iterable[Operand], row_slices: _Slices | None = None
    ) -> None:
        """Overwrite `matrices` with ranges of the rows of this matrix (B, D).

        Args:
            context: The Context that queues the work.
            matrices: The results, each of D columns.
            row_slices: A (start, stop) pair for each. By default they take successive rows, B in all.
        """
        self._split(context, list(map(matrix_of, matrices)), ROWS, row_slices)

    @staticmethod
    def batch_hstack(
        context: Context,
        x_sequence: Iterable[Operand],
        y_sequence: Iterable[Operand],
        output_sequence: Iterable[Operand],
    ) -> None:
        """``output_sequence[t] = [x_sequence[t], y_sequence[t]]``

        Args:
            context: The Context that queues the work.
            x_sequence, y_sequence: T matrices (B, X), and T matrices (B, Y).
            output_sequence: The results, T matrices (B, X + Y).
        """
        for output, x, y in _steps(output_sequence, x_sequence, y_sequence):
            output.assign_hstack(context, [x, y])

    @staticmethod
    def batch_hsplit(
        context: Context,
        input_sequence: Iterable[Operand],
        x_sequence: Iterable[Operand],
        y_sequence: Iterable[Operand],
    ) -> None:
        """``[x_sequence[t], y_sequence[t]] = input_sequence[t]``

        Args:
            context: The Context that queues the work.
            input_sequence: T matrices (B, X + Y).
            x_sequence, y_sequence: The results: T matrices (B, X), and T matrices (B, Y).
        """
        for joined, x, y in _steps(input_sequence, x_sequence, y_sequence):
            joined.hsplit(context, [x, y])

    def _join(self, context: Context, parts: Sequence[Stacking], axis: int) -> None:
        context = self._context_for(context, *parts)
        places = self._places(parts, axis)
        sources = [part._clear_of(context, [self]) for part in parts]
        for source, place in zip(sources, places, strict=True):
            array = source._read(context)
            context._launch(
                self._backend.elementwise, "copy", self._write(context, place), (array,), 1.0, 0.0
            )

    def _split(
        self,
        context: Context,
        parts: Sequence[Access],
        axis: int,
        slices: _Slices | None = None,
        beta: float = 0.0,
    ) -> None:
        """``part = its slice of self + beta * part``"""
        context = self._context_for(context, *parts)
        source = self._clear_of(context, parts)
        for part, place in zip(parts, source._places(parts, axis, slices), strict=True):
            array = source._read(context, place)
            out, kept = part._blend(context, beta)
            context._launch(self._backend.elementwise, "copy", out, (array,), 1.0, kept)

    def _assign_steps(self, context: Context, steps: Sequence[Access]) -> None:
        """``self[t] = steps[t]`` in one launch, for 2-D steps whose shapes the caller has checked."""
        context = self._context_for(context, *steps)
        arrays = [step._read(context) for step in steps]
        context._launch(self._backend.stack_steps, self._write(context), arrays)

    def _places(self, parts: Sequence[Access], axis: int, slices: _Slices | None = None) -> list[Layout]:
        """Where each part lies in this matrix. Unlike views, layouts add nothing for a replay to check."""
        whole, shapes = self._layout(), [part.shape for part in parts]
        for part in parts:
            if "bfloat16" not in (self.dtype, part.dtype):  # which only holds a float32 matrix's values
                part._require("each matrix of a stack", self.dtype)
        if slices is None:
            if stacked_shape(shapes, axis) != whole.shape:
                raise ValueError(f"shapes {shapes} do not stack to shape {whole.shape}")
            starts = list(itertools.accumulate((shape[axis] for shape in shapes[:-1]), initial=0))
        else:
            pairs = [(operator.index(start), operator.index(stop)) for start, stop in slices]
            starts = [start for start, _ in pairs]
            if (
                stacked_shape([whole.shape, *shapes], axis) is None
                or [stop - start for start, stop in pairs] != [shape[axis] for shape in shapes]
                or any(start < 0 or stop > whole.shape[axis] for start, stop in pairs)
            ):
                raise ValueError(f"the slices {pairs} of shape {whole.shape} do not have shapes {shapes}")
        return [
            Layout(whole.offset + start * whole.strides[axis], shape, whole.strides)
            for start, shape in zip(starts, shapes, strict=True)
        ]


def _steps(*sequences: Iterable[Operand]) -> list[tuple[Matrix, ...]]:
    """For each step, a whole and its parts side by side. All are checked before any is used."""
    matrices = [list(map(matrix_of, sequence)) for sequence in sequences]
    if len(set(lengths := list(map(len, matrices)))) > 1:
        raise ValueError(f"the sequences must be equally long, but have {lengths} steps")
    steps = list(zip(*matrices, strict=True))
    for whole, *parts in steps:
        whole._places(parts, COLUMNS)
    return steps


def stacked_shape(shapes: Sequence[tuple[int, ...]], axis: int) -> tuple[int, ...] | None:
    """The shape that these make when joined along `axis`, if they agree along every other."""
    others = {(shape[:axis], shape[axis:][1:]) for shape in shapes}
    if len(others) != 1 or any(len(shape) < 2 for shape in shapes):
        return None
    ((before, after),) = others
    return (*before, sum(shape[axis] for shape in shapes), *after)
