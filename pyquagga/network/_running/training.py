"""The one training loop, under `fit` and the command line. A run can stop and go on to the same bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Protocol

from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning import RunLoop
from pyquagga.learning.policies import CosineValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.matrix import Matrix
from pyquagga.network._core.graph import Graph
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.store import Arrays
from pyquagga.network._fields.apply import Parameter, chooses_blocks
from pyquagga.network._running.batches import Batches
from pyquagga.network._running.gradient_watch import GradientWatch
from pyquagga.network._running.passes import Metrics, total_and_count

# Reading the loss is cheap beside a step on the CPU, but not beside one on the GPU.
_GPU_LOSS_PERIOD = 10
_HISTORY_POINTS = 250

# Queues a scoring of the present weights. It takes a callback for the result, and one for between batches.
Scoring = Callable[[Callable[[Metrics], None], Callable[[], None]], None]


class DivergenceError(ArithmeticError):
    """Raised by `fit` when the loss or a gradient is no longer finite. A lower `lr` usually prevents it."""


@dataclass
class History:
    """What a run of training has done. Each curve is a list of (step, value).

    Attributes:
        step: How many steps were taken.
        train: The loss on the batches of about 250 of those steps.
        valid: The loss on the held-out data.
        metrics: The other scores on the held-out data, by name, such as 'accuracy'.
        best_step: With patience, the step whose weights were kept. Otherwise None.
    """

    step: int = 0
    train: list[tuple[int, float]] = field(default_factory=list)
    valid: list[tuple[int, float]] = field(default_factory=list)
    metrics: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    best_step: int | None = None


@dataclass(frozen=True)
class Recipe:
    steps: int
    rate: Any  # the learning rate: a number, which falls to zero along a cosine, or a policy
    validation_period: int
    seed: int
    optimizer: Callable[[Any, Any], Any] = partial(AdamStep, epsilon_inside_root=False, clip_norm=5.0)  # noqa: RUF009
    patience: int | None = None
    monitor: str = "loss"
    loss_limit: float = math.inf


class Progress(Protocol):
    def trained(self, step: int, loss: float) -> None: ...

    def validated(self, step: int, metrics: Metrics) -> None: ...


class _StoppedError(Exception):
    """Leaves the loop, or a validation, when the caller asks to stop."""


@dataclass(frozen=True)
class _Callback:
    """A function as an observer."""

    notify: Callable[[], None]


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

    _graph_kind: ClassVar[type[Graph]] = Graph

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
        losses = [(node, "") for node in state.require_losses()]
        kind = {"stream": batches.is_stream, "masked": batches.is_padded}
        self.graph = self._graph_kind(
            state, losses, batches.rows, batches.length, training=True, seed=recipe.seed, **kind
        )
        self._rate = (
            recipe.rate if hasattr(recipe.rate, "value") else CosineValuePolicy(recipe.rate, recipe.steps)
        )
        self._optimizer = recipe.optimizer(list(self._parameters.trainable_parameters.values()), self._rate)
        if not callable(getattr(self._optimizer, "notify", None)):
            raise TypeError(f"optimizer must make a step, which has notify(), not {self._optimizer!r}")
        kept = _changing_parameters(state) if recipe.patience and validation else {}
        self._best = {name: Matrix.empty_like(parameter) for name, parameter in kept.items()}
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
        history, patience = self._history, self._recipe.patience
        if history.step >= self._recipe.steps:
            return True
        if not patience or history.best_step is None:
            return False
        return sum(step > history.best_step for step, _ in history.valid[-patience:]) == patience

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
        except _StoppedError:
            return False
        with self._state.lock:
            self._finish()
        return True

    def snapshot(self) -> tuple[Arrays, Arrays]:
        """The weights to use, once they have passed the sanity check, and all else that going on needs."""
        with self._state.lock:
            return self._snapshot()

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from a snapshot whose weights the network has. KeyError or ValueError if it does not fit."""
        with self._state.lock:
            self._restore(state)

    def _finish(self) -> None:
        self._context.synchronize()
        self._diverge(self._gradients.last_fault(self._parameters.trainable_parameters, self._history.step))
        self._raise_if_diverged()
        if self._history.best_step is not None:
            for name, best in self._best.items():
                self._parameters[name].assign(self._context, best)

    def _snapshot(self) -> tuple[Arrays, Arrays]:
        self._check_weights()
        self._context.synchronize()
        self._raise_if_diverged()
        if self.is_finished and not self._is_validation_due():
            state: Arrays = {}  # Adam's moments would be two thirds of the last save.
            weights = self._parameters.state_dict()
        else:
            states = {owner: part.state_dict() for owner, part in self._parts().items()}
            weights = {name: states["model"].pop(name) for name in self._parameters.parameters}
            state = {f"{owner}.{name}": array for owner, own in states.items() for name, array in own.items()}
        if self._history.best_step is not None:
            state |= {f"model.{name}": weights[name] for name in self._best if state}
            weights |= {name: best.to_host() for name, best in self._best.items()}
        return weights, state

    def _restore(self, state: Mapping[str, Any]) -> None:
        for name, best in self._best.items():
            best.assign(self._context, self._parameters[name])
        if not state and self.is_finished:
            return
        states: dict[str, Arrays] = {owner: {} for owner in self._parts()}
        states["model"].update(self._parameters.state_dict())
        for key, array in state.items():
            owner, name = key.split(".", 1)
            states[owner][name] = array
        for owner, part in self._parts().items():
            part.load_state_dict(states[owner])

    def _parts(self) -> dict[str, Any]:
        return {"model": self.graph.model, "adam": self._optimizer, "rate": self._rate}

    def _take_step(self) -> None:
        with self._state.lock:
            self._begin_step()
            self.graph.model.fprop()
            self.graph.model.bprop()
            self._optimizer.notify()
            self._rate.notify()
            self._end_step()

    def _begin_step(self) -> None:
        self._stop_if_requested()
        if self._batches.starts_anew(self._history.step):
            self.graph.reset_state()
        self.graph.feed(self._batches[self._history.step])

    def _end_step(self) -> None:
        self._history.step = step = self._history.step + 1
        if step % self._loss_period == 0 or step == self._recipe.steps:
            for loss in self.graph.results:
                loss.output.calculate_loss(self._context)
            self._gradients.queue(self._context, step)
            self._report_loss(step)
        self._raise_if_diverged()
        self._validate_if_due()

    def _report_loss(self, step: int) -> None:
        """It is read once the device has caught up with `step`, by when the host may be many steps ahead."""
        found = (total_and_count(each.output, 1) for each in self.graph.results)
        self._context.add_callback(self._record_loss, step, found)

    def _record_loss(self, step: int, found: Iterable[tuple[float, float]]) -> None:
        loss = sum(total / (count or 1) for total, count in found)
        self._watch(step, loss, self._recipe.loss_limit)
        self._diverge(self._gradients.fault)
        if self._divergence is not None:
            return
        if step % self._history_period == 0 or step == self._recipe.steps:
            self._history.train.append((step, loss))
        self._progress.trained(step, loss)

    def _is_validation_due(self) -> bool:
        step, done = self._history.step, self._history.valid
        is_time = step % self._recipe.validation_period == 0 or step == self._recipe.steps
        return bool(self._validation and step and is_time and not (done and done[-1][0] == step))

    def _validate_if_due(self) -> None:
        if self._validation is None or not self._is_validation_due():
            return
        self._check_weights()
        self._raise_if_diverged()
        self._validation(partial(self._record_validation, self._history.step), self._stop_if_requested)
        self._state.store.forget_copies()  # Otherwise the next step would need a recording of its own.
        # Only a choice of weights needs the result now. Waiting gives up the host's lead over the device.
        if self._best:
            self._context.synchronize()
            self._raise_if_diverged()
            if self._history.best_step == self._history.step:
                for name, best in self._best.items():
                    best.assign(self._context, self._parameters[name])

    def _record_validation(self, step: int, metrics: Metrics) -> None:
        history, monitor = self._history, self._recipe.monitor
        self._watch(step, metrics["loss"], math.inf)
        if self._divergence is not None:
            return
        history.valid.append((step, metrics["loss"]))
        for name in metrics.keys() - {"loss"}:
            if not name.endswith("count"):
                history.metrics.setdefault(name, []).append((step, metrics[name]))
        history.metrics = dict(sorted(history.metrics.items()))
        if self._best:
            curve, sign = history.metrics.get(monitor, history.valid), 1 if monitor.endswith("loss") else -1
            losses = dict(history.valid)  # They break ties, which are common on little data.
            history.best_step = min(curve, key=lambda point: (sign * point[1], losses[point[0]]))[0]
        self._progress.validated(step, metrics)

    def _stop_if_requested(self) -> None:
        if self._should_stop():
            raise _StoppedError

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
