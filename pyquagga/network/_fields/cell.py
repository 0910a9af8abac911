"""Recurrent cells that users write as equations."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from pyquagga._base.fixed_arguments import named_arguments
from pyquagga._compiler.graph import Buffer, buffers_read, in_order
from pyquagga._compiler.plan import Plan
from pyquagga._compiler.trace import StateSpec, Trace, require_repeatable
from pyquagga.backends import cpu, gpu
from pyquagga.blocks._compiled.cell import CellBlock
from pyquagga.blocks._core.block import Input
from pyquagga.blocks._sequences.over_steps import Steps
from pyquagga.network._core.builder import Builder, Init, require_count, uniform
from pyquagga.network._core.field import Declaration, Deferred, Field, FieldError, Option, Unsaved, Width
from pyquagga.network._core.node import Node, Scope
from pyquagga.network._core.schema import Schema, suggestion
from pyquagga.network._core.store import initial_values
from pyquagga.network._fields.apply import Parameter
from pyquagga.network._fields.recurrent_layers import AddedLayer, Layer, RecurrentLayers
from pyquagga.network._fields.states import Initial
from pyquagga.network._onnx.builder import OnnxBuilder
from pyquagga.network._onnx.recurrence import OnnxLayer, cell_layer
from pyquagga.utils import List

_TYPICAL_STEPS, _TYPICAL_ROWS = 100, 64  # for which a summary gives the path


class State(Declaration):
    """In a Cell, a value that each step takes from the one before.

    Args:
        width: Its number of columns. By default the cell's, ``Cell.width``.
        init: The number that fills it before the first step.
    """

    def __init__(self, width: int | Deferred | None = None, init: float | Deferred = 0.0) -> None:
        self._width, self._init = width, init


class CellNode(Node):
    """A Cell of one network."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._traces: dict[str, Trace] = {}  # outside training, by the prefix of their parameters

    def _describe_paths(self) -> Iterator[str]:
        state = self._scope.state
        backend = gpu if state.processor_type == "gpu" else cpu
        for prefix, trace in self._traces.items():
            plan = Plan(trace, [*trace.inputs, *trace.parameters.values(), *trace.states.values()])
            sizes = (state.dtype, state.precision, _TYPICAL_STEPS, _TYPICAL_ROWS)
            forward, backward = (
                "{}: {}".format(*state.context._stream.run(backend.compiled_path, (loop, *sizes)))
                for loop in plan.loops
            )
            both = forward if forward == backward else f"{forward}; going back, {backward}"
            yield f"{self.name}.{prefix[:-1]} runs {both}"


class Cell(Schema, RecurrentLayers):
    """A recurrent cell of your own. Declare its Parameters, States and Options, and write `step`::

        class Elman(Cell):
            W = Parameter(Cell.inputs, Cell.width)
            R = Parameter(Cell.width, Cell.width)
            h = State()

            def step(self, x, h):
                return tanh(x @ self.W + h @ self.R)

    It is then a field like Lstm, with gradients, GPU kernels and an ONNX form; `block` makes it a block. Its
    value is the first state at each step. Layer 0 has the parameters ``0.W`` and so on, and backward
    ``0.reverse.W``. Unless they have an `init`, they are uniform within ±1/√width at first.

    Args:
        x: A sequence of vectors.
        width: ``Cell.width``. ``Cell.inputs`` is the width of what each layer is given.
        layers: How many layers are stacked.
        bidirectional: Whether each layer also runs backward. It then gives both side by side.
        dropout: In training, the probability of zeroing an output of each layer, the last included.
        tied: A field of the same kind and sizes, whose parameters it uses.
        frozen: Whether training leaves its parameters as they are.
        initial: The states before the first step, in place of their `init`: 'learned', another layer's
            `final`, a field for the first state, or a tuple or dict of fields. A field has a vector for each
            layer and direction side by side, or one for all.
        reset: A sequence of flags. Before each step whose flag is not 0, a row returns to its initial
            states. No state crosses that point backward either.
        variational: Whether `dropout` gives each example one mask for all its steps in a batch.
        weight_drop: In training, the probability that a recurrent weight counts as 0 for a whole batch, as
            in Lstm. Those are the matrices by which `step` multiplies what depends on a state.
        options: A value for each of its Options.
    """

    inputs: Any = Option()
    width: Any = Option()
    _node_class = CellNode
    _symbol_of: Callable[[Declaration], Any] | None = None  # Set on the copy that is traced.

    def __init_subclass__(cls, **options: Any) -> None:
        cls._reserved = {*vars(Cell), *named_arguments(RecurrentLayers), "mask", "final"}
        super().__init_subclass__(**options)
        for name, field in cls._fields().items():
            if not isinstance(field, Parameter) or field._tied is not None:
                raise FieldError(
                    f"{cls.__name__}.{name}: a Cell holds only States, Options and untied Parameters"
                )

    def __init__(
        self,
        x: Field,
        width: int | Deferred,
        *,
        layers: int | Deferred = 1,
        bidirectional: bool | Deferred = False,
        dropout: float | Deferred = 0.0,
        tied: Field | None = None,
        frozen: bool | Deferred = False,
        initial: Initial = None,
        reset: Field | None = None,
        variational: bool | Deferred = False,
        weight_drop: float | Deferred = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(
            x,
            width,
            layers=layers,
            bidirectional=bidirectional,
            dropout=dropout,
            tied=tied,
            frozen=frozen,
            initial=initial,
            reset=reset,
            variational=variational,
            weight_drop=weight_drop,
        )
        self._options = options

    def __setattr__(self, name: str, value: Any) -> None:
        if self._symbol_of is not None:
            raise TypeError(f"self.{name} would not reach the next step; declare a State, and return it")
        super().__setattr__(name, value)

    def step(self, *arguments: Any, **keywords: Any) -> Any:
        """Write it as ``step(self, x, *states)``, and return the new states in the order declared.

        Its `arguments` are (B, width) values, and it has no `keywords`. It is traced and not run, so it may
        use only pyquagga's functions on them. ``self.name`` is a Parameter as such a value, or an Option's.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method step(self, x, *states)")

    @classmethod
    def initial_parameters(
        cls, inputs: int, width: int, *, seed: int = 0, **options: Any
    ) -> dict[str, NDArray[np.float32]]:
        """First values of `block`'s parameters by name, for `inputs`, `width`, `options` and `seed`."""
        sized = SizedCell(cls, options, inputs, width)
        return {
            name: initial_values(seed, name, shape, sized.init_of(name), "float").astype(np.float32)
            for name, shape in sized.shapes.items()
        }

    @classmethod
    def block(
        cls,
        parameters: Mapping[str, Input],
        x: Steps,
        width: int,
        *,
        mask: Steps | None = None,
        initial: Mapping[str, Input] | None = None,
        reverse: bool = False,
        carry_state: bool = False,
        seed: SupportsIndex = 42,
        device_id: SupportsIndex | None = None,
        **options: Any,
    ) -> CellBlock:
        """One layer as a block, with `output` of shape (T, B, width), `final` states by name, and `path`.

        Args:
            parameters: A Connector for each Parameter, by name.
            x: (T, B, D), or a List of (B, D).
            width: ``Cell.width``.
            mask: (T, B, 1), a List of (B, 1), or (B, T). Where it is 0, a row keeps its states.
            initial: Any of the states before the first step, by name: (B, width), or (1, width) for all rows.
            reverse: Whether it runs from the last step to the first.
            carry_state: Whether a batch starts from the final states of the one before, until `reset_state`.
            seed: That of its dropout.
            device_id: Its device.
            options: A value for each Option.
        """
        step = x.elements[0] if isinstance(x, List) else x[0] if isinstance(x, (list, tuple)) else x
        sized = SizedCell(cls, options, getattr(step, "shape", (1,))[-1], width)
        for given, known, kind in (
            (parameters, sized.shapes, "Parameter"),
            (initial or {}, sized.states, "State"),
        ):
            for name in given.keys() - known.keys():
                raise ValueError(f"{cls.__name__} has no {kind} {name!r}{suggestion(name, known)}")
        for name, shape in sized.shapes.items():
            if getattr(parameters.get(name), "shape", None) != shape:
                raise ValueError(
                    f"{cls.__name__} needs {name} of shape {shape}, not {parameters.get(name)!r}"
                )
        if len(set(map(id, parameters.values()))) < len(parameters):
            raise ValueError(
                f"{cls.__name__} was given one Connector twice; use one Parameter twice in its step"
            )
        trace = sized.trace(object.__new__(cls), has_dropout=True)
        settings: dict[str, Any] = {"reverse": reverse, "carry_state": carry_state, "seed": seed}
        return CellBlock(trace, parameters, x, mask, initial or {}, device_id=device_id, **settings)

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        """Add a Scan for each layer and direction to `onnx`, and return the last one's tensor."""
        return self._layers_to_onnx(onnx)

    def _bound(self, member: Declaration) -> Any:
        if self._symbol_of is not None:
            return self._symbol_of(member)
        if member is Cell.width:  # From outside, that name means the width of any field.
            return Width(self)
        raise AttributeError(f"the members of a {type(self).__name__} are known only inside its step")

    def _sized(self, builder: Builder, inputs: int) -> SizedCell:
        scope = builder._node._scope
        options = {name: scope.setting(each, builder._width_of) for name, each in self._options.items()}
        return SizedCell(type(self), options, inputs, builder.size("width", self._width))

    def _states_of_a_layer(self, builder: Builder, inputs: int) -> dict[str, StateSpec]:
        return self._sized(builder, inputs).states

    def _add(self, builder: Builder, layer: Layer) -> AddedLayer:
        node, prefix, sized = builder._node, layer.prefix, self._sized(builder, layer.x.width)
        trace = sized.trace(copy.copy(self), has_dropout=builder.training)
        if not builder.training:
            assert isinstance(node, CellNode)
            node._traces.setdefault(prefix, trace)
        parameters = {
            name: builder._parameter(prefix + name, shape, sized.init_of(name), frozen=sized.is_frozen(name))
            for name, shape in sized.shapes.items()
        }
        if builder._probability("weight_drop", self._weight_drop):
            for name in _recurrent_matrices(trace):
                parameters[name] = self._dropped(builder, prefix + name, parameters[name])
        # Both directions are masked, since a cell may make NaN of the padding.
        block = CellBlock(
            trace,
            parameters,
            layer.x.output,
            builder._graph.mask_of(layer.x),
            layer.initial,
            reverse=layer.reverse,
            carry_state=builder._carries_state,
            reset=None if layer.resets is None else layer.resets.before_and_after(layer.reverse)[0],
            seed=builder.seed(prefix),
            device_id=builder.device_id,
        )
        return AddedLayer(builder.add(block).output, block._carried, lambda _, name: block.final[name])

    def _layer_to_onnx(self, onnx: OnnxBuilder, prefix: str, layer: OnnxLayer) -> tuple[str, dict[str, str]]:
        assert isinstance(onnx._node, CellNode)
        trace = onnx._node._traces[prefix]
        tensors = {buffer: onnx.parameter(prefix + name) for name, buffer in trace.parameters.items()}
        return cell_layer(onnx._graph, trace, tensors, layer)


class SizedCell:
    """A Cell's class body, with values for its options."""

    def __init__(self, cell: type[Cell], options: Mapping[str, Any], inputs: int, width: int) -> None:
        if "inputs" in options:
            raise TypeError(f"{cell.__name__} takes Cell.inputs from x, and not as an option")
        self.cell, self._inputs, self._width = (
            cell,
            require_count("inputs", inputs),
            require_count("width", width),
        )
        values = cell._option_values({**options, "inputs": self._inputs, "width": self._width})
        self._scope = Scope(None, cell, values)  # type: ignore[arg-type]
        self._parameters: dict[str, Parameter] = cell._fields(Parameter)
        self.shapes = {
            name: tuple(require_count(f"each size of {name}", self._setting(size)) for size in each._shape)
            for name, each in self._parameters.items()
        }
        self.states = {
            name: self._state(name, each) for name, each in cell._members.items() if isinstance(each, State)
        }
        if not self.states:
            raise ValueError(f"{cell.__name__} declares no State; a function without state is a Formula")

    def init_of(self, name: str) -> Init:
        """Saved weights need none, so it may be Unsaved."""
        init: Init | None = self._scope.setting(self._parameters[name]._init, _no_width)
        return uniform(self._width**-0.5) if init is None else init

    def is_frozen(self, name: str) -> bool:
        return bool(self._setting(self._parameters[name]._frozen))

    def trace(self, instance: Cell, *, has_dropout: bool) -> Trace:
        first, second = (self._trace_once(instance, has_dropout) for _ in range(2))
        require_repeatable(instance.step, first, second)
        return first

    def _trace_once(self, instance: Cell, has_dropout: bool) -> Trace:
        trace = Trace(has_dropout=has_dropout, units=self._width)
        symbols = {each: trace.parameter(name, self.shapes[name]) for name, each in self._parameters.items()}

        def symbol_of(member: Declaration) -> Any:
            if isinstance(member, State):
                raise TypeError("a state comes as an argument of step, and not as an attribute")
            return symbols[member] if isinstance(member, Parameter) else self._setting(member)

        vars(instance)["_symbol_of"] = symbol_of
        trace.run_step(instance.step, trace.input(self._inputs), self.states)
        return trace

    def _state(self, name: str, state: State) -> StateSpec:
        width, init = (
            self._width if state._width is None else self._setting(state._width),
            self._setting(state._init),
        )
        if not isinstance(init, numbers.Real) or math.isnan(init):
            raise ValueError(f"the init of the state {name} must be a number, not {init!r}")
        return StateSpec(require_count(f"the width of {name}", width), float(init))

    def _setting(self, value: Any) -> Any:
        setting = self._scope.setting(value, _no_width)
        if isinstance(setting, Unsaved):
            raise ValueError(repr(setting))
        return setting


def _recurrent_matrices(trace: Trace) -> list[str]:
    """The names of those that multiply what depends on a state."""
    recurrent: set[Buffer] = set()
    others: set[Buffer] = set()
    for node in in_order(piece for result in trace.results for piece in result):
        if node.op == "product":
            factors = buffers_read(piece for weights in node.source.weights for piece in weights)
            matrices = (trace.views.get(each, each) for each in factors if each.extent != () or each.rows_of)
            (recurrent if node.is_recurrent else others).update(matrices)
    names = [name for name, buffer in trace.parameters.items() if buffer in recurrent]
    if not names:
        raise ValueError("weight_drop needs a matrix that multiplies a state, and its step has none")
    for name in names:
        if trace.parameters[name] in others:
            raise ValueError(
                f"weight_drop would drop the input's weights in {name} too; make it two Parameters"
            )
    return names


def _no_width(field: Field) -> int:
    raise ValueError(
        "a Cell's sizes come from Cell.inputs, Cell.width and its Options, not from a field's width"
    )
