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
from pyquagga.network._core import timelines
from pyquagga.network._core.builder import Alignment, Value
from pyquagga.network._core.field import FieldError
from pyquagga.network._core.graph import Graph, Target
from pyquagga.network._core.node import Node
from pyquagga.network._onnx.builder import OnnxBuilder

_SWAP = [1, 0, 2]  # between batch-major and time-major


class _Nested(Value):
    """The outer sequence of a NestedTokens."""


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
        self._tensors: dict[Target | Connector, str] = {}
        # By timeline: T less its step of padding, and the (B, 1) lengths.
        self._extents: dict[str, tuple[str, str]] = {}
        self._lengths_outputs: list[str] = []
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

    def tensor(self, node: Node, role: str = "") -> str:
        """Its value, (T, B, D) or (B, D), or what else `role` asks for."""
        node = node._source
        if (node, role) not in self._tensors:
            try:
                self._tensors[node, role] = self._translate(node, role)
            except NotImplementedError as error:
                raise self.error(node, f"{error} cannot be exported to ONNX") from None
        return self._tensors[node, role]

    def input(self, node: Node) -> str:
        return self._input(node.name, self.blocks.value(node))

    def nested_input(self, node: Node) -> str:
        """(B, T, L) ids, with any negative number after the end of an inner sequence."""
        value = self.blocks.value(node)
        self._inputs[node.name] = outer = _Nested(value.output, node.name, value.classes)
        x = self._time_major(node.name, outer)
        x = self.op("Where", self.mask(outer), x, self.ints(-1))
        x = self.op("Transpose", self.op("Flatten", x, axis=2))
        counts = self.cast(self.op("GreaterOrEqual", x, self.ints(0)), np.int64)
        lengths = self.op("Transpose", self.op("ReduceSum", counts, self.ints([0])))
        self._extents[self._timeline(value)] = self.size(x, 0), lengths
        return self.without_padding(
            self.with_a_step_of_padding(self.op("Unsqueeze", x, self.ints([2]))), value
        )

    def add_fixed_timeline(self, steps: int, x: str) -> None:
        """For the rows of that sequence."""
        self._extents.setdefault(timelines.fixed(steps), self._full_extent(steps, x))

    def size(self, x: str, axis: int) -> str:
        return self.op("Gather", self.op("Shape", x), self.ints(axis))

    def shape(self, *sizes: str | int) -> str:
        """Out of numbers and of what `size` gives."""
        parts = (
            self.op("Unsqueeze", size, self.ints([0])) if isinstance(size, str) else self.ints([size])
            for size in sizes
        )
        return self.op("Concat", *parts, axis=0)

    def with_a_step_of_padding(self, x: str) -> str:
        return self.op("Pad", x, self.ints([0, 0, 0, 1, 0, 0]))

    def at_every_step(self, x: str, sequence: Value) -> str:
        return self.op("Expand", x, self.op("Shape", self.mask(sequence)))

    def times(self, x: str) -> str:
        """(T, 1, 1): the number of each step."""
        steps = self.op("Range", self.ints(0), self.size(x, 0), self.ints(1))
        return self.op("Unsqueeze", steps, self.ints([1, 2]))

    def state_input(self, name: str, width: int) -> str:
        self._state_widths[name] = width
        return name

    def lengths(self, sequence: Value) -> str:
        """(B, 1), in int64."""
        return self._extent(self._timeline(sequence))[1]

    def mask(self, sequence: Value) -> str:
        """(T, B, 1), and true on its steps."""
        if (timeline := self._timeline(sequence)) not in self._masks:
            steps, lengths = self._extent(timeline)
            times = self.op("Range", self.ints(0), self.op("Add", steps, self.ints(1)), self.ints(1))
            self._masks[timeline] = self.op("Less", self.op("Unsqueeze", times, self.ints([1, 2])), lengths)
        return self._masks[timeline]

    def without_padding(self, x: str, sequence: Value) -> str:
        zero = self.floats(0) if sequence.classes is None else self.ints(0)
        return self.op("Where", self.mask(sequence), x, zero)

    def output(self, node: Node) -> None:
        if node.name in self._outputs:
            return
        x, value = self.tensor(node), self.blocks.value(node)
        if timelines.is_inner(value.timeline):
            raise self.error(node, "it has inner sequences, so it cannot be an output")
        self._output(node.name, x, value)
        if value.is_sequence and timelines.is_derived(self._timeline(value)):
            self._output_lengths(f"{node.name}.lengths", value)

    def output_parameter(self, name: str, parameter: Connector) -> None:
        if name not in self._outputs:
            self._outputs[self.op("Identity", self.parameter(parameter), output=name)] = parameter

    def finish(self) -> Any:
        """The inputs come in the network's order, and then the lengths and the states."""
        helper = self._onnx.helper
        names = self._input_names()
        inputs = [self._describe(name, self._inputs[name]) for name in names]
        renamings = []
        for timeline in dict.fromkeys(self._timeline(self._inputs[name]) for name in names):
            if timeline:
                name = self._lengths_name(timeline)
                if name in self._inputs or name in self._outputs:
                    raise self.error(self._state.node(name), "the file needs this name for the lengths")
                inputs.append(self._info(name, np.int32, ["batch"]))
                renamings.append(helper.make_node("Identity", [name], [f"{timeline}/lengths"]))
        outputs = [self._describe(*each) for each in self._outputs.items()]
        outputs += [self._info(name, np.int32, ["batch"]) for name in self._lengths_outputs]
        for name, width in self._state_widths.items():
            inputs.append(self._info(name, np.float32, ["batch", width]))
            next_state = self.op("Identity", self.finals[name], output=f"{name}.next")
            outputs.append(self._info(next_state, np.float32, ["batch", width]))
        operators = renamings + self._operators
        return helper.make_graph(operators, self._state.name, inputs, outputs, self._constants)

    def _input(self, name: str, value: Value) -> str:
        self._inputs[name] = value
        x = self.op("Unsqueeze", name, self.ints([-1])) if value._is_one_id else name
        return x if value.timeline is None else self.without_padding(self._time_major(x, value), value)

    def _time_major(self, x: str, sequence: Value) -> str:
        """An input of the file. The first on its timeline brings the lengths."""
        x, timeline = self.op("Transpose", x, perm=_SWAP), self._timeline(sequence)
        if timeline not in self._extents:
            lengths = self.op("Unsqueeze", self.cast(f"{timeline}/lengths", np.int64), self.ints([1]))
            self._extents[timeline] = self.size(x, 0), lengths
        return self.with_a_step_of_padding(x)

    def _full_extent(self, steps: int, x: str) -> tuple[str, str]:
        return self.ints(steps), self.op("Expand", self.ints(steps), self.shape(self.size(x, 1), 1))

    def _extent(self, timeline: str) -> tuple[str, str]:
        if timeline not in self._extents:
            add, divide = (lambda x, n, kind=kind: self.op(kind, x, self.ints(n)) for kind in ("Add", "Div"))
            steps, lengths = (
                timelines.follow(each, timeline, add, divide)
                for each in self._extents[timelines.root_of(timeline)]
            )
            self._extents[timeline] = steps, lengths
        return self._extents[timeline]

    def _output(self, name: str, x: str, value: Value) -> None:
        if isinstance(value, Alignment):
            x = self.op("Slice", x, self.ints([0]), self.ints([-1]), self.ints([-1]))
        if value.is_sequence:
            x = self.op("Slice", self.without_padding(x, value), self.ints([0]), self.ints([-1]))
            x = self.op("Transpose", x, perm=_SWAP)
        if value._is_one_id:
            x = self.op("Squeeze", x, self.ints([-1]))
        self._outputs[self.op("Identity", x, output=name)] = value

    def _output_lengths(self, name: str, sequence: Value) -> None:
        lengths = self.cast(self.op("Squeeze", self.lengths(sequence), self.ints([1])), np.int32)
        self._lengths_outputs.append(self.op("Identity", lengths, output=name))

    def _translate(self, node: Node, role: str) -> str:
        field = node._field
        if role:
            return field._role_to_onnx(OnnxBuilder(self, node), role)
        latest = next(each for each in type(field).__mro__ if vars(each).keys() & {"build", "to_onnx"})
        if "to_onnx" not in vars(latest):  # An inherited form would compute what the base class builds.
            raise NotImplementedError(f"{type(field).__name__}, having no to_onnx of its own,")
        tensor = field.to_onnx(OnnxBuilder(self, node))
        if not isinstance(tensor, str):
            raise self.error(node, f"to_onnx must return the name of a tensor, not {tensor!r}")
        if node._is_inner and node._is_sequence and not timelines.is_inner(node._timeline):
            mask = self.mask(self.blocks.value(node))
            return self.op("Reshape", tensor, self.shape(self.size(mask, 0), self.size(mask, 1), node.width))
        return tensor

    def _input_names(self) -> list[str]:
        return [name for name in self._state.inputs.forms if name in self._inputs]

    def _lengths_name(self, timeline: str) -> str:
        return self._per_timeline(timeline, "lengths")

    def _timeline(self, value: Value) -> str:
        """The same for equally long sequences, and empty for a value that is none."""
        return self._state.inputs.timeline(value.timeline) if value.timeline else ""

    def _per_timeline(self, timeline: str, word: str) -> str:
        """A group of sequences goes by the first of them that the file takes, if there are several groups."""
        firsts: dict[str, str] = {}
        for name in self._input_names():
            if self._inputs[name].is_sequence:
                firsts.setdefault(self._timeline(self._inputs[name]), name)
        if timeline not in firsts:
            return f"{word} of {timeline}"
        return word if len(firsts) == 1 else f"{firsts[timeline]}_{word}"

    def _describe(self, name: str, value: Value | Connector) -> Any:
        if isinstance(value, Connector):
            return self._info(name, np.float32, list(value.shape))
        steps = [self._per_timeline(self._timeline(value), "steps")] if value.timeline else []
        shape: list[Any] = ["batch", *steps]
        if isinstance(value, _Nested):
            shape.append(f"{name}_inner_steps")
        elif isinstance(value, Alignment):
            shape.append(self._per_timeline(self._state.inputs.timeline(value.over), "steps"))
        elif not value._is_one_id:
            shape += value.shape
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
