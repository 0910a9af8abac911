"""What `Network.fit` adds to the training loop: checks, defaults and a line for each epoch."""

from __future__ import annotations

import inspect
import math
import numbers
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from pyquagga.network._core.graph import Graph
from pyquagga.network._core.node import Node
from pyquagga.network._core.schema import suggestion
from pyquagga.network._fields.apply import chooses_blocks
from pyquagga.network._running.passes import Metrics
from pyquagga.network._running.unreached import unreached_parameters


def require_positive(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a number above 0, not {value!r}")
    return float(value)


def require_rate(lr: Any) -> Any:
    if not hasattr(lr, "value"):
        return require_positive("lr", lr)
    try:
        inspect.signature(lr.notify).bind()
    except (AttributeError, TypeError):
        raise TypeError(
            f"lr must be a number, or a policy whose notify takes no argument, not a {type(lr).__name__}; "
            "to steer it by a loss, use build() and a loop of your own"
        ) from None
    return lr


def require_metric(monitor: str, metrics: list[str]) -> None:
    if monitor not in metrics:
        raise ValueError(f"there is no score {monitor!r} to monitor{suggestion(monitor, metrics)}")


def warn_of_unreached_parameters(graph: Graph) -> None:
    if names := unreached_parameters(graph):
        warnings.warn(
            f"no gradient can reach {', '.join(names)}, since no loss depends on them or a block stops the "
            "gradient; if that is meant, give their fields frozen=True",
            stacklevel=3,
        )


def min_rows(nodes: Iterable[Node], ranks: int) -> int:
    """That a batch should have, so that every rank's share has what the blocks need.

    A hand-written block may take statistics over the batch without saying so, and gets two in all.
    """
    needs = [node._min_rows for node in nodes if chooses_blocks(node)]
    return max((need * ranks if need > 1 else 2 for need in needs), default=1)


@dataclass
class EpochLines:
    """Reports to stderr."""

    steps: int
    steps_per_epoch: int
    validates: bool
    verbose: bool
    _losses: list[float] = field(default_factory=list)
    _reported: int = 0  # epochs

    def trained(self, step: int, loss: float) -> None:
        self._losses.append(loss)
        if not self.validates and (step // self.steps_per_epoch > self._reported or step == self.steps):
            self.validated(step, {})

    def validated(self, step: int, metrics: Metrics) -> None:
        self._reported = step // self.steps_per_epoch
        scores = {"loss": sum(self._losses) / len(self._losses)} if self._losses else {}
        scores |= {f"valid {name}": value for name, value in metrics.items() if not name.endswith("count")}
        self._losses.clear()
        if self.verbose:
            line = "  ".join(f"{name} {value:.4f}" for name, value in scores.items())
            print(f"epoch {step / self.steps_per_epoch:.3g}  {line}", file=sys.stderr)
