"""The one training loop, under `fit` and the command line. A run can stop and go on to the same bits."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from pyquagga._base import dtypes
from pyquagga._base.tracing import Tracked
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning import RunLoop
from pyquagga.learning._weights import MovingAverage, WeightCopy
from pyquagga.learning.policies import CosineValuePolicy
from pyquagga.matrix import Matrix
from pyquagga.network._core.data import Batch
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.store import Arrays
from pyquagga.network._fields.apply import Parameter, chooses_blocks
from pyquagga.network._running import accumulation
from pyquagga.network._running.batches import Batches
from pyquagga.network._running.gradient_watch import GradientWatch
from pyquagga.network._running.history import History
from pyquagga.network._running.passes import Metrics
from pyquagga.network._running.recipe import Recipe, follows_scores
from pyquagga.network._running.scoreboard import Scoreboard
from pyquagga.network._running.training_graph import Totals, TrainingGraph, new_factors

# Reading the loss is cheap beside a step on the CPU, but not beside one on the GPU.
_GPU_LOSS_PERIOD = 10
_HISTORY_POINTS = 250

# Queues a scoring of the present weights. It takes a callback for the result, and one for between batches.
Scoring = Callable[[Callable[[Metrics], None], Callable[[], None]], None]


class DivergenceError(ArithmeticError):
    """Raised by `fit` when the loss or a gradient is no longer finite. A lower `lr` usually prevents it."""


class Progress(Protocol):
    def trained(self, step: int, loss: float, rate: float) -> None: ...

    def validated(self, step: int, metrics: Metrics) -> None: ...


class StopRequestedError(Exception):
    """Leaves the loop, or a validation, when the caller asks to stop."""


@dataclass(frozen=True)
class _Callback:
    """A function as an observer."""

    notify: Callable[[], None]


@dataclass(frozen=True)
class _Warmup:
    """A policy's value, which rises linearly to the whole of it in the first `steps`."""

    policy: Any
    steps: int
    history: History

    @property
    def value(self) -> Any:
        return self.policy.value * min((self.history.step + 1) / self.steps, 1)


def _changing_parameters(state: NetworkState) -> dict[str, Connector]:
    """The trainable ones, and those that a block is handed, in which it may keep running statistics."""
    handed = {
        each
        for node in state.scope.walk()
        if isinstance(node._field, Parameter) or chooses_blocks(node)
        for each in node.parameters.values()
    }
    return {name: each for name, each in state.parameters.items() if each.bpropagable or each in handed}


class Trainer:
    """Takes `history` from its step to the recipe's last.

    `sanity_check` scores a little of the training data. Each step holds the network's lock, so other threads
    can use the network between steps.
    """

    _graph_kind: ClassVar[type[TrainingGraph]] = TrainingGraph

    # Given to `train`.
    _progress: Progress
    _should_stop: Callable[[], bool]
    _gradients: GradientWatch

    def __init__(
        self,
        state: NetworkState,
        batches: Batches,
        recipe: Recipe,
        history: History,
        validation: Scoring | None,
        sanity_check: Scoring | None = None,
    ) -> None:
        self._batches, self._recipe, self._history = batches, recipe, history
        self._validation, self._sanity_check = validation, sanity_check
        self._state, self._parameters = state, state.store.container
        if not self._parameters.trainable_parameters:
            raise ValueError(f"{state.name} has no parameter that is not frozen")
        self._rows = accumulation.micro_batch_rows(batches.rows, recipe.accumulate, recipe.min_rows)
        self._build_graph()
        self._micro_batches: list[Batch] = []  # of the present step
        self._rate = self._applied_rate = recipe.rate
        if not hasattr(recipe.rate, "value"):
            self._rate = self._applied_rate = CosineValuePolicy(recipe.rate, recipe.steps, 0.0, recipe.warmup)
        elif recipe.warmup:
            self._applied_rate = _Warmup(recipe.rate, recipe.warmup, history)
        self._rate_follows_scores = follows_scores(self._rate)
        trainable = list(self._parameters.trainable_parameters.values())
        self._optimizer = recipe.optimizer(trainable, self._applied_rate)
        if not callable(getattr(self._optimizer, "notify", None)):
            raise TypeError(f"optimizer must make a step, which has notify(), not {self._optimizer!r}")
        self._scoreboard = Scoreboard(recipe, history)
        changing = _changing_parameters(state)
        self._best = WeightCopy(changing) if recipe.patience and validation else None
        self._average = None if recipe.average is None else MovingAverage(changing, recipe.average)
        self._loss_period = _GPU_LOSS_PERIOD if state.processor_type == "gpu" else 1
        self._history_period = self._loss_period * math.ceil(
            recipe.steps / (self._loss_period * _HISTORY_POINTS)
        )
        self._divergence: str | None = None

    @property
    def _context(self) -> Context:
        return self._state.context

    @property
    def is_finished(self) -> bool:
        """Whether there are no steps to take. The last validation may still be due."""
        return self._history.step >= self._recipe.steps or self._scoreboard.is_out_of_patience

    def train(
        self,
        progress: Progress,
        observers: Iterable[Any] = (),
        should_stop: Callable[[], bool] = lambda: False,
    ) -> bool:
        """Return whether the run is finished, and not just stopped. `observers` follow each step."""
        self._progress, self._should_stop = progress, should_stop
        loop = RunLoop()
        ending = _Callback(lambda: loop.stop() if self.is_finished else None)
        for observer in (_Callback(self._take_step), *observers, ending):
            loop.add_observer(observer)
        try:
            with self._state.lock:
                self._gradients = GradientWatch(self._optimizer, self._history.step)
                self._validate_if_due()  # An earlier process may have been stopped in the middle of it.
            if not self.is_finished:
                loop.start()
        except StopRequestedError:
            return False
        with self._state.lock:
            self._finish()
        return True

    def snapshot(self) -> tuple[Arrays, Arrays]:
        """The weights to use, once they have passed the sanity check, and all else that going on needs."""
        with self._state.lock:
            return self._snapshot()

    def snapshot_bytes(self) -> list[int]:
        """Roughly, for each of its two parts."""
        matrices = [parameter._matrix for parameter in self._parameters.parameters.values()]
        weights = sum(each.nelems * dtypes.ITEMSIZE[each.dtype] for each in matrices)
        copies = 2  # Adam's moments
        if self._best or self._average:
            copies += 1  # the latest weights
        if self._average:
            copies += 1
        return [weights, 0 if self.is_finished else copies * weights]

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from a snapshot whose weights the network has. KeyError or ValueError if it does not fit."""
        with self._state.lock:
            self._restore(state)

    def parts(self) -> dict[str, Any]:
        """What has a state to save, by its name in a snapshot."""
        parts = {"model": self.graph.model, "adam": self._optimizer, "rate": self._rate}
        optional = {"average": self._average, "accumulation": self._accumulation}
        return parts | {name: part for name, part in optional.items() if part is not None}

    def _build_graph(self) -> None:
        state, batches, parts = self._state, self._batches, self._recipe.accumulate
        factors = new_factors(state) if parts > 1 and len(state.require_losses()) > 1 else {}
        kind = {"seed": self._recipe.seed, "stream": batches.is_stream, "masked": batches.is_padded}
        self.graph = self._graph_kind(state, self._rows, batches.length, factors, **kind)
        self._accumulation = accumulation.Accumulation(self.graph, factors, parts) if parts > 1 else None

    def _grow_graph(self) -> None:
        """For streamed sequences that are longer than any before. Random numbers go on where they were."""
        before = self.graph.model._state()
        self._build_graph()
        for name, item in self.graph.model._state().items():
            old = before.get(name, item)
            if isinstance(item, Matrix) and isinstance(old, Matrix):
                if old is not item and old._capacities == item._capacities:
                    item._at_capacity().assign(self._context, old._at_capacity())
            elif isinstance(item, Tracked) and isinstance(old, Tracked):
                item._set(old._value)

    def _weights_to_use(self) -> WeightCopy | None:
        """Where they are not the latest."""
        return self._best if self._best and self._history.best_step is not None else self._average

    def _finish(self) -> None:
        self._require_sound_weights()
        if chosen := self._weights_to_use():
            chosen.apply()

    def _require_sound_weights(self) -> None:
        self._context.synchronize()
        self._diverge(self._gradients.last_fault(self._parameters.trainable_parameters, self._history.step))
        self._raise_if_diverged()

    def _snapshot(self) -> tuple[Arrays, Arrays]:
        self._check_weights()
        self._require_sound_weights()
        if self.is_finished and not self._is_validation_due():
            state: Arrays = {}  # Adam's moments would be two thirds of the last save.
            weights = self._parameters.state_dict()
        else:
            states = {owner: dict(part.state_dict()) for owner, part in self.parts().items()}
            weights = {name: states["model"].pop(name) for name in self._parameters.parameters}
            state = {
                f"{owner}.{name}": np.asarray(array)
                for owner, own in states.items()
                for name, array in own.items()
            }
        if chosen := self._weights_to_use():
            replacements = chosen.state_dict()
            state |= {f"model.{name}": weights[name] for name in replacements if state}
            weights |= replacements
        return weights, state

    def _restore(self, state: Mapping[str, Any]) -> None:
        for copy in filter(None, (self._best, self._average)):
            copy.take()
        if not state and self.is_finished:
            return
        states: dict[str, Arrays] = {owner: {} for owner in self.parts()}
        states["model"].update(self._parameters.state_dict())
        for key, array in state.items():
            owner, name = key.split(".", 1)
            states[owner][name] = array
        for owner, part in self.parts().items():
            part.load_state_dict(states[owner])

    def _take_step(self) -> None:
        self._begin_step()  # Without the lock, since a source of data may itself use the network.
        with self._state.lock:
            if self._batches.length > self.graph.length:
                self._grow_graph()
            step = self._history.step + 1
            is_reported = step % self._loss_period == 0 or step == self._recipe.steps
            rate = float(self._applied_rate.value) if is_reported else math.nan
            earlier = self._find_gradient(is_reported)
            self._optimizer.notify()
            if not self._rate_follows_scores:
                self._rate.notify()
            if self._average:
                self._average.add(step)
            self._history.step = step
            if is_reported:
                self.graph.calculate_losses()
                self._gradients.queue(self._context, step)
                self._report_loss(step, rate, earlier)
            self._raise_if_diverged()
            self._validate_if_due()

    def _begin_step(self) -> None:
        self._stop_if_requested()
        self._micro_batches = self._micro_batches_of(self._history.step)

    def _micro_batches_of(self, step: int) -> list[Batch]:
        batch = self._batches[step]
        return accumulation.split(self._state.inputs, batch, self._rows) if self._accumulation else [batch]

    def _find_gradient(self, is_reported: bool) -> list[Totals]:
        """If `is_reported`, callbacks fill the list with the losses of all micro-batches but the last."""
        graph, anew = self.graph, self._batches.starts_anew(self._history.step)
        earlier: list[Totals] = []
        if self._accumulation is None:
            if anew:
                graph.reset_state()
            graph.feed(self._micro_batches[0])
            graph.model.fprop()
            graph.model.bprop()
            return earlier
        for _ in self._accumulation.run(self._micro_batches, anew):
            if is_reported:
                graph.calculate_losses()
                self._context.add_callback(
                    lambda rows: earlier.append(graph.totals_and_counts(rows)), graph.counted_rows
                )
        return earlier

    def _report_loss(self, step: int, rate: float, earlier: list[Totals]) -> None:
        """It is read once the device has caught up with `step`, by when the host may be many steps ahead."""
        graph, rows = self.graph, self.graph.counted_rows if self._accumulation else 1
        self._context.add_callback(
            lambda: self._record_loss(step, rate, [*earlier, graph.totals_and_counts(rows)])
        )

    def _record_loss(self, step: int, rate: float, parts: list[Totals]) -> None:
        loss = 0.0
        for found in zip(*parts, strict=True):
            totals, counts = zip(*found, strict=True)
            loss += sum(totals) / (sum(counts) or 1)
        self._watch(step, loss, self._recipe.loss_limit)
        self._diverge(self._gradients.fault)
        if self._divergence is not None:
            return
        if step % self._history_period == 0 or step == self._recipe.steps:
            self._history.train.append((step, loss))
        self._progress.trained(step, loss, rate)

    def _is_validation_due(self) -> bool:
        step, done = self._history.step, self._history.valid
        is_time = step % self._recipe.validation_period == 0 or step == self._recipe.steps
        return bool(self._validation and step and is_time and not (done and done[-1][0] == step))

    def _validate_if_due(self) -> None:
        if self._validation is None or not self._is_validation_due():
            return
        step = self._history.step
        self._check_weights()
        self._raise_if_diverged()
        with self._average.applied() if self._average else contextlib.nullcontext():
            self._validation(lambda metrics: self._record_validation(step, metrics), self._stop_if_requested)
            # Waiting gives up the host's lead over the device, so only what is steered by the result does.
            if self._best or self._rate_follows_scores or self._recipe.waits_for_scores:
                self._context.synchronize()
                self._raise_if_diverged()
            if self._best and self._history.best_step == step:
                self._best.take()
        self._state.store.forget_copies()  # Otherwise the next step would need a recording of its own.

    def _record_validation(self, step: int, metrics: Metrics) -> None:
        self._watch(step, metrics["loss"], math.inf)
        if self._divergence is not None:
            return
        self._scoreboard.record(step, metrics)
        if self._rate_follows_scores:
            self._rate.notify(self._recipe.as_loss(metrics[self._recipe.monitor]))
        self._progress.validated(step, metrics)

    def _stop_if_requested(self) -> None:
        if self._should_stop():
            raise StopRequestedError

    def _check_weights(self) -> None:
        """Queues a sanity check of the weights, which no loss has seen since the last step."""
        step = self._history.step
        if self._sanity_check is not None:
            self._sanity_check(
                lambda metrics: self._watch(step, metrics["loss"], self._recipe.loss_limit), lambda: None
            )

    def _watch(self, step: int, loss: float, limit: float) -> None:
        if not loss < limit:
            self._diverge(f"the loss diverged to {loss:.3g} at step {step:,}")

    def _diverge(self, cause: str | None) -> None:
        self._divergence = self._divergence or cause

    def _raise_if_diverged(self) -> None:
        if self._divergence is not None:
            self._context.synchronize()
            raise DivergenceError(self._divergence)
