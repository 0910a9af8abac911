"""A network as an ONNX file.

Its inputs and outputs are named as the fields, and are batch-major, with any batch size and length: int64
ids and float32 numbers. Each group of equally long sequences also takes int32 lengths. The padding past
those may hold anything, and is zeros in the outputs.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from pyquagga._base.errors import missing_extra
from pyquagga._base.version import VERSION
from pyquagga._system import atomic
from pyquagga.network._core.field import FieldError
from pyquagga.network._core.graph import Graph
from pyquagga.network._core.node import Node
from pyquagga.network._core.state import NetworkState
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._fields.inputs import DataField
from pyquagga.network._fields.losses import Crf, Loss, default_outputs
from pyquagga.network._onnx.graph import OnnxGraph

# Those of 2020, so that old runtimes load the file.
_OPSET = 13
_IR_VERSION = 7
_MAX_BYTES = (1 << 31) - (1 << 24)  # of weights, since a protocol buffer ends at 2 GiB


def export(
    state: NetworkState, path: str | os.PathLike[str], nodes: Iterable[Node], metadata: Mapping[str, str] = {}
) -> None:
    """Replace the file, as a whole or not at all. A loss stands for its scores, and no nodes for all losses.

    A Crf also gives ``<name>.transitions``, since finding the best path is left to the caller.
    """
    onnx = import_onnx()
    graph = OnnxGraph(onnx, Graph(state, [], 1, 1))
    with state.lock:
        for node in list(nodes) or default_outputs(state):
            _add_outputs(graph, node)
    if graph.weight_bytes > _MAX_BYTES:
        raise FieldError(f"{state.name} has more weights than the 2 GiB that an ONNX file holds")
    model = onnx.helper.make_model(
        graph.finish(),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="pyquagga",
        producer_version=VERSION,
    )
    onnx.helper.set_model_props(model, dict(metadata))
    atomic.write(path, model.SerializeToString(), "the ONNX model")


def _add_outputs(graph: OnnxGraph, node: Node) -> None:
    source = node._source
    result = node
    if isinstance(source._field, Loss):
        result = source._scope.node(source._field._inputs[0], source)
    if isinstance(result._source._field, (DataField, Parameter)):
        raise graph.error(result, "it is not computed, so it cannot be an output")
    graph.output(result)
    if isinstance(source._field, Crf):
        graph.output_parameter(f"{node.name}.transitions", source.parameters["transitions"])


def import_onnx() -> Any:
    try:
        import onnx
    except ImportError as error:
        raise missing_extra("exporting", "onnx", "onnx") from error
    return onnx
