"""The field that convolves along time."""

from __future__ import annotations

from typing import NamedTuple

from pyquagga import blocks
from pyquagga._base import settings
from pyquagga.blocks._sequences.carried_state import CarriedState
from pyquagga.blocks._sequences.convolution import PADDINGS, steps_before
from pyquagga.network._core import timelines
from pyquagga.network._core.builder import Builder, Value, uniform
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._fields.layers import activate
from pyquagga.network._onnx import operators
from pyquagga.network._onnx.builder import OnnxBuilder

_STATE = "0.x"


class _Window(NamedTuple):
    kernel: int
    stride: int
    dilation: int
    padding: str

    @property
    def before(self) -> int:
        return steps_before(self.kernel, self.dilation, self.padding)

    @property
    def after(self) -> int:
        return self.dilation * (self.kernel - 1) - self.before


class Conv1d(Field):
    """Convolution along time: ``y[t] = activation(Σ x[t * stride + k * dilation - before] @ W[k] + b)``.

    Beyond the ends of its own sequence, an example has zeros. A sequence of T steps gives ⌈T / stride⌉. W is
    (kernel, x.width, width) and b is (1, width), both uniform within ±1/√(kernel · x.width) at first.

    Args:
        x: A sequence of vectors.
        width: The length of each result.
        kernel: The number of steps in a window.
        stride: The distance between the steps that get a result.
        dilation: The distance between the steps in a window.
        padding: Under 'causal', `before` is ``dilation * (kernel - 1)``, so that no later step counts, and
            with a stride of 1 a stream carries those steps. Under 'same' it is half of that, rounded down.
        activation: None, or the name of a nonlinearity, such as 'relu'.
        bias: Whether there is a b.
        tied: Another Conv1d, whose parameters it uses.
        frozen: Whether training leaves its parameters as they are.
    """

    def __init__(
        self,
        x: Field,
        width: int | Deferred,
        kernel: int | Deferred,
        stride: int | Deferred = 1,
        dilation: int | Deferred = 1,
        padding: str | Deferred = "same",
        *,
        activation: str | Deferred | None = None,
        bias: bool | Deferred = True,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
    ) -> None:
        super().__init__(x, tied=tied, frozen=frozen)
        self._width, self._activation, self._bias = width, activation, bias
        self._sizes, self._padding = {"kernel": kernel, "stride": stride, "dilation": dilation}, padding

    def build(self, builder: Builder) -> Value:
        builder.vectors(self._inputs[0])
        graph, node, x = builder._graph, builder._node, builder.sequence(self._inputs[0])
        width, window = builder.size("width", self._width), self._window(builder)
        node._carries_state = window.stride == 1 and window.before > 0 and window.after == 0
        init = uniform((window.kernel * x.width) ** -0.5)
        W = builder.parameter("W", (window.kernel, x.width, width), init)
        b = builder.parameter("b", (1, width), init) if builder.setting(self._bias) else None
        block = blocks.SequentialConvolutionBlock(
            W,
            b,
            x.output,
            graph.mask_of(x),
            builder.device_id,
            stride=window.stride,
            dilation=window.dilation,
            padding=window.padding,
        )
        if builder._carries_state:
            carried = CarriedState(graph.new_state(x, window.before * x.width, 0.0), builder.device_id)
            graph.carried[f"{node.name}.{_STATE}"] = builder.add(carried)
            block._go_on_from(carried)
        y = activate(builder, builder.add(block).output, self._activation)
        return Value(y, timelines.derive(x.timeline or "", "/", window.stride))

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        graph, op, window = onnx._graph, onnx.op, self._window(onnx._builder)
        sequence, before = onnx.value(self._inputs[0]), window.before
        x = graph.without_padding(onnx.tensor(self._inputs[0]), sequence)
        if onnx._node in graph.carrying:
            x, before = self._carry_in_onnx(onnx, x, sequence, before), 0
        W = graph.floats(onnx._node.parameters["W"].to_host().T)
        y = op(
            "Conv",
            op("Transpose", x, perm=[1, 2, 0]),
            W,
            strides=[window.stride],
            dilations=[window.dilation],
            pads=[before, window.after + window.stride - 1],  # The result ends in a step of padding too.
        )
        y = op("Transpose", y, perm=[2, 0, 1])
        y = op("Add", y, onnx.parameter("b")) if onnx.setting(self._bias) else y
        activation = onnx.setting(self._activation)
        return y if activation is None else operators.nonlinearity(onnx, y, activation, {})

    def _carry_in_onnx(self, onnx: OnnxBuilder, x: str, sequence: Value, before: int) -> str:
        """x after the steps that the state holds."""
        graph, op, name = onnx._graph, onnx.op, f"{onnx._node.name}.{_STATE}"
        state = graph.state_input(name, before * sequence.width)
        earlier = op(
            "Transpose", op("Reshape", state, graph.ints([0, before, sequence.width])), perm=[1, 0, 2]
        )
        x = op("Concat", earlier, x, axis=0)
        places = op("Expand", op("Add", graph.times(earlier), graph.lengths(sequence)), op("Shape", earlier))
        latest = op("Transpose", op("GatherElements", x, places, axis=0), perm=[1, 0, 2])
        graph.finals[name] = op("Flatten", latest, axis=1)
        return x

    def _initial_to_onnx(self, onnx: OnnxBuilder, state: str, batch: str) -> str:
        width = self._window(onnx._builder).before * onnx.value(self._inputs[0]).width
        shape = onnx.op("Concat", batch, onnx._graph.ints([width]), axis=0)
        return onnx.op("Expand", onnx.constant(0), shape)

    def _window(self, builder: Builder) -> _Window:
        kernel, stride, dilation = (builder.size(name, size) for name, size in self._sizes.items())
        padding = settings.one_of("padding", builder.setting(self._padding), PADDINGS)
        return _Window(kernel, stride, dilation, padding)
