"""Joining two sequences, step by step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsIndex

from pyquagga.blocks._layers.concatenation import HorizontalStackBlock
from pyquagga.blocks._sequences.sequencer import SequencerBlock
from pyquagga.utils import List


class SequentialHorizontalStackBlock(SequencerBlock):
    """``output[t] = [x_sequence[t], y_sequence[t]]``, as for the two directions of a recurrent layer.

    Args:
        x_sequence: A List of (B, D).
        y_sequence: An equally long List of (B, E). `output` is then a List of (B, D + E).
        device_id: The block's device; None means the current one.
    """

    capturable = True
    is_loss = False  # Apply asks the class, which has no steps to ask.
    _takes_lists = True

    output: List

    def __init__(
        self,
        x_sequence: List | Sequence[Any],
        y_sequence: List | Sequence[Any],
        device_id: SupportsIndex | None = None,
    ) -> None:
        xs, ys = self._as_list(x_sequence), self._as_list(y_sequence)
        if len(xs) != len(ys):
            raise self._error(f"x_sequence has {len(xs)} steps, but y_sequence has {len(ys)}")
        super().__init__(HorizontalStackBlock, [], [xs, ys], ["output"], device_id=device_id)
