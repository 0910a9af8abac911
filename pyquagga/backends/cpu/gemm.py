"""Matrix products."""

from __future__ import annotations

import numpy as np

from pyquagga.backends.cpu.elementwise import blend
from pyquagga.backends.cpu.memory import HostArray, temporary
from pyquagga.context._cpu import HostStream


def operand_format(device_id: int, dtype: str, precision: str) -> tuple[str, int]:
    """The dtype that `gemm` wants its factors in, and the multiple of elements to start rows at."""
    return dtype, 1


def gemm(
    stream: HostStream,
    out: HostArray,
    a: HostArray,
    b: HostArray,
    operations: str,
    alpha: float,
    beta: float,
    precision: str,
) -> None:
    """``out = alpha * op(a) @ op(b) + beta * out``, for 2-D arrays with contiguous rows, none empty.

    With one more axis in front of all three, it is a batch of such products.
    """
    a, b = (
        x.swapaxes(-1, -2) if operation == "T" else x for x, operation in zip((a, b), operations, strict=True)
    )
    if alpha == 1 and beta == 0:
        np.matmul(a, b, out=out)
    else:
        blend(out, np.matmul(a, b, out=temporary(stream, "gemm", out.shape, out.dtype)), alpha, beta)
