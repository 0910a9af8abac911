"""PyTorch's current stream and its allocator, as the GPU's primitives need them, and their replay there."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from pyquagga import cublas, cudart
from pyquagga._base.layout import round_up
from pyquagga._native.recording import Recording, recorded_calls
from pyquagga.cuda import _devices
from pyquagga.cuda._stream import CUBLAS_WORKSPACE_BYTES
from pyquagga.torch._layouts import layout_of

_SCRATCH_ALIGNMENT = 256
_MAX_RECORDINGS = 1024  # of some 45 KB each
DIRECT_RUNS = 3  # Recording costs what two replays save, so sizes that seldom come are not worth it.


class _Scratch(NamedTuple):
    address: int
    nbytes: int
    tensor: Any


class _Replay(NamedTuple):
    recording: Recording
    scratch_bounds: list[int]  # of the slots, within one allocation


class _Thread(threading.local):
    def __init__(self) -> None:
        self.handles: dict[int, cublas.ct_cublas_handle] = {}
        self.replays: dict[Hashable, _Replay | int] = {}  # or the count of runs; the latest comes last


_thread = _Thread()


class TorchStream:
    """It lasts as long as one operator."""

    def __init__(self, device: torch.device) -> None:
        self.gpu, self._device = device.index, device
        self.target = self.handle = cudart.ct_cuda_stream(torch.cuda.current_stream(device.index).cuda_stream)
        self._slots: dict[str, _Scratch] = {}
        self._scratch: list[_Scratch] = []  # with what the slots have outgrown

    def run(self, primitive: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        with _devices.made_current(self.gpu):
            return primitive(self, *arguments)

    def scratch(self, slot: str, nbytes: int) -> _Scratch:
        if slot not in self._slots or self._slots[slot].nbytes < nbytes:
            tensor = self._new_bytes(nbytes)
            self._slots[slot] = _Scratch(tensor.data_ptr(), nbytes, tensor)
            self._scratch.append(self._slots[slot])
        return self._slots[slot]

    @functools.cached_property
    def blas(self) -> cublas.ct_cublas_handle:
        """PyTorch's own handle may belong to another copy of cuBLAS."""
        if self.gpu not in _thread.handles:
            cublas.create(handle := cublas.ct_cublas_handle())
            _thread.handles[self.gpu] = handle
        handle, workspace = _thread.handles[self.gpu], self.scratch("cublas", CUBLAS_WORKSPACE_BYTES)
        cublas.set_stream(handle, self.target)
        cublas.set_workspace(handle, workspace.address, workspace.nbytes)
        return handle

    def replay(self, launch: Callable[[], None], settings: Hashable, tensors: Sequence[Any]) -> None:
        """Have the effect of `launch`, which must be the first to use this stream, and only runs primitives.

        It may depend on `settings`, and on the layouts of `tensors`, which are all that it touches, or None.
        The first runs for those do what is done only once, the next is recorded, and later ones replay that.
        """
        addresses = [0 if each is None else each.data_ptr() for each in tensors]
        layouts = [None if each is None else (each.shape, each.stride(), each.dtype) for each in tensors]
        aliases = map(addresses.index, addresses)  # A recording cannot tell tensors at one address apart.
        key, replays = (settings, self.gpu, self.handle.value, *layouts, *aliases), _thread.replays
        known = replays.pop(key, 0)
        if isinstance(known, _Replay):
            *offsets, nbytes = known.scratch_bounds
            scratch = self._new_bytes(nbytes)
            with _devices.made_current(self.gpu):
                known.recording(addresses + [scratch.data_ptr() + offset for offset in offsets])
        elif known == DIRECT_RUNS:
            known = self._record(launch, tensors) or known + 1
        else:
            launch()
            known += 1
        replays[key] = known
        if len(replays) > _MAX_RECORDINGS:
            del replays[next(iter(replays))]

    def _record(self, launch: Callable[[], None], tensors: Sequence[Any]) -> _Replay | None:
        """None if tensors overlap, since an address then does not tell whose it is."""
        with recorded_calls() as calls:
            launch()
        regions = [*map(_region, tensors), *(_region(each.tensor) for each in self._scratch)]
        in_order = sorted(filter(None, regions), key=lambda region: (region.start, region.stop))
        if any(a.start < b.start < a.stop for a, b in itertools.pairwise(in_order)):
            return None
        sizes = (round_up(each.nbytes, _SCRATCH_ALIGNMENT) for each in self._scratch)
        return _Replay(Recording(calls, regions), list(itertools.accumulate(sizes, initial=0)))

    def _new_bytes(self, nbytes: int) -> Any:
        return torch.empty(nbytes, dtype=torch.uint8, device=self._device)


def _region(tensor: Any) -> range:
    if tensor is None:
        return range(0)
    nbytes = len(layout_of(tensor).span()) * tensor.element_size()
    return range(tensor.data_ptr(), tensor.data_ptr() + nbytes)
