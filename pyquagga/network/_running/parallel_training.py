"""The training loop on several ranks.

A lone Trainer acts on a loss whenever the device has delivered it. Ranks would do so at different steps,
so here whatever can end or steer the run is waited for, and agreed on, at a step that all of them know.
"""

from __future__ import annotations

import hashlib
import signal
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from pyquagga._system import ranks
from pyquagga._system.signals import deferred_signals
from pyquagga.network._core.data import Batch
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.store import Arrays
from pyquagga.network._running.batches import Batches, ShuffledBatches
from pyquagga.network._running.history import History
from pyquagga.network._running.parallel_shares import SharedGraph, share_of, share_of_step
from pyquagga.network._running.passes import Metrics
from pyquagga.network._running.recipe import Recipe
from pyquagga.network._running.training import Progress, Scoring, Trainer
from pyquagga.network._running.training_graph import Totals
from pyquagga.parallel._model import is_carried


class ParallelTrainer(Trainer):
    _graph_kind = SharedGraph
    graph: SharedGraph

    def __init__(
        self,
        state: NetworkState,
        batches: Batches,
        recipe: Recipe,
        history: History,
        validation: Scoring | None,
        sanity_check: Scoring | None = None,
    ) -> None:
        self._ranks = ranks.current()
        self._require_one_run(batches, recipe, history, validates=validation is not None)
        super().__init__(
            state, batches, recipe, history, self._agreed(validation), self._agreed(sanity_check)
        )
        self._has_rows = self._ranks.rank < self._rows

    def train(
        self,
        progress: Progress,
        observers: Iterable[Any] = (),
        should_stop: Callable[[], bool] = lambda: False,
    ) -> bool:
        """If any rank should stop, all do. Ctrl-C on any raises KeyboardInterrupt on all, between steps."""

        def any_should_stop() -> bool:
            return self._ranks.total("asking whether to stop", bool(interrupts) or should_stop()) > 0

        raises = signal.getsignal(signal.SIGINT) is signal.default_int_handler  # A program's own one stays.
        with deferred_signals([signal.SIGINT] if raises else []) as interrupts:
            is_finished = super().train(progress, observers, any_should_stop)
            if self._ranks.total("ending a run", len(interrupts)):
                raise KeyboardInterrupt
        return is_finished

    def snapshot(self) -> tuple[Arrays, Arrays]:
        """Carried state has the rows of the joined batch, so any number of ranks can go on from it."""
        weights, state = super().snapshot()
        own = {name: array for name, array in state.items() if is_carried(name)}
        shares = list(filter(None, self._ranks.gather("saving", own if self._has_rows else None)))
        return weights, state | {name: np.concatenate([share[name] for share in shares]) for name in own}

    def restore(self, state: Mapping[str, Any]) -> None:
        rows = self.graph.own_rows
        super().restore({name: array[rows] if is_carried(name) else array for name, array in state.items()})

    def _micro_batches_of(self, step: int) -> list[Batch]:
        inputs, batches = self._state.inputs, self._batches
        if type(batches) is ShuffledBatches and self._recipe.accumulate == 1:
            return [share_of_step(inputs, batches, step)]
        return [share_of(inputs, joined) for joined in super()._micro_batches_of(step)]

    def _report_loss(self, step: int, rate: float, earlier: list[Totals]) -> None:
        self._context.synchronize()
        own = [*earlier, self.graph.totals_and_counts(self.graph.counted_rows)]
        parts = self._ranks.gather("adding up the loss", own)
        self._record_loss(step, rate, [each for part in parts for each in part])

    def _agreed(self, scoring: Scoring | None) -> Scoring | None:
        """Where every rank scores all of the data, GPUs may round differently. Rank 0's result counts."""
        if scoring is None:
            return None

        def score(report: Callable[[Metrics], None], between: Callable[[], None]) -> None:
            found: list[Metrics] = []
            scoring(found.append, between)
            self._context.synchronize()
            report(self._ranks.gather("scoring", found[0])[0])

        return score

    def _require_one_run(self, batches: Batches, recipe: Recipe, history: History, validates: bool) -> None:
        latest = batches[max(history.step - 1, 0)]  # A finished run may have no next one.
        batch = hashlib.sha256(b"".join(array.tobytes() for array in latest.arrays.values()))
        own = {
            "step to start from; all must see the same folder": history.step,
            "seed": recipe.seed,
            "training data; give all of it to every rank, and seed whatever draws or shuffles it": (
                batches.steps_per_epoch,
                batch.digest(),
            ),
            "number of steps, or patience": (recipe.steps, recipe.patience),
            "validation": (validates, recipe.validation_period, recipe.monitor, recipe.maximize),
            "learning rate": (getattr(recipe.rate, "value", recipe.rate), recipe.warmup),
            "accumulation, or averaging of weights": (recipe.accumulate, recipe.average),
        }
        first, *others = self._ranks.gather("starting a run", own)
        for rank, other in enumerate(others, 1):
            for what in own:
                if other[what] != first[what]:
                    raise ValueError(f"ranks 0 and {rank} differ in their {what}")
