"""The GPU's context: a CUDA stream."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, SupportsIndex, cast

from pyquagga import cublas, cudart
from pyquagga._base import tracing
from pyquagga.context import _callbacks
from pyquagga.context._context import Context, current_contexts
from pyquagga.cuda import _devices
from pyquagga.cuda._stream import Stream

# Programs make a Context for every block, or even every call, and each stream that multiplies
# holds a cuBLAS workspace. A GPU has 32 work queues at most, so more streams would gain nothing.
_STREAMS_PER_DEVICE = 32


class GpuContext(Context):
    """A CUDA stream on the device `device_id`, or on the current one if that is None."""

    _processor_type = "gpu"
    _stream: Stream

    @property
    def cuda_stream(self) -> cudart.ct_cuda_stream:
        """The stream's handle, for raw CUDA calls."""
        tracing.forbid_replay()
        return self._stream.handle

    @property
    def cublas_handle(self) -> cublas.ct_cublas_handle:
        """A cuBLAS handle that queues its work on `cuda_stream`."""
        tracing.forbid_replay()
        return self._stream.user_blas

    def activate(self) -> None:
        """Make this context's GPU the current one."""
        cudart.cuda_set_device(self._stream.gpu)

    def synchronize(self) -> None:
        tracing.forbid_replay()
        self._stream.synchronize()
        _callbacks.run_through(self._stream)

    def add_callback(self, callback: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        tracing.forbid_replay()
        _callbacks.add(self._stream, partial(callback, *args, **kwargs))

    @classmethod
    def _resolve_device(cls, device_id: SupportsIndex | None) -> int:
        problem = _devices.problem()
        if problem is not None:
            raise RuntimeError(f"the GPU cannot be used: {problem}")
        if device_id is None:
            return _devices.current()
        resolved = operator.index(device_id)
        _devices.gpu_of(resolved)  # Refuses an id that names no device.
        return resolved

    def _open_stream(self, *, shared: bool) -> Stream:
        gpu = _devices.gpu_of(self.device_id)
        if not shared:
            return Stream(gpu)
        if not _devices.may_overlap_gemms(gpu):
            return cast(Stream, self._default(self.device_id)._stream)
        pool: deque[Stream] = current_contexts().shared_streams[self.device_id]
        pool.append(Stream(gpu) if len(pool) < _STREAMS_PER_DEVICE else pool.popleft())
        return pool[-1]
