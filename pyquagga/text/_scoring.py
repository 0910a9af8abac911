"""A language model's loss on a text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from pyquagga.blocks import ParameterContainer
from pyquagga.text._batches import scoring_batches
from pyquagga.text._language_model import Architecture, LanguageModel
from pyquagga.text._tokens import Ids

# Each row starts without context, which costs a few nats; over this many tokens that is about 0.1%.
_SHORTEST_ROW = 2048
_MOST_ROWS = 64
_LONGEST_WINDOW = 64
_MOST_SCORES = 1 << 24


@dataclass(frozen=True)
class Score:
    """The mean `loss`, in nats, over `count` tokens."""

    loss: float
    count: int


def scoring_shape(architecture: Architecture, token_count: int) -> tuple[int, int]:
    """A batch's rows and length. The rows depend on the text alone, so every device gives the same loss."""
    rows = min(max(token_count // _SHORTEST_ROW, 1), _MOST_ROWS)
    return rows, min(max(_MOST_SCORES // (rows * architecture.vocabulary), 1), _LONGEST_WINDOW)


class Scorer:
    """Scores texts of up to `token_count` tokens with the current values of `parameters`."""

    def __init__(self, architecture: Architecture, parameters: ParameterContainer, token_count: int) -> None:
        self._architecture = architecture
        rows, self._length = scoring_shape(architecture, token_count)
        self._network = LanguageModel(architecture, parameters, rows, self._length)

    def score(self, ids: Ids) -> Score:
        """The loss on every token of `ids` but the first."""
        scores: list[Score] = []
        self.queue(ids, scores.append)
        self._network.context.synchronize()
        return scores[0]

    def queue(
        self, ids: Ids, report: Callable[[Score], None], between_batches: Callable[[], None] = lambda: None
    ) -> None:
        """Like `score`, but without waiting: `report` is a callback that gets the result."""
        network = self._network
        rows, _ = scoring_shape(self._architecture, len(ids))
        total, count = 0.0, 0

        def add_batch() -> None:
            nonlocal total, count
            total += network.loss.loss * network.loss.count
            count += int(network.loss.count)

        network.reset_state()
        for batch in scoring_batches(ids, rows, self._length):
            between_batches()
            network.feed(*batch)
            network.model.fprop()
            network.loss.calculate_loss(network.context)
            network.context.add_callback(add_batch)
        network.context.add_callback(lambda: report(Score(total / count, count)))
