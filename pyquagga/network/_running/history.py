"""The record of a run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from pyquagga.learning._checkpoint import finite


@dataclass
class History:
    """What a run of training has done. Each curve is a list of (step, value).

    Attributes:
        step: How many steps were taken.
        train: The loss on the batches of about 250 of those steps.
        valid: The loss on the held-out data.
        metrics: The other scores on the held-out data, by name, such as 'accuracy'.
        best_step: With patience, the step whose weights were kept. Otherwise None.
    """

    step: int = 0
    train: list[tuple[int, float]] = field(default_factory=list)
    valid: list[tuple[int, float]] = field(default_factory=list)
    metrics: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    best_step: int | None = None


def parse_history(document: Any, steps: int) -> History | None:
    """From JSON, or None if that is not the history of a run of so many steps."""

    def curve(points: Any) -> list[tuple[int, float]]:
        return [(int(step), finite(value)) for step, value in points]

    try:
        metrics = {name: curve(points) for name, points in document["metrics"].items()}
        best = None if document["best_step"] is None else int(document["best_step"])
        history = History(
            int(document["step"]), curve(document["train"]), curve(document["valid"]), metrics, best
        )
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        return None
    is_even = all(len(points) == len(history.valid) for points in metrics.values())
    return history if 0 <= history.step <= steps and is_even else None


def is_count(name: str) -> bool:
    """Whether that entry of a validation's result says how much was scored, and not how well."""
    return name.rpartition(".")[2] == "count"
