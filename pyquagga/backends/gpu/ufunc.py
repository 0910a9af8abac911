"""numpy's elementwise functions, for array expressions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyquagga.backends.gpu.memory import DTYPES, DeviceArray, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream


def ufunc(
    stream: Stream, name: str, dtype: str, out: DeviceArray, inputs: Sequence[DeviceArray | np.generic]
) -> None:
    a, b = (as_c(x if isinstance(x, DeviceArray) else None) for x in (*inputs, None)[:2])
    constant = next((x.tobytes() for x in inputs if isinstance(x, np.generic)), None)
    function = _kernels.Ufunc[f"UFUNC_{name.upper()}"]
    _kernels.call("ufunc", stream.target, function, DTYPES[dtype], as_c(out), a, b, constant)
