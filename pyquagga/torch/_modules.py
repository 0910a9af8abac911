"""Subclasses of torch.nn.LSTM, GRU and RNN."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from pyquagga.backends._arguments import Path
from pyquagga.cuda import _devices
from pyquagga.torch._builtin import CELLS, path_of, recurrence, settings_for
from pyquagga.torch._device import cast, precision_for
from pyquagga.torch._operators import active_transform
from pyquagga.torch._sequences import Sequences, data_of, real_dtype, result_dtype, sizes_of

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_PARENT = "pytorch"


class _Recurrent(nn.RNNBase):  # type: ignore[misc]
    _cell: ClassVar[str]
    _path: tuple[str, str] | None = None

    @property
    def path(self) -> Path | None:
        """How the last call ran, as a `name` and a `reason`. The name 'pytorch' means the parent class."""
        return None if self._path is None else Path(*self._path)

    def forward(self, input: Any, hx: Any = None, *, reset: Any = None) -> tuple[Any, Any]:
        """As the parent class does with `input` and `hx`.

        `reset` has the input's form without its last axis. Before each step where it is not 0, a row returns
        to `hx`. No state crosses that point backward either.
        """
        weights = [[getattr(self, name) for name in names] for names in self._all_weights]
        first, initial = weights[0][0], None if hx is None else hx if self._cell == "lstm" else [hx]
        if not self._is_well_formed(input, initial, first):
            results: tuple[Any, Any] = super().forward(input, hx)  # for its error
            obstacle = "the input is empty, or of a kind that only PyTorch takes"
        else:
            data, (steps, rows) = data_of(input), sizes_of(self, input)
            precision = precision_for(data.device.type, first.dtype)
            path = self._choose(data.device, real_dtype(first), precision, steps, rows, reset is not None)
            if path != self._path:  # A module is slow to set an attribute.
                self._path = path
            if path[0] != _PARENT:
                return self._run(input, initial, reset, weights, precision)
            results, obstacle = super().forward(input, hx), path[1]
        if reset is not None:
            raise RuntimeError(f"reset cannot be given here: {obstacle}")
        self._path = _PARENT, obstacle
        return results

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript gets the parent class, on the same parameters."""
        parent: Any = copy.copy(self)
        parent.__class__ = getattr(nn, self._cell.upper())
        parent.__dict__.pop("_path", None)
        return parent

    def _run(
        self, given: Any, initial: Any, reset: Any, weights: list[list[Tensor]], precision: str
    ) -> tuple[Any, Any]:
        first, data, real = weights[0][0], data_of(given), real_dtype(weights[0][0])
        sequences = Sequences(self, given, reset, real)
        if initial is None:
            rows = sequences.x.shape[1:2] if sequences.is_batched else ()
            initial = [data.new_zeros((len(weights), *rows, self.hidden_size), dtype=real)] * len(
                CELLS[self._cell].states
            )

        def run_layer(layer: int, x: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
            directions = 1 + self.bidirectional
            tensors = [x, sequences.mask, sequences.gaps, *[*states, None][:2]]
            for own in weights[layer * directions : (layer + 1) * directions]:
                tensors += [*own, None, None][:4]
            trains = torch.is_grad_enabled() and any(
                each is not None and each.requires_grad for each in tensors
            )
            output, *others = recurrence(settings_for(self._cell, precision, trains=trains), tensors)
            return output, others[: len(states)]

        output, final = sequences.run(
            [cast(each, real) for each in initial], run_layer, result_dtype(data, first)
        )
        return output, tuple(final) if self._cell == "lstm" else final[0]

    def _is_well_formed(self, given: Any, initial: Any, first: Tensor) -> bool:
        data, is_packed = data_of(given), isinstance(given, PackedSequence)
        if not isinstance(data, Tensor) or data.dim() not in ((2,) if is_packed else (2, 3)):
            return False
        if data.shape[-1] != self.input_size or not data.numel() or data.device.type not in ("cpu", "cuda"):
            return False
        if initial is not None and (
            not isinstance(initial, (tuple, list)) or len(initial) != len(CELLS[self._cell].states)
        ):
            return False
        rows = sizes_of(self, given)[1:] if is_packed or data.dim() == 3 else ()
        widths = self.proj_size or self.hidden_size, self.hidden_size
        for state, width in zip(initial or (), widths, strict=False):
            if not isinstance(state, Tensor) or state.shape != (len(self._all_weights), *rows, width):
                return False
        is_autocast = torch.is_autocast_enabled(data.device.type) and first.dtype != torch.float64
        dtypes = _FLOATS[:3] if is_autocast else [first.dtype]
        return first.dtype in _FLOATS and all(
            each.device == first.device and each.dtype in dtypes for each in (data, *(initial or ()))
        )

    def _choose(self, *call: Any) -> tuple[str, str]:
        if self.proj_size:
            return _PARENT, "there is no kernel for proj_size; Layer runs pyquagga.cells.ProjectedLstm"
        if self.mode == "RNN_RELU":
            return _PARENT, "there is no kernel for relu; Layer runs any cell"
        if not torch.compiler.is_compiling() and (transform := active_transform()) is not None:
            return _PARENT, f"{transform} needs PyTorch's own operators"
        if torch.compiler.is_exporting():
            return _PARENT, "an exported program needs PyTorch's own operators"
        path: tuple[str, str] = _path_for(self._cell, self.hidden_size, *call)
        return path


@torch.compiler.disable
def _path_for(
    cell: str,
    hidden: int,
    device: torch.device,
    real: torch.dtype,
    precision: str,
    steps: int,
    rows: int,
    resets: bool,
) -> tuple[str, str]:
    """Step by step, PyTorch is as fast, but it has no resets."""
    if device.type == "cuda" and (problem := _devices.problem()) is not None:
        return _PARENT, problem
    name, reason = path_of(CELLS[cell], device, real, precision, steps, rows, hidden)
    if name != "per-step" or resets:
        return name, reason
    return _PARENT, reason if device.type == "cuda" else "PyTorch is faster on the CPU"


class LSTM(_Recurrent, nn.LSTM):  # type: ignore[misc]
    """torch.nn.LSTM, with its arguments, parameters and results, on faster kernels."""

    _cell = "lstm"


class GRU(_Recurrent, nn.GRU):  # type: ignore[misc]
    """torch.nn.GRU, with its arguments, parameters and results, on faster kernels."""

    _cell = "gru"


class RNN(_Recurrent, nn.RNN):  # type: ignore[misc]
    """torch.nn.RNN, with its arguments, parameters and results, on faster kernels."""

    _cell = "rnn"


def convert(model: nn.Module) -> nn.Module:
    """Turn each nn.LSTM, GRU and RNN in `model` into this module's, in place, and return `model`.

    They keep their Parameter objects and hooks, so an optimizer goes on working. A subclass is left as it
    is, with a warning.
    """
    ours = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}
    for name, module in model.named_modules():
        if type(module) in ours:
            module.__class__ = ours[type(module)]
        elif isinstance(module, nn.RNNBase) and not isinstance(module, _Recurrent):
            kind = type(module).__name__
            warnings.warn(
                f"{name or 'the model'} is a {kind}, and stays so; derive that from pyquagga.torch's",
                stacklevel=2,
            )
    return model
