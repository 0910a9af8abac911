"""An ONNX graph in the making. Tensors are known by their names.

Between its inputs and outputs, a sequence is time-major, as ONNX's recurrent operators want. It also has
one more step of padding there, since runtimes fail on a sequence without steps.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from pyquagga.connector import Connector
from pyquagga.network._core.builder import Value
from pyquagga.network._core.field import FieldError
from pyquagga.network._core.graph import Graph
from pyquagga.network._core.node import Node
from pyquagga.network._onnx.builder import OnnxBuilder

_SWAP = [1, 0, 2]  # between batch-major and time-major


class OnnxGraph:
    """`blocks` is a graph of the network, which tells the shapes. The `carrying` nodes take their states."""

    def __init__(self, onnx: Any, blocks: Graph, carrying: Collection[Node] = ()) -> None:
        self.blocks, self.carrying, self.weight_bytes = blocks, carrying, 0
        self.finals: dict[str, str] = {}  # by ``<field>.<layer>.<state>``
        self._state_widths: dict[str, int] = {}  # of those that the file takes
        self._onnx, self._state = onnx, blocks.state
        self._operators: list[Any] = []
        self._serials = itertools.count()
        self._constants: list[Any] = []
        self._inputs: dict[str, Value] = {}
        self._outputs: dict[str, Any] = {}
        self._tensors: dict[Node | Connector, str] = {}
        self._masks: dict[str, str] = {}  # by timeline

    def op(self, kind: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or f"{kind}/{next(self._serials)}"
        self._operators.append(self._onnx.helper.make_node(kind, inputs, [output], **attributes))
        return output

    def op_with_outputs(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"{kind}/{next(self._serials)}" for _ in range(count)]
        self._operators.append(self._onnx.helper.make_node(kind, inputs, outputs, **attributes))
        return outputs

    def scan(
        self, body: Callable[..., list[str]], initial: Sequence[str], scanned: Sequence[str], reverse: bool
    ) -> list[str]:
        """`body` takes the states and a step of each of `scanned`, and gives the new states and an output.

        Returns the final states, and the outputs of all steps.
        """
        helper, outer, self._operators = self._onnx.helper, self._operators, []
        inputs = [f"step/{next(self._serials)}" for _ in (*initial, *scanned)]
        outputs = [self.op("Identity", each) for each in body(*inputs)]
        described = (
            [self._info(name, np.float32, [None, None]) for name in names] for names in (inputs, outputs)
        )
        step, self._operators = helper.make_graph(self._operators, "step", *described), outer
        directions = {
            "scan_input_directions": [int(reverse)] * len(scanned),
            "scan_output_directions": [int(reverse)],
        }
        inputs = [*initial, *scanned]
        return self.op_with_outputs(
            "Scan", len(outputs), *inputs, body=step, num_scan_inputs=len(scanned), **directions
        )

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self.op("Cast", x, to=self._type(dtype))

    def floats(self, values: ArrayLike) -> str:
        return self.constant(values, np.float32)

    def ints(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def parameter(self, parameter: Connector) -> str:
        if parameter not in self._tensors:
            self._tensors[parameter] = self.floats(parameter.to_host())
        return self._tensors[parameter]

    def tensor(self, node: Node) -> str:
        """Its value, (T, B, D) or (B, D)."""
        node = node._source
        if node not in self._tensors:
            try:
                self._tensors[node] = self._translate(node)
            except NotImplementedError as error:
                raise self.error(node, f"{error} cannot be exported to ONNX") from None
        return self._tensors[node]

    def input(self, node: Node) -> str:
        self._inputs[node.name] = value = self.blocks.value(node)
        x = self.op("Unsqueeze", node.name, self.ints([-1])) if value._is_one_id else node.name
        if value.timeline is None:
            return x
        x = self.op("Pad", self.op("Transpose", x, perm=_SWAP), self.ints([0, 0, 0, 1, 0, 0]))
        if self._timeline(value) not in self._masks:
            length = self.op("Gather", self.op("Shape", x), self.ints(0))
            steps = self.op("Range", self.ints(0), length, self.ints(1))
            steps = self.op("Unsqueeze", steps, self.ints([1, 2]))
            self._masks[self._timeline(value)] = self.op("Less", steps, self.lengths(value))
        return self.without_padding(x, value)

    def state_input(self, name: str, width: int) -> str:
        self._state_widths[name] = width
        return name

    def lengths(self, sequence: Value) -> str:
        """(B, 1), in int64."""
        lengths = self.cast(f"{self._timeline(sequence)}/lengths", np.int64)
        return self.op("Unsqueeze", lengths, self.ints([1]))

    def mask(self, sequence: Value) -> str:
        """(T, B, 1), and true on its steps."""
        return self._masks[self._timeline(sequence)]

    def without_padding(self, x: str, sequence: Value) -> str:
        zero = self.floats(0) if sequence.classes is None else self.ints(0)
        return self.op("Where", self.mask(sequence), x, zero)

    def output(self, node: Node) -> None:
        if node.name in self._outputs:
            return
        x, value = self.tensor(node), self.blocks.value(node)
        if value.is_sequence:
            x = self.op("Slice", self.without_padding(x, value), self.ints([0]), self.ints([-1]))
            x = self.op("Transpose", x, perm=_SWAP)
        self._outputs[self.op("Identity", x, output=node.name)] = value

    def output_parameter(self, name: str, parameter: Connector) -> None:
        if name not in self._outputs:
            self._outputs[self.op("Identity", self.parameter(parameter), output=name)] = parameter

    def finish(self) -> Any:
        """The inputs come in the network's order, and then the lengths and the states."""
        helper = self._onnx.helper
        names = [name for name in self._state.inputs.forms if name in self._inputs]
        inputs = [self._describe(name, self._inputs[name]) for name in names]
        renamings = []
        for timeline in dict.fromkeys(self._timeline(self._inputs[name]) for name in names):
            if timeline:
                name = self._per_timeline(timeline, "lengths")
                if name in self._inputs or name in self._outputs:
                    raise self.error(self._state.node(name), "the file needs this name for the lengths")
                inputs.append(self._info(name, np.int32, ["batch"]))
                renamings.append(helper.make_node("Identity", [name], [f"{timeline}/lengths"]))
        outputs = [self._describe(*each) for each in self._outputs.items()]
        for name, width in self._state_widths.items():
            inputs.append(self._info(name, np.float32, ["batch", width]))
            next_state = self.op("Identity", self.finals[name], output=f"{name}.next")
            outputs.append(self._info(next_state, np.float32, ["batch", width]))
        operators = renamings + self._operators
        return helper.make_graph(operators, self._state.name, inputs, outputs, self._constants)

    def _translate(self, node: Node) -> str:
        field = node._field
        latest = next(each for each in type(field).__mro__ if vars(each).keys() & {"build", "to_onnx"})
        if "to_onnx" not in vars(latest):  # An inherited form would compute what the base class builds.
            raise NotImplementedError(f"{type(field).__name__}, having no to_onnx of its own,")
        tensor = field.to_onnx(OnnxBuilder(self, node))
        if not isinstance(tensor, str):
            raise self.error(node, f"to_onnx must return the name of a tensor, not {tensor!r}")
        return tensor

    def _timeline(self, value: Value) -> str:
        """The same for equally long sequences, and empty for a value that is none."""
        return self._state.inputs.timeline(value.timeline) if value.timeline else ""

    def _per_timeline(self, timeline: str, word: str) -> str:
        """A group of sequences goes by the first of them that the file takes, if there are several groups."""
        if len(self._masks) == 1:
            return word
        taken = (name for name in self._state.inputs.forms if name in self._inputs)
        return f"{next(name for name in taken if self._timeline(self._inputs[name]) == timeline)}_{word}"

    def _describe(self, name: str, value: Value | Connector) -> Any:
        if isinstance(value, Connector):
            return self._info(name, np.float32, list(value.shape))
        steps = [self._per_timeline(self._timeline(value), "steps")] if value.timeline else []
        shape = ["batch", *steps] if value._is_one_id else ["batch", *steps, *value.shape]
        return self._info(name, np.float32 if value.classes is None else np.int64, shape)

    def _info(self, name: str, dtype: DTypeLike, shape: list[Any]) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._type(dtype), shape)

    def _type(self, dtype: DTypeLike) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> str:
        array, name = np.asarray(values, dtype), f"constant/{len(self._constants)}"
        self.weight_bytes += array.nbytes
        self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def error(self, node: Node, message: str) -> FieldError:
        return FieldError(f"{self._state.name}.{node.name}: {message}")
