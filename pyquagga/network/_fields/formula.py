"""Functions of fields that users write as equations, and making a loss of one."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

from pyquagga import blocks
from pyquagga._compiler import language
from pyquagga._compiler.graph import Buffer, Extent
from pyquagga._compiler.trace import Trace
from pyquagga.blocks._compiled.formula import FormulaBlock
from pyquagga.blocks._core.criterion import IDENTITY, ElementwiseCriterion
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._onnx.builder import OnnxBuilder
from pyquagga.network._onnx.compiled import translate


class Formula(Field):
    """``function(*fields)``, written in the language of a Cell's step, for each example or each step.

    Args:
        function: It is traced with a (B, width) value for each field, and returns one such value.
        fields: Vectors, sequences of them, or Parameters. Beside a sequence, a vector serves every step. An
            Option among them reaches the function as its plain value.
    """

    def __init__(self, function: Callable[..., Any], *fields: Field | Deferred) -> None:
        if not callable(function):
            raise TypeError(f"a Formula takes a function and then fields, not {function!r} first")
        super().__init__(*(each for each in fields if not isinstance(each, Deferred)))
        self._function, self._arguments = function, fields

    def build(self, builder: Builder) -> Value:
        """Trace the function, and add its block to `builder`."""
        trace, fields, like = self._trace(builder)
        arguments = {buffer: builder.value(field).output for buffer, field in fields.items()}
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

    Args:
        field: Vectors or a sequence of them, such as a Formula's.
        weight: What the mean is multiplied by.
    """

    def __init__(self, field: Field, weight: float | Deferred = 1) -> None:
        super().__init__(field)
        self._weight = weight

    def build(self, builder: Builder) -> Value:
        """Add the loss's block to `builder`."""
        value, weight = builder.vectors(self._inputs[0]), builder.setting(self._weight)
        if not isinstance(weight, numbers.Real) or not math.isfinite(weight):
            raise ValueError(f"weight must be a finite number, not {weight!r}")
        terms = value.output
        if weight != 1:
            terms = builder.add(
                blocks.AddBlock(terms, weights=[float(weight)], device_id=builder.device_id)
            ).output
        mask = builder._graph.mask_of(value)
        return Value(builder.add(_MeanBlock(IDENTITY, terms, None, mask, "mean", builder.device_id)))


class _MeanBlock(ElementwiseCriterion):
    capturable = True


def _is_parameter(builder: Builder, field: Field) -> bool:
    builder.value(field)  # A Part's Input knows what it stands for only once it is built.
    return isinstance(builder._node_of(field)._source._field, Parameter)
