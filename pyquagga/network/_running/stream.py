"""Running a network on sequences that arrive in chunks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyquagga._base import dtypes
from pyquagga._base.fixed_arguments import FixedArguments
from pyquagga._base.host_arrays import as_array
from pyquagga.blocks._data.examples import Examples
from pyquagga.network._core.field import FieldError
from pyquagga.network._core.graph import Graph, Target
from pyquagga.network._core.node import Node
from pyquagga.network._core.schema import suggestion
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.store import Arrays
from pyquagga.network._core.streaming import plan_streaming, refusal, upstream
from pyquagga.network._fields.inputs import DataField
from pyquagga.network._running.frames import FrameRunner
from pyquagga.network._running.passes import room_of
from pyquagga.network._running.questions import Question, default_targets, question
from pyquagga.network._running.windows import Windows

_MAX_WINDOW = 256


class _States(dict[str, NDArray[Any]]):
    """A change to this copy would not reach its stream. It is copied and pickled as a plain dict."""

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            "this is a copy; assign a whole mapping to state, such as {**stream.state, name: array}"
        )

    __setitem__ = __delitem__ = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ({name: array.copy() for name, array in self.items()},)


class Stream(FixedArguments):
    """Rows of sequences that arrive in chunks, as `Network.stream` gives them.

    Each call goes on from where each row stopped, with the network's weights of the moment. A call that is
    refused changes nothing. Threads may share a stream, and take turns. A copy goes on by itself.
    """

    def __init__(self, state: NetworkState, batch: int) -> None:
        self._network, self._rows = state, batch
        self._stateful = plan_streaming(state, default_targets(state), strict=False).stateful
        self._windows: dict[tuple[Target, ...], Windows] = {}
        self._frame_runners: dict[tuple[Target, ...], FrameRunner] = {}
        self._questions: dict[tuple[Any, str], Question] = {}
        # The states are in the graph that ran last, or else on the host. A row is new until it has
        # taken a step, and each call gives it the initial states of that moment.
        self._graph: Graph | None = None
        self._on_host: Arrays = {}
        self._new_rows: NDArray[np.bool_] | None = np.ones(batch, bool)
        self._has_run = np.zeros(batch, bool)  # whether a call has given it any states since its reset
        if not self._stateful:
            raise FieldError(f"{state.name} has no recurrent field before its prediction, so use predict")
        with state.lock:
            self._shapes = {
                name: each.output.shape[1:] for name, each in self._runner(()).graph.carried.items()
            }

    @property
    def batch(self) -> int:
        """The number of rows."""
        return self._rows

    @property
    def state(self) -> Mapping[str, NDArray[Any]]:
        """A read-only copy of the states, as (batch, width) arrays named ``<field>.<layer>.<state>``.

        Assign a mapping with all of those names to go on from other states.
        """
        with self._network.lock:
            if self._new_rows is not None:
                self._start_new_rows()
            arrays = {name: np.array(array) for name, array in self._download().items()}
        for array in arrays.values():
            array.flags.writeable = False
        return _States(arrays)

    @state.setter
    def state(self, states: Mapping[str, ArrayLike]) -> None:
        if not isinstance(states, Mapping):
            raise TypeError("a stream's state is a mapping of arrays by name; reset() starts anew")
        for name in states.keys() - self._shapes.keys():
            raise ValueError(f"the stream has no state {name!r}{suggestion(str(name), self._shapes)}")
        arrays = {}
        for name, shape in self._shapes.items():
            if name not in states:
                raise ValueError(f"the state lacks {name}")
            array = as_array(states[name], name)
            if array.shape != (self._rows, *shape) or array.dtype.kind not in "fiu" or np.isnan(array).any():
                raise ValueError(
                    f"{name} takes numbers of shape {(self._rows, *shape)} without NaN, "
                    f"not {array.dtype} of shape {array.shape}"
                )
            arrays[name] = array.astype(dtypes.NUMPY[self._network.dtype])
        with self._network.lock:
            self._graph, self._on_host, self._new_rows = None, arrays, None

    def predict(self, field: str | Node | None = None, /, **inputs: Any) -> Any:
        """As `Network.predict` does for `field`, with `inputs` that hold the next chunk of each row.

        A chunk may have any length, 0 included.
        """
        return self._answer(self._question(field, "prediction"), inputs)

    def probabilities(self, field: str | Node | None = None, /, **inputs: Any) -> Any:
        """As `Network.probabilities` does for `field`, with `inputs` that hold the next chunk of each row."""
        return self._answer(self._question(field, "probabilities"), inputs)

    def step(self, field: str | Node | None = None, /, **inputs: Any) -> Any:
        """Like `predict` for one step of every row, and faster.

        Args:
            field: A field, or its name. By default the losses or, if there is none, the last field.
            inputs: By name, an array of (batch, width), or (batch,) for a width of 1. A stream of one row
                also takes a single frame, and then gives its result alone.

        Returns:
            A (batch, width) array, or (batch,) for ids. Several losses give a dict of those by name.
        """
        asked = self._question(field, "prediction")
        with self._network.lock:
            runner = self._frame_runner(asked.targets)
            batch, is_single = self._network.inputs.frames(inputs, runner.graph.inputs, self._rows)
            self._enter(runner.graph)
            results = runner(batch)
        return asked.answer([each[0] for each in results] if is_single else results)

    def reset(self, rows: ArrayLike | None = None) -> None:
        """Return `rows` to their initial states: a number, numbers, or a boolean for each. By default all."""
        with self._network.lock:
            new = np.zeros(self._rows, bool) if self._new_rows is None else self._new_rows
            numbers = np.arange(self._rows) if rows is None else self._numbers(rows)
            if len(set(numbers.tolist())) < len(numbers):
                raise ValueError(f"a row is named twice in {rows!r}; give flags as booleans")
            new[numbers], self._has_run[numbers] = True, False
            self._new_rows = new if new.any() else None

    def reorder(self, rows: ArrayLike) -> None:
        """Have row i go on from the row that is now ``rows[i]``. Rows may be repeated or left out."""
        with self._network.lock:
            numbers = self._numbers(rows)
            if not len(numbers):
                raise ValueError("a stream needs at least one row")
            self._on_host = {name: array[numbers] for name, array in self._download().items()}
            self._graph, self._rows, self._has_run = None, len(numbers), self._has_run[numbers]
            if self._new_rows is not None:
                self._new_rows = self._new_rows[numbers] if self._new_rows[numbers].any() else None

    def __copy__(self) -> Stream:
        with self._network.lock:
            twin = Stream(self._network, self._rows)
            twin._on_host, twin._has_run = self._download(), self._has_run.copy()
            twin._new_rows = None if self._new_rows is None else self._new_rows.copy()
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Stream:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream cannot be pickled, but its state can")

    def __repr__(self) -> str:
        return f"<Stream of {self._network.name} with {self._rows} {'row' if self._rows == 1 else 'rows'}>"

    def _question(self, field: str | Node | None, role: str) -> Question:
        key = (field if field is None or isinstance(field, str) else self._network.node(field).name, role)
        if key not in self._questions:
            asked = question(self._network, field, role)
            for node in plan_streaming(self._network, asked.targets).stateful:
                if node not in self._stateful:
                    raise refusal(node, "a stream carries only the states that the default prediction needs")
            self._questions[key] = asked
        return self._questions[key]

    def _runner(self, targets: tuple[Target, ...], length: int = 1) -> Windows:
        runner = self._windows.get(targets)
        if runner is None or runner.graph.rows < self._rows or runner.graph.length < length:
            window = min(max(room_of(self._network) // self._rows, 1), _MAX_WINDOW)
            runner = Windows(self._network, self._with_states(targets), self._rows, window, length=length)
            self._windows[targets] = runner
        return runner

    def _frame_runner(self, targets: tuple[Target, ...]) -> FrameRunner:
        runner = self._frame_runners.get(targets)
        if runner is None or runner.graph.rows != self._rows:
            graph = Graph(self._network, self._with_states(targets), self._rows, 1, stream=True, masked=False)
            if graph.context_timelines:
                raise ValueError(
                    f"{min(graph.context_timelines)} is needed whole at each call, so use predict"
                )
            runner = self._frame_runners[targets] = FrameRunner(graph, len(targets))
        return runner

    def _with_states(self, targets: tuple[Target, ...]) -> list[Target]:
        """Every graph runs every recurrent field, so that none falls behind."""
        return [*targets, *((node, "") for node in self._stateful)]

    def _answer(self, asked: Question, inputs: Mapping[str, Any]) -> Any:
        with self._network.lock:
            examples = self._network.inputs.examples(
                inputs, self._runner(asked.targets).graph.inputs, for_losses=False
            )
            if examples.count != self._rows:
                raise ValueError(
                    f"an input needs a chunk for each of the {self._rows} rows, not {examples.count}"
                )
            return asked.answer(self._run(asked.targets, examples))

    def _run(self, targets: tuple[Target, ...], examples: Examples) -> list[Any]:
        inputs, rows = self._network.inputs, np.arange(self._rows)
        longest = inputs.longest(examples, self._runner(targets).graph.context_timelines)
        runner = self._runner(targets, length=longest)
        new_rows = self._new_rows
        self._enter(runner.graph)
        if new_rows is not None:
            new_rows &= inputs.lengths(examples, runner.graph.context_timelines, rows) == 0
            self._new_rows = new_rows if new_rows.any() else None
        context, values = runner.graph.context, runner.graph.results[: len(targets)]
        windows = [
            (batch.masks, [value.output.to_host(context) for value in values])
            for batch in runner.run(examples, rows, anew=False)
        ]
        context.synchronize()
        results: list[Any] = []
        for i, value in enumerate(values):
            arrays = [found[i][..., 0] if value._is_one_id else found[i] for _, found in windows]
            if value.timeline is None:
                results.append(arrays[-1])
                continue
            whole = np.concatenate(arrays)
            is_real = np.concatenate([masks[inputs.timeline(value.timeline)] for masks, _ in windows])[..., 0]
            results.append([whole[is_real[:, row], row] for row in rows])
        return results

    def _enter(self, graph: Graph) -> None:
        """Give it the states."""
        if graph is not self._graph:
            arrays = self._download()
            graph.set_rows(self._rows)
            graph.reset_state()
            for name, array in arrays.items():
                graph.carried[name].load(array)
            self._graph, self._on_host = graph, {}
        if self._new_rows is not None:
            for carried in graph.carried.values():
                carried.restart(self._new_rows)
            self._has_run[:] = True
            self._new_rows = None

    def _download(self) -> Arrays:
        """Empty before any row has begun."""
        if self._graph is None:
            return self._on_host
        return {name: each.kept.to_host() for name, each in self._graph.carried.items()}

    def _start_new_rows(self) -> None:
        """An empty chunk leaves them their initial states. If those need inputs, the caller must give it."""
        starts = upstream(source for node in self._stateful for source in node._initial_nodes)
        needed = sorted(node.name for node in starts if isinstance(node._field, DataField))
        if not needed:
            self._run((), self._network.inputs.blank(self._runner(()).graph.inputs, self._rows))
        elif not self._has_run[self._new_rows].all():
            raise ValueError(
                f"a new row has no state yet, since that depends on {needed[0]}; give it an empty chunk"
            )

    def _numbers(self, rows: ArrayLike) -> NDArray[np.intp]:
        given = np.atleast_1d(as_array(rows, "rows"))
        if given.dtype == bool and given.shape == (self._rows,):
            return np.flatnonzero(given)
        if (
            given.ndim > 1
            or (given.size and given.dtype.kind not in "iu")
            or ((given < 0) | (given >= self._rows)).any()
        ):
            raise ValueError(
                f"rows are numbers in 0..{self._rows - 1}, or a boolean for each row, not {rows!r}"
            )
        return given.astype(np.intp)
