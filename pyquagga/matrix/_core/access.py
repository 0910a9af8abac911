"""How a Matrix gets memory, and how primitives get at it.

An operation picks its context with `_context_for`, turns each operand into a backend array with
`_read`, then its result with `_write` or `_blend`, and launches. Those steps order the work after
other contexts, settle pending zeros, and tell an open trace what was touched.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, SupportsIndex, cast

from pyquagga._base import dtypes as _dtypes
from pyquagga._base import tracing
from pyquagga._base.layout import Layout, round_up
from pyquagga.context import Context
from pyquagga.matrix._core.deferred import DeferredStorage
from pyquagga.matrix._core.shape_element import ShapeElement, as_element
from pyquagga.matrix._core.storage import NO_COPIES, Storage
from pyquagga.matrix._core.view import MAX_AXES, Live, Operand, View, matrix_of

if TYPE_CHECKING:
    from typing_extensions import Self

    from pyquagga.matrix._matrix import Matrix

Scalar = float | ctypes.c_float | ctypes.c_double | ShapeElement

# Spare rows at the end let a product round its result up to the sizes that tensor cores want.
_ROW_MULTIPLE, _ROWS_WORTH_PADDING = 8, 64
_INTEGER_OPERATIONS = ("copy", "add", "subtract", "multiply", "clip", "select", "mix", "less")
_MASKED_OPERATIONS = ("select", "mix")  # Their first operand only chooses, so its dtype is free.


def number(scalar: Scalar) -> float:
    return float(getattr(scalar, "value", scalar))


def read_each(context: Context, *matrices: Access | None) -> list[Any]:
    """The inputs of a primitive, with None for those that are absent."""
    return [None if each is None else each._read(context) for each in matrices]


class Access(View):
    _backend: ClassVar[ModuleType]
    _context_kind: ClassVar[type[Context]]

    @property
    def last_modif_context(self) -> Context:
        """The last writer. Assign it after writing through a raw pointer, and later work waits."""
        return self._storage.writer

    @last_modif_context.setter
    def last_modif_context(self, context: Context) -> None:
        self._storage.will_write(self._context_for(context))

    @property
    def last_usage_context(self) -> Context:
        """The last reader or writer. Assign it after reading through a raw pointer."""
        return self._storage.last_user

    @last_usage_context.setter
    def last_usage_context(self, context: Context) -> None:
        self._storage.will_read(self._context_for(context))

    @property
    def _matrix(self) -> Matrix:
        return cast("Matrix", self)

    @classmethod
    def _allocate(
        cls,
        sizes: Sequence[SupportsIndex],
        dtype: str,
        device_id: int,
        *,
        packed_to: int | None = None,
        scratch_slot: str | None = None,
        deferred: bool = False,
    ) -> Self:
        """A matrix with undefined contents, on memory of its own or on the default context's scratch.

        A packed one keeps its live rows adjacent, each padded to a multiple of `packed_to` elements, so
        that it is always one GEMM operand. Its contents do not survive a change of size. A `deferred` one
        starts as zeros, on a DeferredStorage.
        """
        if len(sizes) > MAX_AXES or any(operator.index(size) < 0 for size in sizes):
            raise ValueError(
                f"a shape is at most {MAX_AXES} sizes, none negative, not {tuple(map(int, sizes))}"
            )
        matrix = object.__new__(cls)
        matrix.dtype, matrix.device_id = dtype, device_id
        matrix._sizes = tuple(map(as_element, sizes))
        stride: Live = 1
        strides: list[Live] = []
        room = 1
        for size in reversed(matrix._sizes):
            capacity = round_up(size._reserve(), packed_to if packed_to and not strides else 1)
            next_stride = stride * (size if packed_to and strides else capacity)
            strides.insert(0, stride)
            stride, room = next_stride, room * capacity
        if len(sizes) >= 2 and (packed_to or matrix._capacities[0] >= _ROWS_WORTH_PADDING):
            pitch = int(strides[-2])
            room = round_up(room, _ROW_MULTIPLE * pitch) if pitch else 0
        context, nbytes = cls._context_kind._default(device_id), room * _dtypes.ITEMSIZE[dtype]
        if deferred:
            matrix._storage = DeferredStorage(matrix._matrix, room, context)
        elif scratch_slot is None:
            matrix._storage = Storage(cls._backend.allocate(context._stream, nbytes), room, context)
        else:
            matrix._storage = Storage(context._stream.scratch(scratch_slot, nbytes), room, context)
        matrix._offset, matrix._strides = 0, tuple(strides)
        matrix._whole, matrix._live_indexes, matrix._copies = True, (), {}
        matrix._storage.packed = packed_to is not None
        return matrix

    @classmethod
    def _zeros(
        cls, sizes: Sequence[SupportsIndex], dtype: str, device_id: int, packed_to: int | None = None
    ) -> Self:
        tracing.forbid_replay()  # A replay would zero the same matrix again instead of making one.
        matrix = cls._allocate(sizes, dtype, device_id, packed_to=packed_to)
        matrix._zero_storage(matrix._context_for(None))
        return matrix

    def _move_into(self, vector: Access, offset: int) -> None:
        """Become a view of `vector` from `offset` on, with the same values, for all who hold it."""
        place = {"_storage": vector._storage, "_offset": offset, "_whole": False, "_copies": {}}
        self._with(**place)._at_capacity()._apply(None, "copy", self._at_capacity())
        vars(self).update(place)
        tracing.rewire()

    def _context_for(self, context: Context | None, *operands: Access) -> Context:
        """The context that computes this matrix from `operands`, which must lie beside it.

        Ordering is automatic, so the device's default context can stand in for one that is
        elsewhere. It does under a trace too, since a graph is replayed on a single stream.
        """
        for operand in operands:
            if operand.device_id != self.device_id or operand._backend is not self._backend:
                raise ValueError(
                    f"{operand!r} and {self!r} are not on one device; copy one with assign() first"
                )
        if context is not None and not isinstance(context, Context):
            raise TypeError(f"the first argument must be a Context, not {context!r}")
        if (
            isinstance(context, self._context_kind)
            and context.device_id == self.device_id
            and tracing.thread.trace is None
        ):
            return context
        return self._context_kind._default(self.device_id)

    def _array(self, layout: Layout | None = None) -> Any:
        return self._backend.view(self._storage.memory, self.dtype, layout or self._layout())

    def _scratch(self, context: Context, slot: str, layout: Layout, dtype: str | None = None) -> Any:
        """A temporary backend array, valid until the slot is next asked for."""
        dtype = dtype or self.dtype
        memory = context._stream.scratch(slot, layout.span().stop * _dtypes.ITEMSIZE[dtype])
        return self._backend.view(memory, dtype, layout)

    def _temporary(self, slot: str, shape: Sequence[int] | None = None, dtype: str | None = None) -> Matrix:
        """A matrix for an intermediate result, by default like this one, valid until the slot is reused."""
        shape = self.shape if shape is None else shape
        return self._allocate(shape, dtype or self.dtype, self.device_id, scratch_slot=slot)._matrix

    def _read(self, context: Context, layout: Layout | None = None) -> Any:
        if self._storage.take_pending_zero():
            self._zero_storage(context)
        self._storage.will_read(context)
        return self._backend.view(self._storage.memory, self.dtype, layout or self._layout(), read_only=True)

    def _write(self, context: Context, layout: Layout | None = None) -> Any:
        """The array, for a primitive that assigns every element."""
        return self._blend(context, 0.0, layout)[0]

    def _modify(self, context: Context, layout: Layout | None = None) -> Any:
        """The array, for a primitive that reads it and changes some or all of it."""
        self._read(context)
        return self._write(context, layout)

    def _blend(self, context: Context, beta: float, layout: Layout | None = None) -> tuple[Any, float]:
        """The array and the beta for ``out = ... + beta * out``. Onto pending zeros, adding is assigning."""
        if self._storage.take_pending_zero():
            if self._whole:
                beta = 0.0
            else:
                self._zero_storage(context)
        self._storage.will_write(context)
        return self._array(layout), beta

    def _in_16_bits(self) -> Matrix:
        """For a reader that takes either dtype: what holds the values."""
        return self._storage.in_16_bits(self._matrix)

    def _target(self, context: Context | None, beta: float = 0.0) -> tuple[Matrix, float]:
        """For a writer whose ``self = ... + beta * self`` may have 16 bits: what to write, and the beta."""
        return self._storage.target_for(self._matrix, self._context_for(context), beta)

    def _zero_storage(self, context: Context) -> None:
        self._storage.will_write(context)
        everything = self._array(Layout.packed((self._storage.size,)))
        context._launch(self._backend.elementwise, "copy", everything, (), 0.0, 0.0)

    def _reset_gradient(self) -> None:
        """Set to zero, without a launch where the first write can do that."""
        storage = self._storage
        if storage.pending_zero is not None and self._whole and storage.is_ours_alone():
            storage.pending_zero._set(True)
            storage.fresh_copies._set(NO_COPIES)
        else:
            self._apply(None, "copy", alpha=0.0)

    def _expose(self) -> Any:
        """The array, for handing its address to a user, after which no shortcut is safe."""
        tracing.forbid_replay()
        self._storage.expose()
        if self._storage.take_pending_zero():
            self._zero_storage(self._context_for(None))
        return self._backend.view(self._storage.memory, self.dtype, self._layout(), self._storage.read_only)

    def _require(self, role: str, *dtypes: str) -> None:
        if self.dtype not in dtypes:
            raise ValueError(f"{role} must have dtype {' or '.join(map(repr, dtypes))}, not {self.dtype!r}")

    def _require_shape(self, role: str, shape: tuple[int, ...]) -> None:
        if self.shape != shape:
            raise ValueError(f"{role} must have shape {shape}, not {self.shape}")

    def _clear_of(self, context: Context, targets: Sequence[Access]) -> Self:
        """This matrix, or a copy of it if writing `targets` could change it before all of it is read."""
        if not any(self._storage.may_share_with(target._storage) for target in targets):
            return self
        copy = self._allocate(self.shape, self.dtype, self.device_id)
        copy._apply(context, "copy", self)
        return copy

    def _input_for(self, context: Context, out: Access, slot: int, layout: Layout | None = None) -> Any:
        """Like `_read`, but from a temporary copy where writing `out` could change it under a primitive."""
        ours = self._layout()
        is_same = self._storage is out._storage
        if not (ours.may_overlap(out._layout()) if is_same else self._storage.may_share_with(out._storage)):
            return self._read(context, layout)
        packed = Layout.packed(ours.shape)
        copied = self._scratch(context, f"input {slot}", packed)
        context._launch(self._backend.elementwise, "copy", copied, (self._read(context),), 1.0, 0.0)
        if layout is None:
            return copied
        return self._scratch(context, f"input {slot}", packed.broadcast_to(layout.shape) or packed)

    def _spread(self, operand: Access) -> Layout:
        """`operand` broadcast to this matrix's shape."""
        layout = operand._layout().broadcast_to(self.shape)
        if layout is None:
            raise ValueError(
                f"an operand of shape {operand.shape} does not fit a result of shape {self.shape}"
            )
        return layout

    def _broadcast_inputs(self, context: Context, inputs: Sequence[Access]) -> tuple[Any, ...]:
        """The arrays of `inputs` in this matrix's shape, safe to read while it is written."""
        ours, arrays = self._layout(), []
        for slot, each in enumerate(inputs):
            layout = self._spread(each)
            in_place = each._storage is self._storage and layout == ours
            arrays.append(
                each._read(context, layout) if in_place else each._input_for(context, self, slot, layout)
            )
        return tuple(arrays)

    def _apply(
        self,
        context: Context | None,
        operation: str,
        *operands: Operand,
        alpha: Scalar = 1.0,
        beta: Scalar = 0.0,
        options: Sequence[Scalar] = (),
    ) -> None:
        """``self = alpha * operation(*operands, *options) + beta * self``, element by element."""
        inputs = [matrix_of(operand) for operand in operands]
        context = self._context_for(context, *inputs)
        alpha, beta, *settings = map(number, (alpha, beta, *options))
        values = inputs[1:] if operation in _MASKED_OPERATIONS else inputs
        is_integral = self.dtype in (*_dtypes.INTEGERS, "bool")
        if is_integral and (
            operation not in _INTEGER_OPERATIONS
            or any(each.dtype in _dtypes.FLOATS for each in values)
            or not all(scalar.is_integer() for scalar in (alpha, beta, *settings))
        ):
            raise ValueError(f"a matrix of dtype {self.dtype!r} cannot hold a result with fractions")
        if is_integral and operation == "select" and inputs[0].dtype in _dtypes.FLOATS:
            # The primitive reads every input as the result's kind of number, and would take 0.5 for 0.
            differs = inputs[0]._temporary("mask")
            differs._apply(context, "copy")
            differs._apply(context, "select", inputs[0], differs, options=(settings[0], 0))
            inputs[0], settings[0] = differs, 0.0
        arrays = self._broadcast_inputs(context, inputs)
        out, beta = self._blend(context, beta)
        context._launch(self._backend.elementwise, operation, out, arrays, alpha, beta, *settings)
