"""A linear-chain conditional random field over K tags: its loss, and decoding.

`scores` is a List of (B, K), or one (T, B, K) Connector. `transitions` is (K + 1, K + 1): element [i, j]
scores tag j after tag i, row K scores the first tag and column K the last. A path's score is the sum of
those of its tags and moves, and -inf forbids a tag or a move.

The mask is (B, T), or a sequence of (B, 1). Steps where it is 0 are skipped, so that their neighbours are
adjacent, and may hold anything. Its other values all mean the same: they are not weights.
"""

from __future__ import annotations

from typing import Any, SupportsIndex

from pyquagga._base import dtypes, tracing
from pyquagga.blocks._core.block import Input, call_each
from pyquagga.blocks._core.criterion import LossBlock
from pyquagga.blocks._sequences.over_steps import ReadsSteps, Steps
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.access import read_each
from pyquagga.utils import List


class _Chain(ReadsSteps):
    """The inputs of both blocks, and what the forward algorithm keeps for the backward one."""

    def __init__(
        self, scores: Steps, transitions: Input, mask: Steps | None, device_id: SupportsIndex | None
    ) -> None:
        super().__init__(scores, mask, device_id, "scores")
        self.transitions, self.dL_dtransitions = self._variable("transitions", transitions, self.x.dtype)
        self._check_chain()
        sizes = (self._length + 1, self._batch, self.x._sizes[2] + 1)
        self._kept = [self._new_matrix(sizes, self.x.dtype) for _ in ("alphas", "log_sums")]

    def _forward(self, context: Context, rows: Matrix | None = None, labels: Matrix | None = None) -> None:
        inputs = read_each(context, self.x, self.transitions, labels, self._mask)
        results = [each and each._write(context) for each in (*self._kept, rows)]
        context._launch(self.x._backend.crf_forward, *results, *inputs)

    def _check_chain(self) -> None:
        self._check_mask()
        K = self.x.shape[2]
        if not K:
            raise self._error(f"scores must have a column for each tag, not shape {self.x.shape}")
        self._expect("transitions, with the start and the end,", self.transitions, (K + 1, K + 1))


class CrfBlock(_Chain, LossBlock):
    """The loss of a linear-chain conditional random field: the labels' negative log-likelihood.

    `calculate_loss` sets `count` to the number of unmasked tokens, and `loss` to the sum over rows divided by
    it, or 0 if there are none. `bprop` adds the gradient of that `loss`. Labels that take a forbidden tag or
    transition make the loss inf, and leave the gradient finite.

    Args:
        scores: Each tag's score at each step: a List of (B, K), or one (T, B, K).
        transitions: (K + 1, K + 1), where ``[i, j]`` scores tag j after tag i. Row K is the start and column
            K the end. A score of -inf forbids a transition.
        true_labels: A sequence of (B, 1) integers.
        mask: A sequence of (B, 1), or None. Steps where it is 0 are skipped.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(
        self,
        scores: Steps,
        transitions: Input,
        true_labels: Steps,
        mask: Steps | None = None,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(scores, transitions, mask, device_id)
        self.true_labels = self._constant(self._as_one(self._as_sequence("true_labels", true_labels)))
        self.true_labels._require("CrfBlock: true_labels", *dtypes.INTEGERS)
        self._check_labels()
        self._rows = self._new_matrix((self._batch, 2), self.x.dtype)  # each one's loss and tokens
        self._totals = self._new_matrix((1, 2), self.x.dtype)
        self._tokens = self._totals[:, 1:]

    def fprop(self) -> None:
        self._check_chain()
        self._check_labels()
        call_each(self._stacks, "fprop")
        context = self._rows._context_for(self.context)
        self._forward(context, self._rows, self.true_labels)
        self._totals._sum_of(context, self._rows)

    def bprop(self) -> None:
        """Each score's gradient is how often the model expects to use it, less how often the labels do."""
        if not self._has_gradients:
            return
        context = self._rows._context_for(self.context)
        inputs = read_each(context, *self._kept, self.transitions, self.true_labels, self._mask, self._tokens)
        (dL_dx, beta), (dL_dtransitions, transitions_beta) = (
            (None, 0.0) if each is None else each._blend(context, 1.0)
            for each in (self.dL_dx, self.dL_dtransitions)
        )
        context._launch(self.x._backend.crf_backward, dL_dx, dL_dtransitions, *inputs, beta, transitions_beta)
        call_each(self._stacks, "bprop")

    def _check_labels(self) -> None:
        self._expect("true_labels", self.true_labels, self.x._shape_across(-1))


class CrfDecodingBlock(_Chain):
    """`output` is the best path, as (B, 1) integers for each step, and `probs` the (B, K) marginals.

    Both are Lists if `scores` is one, are 0 on masked steps, and have no gradient. Of paths that tie, the
    one with the lowest last tag wins, and so on backwards. A row that allows no path has `probs` of 0.

    Args:
        scores: Each tag's score at each step: a List of (B, K), or one (T, B, K).
        transitions: (K + 1, K + 1), where ``[i, j]`` scores tag j after tag i. Row K is the start and column
            K the end. A score of -inf forbids a transition.
        mask: A sequence of (B, 1), or None. Steps where it is 0 are skipped.
        device_id: The block's device; None means the current one.
    """

    capturable = True

    def __init__(
        self,
        scores: Steps,
        transitions: Input,
        mask: Steps | None = None,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(scores, transitions, mask, device_id)
        self._path = self._new_constant((self._length, self._batch, 1), "int")
        self._marginals = self._new_constant(self.x._sizes, self.x.dtype)
        by_step = isinstance(scores, (List, list, tuple))
        self.output: Any = List._of_steps(self._path) if by_step else self._path
        self.probs: Any = List._of_steps(self._marginals) if by_step else self._marginals

    def fprop(self) -> None:
        self._check_chain()
        call_each(self._stacks, "fprop")
        backend, context = self.x._backend, self.x._context_for(self.context)
        with tracing.side_stream():
            inputs = read_each(context, self.x, self.transitions, self._mask)
            context._launch(backend.crf_viterbi, self._path._matrix._write(context), *inputs)
        self._forward(context)
        # The marginals are the gradient of the log-partition: the loss without its labels or divisor.
        inputs = read_each(context, *self._kept, self.transitions, None, self._mask, None)
        marginals = self._marginals._matrix._write(context)
        context._launch(backend.crf_backward, marginals, None, *inputs, 0.0, 0.0)
        self._path.fprop()
        self._marginals.fprop()

    def _variable(self, name: str, x: Input, dtype: str | None = None) -> tuple[Matrix, None]:
        """Every input is a constant here."""
        matrix = self._constant(x)
        matrix._require(f"{type(self).__name__}: {name}", *([dtype] if dtype else dtypes.FLOATS))
        return matrix, None
