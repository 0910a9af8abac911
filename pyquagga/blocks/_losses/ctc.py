"""The loss of connectionist temporal classification (Graves et al., 2006)."""

from __future__ import annotations

from typing import Any, SupportsIndex

from pyquagga._base import dtypes
from pyquagga.blocks._core.block import call_each
from pyquagga.blocks._core.criterion import LossBlock
from pyquagga.blocks._sequences.over_steps import ReadsSteps, Steps
from pyquagga.context import Context
from pyquagga.matrix._core.access import read_each


class CtcBlock(ReadsSteps, LossBlock):
    """-ln p, where p sums over all paths through the frames that give the labels.

    A path gives what is left once its repeats are merged and then its blanks removed. `calculate_loss` sets
    `count` to the number of examples that have such a path, and `loss` to their mean, or 0 if there are none.
    The others have no gradient.

    Args:
        scores: The logits of K labels and, last, of the blank: a List of (B, K + 1), or one (T, B, K + 1).
        labels: A sequence of (B, 1) integers in 0..K - 1, of any length.
        mask: (B, T), or a sequence of (B, 1). Frames where it is 0 are skipped, and may hold anything.
        labels_mask: A sequence of (B, 1), which does the same for the labels.
        device_id: The block's device; None means the current one.
    """

    capturable = True
    aligned_arguments = ()

    def __init__(
        self,
        scores: Steps,
        labels: Steps,
        mask: Steps | None = None,
        labels_mask: Steps | None = None,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(scores, mask, device_id, "scores")
        self._labels = self._constant(self._as_one(self._as_sequence("labels", labels)))
        self._labels._require("CtcBlock: labels", *dtypes.INTEGERS)
        self._labels_mask = None
        if labels_mask is not None:
            self._labels_mask = self._constant(self._as_one(self._as_sequence("labels_mask", labels_mask)))
        self._check_shapes()
        dtype, states = self.x.dtype, (self._length, self._batch, 2 * self._labels._sizes[0] + 1)
        self._log_probs = self._new_matrix(self.x._sizes, dtype)
        # α and β, which only the gradient needs, and each example's ln p.
        self._kept = [self._new_matrix(states, "float64") if self._has_gradients else None for _ in range(2)]
        self._kept.append(self._new_matrix((self._batch,), "float64"))
        self._rows = self._new_matrix((self._batch, 2), dtype)  # each one's loss, and whether it counts
        self._totals = self._new_matrix((1, 2), dtype)

    def fprop(self) -> None:
        self._check_shapes()
        call_each(self._stacks, "fprop")
        context = self._rows._context_for(self.context)
        self._log_probs._assign_softmax(context, self.x, True)
        inputs = self._read_inputs(context)
        results = [None if each is None else each._write(context) for each in (self._rows, *self._kept)]
        context._launch(self.x._backend.ctc_forward, *results, *inputs)
        self._totals._sum_of(context, self._rows)

    def bprop(self) -> None:
        """A score's gradient is its probability, less that of the paths to the labels going through it."""
        if self.dL_dx is None:
            return
        context = self._rows._context_for(self.context)
        inputs = (
            *read_each(context, *self._kept),
            *self._read_inputs(context),
            self._totals[:, 1:]._read(context),
        )
        dL_dx, beta = self.dL_dx._blend(context, 1.0)
        context._launch(self.x._backend.ctc_backward, dL_dx, *inputs, beta)
        call_each(self._stacks, "bprop")

    def _read_inputs(self, context: Context) -> list[Any]:
        return read_each(context, self._log_probs, self._labels, self._mask, self._labels_mask)

    def _check_shapes(self) -> None:
        self._check_mask()
        if not self.x.shape[2]:
            raise self._error(f"scores must have a column for the blank, not shape {self.x.shape}")
        self._expect("labels", self._labels, (self._labels.shape[0], self.x.shape[1], 1))
        self._expect("labels_mask", self._labels_mask, self._labels.shape)
