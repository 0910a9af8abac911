"""For the jobs whose loss is a mean cross-entropy, in nats."""

from __future__ import annotations

import math

from pyquagga.text._results import NAME_WIDTH, Report, score_line

_LARGEST_EXPONENT = 709.0  # Beyond it the perplexity would overflow, and JSON has no infinity.


def loss_limit(classes: int) -> float:
    """Guessing costs log(classes) nats. Training does not come back from several times that."""
    return max(20.0, 3 * math.log(classes))


def loss_report(loss: float, count: int, unit: str, plural: str, *, width: int = NAME_WIDTH) -> Report:
    """Of the mean `loss` on each `unit`, of which there were `count`."""
    perplexity = math.exp(min(loss, _LARGEST_EXPONENT))
    lines = [
        score_line("loss", f"{loss:.4f}", f"nats a {unit}", width=width),
        score_line("perplexity", f"{perplexity:.3f}", width=width),
        score_line("count", f"{count:,}", plural, width=width),
    ]
    return Report({"loss": loss, "perplexity": perplexity, "count": count}, lines)
