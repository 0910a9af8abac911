"""The states that recurrent layers start from, and those that they end with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from pyquagga import blocks
from pyquagga._compiler.trace import StateSpec
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Deferred, Field
from pyquagga.network._core.node import Node
from pyquagga.network._core.schema import suggestion
from pyquagga.network._onnx.builder import OnnxBuilder

LEARNED = "learned"
Initial = Field | str | Deferred | Mapping[str, Any] | tuple[Any, ...] | list[Any] | None
Specs = dict[str, dict[str, StateSpec]]  # by the prefix of a layer's direction, and then by name


class ColumnRange(NamedTuple):
    """Of a field's vectors."""

    field: Field
    start: int
    stop: int


class Final(Field):
    """What ``layer.final`` gives. Its attributes, such as ``h``, are the last layer's states alone."""

    _follows_the_stream = True

    def __init__(self, layers: Field, state: str | None = None) -> None:
        super().__init__(layers)
        self._state = state

    def __getattr__(self, name: str) -> Final:
        if name.startswith("_") or self._state is not None:
            raise AttributeError(name)
        return Final(self._inputs[0], name)

    def build(self, builder: Builder) -> Value:
        node = self._layers(builder)
        node._gives_final = True
        parts = [builder._graph.finals[node, prefix](builder, name) for prefix, name in self._parts(node)]
        if len(parts) == 1:
            return Value(parts[0])
        return Value(builder.add(blocks.HorizontalStackBlock(*parts, device_id=builder.device_id)).output)

    def to_onnx(self, onnx: OnnxBuilder) -> str:
        onnx.tensor(self._inputs[0])
        node = self._layers(onnx._builder)
        parts = [onnx._graph.finals[f"{node.name}.{prefix}{name}"] for prefix, name in self._parts(node)]
        return onnx.op("Concat", *parts, axis=-1)

    def _layers(self, builder: Builder) -> Node:
        return builder._owner(lambda node: bool(node._states), "a recurrent layer", "final states")

    def _parts(self, node: Node) -> list[tuple[str, str]]:
        *_, (last, names) = node._states.items()
        if self._state is None:
            return [(prefix, name) for name in names for prefix in node._states]
        if self._state not in names:
            raise ValueError(f"{node.name} has no state {self._state!r}{suggestion(self._state, names)}")
        return [
            (prefix, self._state) for prefix in node._states if prefix.split(".")[0] == last.split(".")[0]
        ]


def fields_in(initial: Initial) -> list[Field]:
    if isinstance(initial, Mapping):
        initial = list(initial.values())
    return [
        each
        for each in (initial if isinstance(initial, (tuple, list)) else [initial])
        if isinstance(each, Field)
    ]


def initial_sources(
    builder: Builder, initial: Initial, specs: Specs
) -> dict[tuple[str, str], ColumnRange | str]:
    """By prefix and name, where each state comes from that does not start from its default."""
    sources: dict[tuple[str, str], ColumnRange | str] = {}
    for name, given in _by_name(builder, initial, list(next(iter(specs.values())))).items():
        widths = {prefix: states[name].width for prefix, states in specs.items()}
        if not isinstance(given, ColumnRange):
            sources |= {(prefix, name): given for prefix in widths}
            continue
        field, start, stop = given
        serves_all = set(widths.values()) == {stop - start}
        if not serves_all and sum(widths.values()) != stop - start:
            each = f", or {min(widths.values())} for all alike" if len(widths) > 1 else ""
            raise ValueError(
                f"its initial {name} needs a width of {sum(widths.values())}{each}, but "
                f"{builder._node_of(field).name} gives {stop - start}; put a Dense between, or name the last "
                "layer's states, as in final.h"
            )
        for prefix, width in widths.items():
            sources[prefix, name] = ColumnRange(field, start, start + width)
            start += 0 if serves_all else width
    return sources


def _by_name(builder: Builder, initial: Any, names: list[str]) -> dict[str, ColumnRange | str]:
    if isinstance(initial, Field):
        builder.value(initial)
        final = builder._node_of(initial)._source
        if isinstance(final._field, Final) and final._field._state is None:
            return _by_name_from_final(initial, next(iter(final._uses)), names)
        initial = {names[0]: initial}
    elif isinstance(initial, (tuple, list)):
        if len(initial) != len(names):
            raise ValueError(f"initial needs one entry for each of {', '.join(names)}, not {len(initial)}")
        initial = dict(zip(names, initial, strict=True))
    elif not isinstance(initial, Mapping):
        initial = dict.fromkeys(names, initial)
    found: dict[str, ColumnRange | str] = {}
    for name, given in initial.items():
        if name not in names:
            raise ValueError(f"it has no state {name!r}{suggestion(str(name), names)}")
        if isinstance(given, Field):
            value = builder.vectors(given)
            if value.is_sequence:
                source = builder._node_of(given).name
                raise ValueError(
                    f"its initial {name} is one vector, but {source} is a sequence; take its final"
                )
            found[name] = ColumnRange(given, 0, value.width)
        elif (setting := builder.setting(given)) is not None:
            if not isinstance(setting, str) or setting != LEARNED:
                raise ValueError(
                    f"initial takes {LEARNED!r}, fields or another layer's final, not {setting!r}"
                )
            found[name] = LEARNED
    return found


def _by_name_from_final(final: Field, layers: Node, names: list[str]) -> dict[str, ColumnRange | str]:
    theirs = list(next(iter(layers._states.values())))
    if set(theirs) != set(names):
        raise ValueError(
            f"it has the states {', '.join(names)}, but {layers.name} has {', '.join(theirs)}; "
            f"give them by name, as in initial={{'{names[0]}': {layers.name}.final.{theirs[0]}}}"
        )
    found: dict[str, ColumnRange | str] = {}
    start = 0
    for name in theirs:
        stop = start + sum(states[name].width for states in layers._states.values())
        found[name], start = ColumnRange(final, start, stop), stop
    return found
