"""The geometry of a Matrix: live sizes and strides on a storage, and the views that derive from them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeVar

from pyquagga._base.layout import Layout
from pyquagga.matrix._core.shape_element import ONE, ShapeElement, derive
from pyquagga.matrix._core.storage import Storage

if TYPE_CHECKING:
    from typing_extensions import Self

    from pyquagga.matrix._matrix import Matrix

Live = int | ShapeElement
_T = TypeVar("_T")

MAX_AXES = 8


class Operand(Protocol):
    """A Matrix, or a Connector standing for one."""

    @property
    def _matrix(self) -> Matrix: ...


def matrix_of(operand: Operand) -> Matrix:
    try:
        return operand._matrix
    except AttributeError:
        raise TypeError(
            f"an operand must be a Matrix or a Connector, not {type(operand).__name__}; see Matrix.from_npa"
        ) from None


def present(*matrices: _T | None) -> list[_T]:
    """Those that are not None. Testing their truth would not do, since a boolean mask has none."""
    return [each for each in matrices if each is not None]


class View:
    """Element ``(i, j, ...)`` lies at ``offset + i * strides[0] + j * strides[1] + ...``.

    Strides come from the capacities, so a change of size moves nothing and every view stays valid.
    """

    dtype: str
    device_id: int
    _storage: Storage
    _offset: Live
    _sizes: tuple[ShapeElement, ...]
    _strides: tuple[Live, ...]
    _whole: bool  # Whether this view covers all that is live in its storage.
    _live_indexes: tuple[tuple[ShapeElement, int], ...]  # each with its bound
    _copies: dict[tuple[str, int, bool], Matrix]  # for GEMMs: by dtype, alignment and whether rows are added
    _owners_cast: tuple[tuple[str, int, bool], Matrix] | None = (
        None  # One more, which only its owner may write.
    )
    _origin: Any = None  # The Connector with a gradient that this view was taken from, if any.
    _connector: Any = None  # What stands for such a view as a block's input, once it has been one.
    _generation = 0  # the storage's, when the values that this view stands for were put there

    @property
    def shape(self) -> tuple[int, ...]:
        """The current sizes, as plain integers."""
        return tuple([size._get() for size in self._sizes])

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._sizes)

    @property
    def nelems(self) -> int:
        """The current number of elements."""
        return math.prod(self.shape)

    @property
    def nrows(self) -> ShapeElement:
        """The rows of a 2-D matrix, as a ShapeElement. Assigning keeps the leading ones."""
        return self._axis_of_2d(0)

    @nrows.setter
    def nrows(self, size: SupportsIndex) -> None:
        self._axis_of_2d(0)[:] = size

    @property
    def ncols(self) -> ShapeElement:
        """The columns of a 2-D matrix, as a ShapeElement. Assigning keeps the leading ones."""
        return self._axis_of_2d(1)

    @ncols.setter
    def ncols(self, size: SupportsIndex) -> None:
        self._axis_of_2d(1)[:] = size

    def same_shape(self, other: Operand) -> bool:
        """Whether `other`, a Matrix or a Connector, has this shape now."""
        return self.shape == matrix_of(other).shape

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.shape} {self.dtype} on device {self.device_id}>"

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(self.shape[0]))

    def __getitem__(self, key: Any) -> Self:
        """A view. Indexes may be live ShapeElements; on a 2-D matrix an integer keeps its axis."""
        view, axis = self._with(), 0
        for part in self._spell_out(key):
            if part is None:
                view = view._with_unit_axis(axis)
            elif isinstance(part, slice):
                view = view._sliced(axis, part)
            elif self.ndim == 2:
                view = view._selected(axis, part)._with_unit_axis(axis)
            else:
                view = view._selected(axis, part)
                continue
            axis += 1
        if view.ndim > MAX_AXES:
            raise IndexError(f"a matrix has at most {MAX_AXES} axes, and this view would have {view.ndim}")
        return view

    @property
    def _capacities(self) -> tuple[int, ...]:
        return tuple([size.capacity for size in self._sizes])

    def _layout(self) -> Layout:
        for index, bound in self._live_indexes:
            if not 0 <= index.value < bound:
                raise IndexError(f"the index of this view has moved to {index}, outside 0..{bound - 1}")
        return Layout(int(self._offset), self.shape, tuple(map(int, self._strides)))

    def _resize(self, shape: Sequence[int]) -> None:
        """Take `shape`, or raise and keep the present one."""
        before = self.shape
        if tuple(shape) == before:
            return
        if len(shape) != self.ndim or any(map(operator.gt, shape, self._capacities)):
            raise ValueError(
                f"shape {tuple(shape)} does not fit a matrix whose capacity is {self._capacities}"
            )
        try:
            for size, value in zip(self._sizes, shape, strict=True):
                if size._value != value:
                    size[:] = value
            if self.shape != tuple(shape):
                raise ValueError(f"shape {tuple(shape)} does not fit a matrix whose axes share their sizes")
        except ValueError:
            for size, value in zip(self._sizes, before, strict=True):
                size[:] = value
            raise

    def _with(self, **changes: Any) -> Self:
        view = object.__new__(type(self))
        vars(view).update(vars(self), _copies={}, _owners_cast=None, _connector=None)
        vars(view).update(changes)
        return view

    def _with_axes(self, axes: Iterable[tuple[ShapeElement, Live]], **changes: Any) -> Self:
        axes = list(axes)
        return self._with(_sizes=tuple(n for n, _ in axes), _strides=tuple(s for _, s in axes), **changes)

    def _axes(self) -> list[tuple[ShapeElement, Live]]:
        return list(zip(self._sizes, self._strides, strict=True))

    def _with_unit_axis(self, axis: int) -> Self:
        axes = self._axes()
        axes.insert(axis, (ONE, 1))
        return self._with_axes(axes)

    def _transposed(self) -> Self:
        return self._with_axes(reversed(self._axes()))

    def _with_axis_last(self, axis: int) -> Self:
        axes = self._axes()
        axes.append(axes.pop(axis))
        return self._with_axes(axes)

    def _take_over(self) -> Self:
        """A view for values that overwrite these. From now on, no earlier view can be a block's input."""
        self._storage.generation += 1
        self._storage.expendable = False
        return self._with(_generation=self._storage.generation)

    def _at_capacity(self) -> Self:
        """All that was allocated, whatever the sizes are now."""
        return self._with(_sizes=tuple(map(ShapeElement, self._capacities)))

    def _with_layout(self, layout: Layout) -> Self:
        """Another arrangement of the same elements, which does not follow changes of size."""
        sizes = tuple(map(ShapeElement, layout.shape))
        return self._with(_offset=layout.offset, _sizes=sizes, _strides=layout.strides, _live_indexes=())

    def _selected(self, axis: int, index: SupportsIndex) -> Self:
        """The view at `index` along `axis`, without that axis. Any index below the capacity is valid."""
        axes = self._axes()
        size, stride = axes.pop(axis)
        bound = size.capacity
        position: Live = index if isinstance(index, ShapeElement) else operator.index(index)
        if isinstance(position, int) and position < 0:
            position = size + position
        live_indexes = self._live_indexes
        if isinstance(position, ShapeElement):
            live_indexes += ((position, bound),)
        if not isinstance(index, ShapeElement) and not 0 <= position < bound:
            raise IndexError(f"index {index} is outside an axis of size {size} and capacity {bound}")
        offset = self._offset + position * stride
        return self._with_axes(
            axes, _offset=offset, _live_indexes=live_indexes, _whole=self._whole and size is ONE
        )

    def _sliced(self, axis: int, part: slice) -> Self:
        if part.start is None and part.stop is None and part.step is None:
            return self
        axes = self._axes()
        size, stride = axes[axis]
        step = 1 if part.step is None else operator.index(part.step)

        def chosen(n: int, start: int, stop: int) -> range:
            return range(n)[
                None if part.start is None else start : None if part.stop is None else stop : step
            ]

        bounds = (size, *(0 if bound is None else bound for bound in (part.start, part.stop)))
        length = derive(lambda *now: len(chosen(*now)), *bounds)
        room = size.capacity
        live = any(isinstance(bound, ShapeElement) for bound in bounds[1:])
        if live:  # A live bound may go anywhere, so only the axis itself limits the length.
            length._reserve(room)
        else:  # A slice such as -3:2 is longest where the axis ends at one of its bounds.
            start, stop = map(operator.index, bounds[1:])
            ends = {room} | {min(abs(bound) + more, room) for bound in (start, stop) for more in (0, 1)}
            length._reserve(max(len(chosen(n, start, stop)) for n in ends))
        first: Live
        if step > 0 and not isinstance(bounds[1], ShapeElement) and bounds[1] >= 0:
            first = operator.index(bounds[1])
        else:
            first = derive(lambda *now: max(chosen(*now).start, 0), *bounds)
        axes[axis] = (length, stride * step)
        live_indexes = self._live_indexes
        if live or isinstance(first, ShapeElement):  # A length that is assigned could reach past the axis.
            last = derive(lambda at, n: at + (n - 1) * step if n else 0, first, length)
            live_indexes += ((last, max(room, 1)),)
        offset = self._offset + first * stride
        return self._with_axes(axes, _offset=offset, _live_indexes=live_indexes, _whole=False)

    def _spell_out(self, key: Any) -> list[Any]:
        """The parts of an index, with ``...`` replaced by full slices."""
        parts = list(key) if isinstance(key, tuple) else [key]
        for part in parts:
            plain = part is None or part is ... or isinstance(part, (slice, SupportsIndex))
            if not plain or isinstance(part, bool) or getattr(part, "shape", None):
                raise TypeError(f"a Matrix is indexed by integers, slices, None and ..., not {part!r}")
        missing = self.ndim - sum(part is not None and part is not ... for part in parts)
        dots = [position for position, part in enumerate(parts) if part is ...]
        if missing < 0 or len(dots) > 1:
            raise IndexError(f"too many indexes for a matrix of shape {self.shape}")
        if dots:
            parts[dots[0] : dots[0] + 1] = [slice(None)] * missing
        return parts

    def _axis_of_2d(self, axis: int) -> ShapeElement:
        if self.ndim != 2:
            raise ValueError(
                f"nrows and ncols name the axes of a 2-D matrix; this one's shape is {self.shape}"
            )
        return self._sizes[axis]
