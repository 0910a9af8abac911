"""One call of `fit`: its data, its trainer and, with a checkpoint, saving and resuming."""

from __future__ import annotations

import contextlib
import signal
from pathlib import Path
from typing import Any

from pyquagga._system import ranks
from pyquagga._system.signals import deferred_signals
from pyquagga.blocks._data.examples import Examples
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.learning._saving import for_this_rank
from pyquagga.network._core.builder import seed_of
from pyquagga.network._core.state import NetworkState
from pyquagga.network._fitting import saved_run
from pyquagga.network._fitting.arguments import Arguments
from pyquagga.network._fitting.data import FitData
from pyquagga.network._fitting.reporting import Reporter
from pyquagga.network._fitting.saved_run import Identity, SavedRun
from pyquagga.network._fitting.scoring import Validation
from pyquagga.network._folder import TRAINING
from pyquagga.network._running import fitting
from pyquagga.network._running.batches import Batches, ShuffledBatches, count_batches
from pyquagga.network._running.history import History
from pyquagga.network._running.passes import Evaluation
from pyquagga.network._running.streamed_batches import Position, StreamedBatches, digest_of
from pyquagga.network._running.trainers import train_and_save, trainer_kind
from pyquagga.network._running.training import StopRequestedError, Trainer
from pyquagga.network._running.windows import WindowedBatches


class Run:
    def __init__(
        self, state: NetworkState, evaluation: Evaluation, train: Any, valid: Any, arguments: Arguments
    ) -> None:
        arguments.check(evaluation.scores, validates=valid is not None)
        self._state, self._arguments, inputs, needs = state, arguments, state.inputs, evaluation.needs
        self._train = FitData(train, "train", inputs, needs, streams_iterables=arguments.steps is not None)
        self._valid = (
            None if valid is None else FitData(valid, "valid", inputs, needs, streams_iterables=False)
        )
        self._ranks = ranks.join()
        self._min_rows = fitting.min_rows(state.scope.walk(), self._ranks.size)
        self._validation: Validation | None = None
        if self._valid is not None:
            with state.lock:
                self._validation = Validation(
                    state, evaluation, self._valid, arguments.window, arguments.metrics
                )
        self._folder: Checkpoint | None = None
        if arguments.checkpoint is not None:
            self._folder = for_this_rank(Checkpoint(Path(arguments.checkpoint)))
        self._identity: Identity = {}
        self._saved: SavedRun | None = None
        self._signals: list[int] = []

    def train(self) -> History:
        """Hold the network's lock on training."""
        state, folder = self._state, self._folder
        with contextlib.ExitStack() as stack:
            if folder is not None:
                stack.enter_context(folder.writing())
                self._saved = saved_run.load_run(folder)
            self._history = history = History() if self._saved is None else self._saved.history
            self._steps_before = state.steps_taken if self._saved is None else self._saved.steps_before
            self._prepare(stack)
            with state.lock:
                trainer = trainer_kind()(state, self._batches, self._recipe, history, self._validation)
                fitting.warn_of_unreached_parameters(trainer.graph)
                if folder is not None:
                    self._resume(trainer, folder)
            try:
                is_finished = self._take_steps(trainer)
            finally:
                state.steps_taken = self._steps_before + history.step
        if self._signals:
            signal.raise_signal(self._signals[0])  # Whatever the program does about it, it can do now.
            if not is_finished:
                raise KeyboardInterrupt(f"fit was stopped and saved at step {history.step:,}")
        return history

    def _prepare(self, stack: contextlib.ExitStack) -> None:
        """The batches, the recipe and the reporter. A saved run is compared before its data is read."""
        arguments, data, seed = self._arguments, self._train, seed_of(self._state.seed, self._steps_before)
        order = seed if arguments.shuffle else None
        steps_per_epoch = None
        if data.examples is not None:
            self._batches = self._batches_of(data.examples, order)
            steps_per_epoch = self._batches.steps_per_epoch
        elif data.count is not None and arguments.window is None:
            steps_per_epoch = count_batches(data.count, arguments.rows, self._min_rows)
        self._recipe = recipe = arguments.recipe(steps_per_epoch, seed, self._min_rows)
        if self._folder is not None:
            self._identify(saved_run.identify_model(self._state) | self._identify_data())
            self._identify(saved_run.identify_arguments(arguments, recipe))
        if data.source is not None:
            self._batches = batches = StreamedBatches(
                data.source,
                data.check,
                self._batches_of,
                rows=arguments.rows,
                min_rows=self._min_rows,
                steps=recipe.steps,
                seed=order,
                position=Position() if self._saved is None else self._saved.position,
            )
            stack.callback(batches.close)
            if not self._ranks.is_launched:  # Ranks can only stop together.
                batches.while_waiting = self._stop_if_signalled
            if self._folder and self._saved and batches.position() != self._saved.position:
                raise saved_run.refusal(self._folder, "other train data, or had it in another order")
        verbose = arguments.verbose and self._ranks.is_main_rank
        self._reporter = Reporter(
            recipe, steps_per_epoch, arguments.callbacks, validates=self._valid is not None, verbose=verbose
        )

    def _batches_of(self, examples: Examples, seed: int | None) -> Batches:
        rows, window = self._arguments.rows, self._arguments.window
        if window is None:
            return ShuffledBatches(self._state.inputs, examples, rows, seed, min_rows=self._min_rows)
        return WindowedBatches(self._state, examples, rows, window, seed)

    def _identify_data(self) -> Identity:
        """Streamed training data is also known by the buffer at the saved position."""
        train, valid, validation = self._train, self._valid, self._validation
        return {
            "train": [train.count, None if train.examples is None else digest_of(train.examples)],
            "valid": [valid.count, digest_of(validation.first_part)] if valid and validation else None,
        }

    def _identify(self, more: Identity) -> None:
        self._identity |= more
        if self._folder and self._saved:
            self._saved.require_same(more, self._folder)

    def _resume(self, trainer: Trainer, folder: Checkpoint) -> None:
        parts = trainer.parts()
        for name, part in (("optimizer", parts["adam"]), ("lr", parts["rate"])):
            if not (hasattr(part, "state_dict") and hasattr(part, "load_state_dict")):
                raise TypeError(
                    f"with a checkpoint, {name} needs state_dict() and load_state_dict(arrays), "
                    f"which {type(part).__name__} lacks"
                )
        self._identify(
            saved_run.identify_optimizer(parts["adam"]) | saved_run.identify_equations(trainer.graph)
        )
        folder.require_room(trainer.snapshot_bytes())
        if self._saved is None:
            return
        present = self._state.store.container.state_dict()
        try:
            self._state.store.load(self._saved.weights)
            trainer.restore(self._saved.training_state)
        except (KeyError, ValueError) as error:
            self._state.store.load(present)
            raise folder.damaged(TRAINING, f"does not fit this run ({error})") from error
        self._saved = None  # Its arrays are several times the size of the weights.
        step, steps = self._history.step, self._recipe.steps
        if trainer.is_finished:
            self._reporter.say(f"the run in {folder.path} has taken all its {step:,} steps")
        else:
            self._reporter.say(f"resuming the run in {folder.path} at step {step:,} of {steps:,}")

    def _take_steps(self, trainer: Trainer) -> bool:
        """Returns whether the run is finished, and not just stopped."""
        reporter, folder = self._reporter, self._folder
        observers = [*self._arguments.observers, reporter]
        with reporter.showing(self._history.step, self._arguments.rows):
            if folder is None:
                trainer.train(reporter, observers)
                reporter.notify()
                return True
            with deferred_signals() as self._signals:
                is_finished = train_and_save(
                    trainer, reporter, lambda: self._save(trainer, folder), self._signals, observers
                )
        if not is_finished:
            reporter.say(
                f"stopped and saved at step {self._history.step:,}; the same call goes on from there"
            )
        return is_finished

    def _save(self, trainer: Trainer, folder: Checkpoint) -> None:
        weights, state = trainer.snapshot()
        self._reporter.notify()  # A resumed run will not report these steps again.
        position = self._batches.position() if isinstance(self._batches, StreamedBatches) else Position()
        run = SavedRun(self._identity, self._steps_before, position, self._history, weights, state)
        run.save(folder, self._state, is_finished=not state)

    def _stop_if_signalled(self) -> None:
        if self._signals:
            raise StopRequestedError
