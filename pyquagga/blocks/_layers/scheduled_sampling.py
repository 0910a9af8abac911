"""Scheduled sampling (Bengio et al., 2015)."""

from __future__ import annotations

from typing import Any, SupportsIndex

from pyquagga._base import dtypes, tracing
from pyquagga.blocks._core.block import Block, Input, Modes
from pyquagga.matrix._core.access import number


class ScheduledSamplingBlock(Block, Modes):
    """`output` (B, 1) is either the true labels or the model's own best guesses, at random.

    Each fprop tosses one coin for the whole batch; under SequencerBlock, one for each step.

    Args:
        probs: The model's scores, (B, K), whose argmax is the guess.
        true_labels: Integers, (B, 1).
        schedule: A policy, whose `value` is the probability of the true labels.
        seed: Seeds its random numbers. Blocks of one Model draw different ones even if their seeds are equal.
        device_id: The block's device; None means the current one.
        guess_in_testing: Whether testing mode always guesses. By default the mode changes nothing, as in
            Quagga.
    """

    capturable = True
    _assignable = ("schedule",)
    _per_step_arguments = ("probs", "true_labels")

    def __init__(
        self,
        probs: Input,
        true_labels: Input,
        schedule: Any,
        seed: SupportsIndex = 42,
        device_id: SupportsIndex | None = None,
        *,
        guess_in_testing: bool = False,
    ) -> None:
        super().__init__(probs, device_id)
        if not hasattr(schedule, "value"):
            raise TypeError(f"ScheduledSamplingBlock takes a policy, such as FixedValuePolicy({schedule!r})")
        self.schedule = schedule
        self.probs, self.true_labels = self._constant(probs), self._constant(true_labels)
        self.true_labels._require("ScheduledSamplingBlock: true_labels", *dtypes.INTEGERS)
        self._check_shapes()
        self.output = self._new_constant((*self.probs._sizes[:-1], 1), self.true_labels.dtype)
        self.generator = self._new_generator(seed)
        self._coins = self._new_matrix((*self.probs._sizes[:-2], 1, 1), "float")
        self._probability, self._uploaded_probability = self._new_matrix((1,), "float"), 0.0
        self._guesses_in_testing = guess_in_testing
        self.set_training_mode()

    def fprop(self) -> None:
        self._check_shapes()
        tosses = not self._guesses_in_testing or self.training_mode
        if tosses:
            tracing.pre_replay_hook(self._read_schedule)
            if self._may_draw:
                self._coins._draw(self.context, self.generator, "uniform")
            else:
                self._coins.fill(self.context, 0.5)
            self._coins._apply(self.context, "less", self._coins, self._probability)
        self.probs.argmax(self.context, self.output, -1)
        if tosses:
            self.output.assign_masked_addition(self.context, self._coins, self.true_labels, self.output)
        self.output.fprop()

    def bprop(self) -> None:
        """There is no gradient."""

    def _read_schedule(self) -> None:
        probability = number(self.schedule.value)
        if not 0 <= probability <= 1:
            raise self._error(f"the schedule's value is a probability, so it cannot be {probability}")
        if probability != self._uploaded_probability:
            self._probability.fill(self.context, probability)
            self._uploaded_probability = probability

    def _check_shapes(self) -> None:
        self._expect("true_labels", self.true_labels, (*self.probs.shape[:-1], 1))
