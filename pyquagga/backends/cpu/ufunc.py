"""numpy's elementwise functions, for array expressions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyquagga._base import dtypes
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def ufunc(
    stream: HostStream, name: str, dtype: str, out: HostArray, inputs: Sequence[HostArray | np.generic]
) -> None:
    """``out = name(*inputs)``, computed in `dtype`. At most one input is a number, and it has that dtype.

    The name is numpy's, or 'copy'. Inputs and result are converted as by ``astype``.
    """
    operands = [x.astype(dtypes.NUMPY[dtype], copy=False) for x in inputs]
    if name in ("floor", "ceil") and dtype not in dtypes.FLOATS:
        name = "copy"  # Before 2.1, numpy would go through floats.
    if name == "copy":
        np.copyto(out, operands[0], casting="unsafe")
    else:
        getattr(np, name)(*operands, out=out, casting="unsafe")
