"""The workloads as PyTorch modules, loaded with the weights that pyquagga starts from."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from benchmarks.workloads import Convnet, Mlp, OwnCell, Problem, Recurrent

_Weights = dict[str, Any]


def build(problem: Problem, device: str, split: bool) -> tuple[Any, Any, Any]:
    """A module that gives a row of scores for each label, its input, and the labels."""
    weights = {name: torch.from_numpy(values).to(device) for name, values in problem.weights.items()}
    with torch.device(device), torch.no_grad():
        model = _BUILDERS[type(problem.workload)](problem.workload, weights, split)
    inputs, labels = torch.from_numpy(problem.inputs), torch.from_numpy(problem.labels)
    if isinstance(problem.workload, Convnet):  # The layout that cuDNN's tensor-core kernels want.
        model = model.to(memory_format=torch.channels_last)
        return model, inputs.to(device, memory_format=torch.channels_last), labels.long().flatten().to(device)
    if not isinstance(problem.workload, Mlp):  # Time first, which spares a transposition.
        inputs, labels = inputs.T.long(), labels.T
    return model, inputs.contiguous().to(device), labels.long().flatten().to(device)


def _recurrent(spec: Recurrent, weights: _Weights, split: bool) -> Any:
    if split:
        layers = [
            _Directions([_cells(spec, weights, [layer], (direction,)) for direction in spec.directions])
            for layer in range(spec.layers)
        ]
    else:
        layers = [_Directions([_cells(spec, weights, list(range(spec.layers)), spec.directions)])]
    return nn.Sequential(_embedding(weights), *layers, nn.Flatten(0, 1), _linear(weights, "output"))


class _Directions(nn.Module):  # type: ignore[misc]
    """The output of one recurrent module, joined by that of a second which reads backwards, if given."""

    def __init__(self, cells: list[Any]) -> None:
        super().__init__()
        self.cells = nn.ModuleList(cells)

    def forward(self, x: Any) -> Any:
        h, _ = self.cells[0](x)
        if len(self.cells) == 1:
            return h
        reverse, _ = self.cells[1](x.flip(0))
        return torch.cat([h, reverse.flip(0)], dim=2)


def _cells(spec: Recurrent, weights: _Weights, layers: list[int], directions: tuple[str, ...]) -> Any:
    """One nn.LSTM or nn.GRU for these layers and directions."""
    kind = nn.LSTM if spec.cell == "lstm" else nn.GRU
    module = kind(spec.width(layers[0]), spec.hidden, len(layers), bidirectional=len(directions) == 2)
    # `all_weights` holds views of cuDNN's single buffer, so copying into them keeps it whole.
    for (layer, direction), targets in zip(
        itertools.product(layers, directions), module.all_weights, strict=True
    ):
        name = f"{direction}{layer}"
        W, R, b = (weights[f"{name}.{part}"] for part in "WRb")
        recurrent_bias = weights.get(f"{name}.recurrent_bias", torch.zeros_like(b))
        for target, source in zip(targets, (W.T, R.T, b[0], recurrent_bias[0]), strict=True):
            if spec.cell == "lstm":
                z, i, f, o = source.chunk(4)
                source = torch.cat([i, f, z, o])
            target.copy_(source)
    return module


class Unrolled(nn.Module):  # type: ignore[misc]
    """An embedding, a Python loop that calls `cell`, and a dense layer."""

    def __init__(self, spec: OwnCell, weights: _Weights, split: bool) -> None:
        super().__init__()
        self.cell, self.hidden = _gated_step, spec.hidden
        self.embedding, self.output = _embedding(weights), _linear(weights, "output")
        self.gates = nn.ModuleList([_linear(weights, "forget"), _linear(weights, "new")])

    def forward(self, inputs: Any) -> Any:
        xs, parameters = self.embedding(inputs), list(self.gates.parameters())
        if torch.is_autocast_enabled(xs.device.type):  # Or a graph would cast the weights at every step.
            dtype = torch.get_autocast_dtype(xs.device.type)
            xs, *parameters = (each.to(dtype) for each in (xs, *parameters))
        hs = [xs.new_zeros(xs.shape[1], self.hidden)]
        for x in xs.unbind():
            hs.append(self.cell(x, hs[-1], *parameters))
        return self.output(torch.cat(hs[1:]))


def _gated_step(x: Any, h: Any, Wf: Any, bf: Any, Wn: Any, bn: Any) -> Any:
    f = nn.functional.linear(torch.cat([x, h], dim=1), Wf, bf).sigmoid()
    new = nn.functional.linear(torch.cat([x, f * h], dim=1), Wn, bn).tanh()
    return h + f * (new - h)


def _mlp(spec: Mlp, weights: _Weights, split: bool) -> Any:
    modules = []
    for layer, probability in enumerate(spec.dropouts):
        modules += [nn.Dropout(probability), _linear(weights, f"dense{layer}"), nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def _convnet(spec: Convnet, weights: _Weights, split: bool) -> Any:
    modules = []
    for stage, (inputs, outputs) in enumerate(itertools.pairwise(spec.planes)):
        convolution, norm = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)
        convolution.weight.copy_(weights[f"convolution{stage}.W"])
        norm.weight.copy_(weights[f"norm{stage}.W"])
        norm.bias.copy_(weights[f"norm{stage}.b"])
        modules += [convolution, norm, nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*modules, nn.Flatten(), _linear(weights, "output"))


def _embedding(weights: _Weights) -> Any:
    module = nn.Embedding(*weights["embedding"].shape)
    module.weight.copy_(weights["embedding"])
    return module


def _linear(weights: _Weights, name: str) -> Any:
    W, b = weights[f"{name}.W"], weights[f"{name}.b"]
    module = nn.Linear(*W.shape)
    module.weight.copy_(W.T)
    module.bias.copy_(b[0])
    return module


_BUILDERS: dict[type, Callable[..., Any]] = {
    Recurrent: _recurrent,
    OwnCell: Unrolled,
    Mlp: _mlp,
    Convnet: _convnet,
}
