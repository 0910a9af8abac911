"""Recurrent state that outlives a batch."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import dtypes
from pyquagga._base.tracing import Tracked
from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix
from pyquagga.matrix._stateful import State


class CarriedState(Block):
    """Outputs the state that was last kept or, before any was, `padding`. No gradient crosses batches."""

    capturable = True

    def __init__(self, padding: Input, device_id: int) -> None:
        super().__init__(padding, device_id)
        self._padding, self._dL_dpadding = self._variable("a padding", padding)
        self.output = self._new_output(self._padding._sizes, self._padding.dtype)
        self.kept = Matrix.empty_like(self._padding)
        self._is_new = self._matrix_kind._zeros((self._padding._sizes[0], 1), self._padding.dtype, device_id)
        self._has_new_rows = Tracked(False)
        self._has_kept = Tracked(False)
        self._used_padding = Tracked(True)

    def fprop(self) -> None:
        carrying = self._has_kept._get()
        if carrying and self._has_new_rows._get():
            self.output._matrix._apply(self.context, "mix", self._is_new, self._padding, self.kept)
        else:
            self.output.assign(self.context, self.kept if carrying else self._padding)
        self._has_new_rows._set(False)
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
            self.kept._zero_storage(self.kept._context_for(None))
        self.kept.assign(self.context, state)
        self._has_kept._set(True)

    def reset(self) -> None:
        self._has_kept._set(False)

    def load(self, state: NDArray[Any]) -> None:
        """Keep this in place of any other."""
        self.kept.assign_npa(self.context, state)
        self._has_kept._set(True)

    def restart(self, rows: NDArray[np.bool_]) -> None:
        """In the next pass, which must have no backward one, the flagged rows take the padding."""
        self._is_new.assign_npa(self.context, rows[:, None].astype(dtypes.NUMPY[self._is_new.dtype]))
        self._has_new_rows._set(True)

    def _state(self) -> State:
        return {"kept": self.kept, "has_kept": self._has_kept}
