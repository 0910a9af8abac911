"""Recurrent weights to and from the state dicts of torch.nn.LSTM, GRU and RNN, without importing PyTorch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga.backends._arguments import Cell
from pyquagga.network._node import Node

# For each of PyTorch's gates, which of ours it is: its LSTM has i, f, z, o where ours has z, i, f, o.
_GATES = {"lstm": [1, 2, 0, 3], "gru": [0, 1, 2], "rnn": [0]}
_NAMES = {"weight_ih": "W", "weight_hh": "R", "bias_ih": "b", "bias_hh": "recurrent_bias"}


def to_state_dict(node: Node, cell: Cell, prefix: str) -> dict[str, NDArray[Any]]:
    """Numpy arrays by PyTorch's names. Where the two biases only ever add up, the second is zeros."""
    state = {}
    for theirs, ours in _names(node, prefix):
        known = ours if ours in node.parameters else ours.replace("recurrent_bias", "b")
        values = _reordered(node.parameters[known].to_host(), _GATES[cell.name]) * (known == ours)
        state[theirs] = values[0] if "bias" in ours or ours.endswith("b") else np.ascontiguousarray(values.T)
    return state


def load_state_dict(node: Node, cell: Cell, state: Mapping[str, Any], prefix: str) -> None:
    """Take tensors or arrays from the entries that start with `prefix`. On any mismatch nothing changes."""
    given = {name: value for name, value in state.items() if name.startswith(prefix)}
    expected = to_state_dict(node, cell, prefix)
    if not any(name.startswith(f"{prefix}bias") for name in given):  # made with bias=False
        given |= {name: 0 * zeros for name, zeros in expected.items() if name.startswith(f"{prefix}bias")}
    for problem, names in (("lacks", expected.keys() - given), ("has no place for", given.keys() - expected)):
        if names:
            owner = "the state dict" if problem == "lacks" else node.name
            raise ValueError(
                f"{owner} {problem} {min(names)!r}; check the prefix, the layers and the directions"
            )
    values = {name: np.zeros_like(parameter.to_host()) for name, parameter in node.parameters.items()}
    for theirs, ours in _names(node, prefix):
        tensor = given[theirs]
        array = np.asarray(tensor.detach().cpu().double() if hasattr(tensor, "detach") else tensor)
        if array.shape != expected[theirs].shape:
            raise ValueError(
                f"{node.name} needs {theirs!r} of shape {expected[theirs].shape}, not {array.shape}"
            )
        target = ours if ours in values else ours.replace("recurrent_bias", "b")
        values[target] += _reordered(np.atleast_2d(array.T), np.argsort(_GATES[cell.name]).tolist())
    for name, parameter in node.parameters.items():
        parameter.assign_npa(parameter._matrix._context_for(None), values[name])


def _names(node: Node, prefix: str) -> Iterator[tuple[str, str]]:
    for direction in (name.removesuffix("W") for name in node.parameters if name.endswith(".W")):
        layer, _, reverse = direction.partition(".")
        for theirs, ours in _NAMES.items():
            yield f"{prefix}{theirs}_l{layer}{'_reverse' if reverse else ''}", direction + ours


def _reordered(matrix: NDArray[Any], gates: list[int]) -> NDArray[Any]:
    return matrix.reshape(len(matrix), len(gates), -1)[:, gates].reshape(matrix.shape)
