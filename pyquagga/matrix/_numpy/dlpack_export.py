"""Showing a Matrix to other libraries: numpy.asarray, DLPack and the CUDA array interface."""

from __future__ import annotations

import operator
from typing import Any, cast

from numpy.typing import NDArray

from pyquagga import cudart
from pyquagga._base import dtypes
from pyquagga._base.layout import Layout
from pyquagga._native import dlpack
from pyquagga._native.dlpack import SharedArray
from pyquagga.context import GpuContext
from pyquagga.cuda import _devices
from pyquagga.cuda._events import follow
from pyquagga.matrix._numpy.axes import Axes

_HOST = (dlpack.CPU, 0)
_NO_WAIT, _LEGACY_STREAM = -1, 1  # as DLPack names streams


class DlpackExport(Axes):
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Host memory is shared, unless a copy is asked for. Device memory is fetched."""
        converts = dtype is not None and dtype != dtypes.NUMPY[self.dtype]
        if self.__dlpack_device__() == _HOST and not (copy or converts):
            shared: NDArray[Any] = self._expose()
            return shared
        if copy is False:
            raise ValueError(f"{self!r} cannot become such a numpy array without a copy")
        host = self.to_host()
        return host if dtype is None else host.astype(dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A capsule on this memory, ready for work queued on `stream`. Negative strides are copied away."""
        device = self.__dlpack_device__()
        wanted = device if dl_device is None else tuple(dl_device)
        if wanted not in (device, _HOST):
            raise BufferError(f"{self!r} cannot be exported to the DLPack device {wanted}")
        if stream is not None and operator.index(stream) != _NO_WAIT and (wanted == _HOST or stream < 0):
            raise ValueError(f"{stream} is not a stream of the DLPack device {wanted}")
        obstacles = {
            "it is on another device": wanted != device,
            "it has negative strides": self._runs_backwards(),
            "it is read-only": self._storage.read_only and not dlpack.has_flags(max_version),
        }
        obstacle = next((reason for reason, applies in obstacles.items() if applies), None)
        if obstacle is not None and copy is False:
            raise BufferError(f"{self!r} cannot be exported without a copy, since {obstacle}")
        if wanted != device:
            host = self.to_host()
            shared = SharedArray(
                host.ctypes.data, self.dtype, host.shape, Layout.packed(host.shape).strides, False, host
            )
            return dlpack.wrap(shared, _HOST, max_version, is_copy=True)
        is_copy = bool(copy or obstacle)
        return dlpack.wrap((self.copy() if is_copy else self)._export(stream), device, max_version, is_copy)

    def _runs_backwards(self) -> bool:
        """PyTorch has no negative strides, and may end the process on meeting one."""
        return min(self._layout().tidied().strides, default=0) < 0

    def _export(self, stream: int | None) -> SharedArray:
        layout, storage = self._layout().tidied(), self._storage
        self._expose()
        address = storage.memory.address + layout.offset * dtypes.ITEMSIZE[self.dtype]
        return SharedArray(address, self.dtype, layout.shape, layout.strides, storage.read_only, storage)


class DeviceDlpackExport(DlpackExport):
    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, _devices.gpu_of(self.device_id)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """This waits for the work on the matrix, since not every consumer heeds a stream."""
        shown: DlpackExport = self
        if self._runs_backwards():
            # A consumer holds only this matrix, so the copy has to last as long as its storage.
            stand_ins, layout = self._storage.stand_ins, self._layout()
            if layout not in stand_ins:
                stand_ins[layout] = self._new(self.shape)
            shown = stand_ins[layout]
            shown[...] = self
        shared = shown._export(_NO_WAIT)
        self._context_for(None).synchronize()
        return shared._replace(address=shared.address if self.nelems else 0).interface()

    def _export(self, stream: int | None) -> SharedArray:
        shared, context = super()._export(stream), cast(GpuContext, self._context_for(None))
        self._storage.order_write(context)  # The consumer may write, so it follows the readers too.
        self._storage.memory.is_shared = True
        if stream != _NO_WAIT:
            gpu = _devices.gpu_of(self.device_id)
            with cudart.device(gpu):  # The default streams are those of the current GPU.
                follow(cudart.ct_cuda_stream(stream or _LEGACY_STREAM), context.cuda_stream, gpu)
        return shared
