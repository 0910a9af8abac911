"""The memory behind a Matrix and all its views, and the ordering of the work that touches it."""

from __future__ import annotations

import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pyquagga._base import tracing
from pyquagga._base.layout import Layout
from pyquagga._base.tracing import Tracked
from pyquagga.context import Context
from pyquagga.matrix._core.derivation import Derivation, outdated_input

if TYPE_CHECKING:
    from pyquagga.matrix._matrix import Matrix

NO_COPIES: frozenset[tuple[weakref.ref[Any], Layout]] = frozenset()


class Storage:
    read_only = False
    makers: tuple[weakref.ref[Any], ...] = ()  # The built-in blocks that compute its contents, in order.
    is_variable = False  # Whether it is known to change, even without a maker: it is trained, or fed.
    derivation: Derivation | None = None  # If an array function was the last to write it.
    dependents: tuple[Derivation, ...] = ()  # Those of blocks' inputs, which a write here outdates.
    has_exact_consumers = False  # Whether a block reads it that would notice a rounding to bfloat16.
    copied_into: tuple[Storage, ...] = ()  # The outputs of the blocks that only copy it.
    _was_asked = False  # Whether a recording may rest on those two.
    spare_rows_are_zeros: bool | None = None  # Those after its matrix's last. None until something asks.

    def __init__(self, memory: Any, size: int, context: Context) -> None:
        self.memory = memory
        self._start(size, context, memory.users)

    def _start(self, size: int, context: Context, users: set[Any]) -> None:
        self.size = size  # in elements
        self.writer = self.last_user = context
        # The streams that have touched the memory since the last write, the writer's included. The
        # memory owns the set, so that the allocator can order the next owner's work after them.
        self._users = users
        # Gradients only: true while the contents are to be taken as zeros that nobody has written.
        self.pending_zero: Tracked[bool] | None = None
        # Which GEMM-ready copies of views of this memory are up to date.
        self.fresh_copies = Tracked(NO_COPIES)
        # Private and padded: the columns past a view's own are a margin that holds nobody's data.
        self.packed = False
        self.has_consumers = False  # Whether some block has registered to read it.
        self.expendable = False  # Whether its maker fills it at every fprop, and never reads it back.
        self.generation = 0  # How many times it has been given over to a block that works in place.
        # Once its address is out, the memory can be read or changed behind our back.
        self._exposed = False
        self._trusted = False  # Whether anything has relied on its not being exposed.

    def order_read(self, context: Context) -> None:
        """Make `context` wait for the last write."""
        if self.derivation is not None and self.derivation.is_outdated:
            raise outdated_input()
        stream = context._stream
        if stream not in self._users:
            stream.follow(self.writer._stream)
            self._users.add(stream)
            tracing.reorder()
        if self.last_user is not context:
            self.last_user = context
            tracing.reorder()

    def order_write(self, context: Context) -> None:
        """Make `context` wait for the last write and for every read since."""
        if self.derivation is not None or self.dependents:
            self.note_change()
        stream, users = context._stream, self._users
        if len(users) != 1 or stream not in users:
            for user in list(users):
                stream.follow(user)
            users.clear()
            users.add(stream)
            tracing.reorder()
        if self.writer is not context or self.last_user is not context:
            self.writer = self.last_user = context
            tracing.reorder()

    def will_read(self, context: Context) -> None:
        self.order_read(context)
        if tracing.thread.trace is not None:
            tracing.thread.trace.reads.add(self)
        if tracing.thread.accesses is not None:
            tracing.thread.accesses.note_read(self)

    def will_write(self, context: Context) -> None:
        self.order_write(context)
        self.fresh_copies._set(NO_COPIES)
        if tracing.thread.trace is not None:
            tracing.thread.trace.writes.add(self)
        if tracing.thread.accesses is not None:
            tracing.thread.accesses.writes.append(self)

    def use_spare_rows(self) -> None:
        """Note that a product writes them."""
        if self.spare_rows_are_zeros:
            tracing.rewire()
        self.spare_rows_are_zeros = False

    def in_16_bits(self, matrix: Matrix) -> Matrix:
        """What holds the values of this view: itself, or the bfloat16 matrix of a DeferredStorage."""
        return matrix

    def target_for(self, matrix: Matrix, context: Context, beta: float) -> tuple[Matrix, float]:
        """Likewise, what to write for ``matrix = ... + beta * matrix`` if 16 bits will do, and the beta."""
        return matrix, beta

    def may_have_16_bits(self) -> bool:
        """Whether products in 'mixed' are all that read it, directly or through copies."""
        self._was_asked = True
        return not self.has_exact_consumers and all(each.may_have_16_bits() for each in self.copied_into)

    def note_exact_consumer(self) -> None:
        if self._was_asked and not self.has_exact_consumers:
            tracing.rewire()
        self.has_exact_consumers = True

    def was_computed_from_a_variable(self) -> bool:
        """Whether an array function made it in the course of wiring, from something known to change."""
        if self.derivation is None or not self.derivation.was_wiring:
            return False
        return any(source.makers or source.is_variable for source in self.derivation.sources)

    def note_change(self) -> None:
        for dependent in self.dependents:
            dependent.is_outdated = True
        self.derivation, self.dependents = None, ()
        tracing.reorder()

    def derive_from(self, derivation: Derivation) -> None:
        self.derivation = derivation
        tracing.reorder()

    def add_dependent(self, derivation: Derivation) -> None:
        self.dependents += (derivation,)
        tracing.reorder()

    def expose(self) -> None:
        self.derivation = None  # It may be kept up to date through the address.
        if self._trusted:
            tracing.rewire()
        self._exposed, self._trusted = True, False

    def may_share_with(self, other: Storage) -> bool:
        """Whether two storages hold some of the same bytes, as those that came from another library can."""
        if not (self._exposed and other._exposed):
            return self is other
        ours, theirs = self.memory, other.memory
        return bool(-theirs.nbytes < theirs.address - ours.address < ours.nbytes) or self is other

    def require_writable(self) -> None:
        if self.read_only:
            raise ValueError("this matrix is on another library's read-only array; write to a copy() of it")

    @cached_property
    def stand_ins(self) -> dict[Layout, Any]:
        """Copies that other libraries were shown in place of these views, and may still be using."""
        return {}

    def is_ours_alone(self) -> bool:
        """Whether every access goes through us, so that zeroing can wait and copies can be reused."""
        self._trusted = not self._exposed
        return self._trusted

    def take_pending_zero(self) -> bool:
        """Whether zeros were pending. If so, writing them, or something better, falls to the caller."""
        if self.pending_zero is None or not self.pending_zero._get():
            return False
        self.pending_zero._set(False)
        return True


class ImportedStorage(Storage):
    """The memory of another library's array."""

    def __init__(self, memory: Any, size: int, context: Context, read_only: bool) -> None:
        super().__init__(memory, size, context)
        self.read_only = read_only
        self.expose()

    def will_write(self, context: Context) -> None:
        self.require_writable()
        super().will_write(context)
