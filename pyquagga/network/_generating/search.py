"""The search on the device. Greedy decoding is a beam of one, and so is a sample, which has no choice."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import dtypes
from pyquagga._base.layout import Layout
from pyquagga._replay import Replayer
from pyquagga.backends._arguments import Beams
from pyquagga.blocks._core.block import is_capturable
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.network._generating.step_graph import StepGraph

# Between two looks at whether every beam is done. A look makes a GPU wait for the host.
_STEPS_AT_ONCE = {"gpu": 4, "cpu": 1}


class Found(NamedTuple):
    beam: int
    tokens: NDArray[np.int32]  # with the prefix and any end token
    log_probability: float


class Search:
    """Beams of `width` rows of `graph`, for up to `max_steps`. `sampling` is (temperature, k, p)."""

    def __init__(
        self, graph: StepGraph, width: int, max_steps: int, sampling: tuple[float, int, float] | None
    ) -> None:
        self.graph, self.max_steps, self._width, self._sampling = graph, max_steps, width, sampling
        self._scores: Matrix = graph.results[0].output._matrix
        self._beams = beams = ShapeElement(graph.rows // width)
        real, self._context = graph.state.dtype, graph.context

        def new(dtype: str, *sizes: Any) -> Matrix:
            return self._scores._zeros(sizes, dtype, graph.state.device_id)._matrix

        self._log_probs = new(real, *self._scores._sizes)
        self._prefixes, self._drawn = new("int", max_steps, beams), new("int", 1, beams, 1)
        self._limits, self._steps, self._places = (new("int", beams) for _ in range(3))
        self._totals, self._parents = new(real, beams, width), new("int", graph._rows, 1)
        self._history = [new(dtype, max_steps, beams, width) for dtype in (real, "int", "int")]
        self._numbers = new("int64", beams)
        self._generator = self._scores.get_random_generator(0, graph.state.device_id)
        self._run = Replayer(self._take_steps) if all(map(is_capturable, graph.blocks)) else self._take_steps

    def __call__(
        self, prefixes: NDArray[Any], limits: NDArray[Any], numbers: NDArray[Any], seed: int
    ) -> list[Found]:
        """Go on from where `graph` has started.

        Args:
            prefixes: (max_steps, beams) ids, with -1 after each beam's.
            limits: The most steps of each beam.
            numbers: In sampling, which random numbers each beam gets.
            seed: For those.
        """
        context, beams = self._context, len(limits)
        self._beams[:] = beams
        totals = np.full((beams, self._width), -np.inf)
        totals[:, 0] = 0
        starts = [(self._prefixes, prefixes), (self._limits, limits), (self._totals, totals)]
        for matrix, array in [*starts, (self._numbers, numbers)]:
            matrix.assign_npa(context, array.astype(dtypes.NUMPY[matrix.dtype]))
        self._steps.fill(context, 0)
        self._places.fill(context, self._width)
        self._generator._restart(context, seed)
        is_going = True
        while is_going:  # Every beam stops at its limit.
            self._run()
            is_going = bool(self._places.to_host().any())
        steps = self._steps.to_host()
        history = (each[: int(steps.max())].to_host() for each in self._history)
        return _trace_back(steps, *history, end=self._scores.shape[-1] - 1)

    def _take_steps(self) -> None:
        context, graph = self._context, self.graph
        for _ in range(_STEPS_AT_ONCE[graph.state.processor_type]):
            graph.model.fprop()
            self._log_probs._assign_softmax(context, self._scores, True)
            if self._sampling is not None:
                self._drawn._sample_rows(
                    context, self._scores, self._generator, *self._sampling, self._numbers
                )
            beams = Beams(
                self._by_beam(self._log_probs[0])._read(context),
                self._prefixes._read(context),
                None
                if self._sampling is None
                else self._drawn._selected(2, 0)._selected(0, 0)._read(context),
                self._limits._read(context),
                *(each._modify(context) for each in (self._steps, self._places, self._totals)),
                *(
                    self._by_beam(x)._selected(2, 0)._modify(context)
                    for x in (graph.tokens[0], self._parents)
                ),
                *(each._modify(context) for each in self._history),
            )
            context._launch(self._scores._backend.beam_step, beams)
            if self._width > 1:
                self._reorder_states()

    def _reorder_states(self) -> None:
        for carried in self.graph.carried.values():
            reordered = carried.kept._temporary("reordered")
            carried.kept.slice_rows(self._context, self._parents, reordered)
            carried.keep(reordered)

    def _by_beam(self, rows: Matrix) -> Matrix:
        """(B * W, D) as (B, W, D)."""
        offset, (_, columns), (row, column) = rows._layout()
        shape = self._beams.value, self._width, columns
        return rows._with_layout(Layout(offset, shape, (self._width * row, row, column)))


def _trace_back(
    steps: NDArray[Any], totals: NDArray[Any], tokens: NDArray[Any], parents: NDArray[Any], *, end: int
) -> list[Found]:
    """The hypotheses that have ended, and those that their beam's last step cut short."""
    remaining = steps[:, None] - 1 - np.arange(len(totals))[:, None, None]
    is_result = (totals > -np.inf) & ((remaining == 0) | ((remaining > 0) & (tokens == end)))
    lasts, beams, places = np.nonzero(is_result)
    log_probabilities, paths = totals[is_result].tolist(), np.zeros((len(lasts), len(totals)), np.int32)
    for t in reversed(range(len(totals))):
        own = np.flatnonzero(lasts >= t)
        paths[own, t], places[own] = tokens[t, beams[own], places[own]], parents[t, beams[own], places[own]]
    return [
        Found(beam, path[: last + 1], log_probability)
        for beam, path, last, log_probability in zip(
            beams.tolist(), paths, lasts, log_probabilities, strict=True
        )
    ]
