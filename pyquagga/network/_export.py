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
from pyquagga.network._core.streaming import plan_streaming
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._fields.inputs import DataField
from pyquagga.network._fields.losses import Crf, Loss, default_outputs
from pyquagga.network._fields.teacher_forcing import decodable_loss, find_decoder
from pyquagga.network._onnx.decoder import OnnxEncoder, OnnxStep
from pyquagga.network._onnx.graph import OnnxGraph

# Those of 2020, so that old runtimes load the file.
_OPSET = 13
_IR_VERSION = 7
_MAX_BYTES = (1 << 31) - (1 << 24)  # of weights, since a protocol buffer ends at 2 GiB


def export(
    state: NetworkState,
    path: str | os.PathLike[str],
    nodes: Iterable[Node],
    metadata: Mapping[str, str] = {},
    *,
    with_state: bool = False,
) -> None:
    """Replace the file, as a whole or not at all. A loss stands for its scores, and no nodes for all losses.

    A Crf also gives ``<name>.transitions``, since finding the best path is left to the caller.
    """
    onnx = import_onnx()
    nodes = list(nodes) or default_outputs(state)
    carrying = (
        plan_streaming(state, [(_result_of(node), "") for node in nodes]).stateful if with_state else []
    )
    if with_state and not carrying:
        raise FieldError(f"{state.name}: no recurrent layer leads to {nodes[0].name}, so it has no state")
    graph = OnnxGraph(onnx, Graph(state, [], 1, 1), carrying)
    with state.lock:
        for node in nodes:
            _add_outputs(graph, node)
    atomic.write(path, _serialised(graph, metadata), "the ONNX model")


def export_decoder(
    state: NetworkState,
    encoder_path: str | os.PathLike[str],
    decoder_path: str | os.PathLike[str],
    loss: Node | None,
    metadata: Mapping[str, str] = {},
) -> None:
    """One step of the decoder that `loss` trains, and the encoder that gives it all but its first token."""
    if os.path.realpath(encoder_path) == os.path.realpath(decoder_path):
        raise ValueError("the encoder and the decoder need a file each")
    onnx, decoder, blocks = import_onnx(), find_decoder(decodable_loss(state, loss)), Graph(state, [], 1, 1)
    with state.lock:
        step = OnnxStep(onnx, blocks, decoder)
        files = [_serialised(graph, metadata) for graph in (OnnxEncoder(onnx, blocks, step), step)]
    for path, contents in zip((encoder_path, decoder_path), files, strict=True):
        atomic.write(path, contents, "the ONNX model")


def _serialised(graph: OnnxGraph, metadata: Mapping[str, str]) -> bytes:
    onnx = import_onnx()
    if graph.weight_bytes > _MAX_BYTES:
        raise FieldError(f"{graph.blocks.state.name} has more weights than the 2 GiB that an ONNX file holds")
    model = onnx.helper.make_model(
        graph.finish(),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="pyquagga",
        producer_version=VERSION,
    )
    onnx.helper.set_model_props(model, dict(metadata))
    return bytes(model.SerializeToString())


def _result_of(node: Node) -> Node:
    source = node._source
    return source._scope.node(source._field._inputs[0], source) if isinstance(source._field, Loss) else node


def _add_outputs(graph: OnnxGraph, node: Node) -> None:
    source, result = node._source, _result_of(node)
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
