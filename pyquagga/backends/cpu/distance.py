"""Euclidean distances and their gradients, as sums over the differences themselves."""

from __future__ import annotations

import numpy as np

from pyquagga.backends.cpu.elementwise import blend, weigh
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream

_TERMS_AT_ONCE = 1 << 20  # which bounds the memory


def distance(
    stream: HostStream,
    quantity: str,
    out: HostArray,
    x: HostArray,
    y: HostArray,
    scale: HostArray | None,
    weights: HostArray | None,
    beta: float,
) -> None:
    """Sum over the axes where `out` has length 1, and add ``beta * out``.

    The others are broadcast to (..., D, N): x from (..., D, 1), y and the scale s from (D, N), and the
    gradients' weights w, of which a zero selects, from (..., 1, N). With d = x - y::

        value:  sqrt(Σ (s d)²), over D        by_y:      -Σ w s² d, over the leading axes
        by_x:   Σ w s² d, over N              by_scale:  Σ w s d², likewise
    """
    total, axes = np.zeros(out.shape, out.dtype), tuple(i for i, n in enumerate(out.shape) if n == 1)
    cut = int(np.argmax(x.shape))
    chunk = max(_TERMS_AT_ONCE * x.shape[cut] // max(x.size, 1), 1)
    for first in range(0, x.shape[cut], chunk):
        piece = (*[slice(None)] * cut, slice(first, first + chunk))
        gaps, s = x[piece] - y[piece], 1 if scale is None else scale[piece]
        terms = gaps if scale is None else s * gaps
        if quantity == "value":
            terms = terms * terms
        elif quantity == "by_scale":
            terms = terms * gaps
        else:
            terms = terms * s
        terms = terms if weights is None else weigh(weights[piece], terms)
        total[... if cut in axes else piece] += terms.sum(axes, keepdims=True)
    blend(out, np.sqrt(total) if quantity == "value" else total, -1.0 if quantity == "by_y" else 1.0, beta)
