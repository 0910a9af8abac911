"""The arguments of `fit`, and the Recipe that they make."""

from __future__ import annotations

import math
import numbers
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyquagga.learning.metrics import EntityF1
from pyquagga.network._core.builder import require_count
from pyquagga.network._running import fitting
from pyquagga.network._running.history import is_count
from pyquagga.network._running.recipe import CLIP_NORM, Recipe, adam, follows_scores, should_fall

_VALIDATIONS = 10  # in a run whose epochs have no known length

Metric = Callable[[Any, Any], float]
Callback = Callable[[int, dict[str, float]], object]


class _Default(int):
    """A number that can be told from one that the caller gave."""


ONE_EPOCH = _Default(1)


@dataclass
class Arguments:
    """As `Network.fit` describes them."""

    epochs: float
    steps: int | None
    batch: int
    accumulate: int
    window: int | None
    shuffle: bool
    lr: Any
    warmup: float
    weight_decay: float
    clip_norm: float | None
    optimizer: Callable[[Any, Any], Any] | None
    average: float | None
    valid_every: int | None
    metrics: Mapping[str, Metric]
    monitor: str
    maximize: bool | None
    patience: int | None
    checkpoint: str | os.PathLike[str] | None
    callbacks: Iterable[Callback]
    observers: Sequence[Any]
    verbose: bool

    def check(self, built_in_scores: list[str], validates: bool) -> None:
        """All that does not depend on the training data. It also makes numpy's numbers Python's."""
        if self.steps is not None and self.epochs is not ONE_EPOCH:
            raise ValueError("epochs and steps both give the run's length; leave out one of them")
        self.epochs = fitting.require_positive("epochs", self.epochs)
        self.batch = require_count("batch", self.batch)
        self.accumulate = require_count("accumulate", self.accumulate)
        self.steps, self.window = _count("steps", self.steps), _count("window", self.window)
        self.patience = _count("patience", self.patience)
        self.valid_every = _count("valid_every", self.valid_every)
        self.shuffle, self.lr = bool(self.shuffle), fitting.require_rate(self.lr)
        self._check_update()
        self._check_scores(built_in_scores, validates)
        if not isinstance(self.checkpoint, (str, os.PathLike, type(None))):
            raise TypeError(f"checkpoint must be the path of a folder, not {self.checkpoint!r}")
        if not isinstance(self.callbacks, Iterable):
            raise TypeError("callbacks is a list, so put a single one in brackets")
        self.callbacks = list(self.callbacks)
        for callback in self.callbacks:
            if not callable(callback):
                raise TypeError(f"a callback is a function of (step, scores), not {callback!r}")

    @property
    def rows(self) -> int:
        """The examples of a step."""
        return self.batch * self.accumulate

    def recipe(self, steps_per_epoch: int | None, seed: int, min_rows: int) -> Recipe:
        if self.steps is not None:
            steps = self.steps
        elif steps_per_epoch is not None:
            steps = math.ceil(self.epochs * steps_per_epoch)
        else:
            cause = (
                "has no length"
                if self.window is None
                else "is read as it is used, with its windows uncounted"
            )
            raise ValueError(f"train {cause}, so give the run's length as steps=, in place of epochs")
        warmup = math.floor(self.warmup * steps) if self.warmup < 1 else int(self.warmup)
        if warmup >= steps:
            raise ValueError(f"warmup must be less than the run's {steps:,} steps, not {warmup:,}")
        return Recipe(
            steps=steps,
            rate=self.lr,
            validation_period=self.valid_every or steps_per_epoch or math.ceil(steps / _VALIDATIONS),
            seed=seed,
            optimizer=self.optimizer or adam(self._max_norm(), self.weight_decay),
            patience=self.patience,
            monitor=self.monitor,
            maximize=self.maximize,
            warmup=warmup,
            accumulate=self.accumulate,
            min_rows=min_rows,
            average=self.average,
            waits_for_scores=bool(self.callbacks),
        )

    def _max_norm(self) -> float | None:
        if self.clip_norm is None:
            return CLIP_NORM
        return None if self.clip_norm == math.inf else self.clip_norm

    def _check_update(self) -> None:
        self.weight_decay = _number(
            "weight_decay", self.weight_decay, "0 or more", lambda x: 0 <= x < math.inf
        )
        self.warmup = _number(
            "warmup",
            self.warmup,
            "a whole number of steps, or a share of the run below 1",
            lambda x: 0 <= x < 1 or (x >= 1 and x.is_integer()),
        )
        if self.clip_norm is not None:
            self.clip_norm = _number("clip_norm", self.clip_norm, "above 0, or math.inf", lambda x: x > 0)
        if self.average is not None:
            self.average = _number("average", self.average, "a decay above 0, up to 1", lambda x: 0 < x <= 1)
        if self.optimizer is None:
            return
        if not callable(self.optimizer) or getattr(self.optimizer, "__module__", "").startswith("torch."):
            raise TypeError("optimizer must make a step from the parameters and a policy, as SgdStep does")
        if self.weight_decay or self.clip_norm is not None:
            name = "weight_decay" if self.weight_decay else "clip_norm"
            raise ValueError(f"{name} is for the default optimizer; give it to yours, with functools.partial")

    def _check_scores(self, built_in: list[str], validates: bool) -> None:
        if not isinstance(self.metrics, Mapping) or not all(map(callable, self.metrics.values())):
            raise TypeError("metrics is a dict by name of functions of (predictions, targets)")
        for name in self.metrics:
            if not isinstance(name, str) or not name.isprintable() or name in built_in or is_count(name):
                raise ValueError(f"a metric needs a name of its own, not {name!r}")
        needing = {
            "patience": self.patience,
            f"lr, being a {type(self.lr).__name__},": follows_scores(self.lr),
            "metrics": self.metrics,
            "valid_every": self.valid_every,
        }
        for name, is_given in needing.items():
            if is_given and not validates:
                raise ValueError(f"{name} needs valid data to judge by")
        fitting.require_metric(self.monitor, [*built_in, *self.metrics])
        self.maximize = self._direction()
        if self.patience is None and not follows_scores(self.lr) and self.monitor != "loss":
            warnings.warn(f"without patience, monitor={self.monitor!r} chooses no weights", stacklevel=5)

    def _direction(self) -> bool:
        """Whether a higher score to monitor is better."""
        if self.maximize not in (None, True, False):
            raise ValueError(f"maximize must be True or False, not {self.maximize!r}")
        if self.monitor not in self.metrics:
            known = not should_fall(self.monitor)
        elif isinstance(self.metrics[self.monitor], EntityF1):
            known = True
        elif self.maximize is None:
            raise ValueError(
                f"say whether a higher {self.monitor!r} is better, with maximize=True or maximize=False"
            )
        else:
            return bool(self.maximize)
        if self.maximize not in (None, known):
            better = "higher" if known else "lower"
            raise ValueError(f"a {better} {self.monitor!r} is better; leave out maximize, or change monitor")
        return known


def _count(name: str, value: int | None) -> int | None:
    return None if value is None else require_count(name, value)


def _number(name: str, value: Any, wanted: str, fits: Callable[[float], bool]) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not fits(float(value)):
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    return float(value)
