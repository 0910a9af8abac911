"""Recurrent weights to and from the state dicts of torch.nn.LSTM, GRU and RNN, without importing PyTorch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base.host_arrays import as_array
from pyquagga.backends._arguments import Cell
from pyquagga.connector import Connector
from pyquagga.network._core.node import Node

_NAMES = {"weight_ih": "W", "weight_hh": "R", "bias_ih": "b", "bias_hh": "recurrent_bias"}


def to_state_dict(node: Node, cell: Cell, prefix: str) -> dict[str, NDArray[Any]]:
    """Where the two biases only ever add up, the second is zeros."""
    own = {
        name: reordered(each.to_host(), cell.order, cell.pytorch_order)
        for name, each in weights_of(node).items()
    }
    state = {}
    for theirs, ours in _names(node):
        values = own[ours] if ours in own else np.zeros_like(own[_first_bias(ours)])
        state[prefix + theirs] = values[0] if theirs.startswith("bias") else np.ascontiguousarray(values.T)
    return state


def load_state_dict(node: Node, cell: Cell, state: Mapping[str, Any], prefix: str) -> None:
    given = {name: value for name, value in state.items() if name.startswith(prefix)}
    if projections := [name for name in given if name.startswith(f"{prefix}weight_hr_l")]:
        raise ValueError(
            f"{node.name} cannot take {projections[0]!r}: the weights are those of an LSTM made with "
            "proj_size, which projects h after each step, and this field has no such projection"
        )
    expected = to_state_dict(node, cell, prefix)
    if not any(name.startswith(f"{prefix}bias") for name in given):  # made with bias=False
        given |= {name: np.zeros_like(b) for name, b in expected.items() if name.startswith(f"{prefix}bias")}
    advice = "check the prefix, the layers and the directions"
    if missing := expected.keys() - given:
        raise ValueError(f"{node.name} needs {min(missing, key=list(expected).index)!r}; {advice}")
    if extra := given.keys() - expected:
        raise ValueError(f"{node.name} has no place for {min(extra)!r}; {advice}")
    values = {name: np.zeros_like(parameter.to_host()) for name, parameter in weights_of(node).items()}
    for theirs, ours in _names(node):
        tensor, shape = given[prefix + theirs], expected[prefix + theirs].shape
        array = as_array(
            tensor.detach().cpu().double() if hasattr(tensor, "detach") else tensor, prefix + theirs
        )
        if array.shape != shape:
            raise ValueError(f"{node.name} needs {prefix + theirs!r} of shape {shape}, not {array.shape}")
        target = ours if ours in values else _first_bias(ours)
        values[target] += reordered(np.atleast_2d(array.T), cell.pytorch_order, cell.order)
    for name, parameter in weights_of(node).items():
        parameter.assign_npa(node._scope.state.context, values[name])


def weights_of(node: Node) -> dict[str, Connector]:
    """Its parameters, without any learnt initial states."""
    return {name: each for name, each in node.parameters.items() if ".initial_" not in name}


def reordered(matrix: NDArray[Any], order: str, wanted: str) -> NDArray[Any]:
    """With its gates' columns in the `wanted` order."""
    gates = [order.index(gate) for gate in wanted]
    return matrix.reshape(len(matrix), len(gates), -1)[:, gates].reshape(matrix.shape)


def _first_bias(second: str) -> str:
    return second.replace("recurrent_bias", "b")


def _names(node: Node) -> Iterator[tuple[str, str]]:
    for direction in (name.removesuffix("W") for name in node.parameters if name.endswith(".W")):
        layer, _, reverse = direction.partition(".")
        for theirs, ours in _NAMES.items():
            yield f"{theirs}_l{layer}{'_reverse' if reverse else ''}", direction + ours
