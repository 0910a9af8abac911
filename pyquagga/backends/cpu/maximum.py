"""The highest element along the last axis, and its place."""

from __future__ import annotations

import numpy as np

from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def maximum(
    stream: HostStream, values: HostArray | None, places: HostArray, x: HostArray, mask: HostArray | None
) -> None:
    """Over the elements whose mask is not 0. NaN is highest, and ties go to the earliest.

    `values` and `places` lack the last axis. A row without such an element gives 0 and -1.
    """
    if not x.shape[-1]:
        found = np.full(places.shape, -1)
    elif mask is None:
        found = x.argmax(-1)
    else:
        live = mask != 0
        # The row's lowest stands in for masked elements. Should one win, all the live ones are as low.
        found = np.where(live, x, np.fmin.reduce(x, -1, keepdims=True)).argmax(-1)
        is_live = np.take_along_axis(live, found[..., None], -1)[..., 0]
        found = np.where(is_live, found, np.where(live.any(-1), live.argmax(-1), -1))
    if values is not None:
        highest = np.take_along_axis(x, found[..., None], -1)[..., 0] if x.shape[-1] else 0
        values[...] = np.where(found < 0, 0, highest)
    places[...] = found
