"""A classifier's loss, probabilities and answers, outside any graph of blocks."""

from __future__ import annotations

from pyquagga._base import dtypes
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.derivation import array_function
from pyquagga.matrix._core.view import Operand, matrix_of


@array_function
def softmax_cross_entropy(
    x: Operand, labels: Operand, bias: Operand | None = None
) -> tuple[Matrix, Matrix, Matrix]:
    """For logits ``x + bias`` (N, K): each row's loss (N,), the softmax, and each row's argmax (N,).

    The labels are integers (N,) or (N, 1), and the argmax has their dtype. The bias is (K,) or (1, K).
    """
    logits, classes = matrix_of(x), matrix_of(labels)
    logits._require("x", *dtypes.FLOATS)
    classes._require("labels", *dtypes.INTEGERS)
    if logits.ndim != 2 or not logits.shape[1]:
        raise ValueError(f"x must have shape (N, K), with at least one class, not {logits.shape}")
    N, K = logits.shape
    if classes.shape not in ((N,), (N, 1)):
        raise ValueError(f"x of shape {logits.shape} needs labels of shape {(N,)}, not {classes.shape}")
    context = logits._context_for(None, classes)
    spread = None
    if bias is not None:
        shifts = matrix_of(bias)
        shifts._require("bias", logits.dtype)
        if shifts.shape not in ((K,), (1, K)):
            raise ValueError(f"x of shape {logits.shape} needs a bias of shape {(K,)}, not {shifts.shape}")
        spread = shifts._read(logits._context_for(context, shifts), logits._spread(shifts))

    losses, probabilities, best = logits._new((N,)), logits._new((N, K)), classes._new((N,))
    results = (each._write(context) for each in (losses[:, None], probabilities, best[:, None]))
    inputs = logits._read(context), spread, classes.reshape(N, 1)._read(context)
    context._launch(logits._backend.classify, *results, *inputs)
    return losses, probabilities, best
