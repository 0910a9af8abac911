"""Functions of fields that users write as equations, and making a loss of one."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any

from pyquagga._compiler import graph, language
from pyquagga._compiler.graph import Buffer, Extent
from pyquagga._compiler.trace import Trace, require_repeatable
from pyquagga.blocks._compiled.formula import FormulaBlock
from pyquagga.blocks._core.criterion import IDENTITY
from pyquagga.blocks._losses.targets import FillMissing, TargetMask
from pyquagga.blocks._losses.weighted import ScaledMeanLoss
from pyquagga.connector import Connector
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._core.node import Node
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._fields.inputs import DataField
from pyquagga.network._onnx.builder import OnnxBuilder
from pyquagga.network._onnx.compiled import translate


class FormulaNode(Node):
    """A Formula of one network."""

    _is_elementwise_in: dict[Node, bool]  # for each of the nodes that it takes


class Formula(Field):
    """``function(*fields)``, written in the language of a Cell's step, for each example or each step.

    Args:
        function: It is traced with a (B, width) value for each field, and returns one such value.
        fields: Vectors, sequences of them, or Parameters. Beside a sequence, a vector serves every step. An
            Option among them reaches the function as its plain value.
    """

    _node_class = FormulaNode

    def __init__(self, function: Callable[..., Any], *fields: Field | Deferred) -> None:
        if not callable(function):
            raise TypeError(f"a Formula takes a function and then fields, not {function!r} first")
        super().__init__(*(each for each in fields if not isinstance(each, Deferred)))
        self._function, self._arguments = function, fields

    def build(self, builder: Builder) -> Value:
        """Trace the function, and add its block to `builder`."""
        trace, fields, like = self._trace(builder)
        require_repeatable(self._function, trace, self._trace(builder)[0])
        assert isinstance(builder._node, FormulaNode)
        builder._node._is_elementwise_in = {
            builder._node_of(field)._source: _is_elementwise(trace, buffer)
            for buffer, field in fields.items()
        }
        arguments = {buffer: _without_nan(builder, field) for buffer, field in fields.items()}
        value = builder.value(like)
        mask = builder._graph.mask_of(value)
        block = FormulaBlock(trace, arguments, value.output, mask, builder.seed(), builder.device_id)
        return value.with_output(builder.add(block).output)

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        """Add the function's operators to `onnx`, and return the result's tensor."""
        trace, fields, like = self._trace(onnx._builder)
        tensors = {buffer: onnx.tensor(field) for buffer, field in fields.items()}
        value = onnx.value(like)
        result = translate(onnx._graph, trace, tensors, onnx.tensor(like))
        return onnx._graph.without_padding(result, value) if value.is_sequence else result

    def _trace(self, builder: Builder) -> tuple[Trace, dict[Buffer, Field], Field]:
        """The trace, the field behind each of its buffers, and one with the result's examples and steps."""
        data = [each for each in self._inputs if not _is_parameter(builder, each)]
        if not data:
            raise ValueError("it needs a field with a value for each example, besides Parameters")
        sequences = [each for each in data if builder.vectors(each).is_sequence]
        builder.align(*sequences)
        trace, fields = Trace(has_dropout=builder.training), {}
        symbols: dict[int, language.Value] = {}  # One for each matrix, so that its gradient has one writer.

        def argument(field: Field | Deferred) -> Any:
            if isinstance(field, Deferred):
                return builder.setting(field)
            matrix = builder.value(field).output._matrix
            if id(matrix) not in symbols:
                if field not in data:
                    symbol = trace.parameter(builder._node_of(field).name, matrix.shape)
                else:
                    serves_every_step = sequences and field not in sequences
                    symbol = trace.input(
                        matrix.shape[-1], Extent.BATCH if serves_every_step else Extent.STEPS
                    )
                symbols[id(matrix)], fields[symbol._pieces[0].source] = symbol, field
            return symbols[id(matrix)]

        trace.run_formula(self._function, [argument(each) for each in self._arguments])
        return trace, fields, (sequences or data)[0]


class Minimize(Field):
    """A loss: `weight` times the mean of `field`, over its columns and its examples or real steps.

    It skips the elements whose target is missing: NaN or masked, in an input that only Formulas and losses
    take. Where a Formula mixes the columns of that input, it skips the whole example or step.

    Args:
        field: Vectors or a sequence of them, such as a Formula's.
        weight: What the mean is multiplied by.
    """

    def __init__(self, field: Field, weight: float | Deferred = 1) -> None:
        super().__init__(field)
        self._weight = weight

    def build(self, builder: Builder) -> Value:
        """Add the loss's block to `builder`."""
        value, weight = builder.vectors(self._inputs[0]), finite_weight(builder, self._weight)
        terms, mask = value.output, builder._graph.mask_of(value)
        declared = builder._graph.state.inputs.targets
        paths = list(_paths_from_data(builder._node_of(self._inputs[0])._source))
        for path, _ in paths:
            declared.declare([*path, builder._node])
        by_element: dict[Node, Connector] = {}
        by_row: dict[Node, Connector] = {}
        for (source, *_), is_elementwise in paths:
            if declared.may_be_missing(source.name):
                (by_element if is_elementwise else by_row)[source] = builder._graph.value(source).output
        if by_element or by_row:
            sizes = (*terms._matrix._sizes[:-1], value.width if by_element else 1)
            mask = builder.add(
                TargetMask(terms, sizes, mask, [*by_element.values()], [*by_row.values()])
            ).output
        return Value(builder.add(ScaledMeanLoss(IDENTITY, terms, None, mask, weight, builder.device_id)))


def finite_weight(builder: Builder, given: Any) -> float:
    weight = builder.setting(given)
    if not isinstance(weight, numbers.Real) or not math.isfinite(weight):
        raise ValueError(f"weight must be a finite number, not {weight!r}")
    return float(weight)


def _paths_from_data(node: Node) -> Iterator[tuple[list[Node], bool]]:
    """Those that lead from an input to `node` through Formulas alone, and whether each is elementwise."""
    if isinstance(node._field, DataField):
        yield [node], True
    elif isinstance(node, FormulaNode):
        for used, is_elementwise in node._is_elementwise_in.items():
            for path, is_so_far in _paths_from_data(used):
                yield [*path, node], is_so_far and is_elementwise


def _is_elementwise(trace: Trace, buffer: Buffer) -> bool:
    """Whether each column of the result needs no column of `buffer` but its own."""
    for start, piece in graph.with_starts(trace.results[0]):
        for node in graph.in_order([piece]):
            if node.op in ("sum", "product") and buffer in graph.buffers_read([node]):
                return False
            if node.source is buffer and (node.start, node.width) != (start, piece.width):
                return False
    return buffer.width == graph.width_of(trace.results[0])


def _without_nan(builder: Builder, field: Field) -> Any:
    """Its Connector. Minimize leaves out what is computed from the numbers that stand in."""
    x = builder.value(field).output
    may_be_missing = builder._graph.state.inputs.targets.may_be_missing(builder._node_of(field)._source.name)
    return builder.add(FillMissing(x)).output if may_be_missing else x


def _is_parameter(builder: Builder, field: Field) -> bool:
    builder.value(field)  # A Part's Input knows what it stands for only once it is built.
    return isinstance(builder._node_of(field)._source._field, Parameter)
