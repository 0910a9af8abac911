"""The way into a step of an unrolled reverse pass, any of which may be the one to run first."""

from __future__ import annotations

from pyquagga.blocks._core.block import Block, Input
from pyquagga.matrix import Matrix, ShapeElement


class InitialStateSelection(Block):
    """Outputs `padding` if step t is the last of `length`, and otherwise `state`, from step t + 1."""

    capturable = True

    def __init__(self, state: Input, padding: Input, t: int, length: ShapeElement) -> None:
        super().__init__(state, state.device_id)
        self._t, self._length = t, length
        self._previous = self._variable_or_constant("a state", state)
        self._initial = self._variable_or_constant("a state", padding)
        # An idle step's sizes may lag behind, so follow the padding's unless it is a row to broadcast.
        like = padding if padding._matrix._capacities == state._matrix._capacities else state
        self.output = self._new_output(like._matrix._sizes, state.dtype)

    def fprop(self) -> None:
        self.output._matrix._apply(self.context, "copy", self._source()[0])
        self.output.fprop()

    def bprop(self) -> None:
        _, gradient = self._source()
        if gradient is not None and gradient.same_shape(self.output):
            gradient.add(self.context, self.output._dense_gradient)
        elif gradient is not None:
            gradient._sum_of(self.context, self.output._dense_gradient, beta=1.0)

    def _source(self) -> tuple[Matrix, Matrix | None]:
        runs_first = self._length.value == self._t + 1
        return self._initial if runs_first else self._previous
