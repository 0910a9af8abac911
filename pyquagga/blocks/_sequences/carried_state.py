"""Recurrent state that outlives a batch."""

from __future__ import annotations

from pyquagga._base.tracing import Tracked
from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix
from pyquagga.matrix._stateful import State


class CarriedState(Block):
    """Outputs the state that was last kept or, before any was, `padding`. No gradient crosses batches."""

    def __init__(self, padding: Input, device_id: int) -> None:
        super().__init__(padding, device_id)
        self._padding, self._dL_dpadding = self._variable("a padding", padding)
        self.output = self._new_output(self._padding._sizes, self._padding.dtype)
        self._kept = Matrix.empty_like(self._padding)
        self._has_kept = Tracked(False)
        self._used_padding = Tracked(True)

    def fprop(self) -> None:
        carrying = self._has_kept._get()
        self.output.assign(self.context, self._kept if carrying else self._padding)
        self.output.fprop()
        self._used_padding._set(not carrying)

    def bprop(self) -> None:
        if self._dL_dpadding is not None and self._used_padding._get():
            self._dL_dpadding.add(self.context, self.output._dense_gradient)
            self.output.fprop()

    def check(self, state: Input) -> None:
        if state.shape != self._padding.shape:
            raise ValueError(
                f"SequencerBlock: carrying a state of shape {state.shape} needs a padding of that shape, "
                f"not {self._padding.shape}; RepeatBlock can make one from a row"
            )

    def keep(self, state: Input) -> None:
        if not self._has_kept._get():  # Rows that join a later, larger batch start from zero.
            self._kept._zero_storage(self._kept._context_for(None))
        self._kept.assign(self.context, state)
        self._has_kept._set(True)

    def reset(self) -> None:
        self._has_kept._set(False)

    def _state(self) -> State:
        return {"kept": self._kept, "has_kept": self._has_kept}
