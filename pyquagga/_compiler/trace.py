"""Running a user's function once on symbolic values, and saying where it went wrong."""

from __future__ import annotations

import copy
import hashlib
import inspect
import itertools
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pyquagga._compiler import graph
from pyquagga._compiler.graph import Buffer, Extent, Node, Pieces, Product
from pyquagga._compiler.language import Value

_MAX_GATES = 8  # A value of more units' widths than this is not cut into them.


class TraceError(ValueError):
    """A function that cannot be traced. The message starts with the file and the line."""


class StateSpec(NamedTuple):
    width: int
    init: float


class Trace:
    """What a function computed from its buffers. `units` is a cell's width."""

    def __init__(self, *, has_dropout: bool, units: int = 0) -> None:
        self.has_dropout, self.units = has_dropout, units
        self.inputs: list[Buffer] = []
        self.parameters: dict[str, Buffer] = {}
        self.states: dict[str, Buffer] = {}  # as they enter a step
        self.initial: dict[str, float] = {}
        self.noises: dict[Buffer, float] = {}  # Dropout's scaled masks, with their probabilities.
        self.results: list[Pieces] = []  # The new states, or a formula's one value.
        self._products: dict[object, Product] = {}
        self._views: dict[tuple[Buffer, int, int], Buffer] = {}

    @property
    def views(self) -> dict[Buffer, Buffer]:
        """The buffers that are some rows of a matrix, each with that matrix."""
        return {view: matrix for (matrix, _, _), view in self._views.items()}

    def input(self, width: int, extent: Extent = Extent.STEPS) -> Value:
        self.inputs.append(Buffer(width, extent))
        return Value(self, (graph.read(self.inputs[-1]),), Extent.STEPS)

    def parameter(self, name: str, shape: Sequence[int]) -> Value:
        if len(shape) > 3:
            raise ValueError(f"{name} has the shape {tuple(shape)}, but a parameter has three axes at most")
        if name not in self.parameters:
            self.parameters[name] = Buffer(shape[-1], _stored_as(tuple(shape[:-1])))
        return Value(self, (graph.read(self.parameters[name]),), tuple(shape[:-1]))

    def noise(self, width: int, extent: Extent | tuple[int, ...], probability: float) -> Pieces:
        buffer = Buffer(width, _stored_as(extent))
        self.noises[buffer] = probability
        return (graph.read(buffer),)

    def multiply(self, operand: Pieces, weights: Pieces, extent: tuple[int, ...]) -> Pieces:
        """``operand @ weights``, with a product for each state in the operand and one for what is not."""
        if len(extent) == 2:
            return self._product(operand, weights, extent, 0)
        terms, row = [], 0
        for _, group in itertools.groupby(operand, lambda piece: piece.is_recurrent and piece):
            part = tuple(group)
            rows = graph.width_of(part)
            terms.append(self._product(part, self._rows(weights, row, rows), (rows,), row))
            row += rows
        total = terms[0]
        for term in terms[1:]:
            total = graph.apply_to_pieces("add", total, term)
        return total

    def run_formula(self, function: Callable[..., Any], arguments: Sequence[Value]) -> None:
        self.results = [self._result(function, "the result", _call(function, arguments))]

    def run_step(self, step: Callable[..., Any], x: Value, states: Mapping[str, StateSpec]) -> None:
        self.states = {name: Buffer(state.width, is_state=True) for name, state in states.items()}
        self.initial = {name: state.init for name, state in states.items()}
        previous = [
            Value(self, self._by_gate(graph.read(each)), Extent.STEPS) for each in self.states.values()
        ]
        names = list(inspect.signature(step).parameters)[1:]
        if names != list(states) and set(names) == set(states):
            file, lines = _source_of(step)
            raise TraceError(
                f"{file}, line {min(lines)}: the states come in the order declared: {', '.join(states)}"
            )
        returned = _call(step, [x, *previous])
        results = returned if isinstance(returned, (tuple, list)) else [returned]
        if len(results) != len(states):
            raise _error_at_end(
                step, f"it must return the new {', '.join(states)}: {len(states)} in all, not {len(results)}"
            )
        for (name, state), result in zip(states.items(), results, strict=True):
            self.results.append(self._result(step, f"the new {name}", result))
            if result.width != state.width:
                raise _error_at_end(step, f"the new {name} has a width of {result.width}, not {state.width}")

    def with_resets(self, flags: Buffer, restarts: Mapping[str, Buffer]) -> Trace:
        """The step that takes a state from `restarts`, or else its initial number, where `flags` is not 0."""
        names = {buffer: name for name, buffer in self.states.items()}
        pieces, replacements = [piece for result in self.results for piece in result], {}
        for node in graph.in_order(pieces):
            if node.op == "read" and (name := names.get(node.source)) is not None:
                start = (
                    graph.read(restarts[name], node.start, node.width)
                    if name in restarts
                    else self.initial[name]
                )
                replacements[node] = graph.apply("where", graph.read(flags), start, node)
        rewritten, trace = graph.rewrite(pieces, replacements), copy.copy(self)
        trace.results = [tuple(rewritten[piece] for piece in result) for result in self.results]
        return trace

    def digest(self) -> str:
        """The same for the same equations, in any process.

        Checkpoints hold it. So whatever changes it for some step must also change its name there.
        """
        numbers: dict[Any, object] = {each: name for name, each in (self.parameters | self.states).items()}
        lines: list[object] = []

        def number(thing: Node | Buffer | Product) -> object:
            return numbers.setdefault(thing, len(numbers))

        def describe(pieces: Pieces) -> list[object]:
            for node in graph.in_order(pieces, graph.down_to(numbers)):
                if node not in numbers:
                    source = describe_source(node.source)
                    lines.append(
                        (number(node), node.op, node.start, node.width, source, *map(number, node.args))
                    )
            return list(map(number, pieces))

        def describe_source(source: Any) -> object:
            if isinstance(source, Product):
                return list(map(describe, source.weights))
            if not isinstance(source, Buffer):
                return source
            matrix, row = source.rows_of or (source, 0)
            return number(matrix), row, str(source.extent), self.noises.get(source)

        numbers |= {each: place for place, each in enumerate(self.inputs, len(numbers))}
        results = list(map(describe, self.results))
        return hashlib.sha256(repr((lines, results, self.initial)).encode()).hexdigest()[:16]

    def _result(self, function: Callable[..., Any], what: str, result: Any) -> Pieces:
        if not isinstance(result, Value) or result._trace is not self or result.shape[:-1] not in _ROWS:
            raise _error_at_end(function, f"{what} must be a (B, width) value, not {result!r}")
        return result._pieces

    def _product(self, operand: Pieces, weights: Pieces, extent: tuple[int, ...], row: int) -> Pieces:
        """All products of one operand are one. Rows of one matrix that overlap must not meet in it."""
        product = self._products.setdefault((operand, extent, row), Product(extent))
        if weights not in product.weights:
            product.weights.append(weights)
        start = product.heads * sum(map(graph.width_of, product.weights[: product.weights.index(weights)]))
        return self._by_gate(
            graph.make("product", operand, product.heads * graph.width_of(weights), product, start)
        )

    def _by_gate(self, node: Node) -> Pieces:
        """In pieces of the cell's width, so that a thread can hold one unit of each."""
        if node.is_recurrent and self.units < node.width <= _MAX_GATES * self.units:
            return graph.cut([node], range(0, node.width, self.units))
        return (node,)

    def _rows(self, weights: Pieces, first: int, count: int) -> Pieces:
        """``weights[first : first + count]``"""
        views = {}
        for node in graph.in_order(weights):
            if node.op == "read" and node.source.extent not in ((), (count,)):
                view = Buffer(node.source.width, (count,), rows_of=(node.source, first))
                view = self._views.setdefault((node.source, first, count), view)
                views[node] = graph.read(view, node.start, node.width)
        rewritten = graph.rewrite(weights, views)
        return tuple(rewritten[piece] for piece in weights)


def require_repeatable(function: Callable[..., Any], first: Trace, second: Trace) -> None:
    """Each graph of a network traces the function anew, so it must give the same equations every time."""
    if first.digest() != second.digest():
        file, lines = _source_of(function)
        raise TraceError(
            f"{file}, line {min(lines)}: its equations change from call to call. It is traced, and not run "
            "at each step, so Python's random numbers and counters have no place in it"
        )


_ROWS = ((None,), (), (1,))  # The leading sizes of what has a row for each example, or one for all.


def _stored_as(extent: Extent | tuple[int, ...]) -> Extent | tuple[int, ...]:
    """A matrix of one row, which is how blocks take a bias, serves as a vector."""
    return () if extent == (1,) else extent


def _call(function: Callable[..., Any], arguments: Sequence[Value]) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        # The user's line is the last before the library's own code, or numpy's, took over.
        frames = traceback.extract_tb(error.__traceback__)[1:]
        theirs = list(itertools.takewhile(lambda frame: not _is_library(frame.filename), frames))
        if not theirs:
            file, lines = _source_of(function)
            raise TraceError(f"{file}, line {min(lines)}: {error}") from error
        raise TraceError(f"{theirs[-1].filename}, line {theirs[-1].lineno}: {error}") from error


def _is_library(file: str) -> bool:
    package = os.path.dirname(os.path.dirname(__file__))
    return os.path.dirname(file).startswith(package + os.sep) or f"{os.sep}numpy{os.sep}" in file


def _source_of(function: Callable[..., Any]) -> tuple[str, list[int]]:
    """Its file, and the numbers of its lines."""
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    if code is None:
        return repr(function), [1]
    return code.co_filename, [code.co_firstlineno, *(line for *_, line in code.co_lines() if line)]


def _error_at_end(function: Callable[..., Any], message: str) -> TraceError:
    file, lines = _source_of(function)
    return TraceError(f"{file}, line {max(lines)}: {message}")
