"""The checks that `Network.fit` makes before it starts the training loop."""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Iterable
from typing import Any

from pyquagga.network._core.graph import Graph
from pyquagga.network._core.node import Node
from pyquagga.network._core.schema import suggestion
from pyquagga.network._fields.apply import chooses_blocks
from pyquagga.network._running.recipe import can_notify, follows_scores
from pyquagga.network._running.unreached import unreached_parameters


def require_positive(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a number above 0, not {value!r}")
    return float(value)


def require_rate(lr: Any) -> Any:
    if not hasattr(lr, "value"):
        return require_positive("lr", lr)
    if not (can_notify(lr) or follows_scores(lr)):
        raise TypeError(
            f"lr must be a number, or a policy with notify() or notify(loss), not a {type(lr).__name__}"
        )
    return lr


def require_metric(monitor: str, metrics: list[str]) -> None:
    if monitor not in metrics:
        raise ValueError(f"there is no score {monitor!r} to monitor{suggestion(monitor, metrics)}")


def warn_of_unreached_parameters(graph: Graph) -> None:
    if names := unreached_parameters(graph):
        warnings.warn(
            f"no gradient can reach {', '.join(names)}, since no loss depends on them or a block stops the "
            "gradient; if that is meant, give their fields frozen=True",
            stacklevel=4,
        )


def min_rows(nodes: Iterable[Node], ranks: int) -> int:
    """That a batch should have, so that every rank's share has what the blocks need.

    A hand-written block may take statistics over the batch without saying so, and gets two in all.
    """
    needs = [node._min_rows for node in nodes if chooses_blocks(node)]
    return max((need * ranks if need > 1 else 2 for need in needs), default=1)
