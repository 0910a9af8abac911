"""Which inputs serve only as targets, and so may have missing values: NaN, or masked elements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base.host_arrays import has_masked
from pyquagga.blocks._losses.targets import MISSING_ID
from pyquagga.network._core.field import Mask
from pyquagga.network._core.node import Node


class Targets:
    """The inputs whose missing values some loss can skip. It is complete once the first graph is built."""

    def __init__(self) -> None:
        # By an input's name, the uses that lead from it to those losses, as pairs of a node and its user.
        self._uses: defaultdict[str, set[tuple[Node, Node]]] = defaultdict(set)
        self._ignored: defaultdict[str, set[int | None]] = defaultdict(set)

    def declare(self, path: Sequence[Node], ignore: int | None = None) -> None:
        """`path` leads from an input to a loss that skips its missing values, and the id `ignore`."""
        self._uses[path[0].name].update(pairwise(path))
        self._ignored[path[0].name].add(ignore)

    def may_be_missing(self, name: str) -> bool:
        """Whether nothing but those losses depends on the input's values."""
        if not (uses := self._uses.get(name)):
            return False
        carriers = {used for used, _ in uses}
        users = next(iter(carriers))._scope.state.scope.walk()
        return all(
            (used, user) in uses or isinstance(user._field, Mask)
            for user in users
            for used in carriers.intersection(user._uses)
        )

    def find_missing(self, name: str, rows: NDArray[Any], classes: int | None) -> NDArray[np.bool_]:
        """An id outside the range, such as -100, counts as missing if all the losses ignore it."""
        missing: NDArray[np.bool_] = rows != rows
        ignore, *others = self._ignored[name]
        if ignore is not None and not others and not 0 <= ignore < (classes or 0):
            missing |= rows == ignore
        return missing


def masked_as_nan(values: Any) -> Any:
    """Arrays, or lists of them at any depth, with NaN for each masked element."""
    if not has_masked(values):
        return values
    if isinstance(values, np.ndarray) and values.dtype != object:
        is_numeric = values.dtype.kind in "biuf"
        return np.where(np.ma.getmaskarray(values), np.nan, np.asarray(values)) if is_numeric else values
    return [masked_as_nan(each) for each in values]


def with_missing_ids(rows: NDArray[Any], missing: NDArray[np.bool_]) -> NDArray[np.int32]:
    ids = np.where(missing, 0, rows).astype(np.int32)
    ids[missing] = MISSING_ID
    return ids


def has_missing(array: NDArray[Any], classes: int | None) -> bool:
    """For the targets of a batch."""
    return bool(_is_missing(array, classes).any())


def is_all_missing(array: NDArray[Any], classes: int | None) -> bool:
    return bool(array.size and _is_missing(array, classes).all())


def _is_missing(array: NDArray[Any], classes: int | None) -> Any:
    return array != array if classes is None else array == MISSING_ID
