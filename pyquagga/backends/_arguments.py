"""The argument bundles of the fused primitives. `BackendArray` is a backend's own array type."""

from enum import IntEnum
from typing import Any, NamedTuple

BackendArray = Any


class Cell(NamedTuple):
    """A built-in cell, as its blocks, its field, ONNX export and PyTorch conversion know it.

    An order has a letter for each gate. W, R and b have H columns for each, in that order.
    """

    name: str  # In capitals, it is also ONNX's operator.
    order: str
    pytorch_order: str
    onnx_order: str
    kept: int  # values that the backward pass needs of each unit at each step
    states: tuple[str, ...]
    has_recurrent_bias: bool = False  # which is added to h @ R, whose gradient is then not that of x @ W
    uses_previous_h: bool = False  # other than in h @ R

    @property
    def gates(self) -> int:
        return len(self.order)


LSTM = Cell("lstm", "zifo", pytorch_order="ifzo", onnx_order="iofz", kept=4, states=("c", "h"))
GRU = Cell(
    "gru",
    "rzn",
    pytorch_order="rzn",
    onnx_order="zrn",
    kept=4,
    states=("h",),
    has_recurrent_bias=True,
    uses_previous_h=True,
)
RNN = Cell("rnn", "h", pytorch_order="h", onnx_order="h", kept=1, states=("h",))


class Function(NamedTuple):
    """An entry of the `pointwise` table, with its options."""

    name: str
    p: float = 0.0
    q: float = 0.0


class Sliding(NamedTuple):
    """Along each spatial axis, tap k of window i lies at ``i * stride + k * dilation - padding``."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]


class RowField(IntEnum):
    """What `softmax_ce_forward` keeps of each row of logits x, by its place along the last axis."""

    PEAK = 0  # max(x)
    LOG_SUM = 1  # log Σ exp(x - max)
    LOSS = 2  # mask * cross-entropy
    WEIGHT = 3  # mask


class Path(NamedTuple):
    """Which implementation runs a recurrence, and why."""

    name: str  # 'persistent', 'pipelined' or 'per-step'
    reason: str


class Recurrence(NamedTuple):
    """A recurrent layer over T steps of B rows.

    An *operand* is packed in the dtype and alignment of `operand_format`, with zeros in its margin.
    """

    cell: Cell
    reverse: bool
    precision: str
    path: str  # the name that `recurrence_path` gave
    R: BackendArray  # (H, gates * H). If not `persistent`, an operand, with its margins on both axes.
    bias: BackendArray | None  # (gates * H,)
    recurrent_bias: BackendArray | None  # (gates * H,), added to h @ R
    mask: BackendArray | None  # (T, B, 1), packed
    initial_h: BackendArray  # (B, H)
    initial_c: BackendArray | None  # (B, H)
    inputs: BackendArray | None  # (T, B, gates * H), an operand: x @ W. Only the forward pass gets it.
    # What the forward pass writes, and the backward pass reads:
    # (T, B, kept * H), packed, in an order of the backend's own. Only a per-step pass cannot do without.
    kept: BackendArray
    # (T, B, H), with adjacent columns and equally spaced rows. The backward pass does without, and so can the
    # forward one if it is persistent, or has neither a mask nor a cell that `uses_previous_h`.
    h: BackendArray | None
    c: (
        BackendArray | None
    )  # Likewise. It may have an operand's dtype, and is then rounded only as it is stored.
    history: BackendArray  # (T + 1, B, H), an operand: h, with initial_h beside the step that runs first
    # (T, B, 1). After a step where it is not 0, a row goes on from the restart states. `c` and `history` get
    # those, and `h` the step's own.
    reset: BackendArray | None = None
    restart_h: BackendArray | None = None  # (B, H), or None for zeros
    restart_c: BackendArray | None = None
    order: str = ""  # Of the gates, if not the cell's own. Only a persistent pass takes another.

    @property
    def persistent(self) -> bool:
        """A pipelined pass is not: it takes the arrays of a per-step one."""
        return self.path == "persistent"

    @property
    def shape(self) -> tuple[int, int, int]:
        """T, B and H."""
        steps, rows, hidden = self.history.shape
        return steps - 1, rows, hidden


class RecurrenceGradients(NamedTuple):
    clip: float  # The bound on each pre-activation's gradient; inf for none.
    h: BackendArray | None  # Given, with adjacent columns. That of h may have an operand's dtype.
    c: BackendArray | None
    inputs: BackendArray  # (T, B, gates * H), an operand: the gradient of x @ W
    products: BackendArray  # The same for h @ R. It is another array only with a recurrent bias.
    initial_h: BackendArray  # (B, H), assigned. If not persistent, it must have an operand's margin.
    initial_c: BackendArray | None
    # Each an array (gates * H,) and a beta, for ``out = gradient + beta * out``. A per-step pass does not get
    # these. Others sum them on their way, in the layer's `order`. For a cell with one bias they are equal.
    bias: tuple[BackendArray, float] | None = None
    recurrent_bias: tuple[BackendArray, float] | None = None
    restart_h: BackendArray | None = None  # (B, H), added to
    restart_c: BackendArray | None = None


class Pooling(NamedTuple):
    """Windows over the last three axes of (N, C, D, H, W), and the rule that makes a number of each.

    The result's shape gives their number o along an axis of length n. By `windows`, number i holds::

        sliding:     size elements from i * stride - padding
        adaptive:    those from floor(i * n / o) up to ceil((i + 1) * n / o)
        fractional:  size elements from floor((i + u) * a) - floor(u * a), where a = (n - size) / (o - 1),
                     but the last from n - size

    Only sliding ones take a rule other than the first two::

        max:          the first highest element, where NaN is highest; `indices` get its place in the plane
        chosen:       the element at `indices`
        sum, mean:    of the elements
        padded_mean:  the mean of the elements and the padding
        norm:         (Σ x^power)^(1 / power)
    """

    rule: str
    windows: str
    power: float
    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    samples: BackendArray | None  # (N, C, up to 3): u for each axis, the last axis first


class Normalization(NamedTuple):
    """``y = W * (x - mean) * scale + b``, where ``scale = 1 / sqrt(variance + epsilon)``. By `over`::

    batch:     each channel's own mean and variance, towards which the running ones move by `momentum`
    history:   the running ones
    channels:  those of the C elements at each of the N * S positions
    """

    over: str
    epsilon: float
    momentum: float
    x: BackendArray  # (N, C, S)
    W: BackendArray | None  # (C,), or ones
    b: BackendArray | None  # (C,), or zeros
    statistics: BackendArray  # (C, 2) or (N * S, 2), packed: the means and scales, left for the backward pass
    running_mean: BackendArray | None  # (C,), or zeros
    running_var: BackendArray | None  # (C,), or ones


# The squared norm is kept twice: as it is, and times this (C's DBL_MIN), in case float64 cannot hold it.
NORM_SCALE = 2.0**-1022


class UpdateRule(NamedTuple):
    """With the moments m and v, either of which 'descent' and 'nesterov' may lack::

    v = beta2 * v + (1 - beta2) * g²
    descent:   q = learning_rate * g / sqrt(v + epsilon);  m = momentum * m - q;  p += m
    nesterov:  the same q and m;  p += momentum * m - q
    adam:      p *= 1 - learning_rate * weight_decay, and then as AdamStep says
    """

    name: str
    clip_norm: float | None = None
    beta1: float = 0.0
    beta2: float = 0.0
    epsilon: float = 0.0
    epsilon_inside_root: bool = True
    weight_decay: float = 0.0


class Beams(NamedTuple):
    """A beam search over B examples, W hypotheses each and V tokens, of which the last ends a hypothesis.

    All that is not a log-probability is int32.
    """

    log_probs: BackendArray  # (B, W, V), of each hypothesis's next token
    prompts: BackendArray  # (P, B): the tokens of the first steps, and then -1
    drawn: BackendArray | None  # (B,): in sampling, where W is 1, the next token
    limits: BackendArray  # (B,): the most steps to take
    steps: BackendArray  # (B,): how many were taken
    places: BackendArray  # (B,): W less the hypotheses that have ended, or 0 once the search is over
    totals: BackendArray  # (B, W): log-probabilities, and -inf in places without a hypothesis that goes on
    tokens: BackendArray  # (B, W): the latest
    parents: BackendArray  # (B, W): which of all B * W hypotheses of the step before each extends
    # (steps, B, W), for tracing hypotheses back. A parent is a place in the example's own beam.
    all_totals: BackendArray
    all_tokens: BackendArray
    all_parents: BackendArray
