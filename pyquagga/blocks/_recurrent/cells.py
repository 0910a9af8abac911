"""The recurrent cells. A previous state of None is zeros."""

from __future__ import annotations

from typing import SupportsIndex

from pyquagga.backends._arguments import GRU, LSTM, RNN
from pyquagga.blocks._core.block import Input
from pyquagga.blocks._recurrent.recurrence import RecurrentBlock


class LstmBlock(RecurrentBlock):
    """Long short-term memory, with the outputs `c` and `h`. W is (D, 4H), R (H, 4H) and b (1, 4H).

    ::

        z, i, f, o = split(x @ W + prev_h @ R + b)
        c = sigmoid(i) * tanh(z) + sigmoid(f) * prev_c
        h = sigmoid(o) * tanh(c)

    With a (B, 1) mask, each state is ``mask * new + (1 - mask) * previous``. `grad_clipping` bounds
    the gradient of each of z, i, f and o. `reverse` runs a whole sequence from its last step.

    x is (B, D), and the states are (B, H). A `device_id` of None means the current device.
    """

    capturable = True
    _cell = LSTM
    _per_step_arguments = ("x", "mask")
    _recurrent_states = LSTM.states

    def __init__(
        self,
        W: Input,
        R: Input,
        b: Input | None,
        grad_clipping: float | None,
        x: Input,
        mask: Input | None,
        prev_c: Input | None,
        prev_h: Input | None,
        device_id: SupportsIndex | None = None,
        *,
        reverse: bool = False,
    ) -> None:
        super().__init__((W, R, b, None), grad_clipping, x, mask, prev_c, prev_h, device_id, reverse)
        self.c = self._states["c"]


class InputlessLstmBlock(RecurrentBlock):
    """LstmBlock without ``x @ W``. Given `steps`, it runs that many, and any mask is (T, B, 1).

    R, b, `grad_clipping`, `prev_c`, `prev_h`, `device_id` and `reverse` are those of LstmBlock.
    """

    capturable = True
    _cell = LSTM
    _per_step_arguments = ("mask",)
    _recurrent_states = LSTM.states
    _takes_steps = True

    def __init__(
        self,
        R: Input,
        b: Input | None,
        grad_clipping: float | None,
        mask: Input | None,
        prev_c: Input | None,
        prev_h: Input | None,
        device_id: SupportsIndex | None = None,
        *,
        reverse: bool = False,
        steps: SupportsIndex | None = None,
    ) -> None:
        super().__init__(
            (None, R, b, None), grad_clipping, None, mask, prev_c, prev_h, device_id, reverse, steps
        )
        self.c = self._states["c"]


class GruBlock(RecurrentBlock):
    """The gated recurrent unit, as PyTorch defines it, with the output `h`. W is (D, 3H) and R (H, 3H).

    ::

        x_r, x_z, x_n = split(x @ W + b)
        h_r, h_z, h_n = split(prev_h @ R + recurrent_bias)
        r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
        h = (1 - z) * tanh(x_n + r * h_n) + z * prev_h

    The mask, `grad_clipping` and `reverse` are those of LstmBlock.

    x is (B, D), and the state is (B, H). A `device_id` of None means the current device.
    """

    capturable = True
    _cell = GRU
    _per_step_arguments = ("x", "mask")
    _recurrent_states = GRU.states

    def __init__(
        self,
        W: Input,
        R: Input,
        b: Input | None,
        grad_clipping: float | None,
        x: Input,
        mask: Input | None,
        prev_h: Input | None,
        device_id: SupportsIndex | None = None,
        *,
        recurrent_bias: Input | None = None,
        reverse: bool = False,
    ) -> None:
        super().__init__((W, R, b, recurrent_bias), grad_clipping, x, mask, None, prev_h, device_id, reverse)


class RnnBlock(RecurrentBlock):
    """``h = tanh(x @ W + prev_h @ R + b)``. The mask, `grad_clipping` and `reverse` are LstmBlock's.

    x is (B, D), W (D, H), R (H, H), b (1, H) and the state (B, H). A `device_id` of None means the current
    device.
    """

    capturable = True
    _cell = RNN
    _per_step_arguments = ("x", "mask")
    _recurrent_states = RNN.states

    def __init__(
        self,
        W: Input,
        R: Input,
        b: Input | None,
        grad_clipping: float | None,
        x: Input,
        mask: Input | None,
        prev_h: Input | None,
        device_id: SupportsIndex | None = None,
        *,
        reverse: bool = False,
    ) -> None:
        super().__init__((W, R, b, None), grad_clipping, x, mask, None, prev_h, device_id, reverse)
