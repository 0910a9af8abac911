"""A classifier's loss, probabilities and answers, outside any graph of blocks."""

from __future__ import annotations

from pyquagga import _dtypes
from pyquagga.backends._arguments import RowField
from pyquagga.matrix import Matrix
from pyquagga.matrix._view import Operand, matrix_of


def softmax_cross_entropy(
    x: Operand, labels: Operand, bias: Operand | None = None
) -> tuple[Matrix, Matrix, Matrix]:
    """For logits ``x + bias`` (N, K): each row's loss (N,), the softmax, and each row's argmax (N,).

    The labels are integers (N,) or (N, 1), and the argmax has their dtype. The bias is (K,) or (1, K).
    """
    logits, classes = matrix_of(x), matrix_of(labels)
    logits._require("x", *_dtypes.FLOATS)
    classes._require("labels", *_dtypes.INTEGERS)
    if logits.ndim != 2 or not logits.shape[1]:
        raise ValueError(f"x must have shape (N, K), with at least one class, not {logits.shape}")
    N, K = logits.shape
    if classes.shape not in ((N,), (N, 1)):
        raise ValueError(f"x of shape {logits.shape} needs labels of shape {(N,)}, not {classes.shape}")
    context = logits._context_for(None, classes)
    if bias is not None:
        shifts = matrix_of(bias)
        shifts._require("bias", logits.dtype)
        if shifts.shape not in ((K,), (1, K)):
            raise ValueError(f"x of shape {logits.shape} needs a bias of shape {(K,)}, not {shifts.shape}")
        logits = logits + shifts

    rows, best = logits._new((N, len(RowField))), classes._new((N,))
    inputs = logits._read(context), classes.reshape(N, 1)._read(context)
    context._launch(logits._backend.softmax_ce_forward, rows._write(context), *inputs, None)
    logits._maximum(context, 1, best)
    probabilities = logits._new((N, K)) if bias is None else logits
    logits.softmax(context, probabilities)
    return rows._selected(1, RowField.LOSS).copy(), probabilities, best
