"""The argument bundles of the fused primitives. `Array` is a backend's own array type."""

from typing import Any, NamedTuple

Array = Any


class Cell(NamedTuple):
    name: str
    gates: int  # W, R and b have gates * H columns.
    states: tuple[str, ...]


LSTM = Cell("lstm", 4, ("c", "h"))
GRU = Cell("gru", 3, ("h",))
RNN = Cell("rnn", 1, ("h",))


class Path(NamedTuple):
    """Which implementation runs a recurrence, and why."""

    name: str  # 'persistent' or 'per-step'
    reason: str


class Recurrence(NamedTuple):
    """A recurrent layer over T steps of B rows. The backward pass needs all of it kept."""

    cell: Cell
    reverse: bool
    precision: str
    R: Array  # (H, gates * H), a GEMM operand
    bias: Array | None  # (gates * H,)
    recurrent_bias: Array | None  # (gates * H,), added to h @ R; a GRU's only
    mask: Array | None  # (T, B)
    initial_h: Array  # (B, H)
    initial_c: Array | None  # (B, H)
    gates: Array  # (T, B, gates * H), packed: x @ W going in, the activations coming out
    h: Array  # (T, B, H)
    c: Array | None  # (T, B, H): an LSTM's cell state, or the candidate's part of a GRU's h @ R + bias
    # (T + 1, B, H), a packed GEMM operand: h, with initial_h before the step that runs first
    history: Array


class RecurrenceGradients(NamedTuple):
    clip: float  # The bound on each pre-activation's gradient; inf for none.
    h: Array | None  # (T, B, H), given
    c: Array | None  # (T, B, H), given
    gates: Array  # (T, B, gates * H), a packed GEMM operand: the gradient of x @ W
    recurrent: Array  # The same for h @ R. Only a GRU's differs from `gates`.
    initial_h: Array  # (B, H), assigned
    initial_c: Array | None  # (B, H), assigned


class UpdateRule(NamedTuple):
    name: str  # 'sgd' or 'adam'
    clip_norm: float | None = None
    beta1: float = 0.0
    beta2: float = 0.0
    epsilon: float = 0.0
    epsilon_inside_root: bool = True
