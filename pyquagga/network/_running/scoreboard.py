"""Keeping the validations' scores, and telling the best."""

from __future__ import annotations

import math
from typing import Any

from pyquagga.learning.stopping_criteria import EarlyStoppingCriterion
from pyquagga.network._running.history import History, is_count
from pyquagga.network._running.passes import Metrics
from pyquagga.network._running.recipe import Recipe


class Scoreboard:
    """Adds to `history`. The patience that is left follows from its curves, so it needs no saving."""

    def __init__(self, recipe: Recipe, history: History) -> None:
        self._recipe, self._history = recipe, history
        self.is_out_of_patience = False
        self._criterion: Any = None
        if recipe.patience:
            self._criterion = EarlyStoppingCriterion(self, recipe.patience)
            self._criterion.best_loss = math.inf, math.inf
            monitored = history.metrics.get(recipe.monitor, history.valid)
            for (step, loss), (_, score) in zip(history.valid, monitored, strict=True):
                self._judge(step, score, loss)

    def record(self, step: int, metrics: Metrics) -> None:
        history = self._history
        history.valid.append((step, metrics["loss"]))
        for name in metrics.keys() - {"loss"}:
            if not is_count(name):
                history.metrics.setdefault(name, []).append((step, metrics[name]))
        history.metrics = dict(sorted(history.metrics.items()))
        if self._criterion is not None:
            self._judge(step, metrics.get(self._recipe.monitor, metrics["loss"]), metrics["loss"])

    def stop(self) -> None:
        self.is_out_of_patience = True

    def _judge(self, step: int, score: float, loss: float) -> None:
        # The loss breaks ties, which are common on little data.
        self._criterion.notify((self._recipe.as_loss(score), loss))
        if self._criterion.iteration == 0:
            self._history.best_step = step
