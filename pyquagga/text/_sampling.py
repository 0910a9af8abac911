"""Drawing text from a language model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga.blocks import ParameterContainer
from pyquagga.text._language_model import Architecture, LanguageModel
from pyquagga.text._tokens import Ids

_PROMPT_WINDOW = 32


def draw(scores: NDArray[Any], rng: np.random.Generator, temperature: float, top_k: int | None) -> int:
    """An index drawn from softmax(scores / temperature), among the `top_k` highest scores."""
    if temperature == 0:
        return int(scores.argmax())
    candidates = np.argsort(-scores, kind="stable")[:top_k] if top_k else np.arange(len(scores))
    # With the best score at zero, a tiny temperature can only send the others to a weight of zero.
    gaps = scores[candidates].astype(np.float64) - scores.max()
    with np.errstate(over="ignore"):
        weights = np.exp(gaps / temperature)
    return int(rng.choice(candidates, p=weights / weights.sum()))


def continuation(
    architecture: Architecture,
    parameters: ParameterContainer,
    prompt: Ids,
    choose: Callable[[NDArray[Any]], int],
) -> Iterator[int]:
    """The endless ids that follow a non-empty `prompt`, each picked from the model's scores by `choose`."""
    network = LanguageModel(architecture, parameters, 1, _PROMPT_WINDOW)
    unread = prompt.astype(np.int32)
    while True:
        for start in range(0, len(unread), _PROMPT_WINDOW):
            network.feed(unread[None, start : start + _PROMPT_WINDOW])
            network.predictor.fprop()
        token = choose(network.scores[len(network.scores) - 1].to_host()[0])
        yield token
        unread = np.array([token], np.int32)
