"""The forms in which PyTorch's recurrent modules take and give sequences, and a stack of layers over them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from pyquagga.torch._device import cast

# From a layer's number, its input and its initial states: its output and its final states. A state is
# (directions, B, width).
RunLayer = Callable[[int, Tensor, Sequence[Tensor]], tuple[Tensor, list[Tensor]]]

_last_packings: weakref.WeakKeyDictionary[Any, tuple[object, Tensor]] = weakref.WeakKeyDictionary()
_captured: weakref.WeakKeyDictionary[Any, list[Tensor]] = weakref.WeakKeyDictionary()


class Sequences:
    """A module's input as `x` of shape (T, B, D), with a (T, B, 1) `mask` if it was packed."""

    def __init__(self, module: Any, given: Tensor | PackedSequence, reset: Any, real: torch.dtype) -> None:
        self._module, self._given, self._places = module, given, None
        self.mask: Tensor | None = None
        self.is_batched = isinstance(given, PackedSequence) or given.dim() == 3
        if isinstance(given, PackedSequence):
            self._places = _places_of(module, given)
            self.mask = self._time_major(given.data.new_ones((len(given.data), 1), dtype=real))
        self.x = self._time_major(data_of(given))
        self.gaps = None  # Entry t is 1 if a segment ends between the steps t - 1 and t.
        if reset is not None:
            self.gaps = self.x.new_zeros((len(self.x) + 1, self.x.shape[1], 1), dtype=real)
            self.gaps[1:-1] = self._flags(reset)[1:]

    def resets(self, *, later: bool) -> Tensor | None:
        """Whether there is a reset between each step and the one before it, or else the `later` one."""
        return None if self.gaps is None else self.gaps[1:] if later else self.gaps[:-1]

    def run(
        self, initial: Sequence[Tensor], run_layer: RunLayer, dtype: torch.dtype
    ) -> tuple[Any, list[Tensor]]:
        """The output in the form of the input, and the final states in that of `initial`."""
        module, given, x, finals = self._module, self._given, self.x, list[list[Tensor]]()
        initial = [each if self.is_batched else each[:, None] for each in initial]
        if isinstance(given, PackedSequence) and given.sorted_indices is not None:
            initial = [each.index_select(1, given.sorted_indices) for each in initial]
        by_layer = [each.chunk(module.num_layers) if module.num_layers > 1 else [each] for each in initial]
        for layer, own in enumerate(zip(*by_layer, strict=True)):
            if layer and module.dropout:
                x = torch.nn.functional.dropout(x, module.dropout, module.training)
            x, final = run_layer(layer, x, own)
            finals.append(final)
        states = [cast(joined(each, 0), dtype) for each in zip(*finals, strict=True)]
        if isinstance(given, PackedSequence):
            if given.unsorted_indices is not None:
                states = [each.index_select(1, given.unsorted_indices) for each in states]
            return PackedSequence(x.flatten(0, 1).index_select(0, self._places).to(dtype), *given[1:]), states
        if not self.is_batched:
            return x[:, 0].to(dtype), [each[:, 0] for each in states]
        return cast(x.transpose(0, 1) if module.batch_first else x, dtype), states

    def _time_major(self, values: Tensor) -> Tensor:
        if self._places is not None:
            steps, rows = sizes_of(self._module, self._given)
            padded = values.new_zeros((steps * rows, values.shape[-1]))
            return padded.index_copy(0, self._places, values).view(steps, rows, -1)
        if not self.is_batched:
            return values[:, None]
        return values.transpose(0, 1) if self._module.batch_first else values

    def _flags(self, reset: Any) -> Tensor:
        """As booleans of (T, B, 1)."""
        given, is_packed = self._given, isinstance(self._given, PackedSequence)
        if not isinstance(reset, PackedSequence if is_packed else Tensor):
            raise TypeError(f"reset must be a {'PackedSequence' if is_packed else 'tensor'}, as the input is")
        if is_packed and not torch.equal(reset.batch_sizes, given.batch_sizes):
            raise RuntimeError("reset must be packed with the input's lengths")
        flags, data = data_of(reset), data_of(given)
        if flags.shape not in (data.shape[:-1], (*data.shape[:-1], 1)) or flags.device != data.device:
            raise RuntimeError(
                f"reset must have the size {tuple(data.shape[:-1])} on {data.device}, "
                f"not {tuple(flags.shape)} on {flags.device}"
            )
        flags = self._time_major(cast(flags, torch.bool).reshape(*data.shape[:-1], 1))
        if is_packed and reset.sorted_indices is not given.sorted_indices:  # Ties may be sorted either way.
            for order in (reset.unsorted_indices, given.sorted_indices):
                flags = flags if order is None else flags.index_select(1, order)
            flags = flags & (self.mask != 0)
        return flags


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    return torch.cat(parts, axis) if len(parts) > 1 else parts[0]


def data_of(given: Tensor | PackedSequence) -> Tensor:
    return given.data if isinstance(given, PackedSequence) else given


def sizes_of(module: Any, given: Tensor | PackedSequence) -> tuple[int, int]:
    """The steps and the rows."""
    if isinstance(given, PackedSequence):
        return len(given.batch_sizes), int(given.batch_sizes[0])
    if given.dim() == 2:
        return len(given), 1
    return (given.shape[1], given.shape[0]) if module.batch_first else (given.shape[0], given.shape[1])


def result_dtype(data: Tensor, weights: Tensor) -> torch.dtype:
    """Autocast leaves float64 alone."""
    is_autocast = torch.is_autocast_enabled(data.device.type) and weights.dtype != torch.float64
    return torch.get_autocast_dtype(data.device.type) if is_autocast else weights.dtype


def real_dtype(weights: Tensor) -> torch.dtype:
    return torch.float64 if weights.dtype == torch.float64 else torch.float32


@torch.compiler.disable
def _places_of(module: Any, packed: PackedSequence) -> Tensor:
    """Each packed row's place among T * B. The last ones are kept, since a graph cannot upload them."""
    sizes, device = packed.batch_sizes, packed.data.device
    on_gpu = device.type == "cuda"
    key, last = (sizes.tolist(), device, torch.is_inference_mode_enabled()), _last_packings.get(module)
    if last is None or last[0] != key:
        if on_gpu and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("before a CUDA graph is captured, run the module once on these packed lengths")
        places = (torch.arange(int(sizes[0])) < sizes[:, None]).flatten().nonzero()[:, 0]
        last = _last_packings[module] = (
            key,
            places.pin_memory().to(device, non_blocking=True) if on_gpu else places,
        )
    if on_gpu and torch.cuda.is_current_stream_capturing():
        _captured.setdefault(module, []).append(last[1])
    return last[1]
