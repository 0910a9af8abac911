"""A user's data in any of its forms, checked against a network: held whole, or read in buffers."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from typing import Any

from pyquagga._base.host_arrays import copy_example
from pyquagga.blocks._data.examples import Examples
from pyquagga.network._core.data import Inputs
from pyquagga.network._core.missing import is_all_missing
from pyquagga.network._running import sources

_SCORED_EXAMPLES = 8192  # the most in a buffer
_LARGE_BYTES = 256 << 20


class Data:
    """It has either `examples` or a `source`. Its `name` heads the errors."""

    def __init__(
        self, data: Any, name: str, inputs: Inputs, needs: Collection[str], *, streams_iterables: bool
    ) -> None:
        self._name, self._inputs, self._needs = name, inputs, needs
        self._gives_batches = getattr(data, "batch_sampler", None) is not None  # as a DataLoader does
        self.source = sources.source_of(data, inputs, name, streams_iterables=streams_iterables)
        self.examples = None
        if self.source is None:
            # A generator runs before the checks do, so that its own errors are not taken for theirs.
            self.examples = self.check(_drained(data, name) if isinstance(data, Iterator) else data)
        if self.count == 0:
            raise ValueError(f"{name} has no examples")

    @property
    def count(self) -> int | None:
        if self.examples is not None:
            return self.examples.count
        assert self.source is not None
        return self.source.count

    def check(self, data: Any) -> Examples:
        try:
            examples = self._inputs.examples(data, self._needs)
            self._inputs.check_targets(examples)
        except (TypeError, ValueError) as error:
            advice = "; a DataLoader gives batches, so pass its dataset" if self._gives_batches else ""
            raise type(error)(f"{self._name}: {error}{advice}") from None
        return examples

    def parts(self) -> Iterator[Examples]:
        """One pass, in order."""
        if self.source is None:
            assert self.examples is not None
            yield self.examples
            return
        is_empty = True
        for part in sources.buffers(self.source.read(0, None), self.check, 1, _SCORED_EXAMPLES):
            is_empty = False
            yield part
        if is_empty:
            raise ValueError(f"{self._name} has no examples; a function must return a new iterable each time")


class FitData(Data):
    """A loss with no target is 0, which training and patience would take for a perfect score."""

    _is_first_part = True

    def check(self, data: Any) -> Examples:
        is_first, self._is_first_part = self._is_first_part, False
        examples = super().check(data)
        if not is_first:
            return examples
        targets, forms = self._inputs.targets, self._inputs.forms
        which = "every example" if self.source is None else f"the first {examples.count:,} examples read"
        for name, column in examples.columns.items():
            if targets.may_be_missing(name) and is_all_missing(column.rows, forms[name].classes):
                warnings.warn(
                    f"{self._name}: {name} is missing throughout {which}, so its loss there is 0",
                    stacklevel=5,
                )
        return examples


def _drained(examples: Iterator[Any], name: str) -> list[Any]:
    held, size, copies = [], 0, map(copy_example, examples)
    for example in copies:
        held.append(example)
        size += sources.size_of(example)
        if size >= _LARGE_BYTES:
            remedy = "give steps= as well" if name == "train" else "give a function that returns it"
            warnings.warn(
                f"{name} is being read into memory whole; to read it as it is used, {remedy}", stacklevel=5
            )
            break
    held.extend(copies)
    return held
