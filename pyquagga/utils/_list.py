"""Sequences whose length changes from batch to batch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

from pyquagga.connector import Connector
from pyquagga.matrix._core.shape_element import ShapeElement, as_element


class List:
    """A sequence whose length can change from batch to batch.

    Any other method or attribute is mapped over the active elements and gives a list, as ``xs.to_host()``.

    Args:
        elements: One for each step that there is room for, usually Connectors of shape (B, D).
        length: How many of them are active; by default all. A ShapeElement is shared, and so followed.
    """

    _whole: Connector | None = None  # The one buffer that a block's elements are steps of.

    def __init__(self, elements: Iterable[Any], length: SupportsIndex | None = None) -> None:
        self.elements: list[Any] = list(elements.elements if isinstance(elements, List) else elements)
        if length is None:
            length = elements.length if isinstance(elements, List) else len(self.elements)
        self._length = as_element(length)
        self._length._reserve(len(self.elements))

    @classmethod
    def _of_steps(cls, whole: Connector) -> List:
        steps = cls(whole._steps, whole._matrix._sizes[0])
        steps._whole = whole
        return steps

    @property
    def length(self) -> ShapeElement:
        """The number of active elements, as a ShapeElement. Assign an integer to change it."""
        return self._length

    @length.setter
    def length(self, length: SupportsIndex) -> None:
        self._length[:] = length

    def set_length(self, length: SupportsIndex) -> None:
        """Make the first `length` elements the active ones."""
        self.length = length

    def __len__(self) -> int:
        return self._length.value

    def __iter__(self) -> Iterator[Any]:
        return iter(self.elements[: len(self)])

    def __getitem__(self, key: SupportsIndex | slice) -> Any:
        return self.elements[: len(self)][key]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "elements":
            raise AttributeError(name)
        if self.elements and not callable(getattr(self.elements[0], name)):
            return [getattr(element, name) for element in self]
        return lambda *args, **kwargs: [getattr(element, name)(*args, **kwargs) for element in self]

    def __repr__(self) -> str:
        return f"<List of {len(self)}, with room for {len(self.elements)}>"
