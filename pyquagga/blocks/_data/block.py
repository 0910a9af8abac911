"""The block that feeds a graph from a data set."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import dtypes, settings
from pyquagga._base.layout import round_up
from pyquagga._base.tracing import Tracked
from pyquagga.blocks._core.block import Block, Modes
from pyquagga.blocks._data.examples import Examples
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix, ShapeElement
from pyquagga.matrix._stateful import State
from pyquagga.utils import List


class DataBlock(Block, Modes):
    """Uploads the next batch of a data set at each `fprop`.

    ``data[name]`` is a (B, 1) Connector for a field of numbers, and (B, D) for one of vectors. A field of
    sequences gives a List of those, padded with zeros. Integers become 'int'.

    In training it goes round `train` for ever. In testing it goes through `valid` once and raises
    StopIteration, as a Validator expects. One batch of a pass may be short: the last, unless `by_length`
    batches are shuffled.

    Args:
        train: For each field, by name, the values of all the examples: a number or a vector each.
        valid: Held-out examples with the same fields.
        batch_size: The number of examples, B, in a full batch.
        sequences: The names of the fields in which each example is a sequence of numbers or of vectors.
        shuffle: Whether `train` comes in a new order in each epoch.
        by_length: Whether to batch examples of like length together, which saves padding.
        length_multiple: Batches are padded to a multiple of this. Each length is recorded separately, so a
            larger one makes fewer recordings.
        seed: Decides the order of the examples.
        device_id: The block's device; None means the current one.

    Attributes:
        masks: For each field of sequences, a List of (B, 1) that is 0 on the padding.
        examples: The positions in the data set of the present batch's rows.
        batches_per_epoch: The number of batches in one pass over `train`.
    """

    _assignable = ("examples",)

    def __init__(
        self,
        train: Mapping[str, Any],
        valid: Mapping[str, Any] | None = None,
        *,
        batch_size: SupportsIndex,
        sequences: Collection[str] = (),
        shuffle: bool = True,
        by_length: bool = False,
        length_multiple: int = 1,
        seed: int = 42,
        device_id: SupportsIndex | None = None,
    ) -> None:
        super().__init__(Matrix.empty(0, 0, device_id=device_id), device_id)
        sequences = [sequences] if isinstance(sequences, str) else list(sequences)
        self._train = Examples(train, sequences)
        self._valid = None if valid is None else Examples(valid, sequences)
        sets = [each for each in (self._train, self._valid) if each is not None]
        self._size, self._multiple = operator.index(batch_size), operator.index(length_multiple)
        self._shuffle, self._by_length, self._seed = shuffle, by_length, operator.index(seed)
        self._check(sets, sequences)
        self._rows = ShapeElement(min(self._size, max(each.count for each in sets)))
        self._values: dict[str, Connector] = {}
        self._masks: dict[str, Connector] = {}
        for name in self._train.columns:
            self._add_field(name, sets)
        self.masks = {name: List._of_steps(mask) for name, mask in self._masks.items()}
        self._outputs = {
            name: List._of_steps(x) if name in sequences else x for name, x in self._values.items()
        }
        self.examples: NDArray[np.intp] = np.arange(0)
        self.batches_per_epoch = -(-self._train.count // self._size)
        self._served = Tracked(0)  # training batches
        self._schedule: tuple[int, list[NDArray[np.intp]]] = (-1, [])  # an epoch and its batches
        self._valid_batches: list[NDArray[np.intp]] | None = None  # those still to come in this pass
        self.set_training_mode()

    def __getitem__(self, name: str) -> Any:
        return self._outputs[name]

    @property
    def epoch(self) -> int:
        """How many passes over `train` are complete."""
        return self._served._get() // self.batches_per_epoch

    def set_testing_mode(self) -> None:
        """Go through `valid`, from its start, at the next calls of `fprop`."""
        super().set_testing_mode()
        self._valid_batches = None

    def fprop(self) -> None:
        """Upload the next batch. In testing, raise StopIteration if the last has been given."""
        data, self.examples = self._next_training_batch() if self.training_mode else self._next_valid_batch()
        arrays: dict[Connector, NDArray[Any]] = {}
        for name, column in data.columns.items():
            if column.lengths is None:
                arrays[self._values[name]] = column.rows[self.examples]
            else:
                steps = self._rounded(column.lengths[self.examples])
                arrays[self._values[name]], arrays[self._masks[name]] = column.padded(self.examples, steps)
        for connector, array in arrays.items():
            connector.assign_npa(self.context, array.astype(dtypes.NUMPY[connector.dtype], copy=False))
            connector.fprop()

    def _next_training_batch(self) -> tuple[Examples, NDArray[np.intp]]:
        epoch, position = divmod(self._served._get(), self.batches_per_epoch)
        # The order follows from the epoch alone, so a restored run has it too.
        if epoch != self._schedule[0]:
            rng = np.random.default_rng([self._seed, epoch]) if self._shuffle else None
            self._schedule = epoch, self._train.batches(self._size, rng, self._by_length)
        self._served._set(self._served._get() + 1)
        return self._train, self._schedule[1][position]

    def _next_valid_batch(self) -> tuple[Examples, NDArray[np.intp]]:
        if self._valid is None:
            raise self._error("testing mode goes through `valid`, but none was given")
        if self._valid_batches is None:
            self._valid_batches = self._valid.batches(self._size, None, self._by_length)[::-1]
        if not self._valid_batches:
            self._valid_batches = None
            raise StopIteration
        return self._valid, self._valid_batches.pop()

    def _add_field(self, name: str, sets: list[Examples]) -> None:
        columns = [each.columns[name] for each in sets]
        filled = [column.rows for column in columns if len(column.rows)] or [columns[0].rows]
        if len({rows.shape[1] for rows in filled}) > 1:
            raise self._error(f"the vectors of {name!r} differ in length between train and valid")
        for column in columns:  # One whose sequences are all empty shows no width of its own.
            column.rows = column.rows.reshape(len(column.rows), filled[0].shape[1])
        real = settings.dtype() if settings.dtype() in dtypes.FLOATS else "float"
        is_int = all(rows.dtype.kind in "iu" for rows in filled)
        if is_int and any(np.any(rows != rows.astype(np.int32)) for rows in filled):
            raise self._error(f"{name!r} has integers that do not fit in 32 bits")
        steps: list[ShapeElement] = []
        if columns[0].lengths is not None:
            # Fields that are always equally long share a length, as words and their tags must.
            twins = (n for n in self._masks if all(_equally_long(each, name, n) for each in sets))
            if (twin := next(twins, None)) is None:
                longest = max(
                    self._rounded(column.lengths) for column in columns if column.lengths is not None
                )
                self._masks[name] = self._new_constant((longest, self._rows, 1), real)
            else:
                self._masks[name] = self._masks[twin]
            steps = [self._masks[name]._matrix._sizes[0]]
        self._values[name] = self._new_constant(
            (*steps, self._rows, filled[0].shape[1]), "int" if is_int else real
        )

    def _rounded(self, lengths: NDArray[np.intp]) -> int:
        return round_up(int(lengths.max(initial=1)), self._multiple)

    def _check(self, sets: list[Examples], sequences: list[str]) -> None:
        if self._size < 1 or self._multiple < 1:
            raise self._error(
                f"batch_size and length_multiple must be 1 or more, not {self._size} and {self._multiple}"
            )
        if self._seed < 0:
            raise self._error(f"seed cannot be negative, but {self._seed} was given")
        if not all(each.count for each in sets):
            raise self._error("train and valid must each have an example")
        names = set(self._train.columns)
        if any(set(each.columns) != names for each in sets) or not names >= set(sequences):
            raise self._error(
                f"valid must have the fields of train, {sorted(names)}, and sequences be among them"
            )

    def _state(self) -> State:
        return {"served": self._served}


def _equally_long(data: Examples, first: str, second: str) -> bool:
    a, b = data.columns[first].lengths, data.columns[second].lengths
    return a is not None and b is not None and np.array_equal(a, b)
