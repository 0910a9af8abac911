"""What decides a run, besides its network and its data."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyquagga.learning.steps import AdamStep, AdamWStep

CLIP_NORM = 5.0


def adam(clip_norm: float | None = CLIP_NORM, weight_decay: float = 0.0) -> Callable[[Any, Any], Any]:
    if weight_decay:
        return partial(AdamWStep, weight_decay=weight_decay, clip_norm=clip_norm)
    return partial(AdamStep, epsilon_inside_root=False, clip_norm=clip_norm)


@dataclass(frozen=True)
class Recipe:
    steps: int
    rate: Any  # the learning rate: a number, which falls to zero along a cosine, or a policy
    validation_period: int
    seed: int
    optimizer: Callable[[Any, Any], Any] = adam()  # noqa: RUF009
    patience: int | None = None
    monitor: str = "loss"
    maximize: bool | None = None  # None goes by the name of `monitor`.
    loss_limit: float = math.inf
    warmup: int = 0  # steps
    accumulate: int = 1  # Each batch is split into so many.
    min_rows: int = 1  # that each of those needs
    average: float | None = None  # the decay of a moving average of the weights
    waits_for_scores: bool = False  # Whether a validation's result is needed before the next step.

    def as_loss(self, score: float) -> float:
        """The monitored score, in the form in which less is better."""
        maximize = not should_fall(self.monitor) if self.maximize is None else self.maximize
        return -score if maximize else score


def should_fall(name: str) -> bool:
    """Of a built-in score, or a job's."""
    return name.endswith(("loss", "error_rate"))


def can_notify(policy: Any, *arguments: object) -> bool:
    try:
        inspect.signature(policy.notify).bind(*arguments)
    except (AttributeError, TypeError):
        return False
    return True


def follows_scores(rate: Any) -> bool:
    """Whether it is a policy that is notified of each validation's score, and not of each step."""
    return not can_notify(rate) and can_notify(rate, 0.0)
