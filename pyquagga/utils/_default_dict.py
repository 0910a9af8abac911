"""A dict that makes its missing values from their keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class CustomDefaultDict(defaultdict[K, V]):
    """A defaultdict whose factory is called with the missing key, as in ``CustomDefaultDict(Context)[0]``.

    `default_factory` is that function, and `args` and `kwargs` give the first items, as for a dict.
    """

    default_factory: Callable[[K], V] | None  # type: ignore[assignment]

    def __init__(self, default_factory: Callable[[K], V] | None = None, /, *args: Any, **kwargs: V) -> None:
        super().__init__(default_factory, *args, **kwargs)  # type: ignore[arg-type]

    def __missing__(self, key: K) -> V:
        if self.default_factory is None:
            raise KeyError(key)
        self[key] = value = self.default_factory(key)
        return value
