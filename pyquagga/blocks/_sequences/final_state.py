"""A recurrent layer's state after each row's last real step."""

from __future__ import annotations

from pyquagga.blocks._core.block import Block, Input
from pyquagga.blocks._sequences.carried_state import CarriedState
from pyquagga.blocks._sequences.pooling import LastSelectorBlock


class FinalState(Block):
    """Of (T, B, H) `states`, the step that runs last. They must have been held wherever `mask` is 0."""

    capturable = True

    def __init__(self, states: Input, mask: Input, reverse: bool) -> None:
        super().__init__(states, states.device_id)
        self._states, self._dL_dstates = self._variable("the states", states)
        self.mask, self._reverse = mask, reverse
        self.output = self._new_output(self._states._sizes[1:], self._states.dtype)

    def fprop(self) -> None:
        self.output._matrix._apply(self.context, "copy", self._states[self._last()])
        self.output.fprop()

    def bprop(self) -> None:
        if self._dL_dstates is not None:
            self._dL_dstates[self._last()].add(self.context, self.output._dense_gradient)

    def _last(self) -> int:
        return 0 if self._reverse else self._states.shape[0] - 1


class KeepLast(Block):
    """Gives `carried` the `last` real step's state, for a cell that may not hold it through the padding."""

    capturable = True

    def __init__(self, carried: CarriedState, last: LastSelectorBlock) -> None:
        super().__init__(last.output, last.device_id)
        self._carried, self._last, self._mask = carried, self._constant(last.output), last._mask
        self._final = self._new_matrix(self._last._sizes, self._last.dtype)

    def fprop(self) -> None:
        has_steps = self._mask[0]  # type: ignore[index]
        self._final._apply(self.context, "mix", has_steps, self._last, self._carried.output)
        self._carried.keep(self._final)
