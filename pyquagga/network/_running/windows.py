"""Sequences in windows, with the recurrent states carried from each to the next."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from pyquagga.blocks._data.examples import Examples
from pyquagga.network._core.data import Batch, Indexes
from pyquagga.network._core.graph import Graph, Target
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.streaming import plan_streaming, refusal


class Windows:
    """The forward pass over up to `rows` examples of any length, `window` steps at a time.

    The graph has room for a context of `length` steps, or of a window's. Unless `masked`, all examples of a
    call must be equally long.
    """

    def __init__(
        self,
        state: NetworkState,
        targets: Sequence[Target],
        rows: int,
        window: int,
        *,
        length: int = 1,
        masked: bool = True,
    ) -> None:
        self.graph = Graph(state, targets, rows, max(window, length), stream=True, masked=masked)
        self._inputs, self._window, self._masked = state.inputs, window, masked

    def run(self, examples: Examples, chosen: Indexes, *, anew: bool = True) -> Iterator[Batch]:
        """Each window once its pass is queued. Unless `anew`, the rows go on from where they stopped."""
        graph, context = self.graph, self.graph.context_timelines
        if anew:
            graph.reset_state()
        longest = int(self._inputs.lengths(examples, context, chosen).max())
        for start in range(0, max(longest, 1), self._window):
            stop = start + self._window if self._masked else min(start + self._window, longest)
            batch = self._inputs.batch(examples, chosen, graph.length, slice(start, stop), context)
            graph.feed(batch)
            graph.model.fprop()
            yield batch


class WindowedBatches:
    """For truncated backpropagation: batches of examples, each as its windows in order.

    With a `seed`, examples of equally many windows are shuffled among each other, and then the batches. So
    every epoch has the same number of steps.
    """

    is_stream = is_padded = True

    def __init__(
        self, state: NetworkState, examples: Examples, rows: int, window: int, seed: int | None
    ) -> None:
        streaming = plan_streaming(state, [(node, "") for node in state.require_losses()])
        for node in streaming.nodes:
            if node._field._follows_the_stream:
                raise refusal(node, "a loss on it would be taken after every window; leave window out")
        self._inputs, self._context, self._examples, self._seed = (
            state.inputs,
            streaming.context,
            examples,
            seed,
        )
        lengths = state.inputs.lengths(examples, self._context, np.arange(examples.count))
        if not any(node._timeline for node in streaming.nodes):
            raise ValueError("window cuts sequences, but the losses have no steps")
        self._window, self._counts = window, np.maximum(-(-lengths // window), 1)
        self.rows, self.length = (
            min(rows, examples.count),
            max(window, state.inputs.longest(examples, self._context)),
        )
        self._epoch, self._steps = 0, self._steps_of(0)
        self.steps_per_epoch = len(self._steps)

    def __getitem__(self, step: int) -> Batch:
        chosen, start = self._at(step)
        return self._inputs.batch(
            self._examples, chosen, self.length, slice(start, start + self._window), self._context
        )

    def starts_anew(self, step: int) -> bool:
        return self._at(step)[1] == 0

    def _at(self, step: int) -> tuple[Indexes, int]:
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._steps = epoch, self._steps_of(epoch)
        return self._steps[position]

    def _steps_of(self, epoch: int) -> list[tuple[Indexes, int]]:
        order, firsts = np.arange(self._examples.count), np.arange(0, self._examples.count, self.rows)
        if self._seed is not None:
            rng = np.random.default_rng([self._seed, epoch])
            order, firsts = np.lexsort((rng.permutation(order), self._counts)), rng.permutation(firsts)
        batches = [order[first : first + self.rows] for first in firsts]
        return [(batch, n * self._window) for batch in batches for n in range(self._counts[batch].max())]
