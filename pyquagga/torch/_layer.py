"""A user's cell as a PyTorch module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from pyquagga._compiler.graph import Buffer, Extent
from pyquagga.backends._arguments import Path
from pyquagga.cuda import _devices
from pyquagga.network._core.builder import require_count
from pyquagga.network._core.store import initial_values
from pyquagga.network._fields.cell import Cell, SizedCell
from pyquagga.torch import _cells
from pyquagga.torch._device import Device, precision_for
from pyquagga.torch._sequences import Sequences, data_of, joined, real_dtype, result_dtype, sizes_of

_gpu_problem = torch.compiler.disable(_devices.problem)


class Layer(nn.Module):  # type: ignore[misc]
    """Layers of a pyquagga Cell, called as torch.nn.LSTM is.

    A Parameter `W` of the cell is ``W_l0``, ``W_l0_reverse`` and so on here, with the cell's own shape.

    Args:
        cell_class: A subclass of Cell.
        input_size: The width of the input.
        hidden_size: ``Cell.width``.
        num_layers: How many layers are stacked.
        batch_first: Whether the input and the output are (B, T, width) and not (T, B, width).
        dropout: In training, the probability of zeroing an output of each layer but the last.
        bidirectional: Whether each layer also runs backward. It then gives both side by side.
        device: That of the parameters.
        dtype: Likewise.
        options: A value for each of the cell's Options.
    """

    def __init__(
        self,
        cell_class: type[Cell],
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if not (isinstance(cell_class, type) and issubclass(cell_class, Cell)):
            raise TypeError(
                f"Layer takes a subclass of Cell, not {cell_class!r}; LSTM, GRU and RNN are beside it"
            )
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be a number from 0 to below 1, not {dropout!r}")
        self.cell_class: Any = cell_class
        self.input_size, self.hidden_size = input_size, hidden_size
        self.num_layers, self.batch_first = require_count("num_layers", num_layers), batch_first
        self.dropout, self.bidirectional = dropout, bool(bidirectional)
        self._options, self._path = tuple(sorted(options.items())), None
        self._states = list(SizedCell(cell_class, options, input_size, hidden_size).states.values())
        self._inputs = [input_size, *[(1 + self.bidirectional) * self._states[0].width] * (num_layers - 1)]
        self._names: list[list[str]] = []  # of the parameters, by layer and direction
        for layer, inputs in enumerate(self._inputs):
            sized = SizedCell(cell_class, options, inputs, hidden_size)
            if list(sized.states.values()) != self._states:
                raise ValueError(f"the states of {cell_class.__name__} must be alike in all layers")
            self._program(layer, has_dropout=True, trains=False, masked=False, resets=False)  # for its errors
            for suffix in ("", "_reverse")[: 1 + self.bidirectional]:
                self._names.append([f"{name}_l{layer}{suffix}" for name in sized.shapes])
                for (name, shape), own in zip(sized.shapes.items(), self._names[-1], strict=True):
                    values = torch.empty(shape, device=device, dtype=dtype)
                    self.register_parameter(own, nn.Parameter(values, not sized.is_frozen(name)))
        self.reset_parameters()

    @property
    def path(self) -> Path | None:
        """How the first layer's forward pass ran in the last call, as a `name` and a `reason`."""
        return None if self._path is None else Path(*self._path)

    def reset_parameters(self) -> None:
        """Draw them as the cell says, under PyTorch's seed."""
        seed = int(torch.randint(1 << 62, (), device="cpu"))
        for number, names in enumerate(self._names):
            inputs = self._inputs[number // (1 + self.bidirectional)]
            sized = SizedCell(self.cell_class, dict(self._options), inputs, self.hidden_size)
            for (name, shape), own in zip(sized.shapes.items(), names, strict=True):
                values = np.array(initial_values(seed, own, shape, sized.init_of(name), "float64"))
                getattr(self, own).detach().copy_(torch.from_numpy(values))

    def forward(self, input: Any, hx: Any = None, *, reset: Any = None) -> tuple[Any, Any]:
        """Returns the first state at each step of `input`, and the final states in the form of `hx`.

        Args:
            input: (T, B, input_size), or (T, input_size) for one row, or a PackedSequence.
            hx: The initial states, each (layers * directions, B, width): a tuple, or the only one alone.
                By default their `init`.
            reset: Flags in the input's form, without its last axis. Before each step where they are not 0, a
                row returns to its initial states. No state crosses that point backward either.
        """
        weights = [[getattr(self, name) for name in names] for names in self._names]
        data = data_of(input)
        first = weights[0][0] if weights[0] else data
        self._check_input(input, first)
        real, precision = real_dtype(first), precision_for(data.device.type, first.dtype)
        sequences = Sequences(self, input, reset, real)
        initial = self._initial(hx, sequences, first)

        def run_direction(
            layer: int, reverse: bool, x: Tensor, states: list[Tensor]
        ) -> tuple[Tensor, list[Tensor]]:
            flags = [each for each in (sequences.resets(later=reverse), sequences.mask) if each is not None]
            own = [each.to(real) for each in (x, *weights[(1 + self.bidirectional) * layer + reverse])]
            trains = torch.is_grad_enabled() and any(each.requires_grad for each in (*own, *states))
            kind = {"masked": sequences.mask is not None, "resets": reset is not None}
            number = self._program(layer, has_dropout=self.training, trains=trains, **kind)
            noises = [_noise(own[0], *each) for each in _cells.PROGRAMS[number].plan.trace.noises.items()]
            restarts = [] if reset is None else states
            histories = _cells.run_cell(
                _cells.settings_for(number, precision, reverse=reverse),
                [*own, *restarts, *states, *noises, *flags],
            )
            if not (layer or reverse):
                self._path = _path_for(number, x.device, real, precision, *x.shape[:2])
            output = histories[0][:-1] if reverse else histories[0][1:]
            return output, [each[0 if reverse else -1] for each in histories[: len(states)]]

        def run_layer(layer: int, x: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
            passes = [
                run_direction(layer, bool(direction), x, [each[direction] for each in states])
                for direction in range(1 + self.bidirectional)
            ]
            outputs, finals = zip(*passes, strict=True)
            return joined(outputs, -1), [torch.stack(each) for each in zip(*finals, strict=True)]

        output, final = sequences.run(
            [each.to(real) for each in initial], run_layer, result_dtype(data, first)
        )
        return output, tuple(final) if len(final) > 1 else final[0]

    def extra_repr(self) -> str:
        """What PyTorch prints of it."""
        defaults = {"num_layers": 1, "batch_first": False, "dropout": 0, "bidirectional": False}
        given = [
            (name, getattr(self, name)) for name, value in defaults.items() if getattr(self, name) != value
        ]
        settings = [f"{name}={value!r}" for name, value in (*given, *self._options)]
        return ", ".join([self.cell_class.__name__, str(self.input_size), str(self.hidden_size), *settings])

    @torch.compiler.disable
    def _program(self, layer: int, **kind: bool) -> int:
        return _cells.number_of(self.cell_class, self._options, self._inputs[layer], self.hidden_size, **kind)

    def _check_input(self, given: Any, first: Tensor) -> None:
        data = data_of(given)
        if not isinstance(data, Tensor) or data.dim() not in (
            (2,) if isinstance(given, PackedSequence) else (2, 3)
        ):
            found = f"{data.dim()}D" if isinstance(data, Tensor) else type(data).__name__
            raise ValueError(
                f"Layer: the input must be a tensor of 2D or 3D, or a PackedSequence, not {found}"
            )
        if data.shape[-1] != self.input_size:
            raise RuntimeError(
                f"the input's last size must be input_size, {self.input_size}, not {data.shape[-1]}"
            )
        if not all(sizes_of(self, given)):
            raise RuntimeError(
                f"the input needs at least one step and one row, but has the size {tuple(data.shape)}"
            )
        if data.device.type not in ("cpu", "cuda"):
            raise RuntimeError(f"Layer has no kernels for {data.device.type}")
        _check_like("the input", data, first)
        if data.is_cuda and (problem := _gpu_problem()) is not None:
            raise RuntimeError(problem)

    def _initial(self, hx: Any, sequences: Sequences, first: Tensor) -> list[Tensor]:
        rows = sequences.x.shape[1:2] if sequences.is_batched else ()
        shapes = [(len(self._names), *rows, state.width) for state in self._states]
        if hx is None:
            return [
                first.new_full(shape, state.init, dtype=real_dtype(first))
                for shape, state in zip(shapes, self._states, strict=True)
            ]
        states = list(hx) if isinstance(hx, (tuple, list)) else [hx]
        if [tuple(getattr(each, "shape", ())) for each in states] != shapes:
            found = [tuple(getattr(each, "shape", ())) for each in states]
            raise RuntimeError(f"hx must hold tensors of the sizes {shapes}, not {found}")
        for state in states:
            _check_like("hx", state, first)
        return states


def _check_like(name: str, tensor: Tensor, weights: Tensor) -> None:
    if tensor.device != weights.device:
        raise RuntimeError(f"{name} is on {tensor.device}, but the parameters are on {weights.device}")
    is_cast = torch.is_autocast_enabled(tensor.device.type) and torch.float64 not in (
        tensor.dtype,
        weights.dtype,
    )
    if not tensor.is_floating_point() or (tensor.dtype != weights.dtype and not is_cast):
        raise ValueError(f"{name} has the dtype {tensor.dtype}, but the parameters have {weights.dtype}")


def _noise(x: Tensor, buffer: Buffer, probability: float) -> Tensor:
    """PyTorch draws it, so that its seeds, graphs and checkpoints cover it."""
    leading = {Extent.STEPS: x.shape[:2], Extent.BATCH: (1, x.shape[1])}
    shape = buffer.extent if isinstance(buffer.extent, tuple) else leading[buffer.extent]
    return nn.functional.dropout(x.new_ones((*shape, buffer.width)), probability)


@torch.compiler.disable
def _path_for(
    number: int, device: torch.device, real: torch.dtype, precision: str, steps: int, rows: int
) -> Any:
    return tuple(
        _cells.path_of(Device(device, real, precision), _cells.PROGRAMS[number].plan.loops[0], steps, rows)
    )
