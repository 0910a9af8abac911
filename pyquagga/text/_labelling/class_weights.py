"""How much each label counts in a classifier's loss."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pyquagga._readers.columns import listed
from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import composed, quoted
from pyquagga.text._flags import POSITIVE, Values

BALANCED = "balanced"


def _parse(given: Any) -> str | dict[str, float]:
    """ValueError unless it is "balanced", or gives distinct labels a weight each."""
    if given == BALANCED:
        return BALANCED
    if isinstance(given, str):
        pairs = [
            (label, POSITIVE.parse(weight))
            for label, _, weight in (p.rpartition("=") for p in given.split(","))
        ]
    else:
        try:
            pairs = [(str(label), POSITIVE.check("a weight", weight)) for label, weight in given.items()]
        except TypeError as error:
            raise ValueError from error
    weights = {composed(label).strip(): weight for label, weight in pairs}
    if not weights or len(weights) < len(pairs) or "" in weights:
        raise ValueError
    return dict(sorted(weights.items()))


CLASS_WEIGHTS = Values(
    "'balanced', or labels with weights above 0, as in spam=5,ham=1", (str, Mapping), _parse
)


def balanced(counts: Counter[str], texts: int, *, multi_label: bool) -> dict[str, float]:
    """All labels then weigh the same in total or, if `multi_label`, a label's texts as much as the others."""
    if multi_label:
        return {label: max(texts - count, 1) / count for label, count in counts.items()}
    return {label: texts / (len(counts) * count) for label, count in counts.items()}


def require_known(weights: Mapping[str, float], labels: Sequence[str]) -> None:
    if unknown := weights.keys() - set(labels):
        raise InputError(
            f"--class-weights names {quoted(min(unknown))}, which is no label; choose among {listed(labels)}"
        )
