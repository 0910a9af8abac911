"""Several small uploads as one, with the kernels' arguments made beforehand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base.layout import Layout, round_up
from pyquagga.cuda import _kernels
from pyquagga.cuda._kernels import Elementwise, Operation, View
from pyquagga.cuda._staging import ALIGNMENT
from pyquagga.cuda._stream import Stream

_BYTE = np.dtype(np.uint8)


class JointUpload:
    """Fills the `targets`, which have those `dtypes`, from one slot of the staging ring.

    It takes one call into the kernel library and one event. `nbytes` must not exceed the largest slot.
    """

    def __init__(self, targets: Sequence[View], dtypes: Sequence[np.dtype[Any]]) -> None:
        self._copies = (Elementwise * len(targets))()
        # For each target: its source within `_copies`, and that one's shape, dtype and offset in the slot.
        self._parts: list[tuple[View, tuple[int, ...], np.dtype[Any], int]] = []
        self.nbytes = 0
        for position, (target, dtype) in enumerate(zip(targets, dtypes, strict=True)):
            shape = tuple(target.shape[: target.rank])
            source = View(None, target.dtype, target.rank, shape, Layout.packed(shape).strides)
            self._copies[position] = Elementwise(Operation.COPY, alpha=1.0, out=target, inputs=(source,))
            self._parts.append((self._copies[position].inputs[0], shape, dtype, self.nbytes))
            self.nbytes += round_up(math.prod(shape) * dtype.itemsize, ALIGNMENT)

    def __call__(self, stream: Stream, arrays: Sequence[NDArray[Any]]) -> None:
        slot = stream.staging.take((self.nbytes,), _BYTE)
        for (source, shape, dtype, offset), array in zip(self._parts, arrays, strict=True):
            np.ndarray(shape, dtype, slot.array, offset)[...] = array
            source.data = slot.address + offset
        _kernels.call("elementwise", stream.target, self._copies, len(self._parts))
        slot.used_until = stream.mark()
