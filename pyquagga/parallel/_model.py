"""A model that every rank has a copy of."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pyquagga._base import dtypes
from pyquagga._system import ranks
from pyquagga.blocks import ParameterContainer
from pyquagga.blocks._core.order import with_inner_blocks
from pyquagga.connector import Connector
from pyquagga.learning._scalar import Scalar
from pyquagga.matrix import Matrix
from pyquagga.model import Model, _Pass
from pyquagga.parallel._buckets import Gradient, Member, Statistic, backward_order
from pyquagga.parallel._transport import transport_for


class ParallelModel(Model):
    """A Model whose `bprop` leaves, in its containers' parameters, the gradient of all ranks' joined batch.

    ``count()`` tells how many rows, or tokens, this rank's loss is a mean over. Its gradient weighs that
    share of the total. Every rank starts from the weights of rank 0, and draws random numbers of its own.

    `blocks` and `check_order` are as in Model.
    """

    def __init__(
        self, blocks: Iterable[Any], count: Callable[[], float], *, check_order: bool = True
    ) -> None:
        if not callable(count):
            raise TypeError(f"ParallelModel: count must be a function that gives a number, not {count!r}")
        super().__init__(blocks, check_order=check_order)
        self._count, self._ranks = count, ranks.join()
        if not self._ranks.is_launched:
            return
        trainable = [parameter for parameter in self._parameters() if parameter.bpropagable]
        statistics = list(dict.fromkeys(self._statistics()))
        self._require_one_device(trainable, statistics)
        self._start_alike([*(parameter._matrix for parameter in self._parameters()), *statistics])
        if self._ranks.rank:
            for generator in self._generators:
                generator._branch(self._ranks.rank << 32)  # beyond the labels that steps and blocks have
        like = trainable[0]._matrix
        self._weight = Scalar(like)
        self._transport = transport_for(like._context_for(None))
        moving = [Statistic(matrix) for matrix in statistics]
        members: list[Member] = [*map(Gradient, trainable), *moving]
        self._forward = _Pass([*moving, *self.blocks], "fprop")
        self._backward = _Pass(
            backward_order(self.blocks, members, self._weight.matrix, self._transport.add_up), "bprop"
        )

    def bprop(self) -> None:
        """Run the backward pass, and add the gradients up over the ranks. Every rank must call it."""
        if not self._ranks.is_launched:
            super().bprop()
            return
        count = self._count()
        if not 0 <= count < math.inf:
            raise ValueError(f"ParallelModel: count() must give a number of 0 or more, not {count!r}")
        total = self._ranks.total("taking a step", count)
        try:
            self._weight.set(count / total if total else 1 / self._ranks.size)
            super().bprop()
        except BaseException:
            # The others are waiting for a bucket, inside MPI or on their GPUs, and so hear no handshake.
            self._ranks.abort(traceback.print_exc)
            raise

    def _parameters(self) -> list[Connector]:
        containers = (each for each in with_inner_blocks(self) if isinstance(each, ParameterContainer))
        return list(dict.fromkeys(parameter for each in containers for parameter in each.parameters.values()))

    def _statistics(self) -> Iterator[Matrix]:
        """Whatever could be a running statistic: the vectors of the model's state that are not learnt."""
        learnt = {parameter._matrix for parameter in self._parameters() if parameter.bpropagable}
        for name, item in self._state().items():
            if not isinstance(item, Matrix) or item in learnt or is_carried(name):
                continue
            if item.dtype in dtypes.FLOATS and item.nelems in item.shape:
                yield item

    def _require_one_device(self, trainable: Sequence[Connector], statistics: Sequence[Matrix]) -> None:
        if not trainable:
            raise ValueError("ParallelModel needs a ParameterContainer with trainable parameters as a block")
        devices = {matrix.device_id for matrix in statistics}
        devices.update(device for parameter in trainable for device in parameter.context)
        if len(devices) > 1:
            raise ValueError(f"ParallelModel: a rank has one device, but this model uses {sorted(devices)}")

    def _start_alike(self, matrices: Sequence[Matrix]) -> None:
        own = [(type(matrix).__name__, matrix.dtype, matrix.shape) for matrix in matrices]
        first, *others = self._ranks.gather("building a model", own)
        for rank, other in enumerate(others, 1):
            if other != first:
                differing = (f"{b}, not {a}" for a, b in zip(first, other, strict=False) if a != b)
                found = next(differing, f"{len(other)} parameters, not {len(first)}")
                raise ValueError(f"every rank must build the model of rank 0, but rank {rank} has {found}")
        for matrix in dict.fromkeys(matrices) if others else ():
            values = matrix.to_host()
            self._ranks.total("copying the weights", 0)
            self._ranks.spread(values)
            matrix.assign_npa(matrix._context_for(None), values)


def is_carried(name: str) -> bool:
    """Whether that entry of a model's state is carried from batch to batch, and so has the rank's rows."""
    return name.endswith(".kept")
