"""Float32 storage whose contents can lie in a 16-bit matrix instead.

In 'mixed', products round their factors to bfloat16. A sequence that only they read, and its gradient, then
need no float32 form at all. Whatever else reads or writes such a storage has it filled from the 16-bit matrix
first, and only that allocates it.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from pyquagga._base import dtypes, tracing
from pyquagga._base.layout import Layout
from pyquagga._base.tracing import Tracked
from pyquagga.context import Context
from pyquagga.matrix._core.storage import Storage

if TYPE_CHECKING:
    from pyquagga.matrix._matrix import Matrix


class _Held(NamedTuple):
    """Where the contents lay in both matrices, at the sizes that they had when they were written."""

    wide: Layout
    narrow: Layout
    is_copied: bool = False  # Whether the float32 memory has them too.


class DeferredStorage(Storage):
    """That of the matrix `wide`. A maker that has a packed bfloat16 one anyway may assign it to `narrow`."""

    def __init__(self, wide: Matrix, size: int, context: Context) -> None:
        self._start(size, context, set())
        self.wide = wide
        self._held = Tracked[_Held | None](None)
        self.source: Storage = self  # A gradient may have 16 bits if its values may.

    @cached_property
    def narrow(self) -> Matrix:
        _, alignment = self.wide._operand_format("mixed")
        with tracing.untraced():
            return self.wide._zeros(self.wide._sizes, "bfloat16", self.wide.device_id, alignment)

    @cached_property
    def memory(self) -> Any:
        backend, context = self.wide._backend, self.wide._context_for(None)
        memory = backend.allocate(context._stream, self.size * dtypes.ITEMSIZE["float"])
        memory.users = self._users
        self.order_write(context)
        with tracing.untraced():
            everything = backend.view(memory, "float", Layout.packed((self.size,)))
            context._launch(backend.elementwise, "copy", everything, (), 0.0, 0.0)
        return memory

    def in_16_bits(self, matrix: Matrix) -> Matrix:
        held = None if self._awaits_zeros() else self._held._get()
        is_held = held is not None and (held.wide, held.narrow) == (matrix._layout(), self.narrow._layout())
        return self.narrow if is_held else matrix

    def target_for(self, matrix: Matrix, context: Context, beta: float) -> tuple[Matrix, float]:
        is_whole = matrix._whole and matrix._layout() == self.wide._layout()
        has_full_width = self.wide.shape[-1] == self.wide._capacities[-1]  # Its margin then stays clear.
        if not (is_whole and has_full_width and self.is_ours_alone() and self.source.may_have_16_bits()):
            return matrix, beta
        if self.take_pending_zero():
            beta = 0.0
        if beta and self.in_16_bits(matrix) is matrix:
            return matrix, beta
        super().will_write(context)
        self._held._set(_Held(self.wide._layout(), self.narrow._layout()))
        return self.narrow, beta

    def will_read(self, context: Context) -> None:
        self._widen(context)
        super().will_read(context)

    def will_write(self, context: Context) -> None:
        self._widen(context)
        self._held._set(None)
        super().will_write(context)

    def expose(self) -> None:
        if not self._awaits_zeros():
            self.will_write(self.wide._context_for(None))
        super().expose()

    def take_pending_zero(self) -> bool:
        if was_pending := super().take_pending_zero():
            self._held._set(None)
        return was_pending

    def _awaits_zeros(self) -> bool:
        return self.pending_zero is not None and self.pending_zero._get()

    def _widen(self, context: Context) -> None:
        memory, held, backend = self.memory, self._held._get(), self.wide._backend
        if held is not None and not held.is_copied:
            source = self.narrow._read(context, held.narrow)
            super().will_write(context)
            target = backend.view(memory, "float", held.wide)
            context._launch(backend.elementwise, "copy", target, (source,), 1.0, 0.0)
            self._held._set(held._replace(is_copied=True))
