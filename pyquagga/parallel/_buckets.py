"""Gradients on their way between ranks, and their places in the backward pass.

A bucket is one vector for several parameters. As soon as the backward pass has finished their gradients,
it is packed with each times the rank's weight, and sent. At the end of the pass the sums are unpacked.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyquagga._base import tracing
from pyquagga._base.dtypes import ITEMSIZE
from pyquagga._base.layout import Layout, round_up
from pyquagga.blocks import NoGradientBlock, SequencerBlock, SequentialHorizontalStackBlock
from pyquagga.blocks._core.block import is_patched
from pyquagga.blocks._core.composite import CompositeBlock, flattened
from pyquagga.blocks._sequences.shared_gradients import _is_plain_built_in
from pyquagga.connector import Connector
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.storage import Storage

# Sending a bucket ends a graph, where the pass waits for its side stream. So it must be worth that.
BUCKET_BYTES = 8 << 20
_ALIGNMENT = 16  # elements, so that every part can be moved 16 bytes at a time


class Gradient:
    """A sparse one is made dense, since each rank touches other rows."""

    def __init__(self, parameter: Connector) -> None:
        self._parameter, self.like = parameter, parameter._matrix
        self._dense = parameter._gradient_on(self.like.device_id)

    def pack(self, part: Matrix, weight: Matrix) -> None:
        part._apply(None, "weigh", weight, self._parameter._dense_gradient)

    def unpack(self, part: Matrix) -> None:
        for sparse in self._parameter._sparse.values():
            sparse.clear()
        self._dense._apply(None, "copy", part)


class Statistic:
    """A matrix that the forward pass may move in place, such as a running mean.

    The ranks average how far it has moved, so that one that is in fact constant keeps its bits.
    """

    capturable = True

    def __init__(self, values: Matrix) -> None:
        self.like, self._before, self.device_id = values, Matrix.empty_like(values), values.device_id

    def fprop(self) -> None:
        self._before._apply(None, "copy", self.like)

    def pack(self, part: Matrix, weight: Matrix) -> None:
        part._apply(None, "subtract", self.like, self._before)
        part._apply(None, "weigh", weight, part)

    def unpack(self, part: Matrix) -> None:
        self.like._apply(None, "add", self._before, part)


Member = Gradient | Statistic


class Bucket:
    def __init__(self, members: Sequence[Member], weight: Matrix) -> None:
        """The members have one dtype and device."""
        like, self._weight = members[0].like, weight
        sizes = (round_up(member.like.nelems, _ALIGNMENT) for member in members)
        *offsets, size = itertools.accumulate(sizes, initial=0)
        self.vector = like._zeros((size,), like.dtype, like.device_id)
        self._parts = [
            (member, self.vector._with_layout(Layout.packed(member.like.shape)._replace(offset=offset)))
            for member, offset in zip(members, offsets, strict=True)
        ]

    def pack(self) -> None:
        with tracing.side_stream():  # That is where most gradients of weights are computed.
            for member, part in self._parts:
                member.pack(part, self._weight)

    def unpack(self) -> None:
        for member, part in self._parts:
            member.unpack(part)


@dataclass
class _Action:
    """A block of the backward pass alone."""

    work: Callable[[], None]
    device_id: int
    capturable: bool

    def bprop(self) -> None:
        self.work()


def backward_order(
    blocks: Sequence[Any], members: Sequence[Member], weight: Matrix, add_up: Callable[[Matrix], None]
) -> list[Any]:
    """The blocks in reverse, with the packing, sending and unpacking of buckets among them.

    It depends on the wiring alone, so that all ranks send the same buckets in the same order.
    """
    backward = [block for block in reversed(blocks) if hasattr(block, "bprop")]
    reads = [_storages_read(block) for block in backward]

    def done_after(member: Member) -> int:
        """How many blocks must have run."""
        if isinstance(member, Statistic):  # Its block may read it again, going back.
            return len(backward)
        users = (i + 1 for i, read in enumerate(reads) if read is None or member.like._storage in read)
        return max(users, default=0)

    finished: list[list[Member]] = [[] for _ in range(len(backward) + 1)]
    for member in members:
        finished[done_after(member)].append(member)
    order: list[Any] = []
    sent: list[Bucket] = []
    waiting: list[Member] = []
    device_id = weight.device_id
    for position, fresh in enumerate(finished):
        waiting += fresh
        nbytes = sum(member.like.nelems * ITEMSIZE[member.like.dtype] for member in waiting)
        if nbytes >= BUCKET_BYTES or position == len(backward):
            buckets = list(_by_dtype(waiting, weight))
            order += [_Action(bucket.pack, device_id, True) for bucket in buckets]
            order += [_Action(partial(add_up, bucket.vector), device_id, False) for bucket in buckets]
            sent, waiting = sent + buckets, []
        order += backward[position : position + 1]
    return order + [_Action(bucket.unpack, device_id, True) for bucket in sent]


def _by_dtype(members: Sequence[Member], weight: Matrix) -> Iterator[Bucket]:
    for dtype in sorted({member.like.dtype for member in members}):
        yield Bucket([member for member in members if member.like.dtype == dtype], weight)


def _storages_read(block: Any) -> set[Storage] | None:
    """Those to whose gradients a block may add, or None if it has code that could add to any."""
    own = {source._matrix._storage for source in getattr(block, "_sources", ())}
    if _is_plain_built_in(block) or type(block) is NoGradientBlock:
        return own
    if type(block) in (SequencerBlock, SequentialHorizontalStackBlock) and not is_patched(block):
        inner = block._inner_blocks
    elif isinstance(block, CompositeBlock) and flattened(block) != [block]:
        inner = flattened(block)
    else:
        return None
    for read in map(_storages_read, inner):
        if read is None:
            return None
        own |= read
    return own
