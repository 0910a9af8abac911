"""Checking a user's data against a network's inputs, and padding examples into a batch."""

from __future__ import annotations

import functools
import math
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import dtypes
from pyquagga._base.host_arrays import copy_example, copy_value, has_masked, refuse_masked
from pyquagga._base.layout import round_up
from pyquagga.blocks._data.examples import Column, Examples
from pyquagga.network._core.missing import Targets, masked_as_nan, with_missing_ids
from pyquagga.network._core.nesting import nested_column
from pyquagga.network._core.schema import suggestion
from pyquagga.network._core.timelines import Timelines, fixed_steps, follow, in_words, is_derived, root_of

Indexes = NDArray[np.intp]

_SUM_TOLERANCE = 0.05  # Probabilities may have been rounded to two places.


class Form(NamedTuple):
    """What an input holds for each example."""

    shape: tuple[int, ...]  # of an example, or of a step of one
    classes: int | None
    is_sequence: bool
    is_nested: bool = False  # Whether each step is a sequence of ids, of up to `width`.

    @property
    def width(self) -> int:
        """A data set keeps each example, or step, as one row."""
        return math.prod(self.shape)


@dataclass
class Batch:
    """By input name, (B, *shape) or (T, B, D) arrays; and by timeline, (T, B, 1) masks."""

    arrays: dict[str, NDArray[Any]]
    masks: dict[str, NDArray[Any]] = field(default_factory=dict)


class Inputs:
    """What a network's first graph found out about its inputs."""

    def __init__(self, dtype: str, timelines: Timelines) -> None:
        self._largest = float(np.finfo(dtypes.NUMPY[dtype]).max)
        self.forms: dict[str, Form] = {}
        self.probabilities: set[str] = set()  # targets that must lie in [0, 1]
        self.distributions: set[str] = set()  # those whose rows must also add up to 1
        self.targets = Targets()
        self.target_checks: dict[str, Callable[[Examples], None]] = {}  # by the name of a loss
        self.timeline, self.align = timelines.canonical, timelines.align

    def root(self, timeline: str) -> str:
        return root_of(self.timeline(timeline))

    def examples(self, data: Any, needed: Collection[str], *, for_losses: bool = True) -> Examples:
        """The `needed` inputs out of a dict of lists, a tuple of lists, or a list of dicts or tuples.

        If they are `for_losses`, targets may be missing.
        """
        columns = self._by_name(data)
        self._check_names(columns, needed)
        targets = {name for name in needed if for_losses and self.targets.may_be_missing(name)}
        given = {name: _listed(name, columns[name], name in targets) for name in needed}
        for name in needed:
            form = self.forms[name]
            if form.is_nested:
                given[name] = nested_column(name, given[name], form.classes or 0, form.width)
            elif len(form.shape) > 1:
                given[name] = _flattened(name, given[name], form)
        try:
            examples = Examples(given, [name for name in needed if self.forms[name].is_sequence])
        except ValueError:
            for name, values in given.items():
                if not self.forms[name].is_nested:
                    _check_each(name, values, self.forms[name])
            raise
        for name, column in examples.columns.items():
            if (form := self.forms[name]).is_nested:
                continue
            missing = self.targets.find_missing(name, column.rows, form.classes) if name in targets else None
            _check(name, column, form, self._largest, missing)
        self._check_lengths(examples)
        return examples

    def check_targets(self, examples: Examples) -> None:
        """Against anything but probabilities a cross-entropy has no minimum, or not that gradient."""
        for name, column in examples.columns.items():
            rows, subject = column.rows, f"as a target, {name}"
            if name in self.probabilities:
                _refuse_any(subject, "numbers from 0 to 1", column, rows, (rows < 0) | (rows > 1))
            if name in self.distributions:
                sums = rows.sum(1, keepdims=True, dtype=np.float64)
                _refuse_any(
                    subject, "probabilities with a sum of 1", column, sums, abs(sums - 1) > _SUM_TOLERANCE
                )
        for check in self.target_checks.values():
            check(examples)

    def batch(
        self,
        examples: Examples,
        chosen: Indexes,
        max_steps: int | None = None,
        window: slice | None = None,
        whole: Collection[str] = (),
    ) -> Batch:
        """With a `window`, only those steps of the sequences, but for the timelines that come `whole`."""
        batch, derived = Batch({}), {}
        for name, column in examples.columns.items():
            if column.lengths is None:
                batch.arrays[name] = column.rows[chosen].reshape(len(chosen), *self.forms[name].shape)
            elif is_derived(timeline := self.timeline(name)):
                derived[name] = timeline
            else:
                start, stop = (
                    (0, math.inf) if window is None or timeline in whole else (window.start, window.stop)
                )
                steps = padded_length(int(column.lengths[chosen].max()) - start)
                steps = int(min(steps, stop - start, max_steps or math.inf))
                batch.arrays[name], batch.masks[timeline] = column.padded(chosen, steps, start)
        for name, timeline in derived.items():
            steps = fixed_steps(timeline) or follow(len(batch.masks[root_of(timeline)]), timeline)
            batch.arrays[name], batch.masks[timeline] = examples.columns[name].padded(chosen, steps)
        return batch

    def rows(self, batch: Batch) -> int:
        name, array = next(iter(batch.arrays.items()))
        return int(array.shape[1 if self.forms[name].is_sequence else 0])

    def mask(self, batch: Batch, timeline: str) -> NDArray[np.bool_]:
        """(T, B, 1). A batch that has no padding need not have masks."""
        timeline = self.timeline(timeline)
        if timeline in batch.masks:
            return batch.masks[timeline]
        if (steps := fixed_steps(timeline)) is not None:
            return np.ones((steps, self.rows(batch), 1), bool)
        if root_of(timeline) == timeline:
            return np.ones((len(batch.arrays[timeline]), self.rows(batch), 1), bool)
        root = self.mask(batch, root_of(timeline))
        mask: NDArray[np.bool_] = np.arange(follow(len(root), timeline))[:, None, None] < follow(
            root.sum(0), timeline
        )
        return mask

    def lengths_of(self, examples: Examples, timeline: str) -> Indexes:
        """Each example's steps on that timeline, whose root they must have an input on."""
        timeline = self.timeline(timeline)
        if (steps := fixed_steps(timeline)) is not None:
            return np.full(examples.count, steps)
        column = next(
            each for name, each in examples.columns.items() if self.timeline(name) == root_of(timeline)
        )
        lengths: Indexes = follow(column.lengths, timeline)
        return lengths

    def lengths(self, examples: Examples, whole: Collection[str], chosen: Indexes) -> Indexes:
        """The most steps that each of these examples has, outside the timelines that come `whole`."""
        lengths = np.zeros(len(chosen), np.intp)
        for name, column in examples.columns.items():
            if column.lengths is not None and self.root(name) not in whole:
                lengths = np.maximum(lengths, column.lengths[chosen])
        return lengths

    def longest(self, examples: Examples, timelines: Collection[str]) -> int:
        """The steps that a graph needs room for, to take these timelines whole."""
        columns = [column for name, column in examples.columns.items() if self.root(name) in timelines]
        return max((padded_length(int(c.lengths.max())) for c in columns if c.lengths is not None), default=1)

    def blank(self, names: Collection[str], count: int) -> Examples:
        """Sequences without steps, and zeros for the other inputs."""
        forms = {name: self.forms[name] for name in names}
        shapes = {name: (0, form.width) if form.is_sequence else form.shape for name, form in forms.items()}
        return self.examples({name: np.zeros((count, *shape)) for name, shape in shapes.items()}, names)

    def frames(self, data: Mapping[str, Any], needed: Collection[str], rows: int) -> tuple[Batch, bool]:
        """One step of `rows` rows, and whether it came as a single frame, without the batch axis."""
        self._check_names(data, needed)
        arrays, singles = {}, []
        for name in needed:
            form, array = self.forms[name], _numbers(data[name])
            if form.is_nested:
                raise ValueError(f"each step of {name} is a sequence, so use predict")
            refuse_masked(data[name], name)
            frame = () if form.shape == (1,) else form.shape
            singles.append(rows == 1 and array is not None and array.shape == frame)
            if array is None or not (singles[-1] or array.shape in ((rows, *frame), (rows, *form.shape))):
                found = reprlib.repr(data[name]) if array is None else f"of shape {array.shape}"
                raise ValueError(f"for one step, {name} takes numbers of shape {(rows, *frame)}, not {found}")
            if _wrong(array, form, self._largest).any():
                _check(name, Column(name, array.reshape(rows, -1), False), form, self._largest)
            arrays[name] = array.reshape((1, rows, -1) if form.is_sequence else (rows, *form.shape))
        return Batch(arrays), all(singles)

    def _check_names(self, given: Mapping[str, Any], needed: Collection[str]) -> None:
        if unknown := given.keys() - self.forms.keys():
            name = min(unknown, key=str)
            raise ValueError(f"the network has no input {name!r}{suggestion(str(name), self.forms)}")
        if missing := [name for name in needed if name not in given]:
            raise ValueError(f"the data lacks {', '.join(missing)}")

    def _by_name(self, data: Any) -> Mapping[str, Any]:
        names = list(self.forms)
        if isinstance(data, Mapping):
            return data
        if isinstance(data, tuple) and len(data) == len(names):
            return dict(zip(names, data, strict=True))
        usage = f"data is a dict of lists, or a list of dicts or tuples, with: {', '.join(names)}"
        if isinstance(data, str) or not isinstance(data, Iterable):
            raise TypeError(usage)
        rows = []
        for i, row in enumerate(data if isinstance(data, (list, tuple)) else map(copy_example, data)):
            if isinstance(row, (tuple, list)) and len(row) == len(names):
                row = dict(zip(names, row, strict=True))
            if not isinstance(row, Mapping):
                raise TypeError(f"{usage}; but example {i} is {reprlib.repr(row)}")
            rows.append(row)
            if row.keys() != rows[0].keys():
                raise ValueError(f"example {i} has {list(row)}, but example 0 has {list(rows[0])}")
        return {name: [row[name] for row in rows] for name in (rows[0] if rows else names)}

    def _check_lengths(self, examples: Examples) -> None:
        firsts: dict[str, tuple[str, Indexes]] = {}
        for name, column in examples.columns.items():
            if column.lengths is None:
                continue
            if is_derived(timeline := self.timeline(name)):
                first, lengths = f"steps, which is {in_words(timeline)},", self.lengths_of(examples, timeline)
            else:
                first, lengths = firsts.setdefault(timeline, (name, column.lengths))
            if (differs := lengths != column.lengths).any():
                i = differs.argmax()
                raise ValueError(f"example {i} has {lengths[i]} {first} but {column.lengths[i]} {name}")


def checked_column(name: str, values: Any, form: Form) -> Column:
    """For ids that are no input of the network."""
    listed = _listed(name, values, False)
    try:
        column = Column(name, listed, form.is_sequence)
    except ValueError:
        _check_each(name, listed, form)
        raise
    _check(name, column, form, math.inf)
    return column


def data_or_inputs(data: Any, inputs: Mapping[str, Any]) -> Any:
    """The data of a call that takes it whole, or as keywords."""
    if data is not None and inputs:
        raise TypeError(
            f"data comes as one argument or by input name, so {min(inputs)!r} has no place beside it"
        )
    return inputs if data is None else data


def _listed(name: str, values: Any, may_be_missing: bool) -> Any:
    if isinstance(values, (str, bytes, Mapping, Set)) or not np.iterable(values):
        raise TypeError(f"{name} must be a list with an entry for each example, not {reprlib.repr(values)}")
    listed = values if hasattr(values, "__len__") else list(map(copy_value, values))
    if has_masked(listed):
        listed = masked_as_nan(listed) if may_be_missing else listed
        refuse_masked(listed, name)
    return listed


def _flattened(name: str, values: Any, form: Form) -> NDArray[Any]:
    """A row for each of these arrays."""
    array = _numbers(values)
    if array is not None and array.shape[1:] == form.shape:
        return array.reshape(len(array), form.width)
    rows = []
    for i, example in enumerate(values):
        array = _numbers(example)
        if array is None or array.shape != form.shape:
            found = f"is {reprlib.repr(example)}" if array is None else f"has the shape {array.shape}"
            raise ValueError(f"{name} takes an array of shape {form.shape}, but example {i} {found}")
        rows.append(array.ravel())
    return np.reshape(rows, (len(rows), form.width))


def _numbers(values: Any) -> NDArray[Any] | None:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _check_each(name: str, values: Any, form: Form) -> None:
    """Find the example that keeps these from being one column. It is too slow for data that is sound."""
    for i, example in enumerate(values):
        try:
            rows = Column(name, [example], form.is_sequence).rows
        except ValueError:
            rows = None
        if rows is None or (len(rows) and rows.shape[1] != form.width):
            raise ValueError(f"{name} takes {_wanted(form)}, but example {i} is {reprlib.repr(example)}")


def _wanted(form: Form) -> str:
    noun = "number" if form.classes is None else "id"
    if not form.is_sequence:
        return f"one {noun}" if form.width == 1 else f"{form.width} {noun}s"
    return (
        f"a sequence of {noun}s" if form.width == 1 else f"a sequence with {form.width} {noun}s at each step"
    )


def _check(name: str, column: Column, form: Form, largest: float, missing: Any = None) -> None:
    rows = column.rows
    if not len(rows):
        column.rows = rows.reshape(0, form.width)
        return
    if rows.shape[1] != form.width:
        raise ValueError(f"{name} takes {_wanted(form)}, but its examples have a width of {rows.shape[1]}")
    wanted = "finite numbers" if form.classes is None else f"ids in 0..{form.classes - 1}"
    wrong = _wrong(rows, form, largest)
    _refuse_any(name, wanted, column, rows, wrong if missing is None else wrong & ~missing)
    if form.classes is not None and missing is not None and missing.any():
        column.rows = with_missing_ids(rows, missing)


def _wrong(values: NDArray[Any], form: Form, largest: float) -> Any:
    if form.classes is None:  # They must stay finite in the network's dtype.
        return ~(np.abs(values) <= largest if values.dtype == np.float64 else np.isfinite(values))
    outside = (values < 0) | (values >= form.classes)
    return outside | (values != np.floor(values)) if values.dtype.kind == "f" else outside


def _refuse_any(name: str, wanted: str, column: Column, rows: NDArray[Any], wrong: NDArray[np.bool_]) -> None:
    if wrong.any():
        row = int(wrong.any(1).argmax())
        example = row if column.lengths is None else np.searchsorted(np.cumsum(column.lengths), row, "right")
        raise ValueError(f"{name} takes {wanted}, but example {example} has {rows[row][wrong[row]][0]}")


@functools.lru_cache(maxsize=1024)  # Every batch asks.
def padded_length(length: int) -> int:
    """Each length is recorded separately. Four for each doubling keep those few, for a tenth more work."""
    length = max(length, 1)
    return round_up(length, max(4, 1 << max(length.bit_length() - 3, 0)))
