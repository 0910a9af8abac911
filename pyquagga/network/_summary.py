"""A network as a table, and as a line."""

from __future__ import annotations

import reprlib

from pyquagga.network._core.node import Node, Scope
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.timelines import is_inner
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._fields.attention import Weights
from pyquagga.network._fields.cell import CellNode


def describe(state: NetworkState) -> str:
    options = (f"{name}={' '.join(reprlib.repr(x).split())}" for name, x in state.scope.options.items())
    count = sum(each.nelems for each in state.parameters.values())
    if state.processor_type == "gpu":
        place = f"on gpu {state.device_id} in {state.precision}"
    else:
        place = "on the cpu"
    return (
        f"<{state.name}({', '.join(options)}): inputs {', '.join(state.inputs.forms)}; "
        f"{count:,} parameters {place}; {state.steps_taken:,} steps trained>"
    )


def summarise(scope: Scope) -> str:
    rows = [("field", "kind", "shape", "parameters")]
    for node in scope.walk():
        if node._source is node:
            shape = "loss" if node._is_loss else _shape_of(node)
            rows.append((node.name, type(node._field).__name__, shape, _parameters_of(node)))
    parameters = scope.state.parameters.values()
    rows.append(("total", "", "", f"{sum(each.nelems for each in parameters):,}"))
    if frozen := sum(each.nelems for each in parameters if not each.bpropagable):
        rows.append(("frozen", "", "", f"{frozen:,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join(
        "  ".join(f"{cell:{side}{n}}" for cell, side, n in zip(row, "<<>>", widths, strict=True)).rstrip()
        for row in rows
    )
    paths = [line for node in scope.walk() if isinstance(node, CellNode) for line in node._describe_paths()]
    return "\n".join([table, "", *paths]) if paths else table


def _shape_of(node: Node) -> str:
    if isinstance(node._field, Weights):
        return "T × S" if node._is_sequence else "S"
    sizes = node.parameters["W"].shape if isinstance(node._field, Parameter) else node._shape
    steps = "T × L × " if is_inner(node._timeline) else "T × " if node._is_sequence else ""
    return steps + " × ".join(f"{size:,}" for size in sizes)


def _parameters_of(node: Node) -> str:
    """A tied parameter counts for the field whose name it has."""
    everyone = node._scope.state.parameters
    own = [each for name, each in node.parameters.items() if f"{node.name}.{name}" in everyone]
    notes = ["tied"] if len(own) < len(node.parameters) else []
    if own:
        notes += ["frozen"] if node._is_frozen else []
        notes.append(f"{sum(each.nelems for each in own):,}")
    return ", ".join(notes)
