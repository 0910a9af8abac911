"""Uploading the arrays of a batch, step after step, with little work on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import dtypes, tracing
from pyquagga.backends.gpu.memory import as_c
from pyquagga.context import Context, GpuContext
from pyquagga.cuda._staging import LARGEST_SLOT
from pyquagga.cuda._uploads import JointUpload
from pyquagga.matrix._core.derivation import forget_accesses
from pyquagga.matrix._matrix import Matrix

_MAX_PREPARED = 256  # as many as a graph segment has recordings


class Uploader:
    """Like `assign_npa` on each of `matrices`, which lie on one device and are not gradients.

    Their addresses and strides must not change, since an upload is prepared once for each set of shapes.
    """

    def __init__(self, matrices: Sequence[Matrix]) -> None:
        self._matrices = matrices
        self._prepared: dict[tuple[tuple[int, ...], ...], Callable[..., None]] = {}

    def __call__(self, context: Context, arrays: Sequence[NDArray[Any]]) -> None:
        """`context` is on their device. The arrays are converted to their dtypes."""
        tracing.forbid_replay()
        shapes = tuple([array.shape for array in arrays])
        for matrix, shape in zip(self._matrices, shapes, strict=True):
            matrix._resize(shape)
            matrix._storage.will_write(context)
        upload = self._prepared.get(shapes)
        if upload is None:
            if len(self._prepared) == _MAX_PREPARED:
                self._prepared.clear()
            upload = self._prepared[shapes] = self._prepare(context, shapes)
        context._stream.run(upload, (arrays,))
        forget_accesses()

    def _prepare(self, context: Context, shapes: Sequence[tuple[int, ...]]) -> Callable[..., None]:
        for matrix, shape in zip(self._matrices, shapes, strict=True):
            matrix._require_shape("an input that shares its sizes with a later one", shape)
        targets = [matrix._array() for matrix in self._matrices]
        kinds = [dtypes.NUMPY[matrix.dtype] for matrix in self._matrices]
        if isinstance(context, GpuContext):
            joint = JointUpload([as_c(target) for target in targets], kinds)
            if joint.nbytes <= LARGEST_SLOT:
                return joint
        return functools.partial(_upload_each, self._matrices[0]._backend.upload, targets, kinds)


def _upload_each(
    upload: Callable[..., None],
    targets: Sequence[Any],
    kinds: Sequence[np.dtype[Any]],
    stream: Any,
    arrays: Sequence[NDArray[Any]],
) -> None:
    for target, kind, array in zip(targets, kinds, arrays, strict=True):
        upload(stream, target, np.asarray(array, kind))
