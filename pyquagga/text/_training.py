"""Training a language model, so that a run can stop after any step and go on to the same bits."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from pyquagga.learning import RunLoop
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.learning.observers import Bproper, Fproper
from pyquagga.learning.policies import CosineValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.learning.stopping_criteria import MaxIterCriterion
from pyquagga.text._batches import TrainingBatches
from pyquagga.text._corpus import Corpus
from pyquagga.text._errors import DivergenceError
from pyquagga.text._language_model import Arrays, LanguageModel
from pyquagga.text._memory import available_bytes, format_bytes
from pyquagga.text._run import TRAINING, Run
from pyquagga.text._scoring import Score, Scorer, scoring_shape

SAVE_SECONDS = 10.0

_CLIP_NORM = 5.0
# A slow disk or a large model lengthens the time between saves, so that they take at most this share.
_SAVING_SHARE = 0.03
# Reading the loss is cheap beside a step on the CPU, but not beside one on the GPU.
_GPU_LOSS_PERIOD = 10
_HISTORY_POINTS = 250
_MOST_VALIDATIONS = 8
_FEWEST_STEPS_BETWEEN_VALIDATIONS = 100
_PROBE_TOKENS = 128


class Progress(Protocol):
    def trained(self, step: int, loss: float) -> None: ...

    def validated(self, step: int, loss: float) -> None: ...


class _StoppedError(Exception):
    """Leaves the loop, or a validation, when the caller asks to stop."""


@dataclass(frozen=True)
class _Observer:
    notify: Callable[[], None]


class Trainer:
    """Takes `run` from its saved step to its last, on the current device and at the current precision."""

    # Given to `train`.
    _progress: Progress
    _should_stop: Callable[[], bool]

    def __init__(self, run: Run, corpus: Corpus, checkpoint: Checkpoint) -> None:
        _check_host_memory(run, corpus)
        self._run, self._corpus, self._checkpoint = run, corpus, checkpoint
        self._history = run.history
        settings, architecture = run.settings, run.architecture

        self._batches = TrainingBatches(corpus.train, settings.batch, settings.length)
        self._parameters = architecture.allocate(trainable=True)
        self._network = LanguageModel(
            architecture,
            self._parameters,
            settings.batch,
            settings.length,
            training=True,
            dropout=settings.dropout,
            seed=settings.seed,
        )
        self._scorer = Scorer(architecture, self._parameters, len(corpus.valid))
        self._rate = CosineValuePolicy(settings.lr, settings.steps)
        self._adam = AdamStep(
            self._parameters.trainable_parameters,
            self._rate,
            epsilon_inside_root=False,
            clip_norm=_CLIP_NORM,
        )

        self._loss_period = _GPU_LOSS_PERIOD if run.device == "gpu" else 1
        self._history_period = self._loss_period * math.ceil(
            settings.steps / (self._loss_period * _HISTORY_POINTS)
        )
        self._validation_period = _validation_period(run, corpus)
        # Guessing costs log(V) nats. Training does not come back from several times that.
        self._loss_limit = max(20.0, 3 * math.log(architecture.vocabulary))
        self._divergence: str | None = None
        self._saved_step: int | None = None
        self._next_save = time.monotonic() + SAVE_SECONDS

        # Last, so that a model too large for the device fails before any time goes into its weights.
        if run.weights:
            self._restore()
        else:
            self._parameters.load_state_dict(architecture.initial_weights(settings.seed))

    def train(self, progress: Progress, should_stop: Callable[[], bool]) -> bool:
        """Trains and saves. Returns whether the run is finished, as opposed to stopped on request."""
        self._progress, self._should_stop = progress, should_stop
        loop = RunLoop()
        steps_left = self._run.settings.steps - self._history.step
        model = self._network.model
        try:
            # The previous process may have been stopped in the middle of this step's validation.
            self._validate_if_due()
            if steps_left:
                for observer in (
                    _Observer(self._begin_step),
                    Fproper(model),
                    Bproper(model),
                    self._adam,
                    self._rate,
                    _Observer(self._end_step),
                    MaxIterCriterion(loop, steps_left),
                ):
                    loop.add_observer(observer)
                loop.start()
        except _StoppedError:
            self._save()
            return False
        self._save()
        return True

    def _begin_step(self) -> None:
        self._stop_if_requested()
        if time.monotonic() >= self._next_save and self._history.step:
            self._save()
        # Sampling and scoring start from a zero state, so training has to meet one now and then.
        if self._history.step % self._batches.steps_per_epoch == 0:
            self._network.reset_state()
        self._network.feed(*self._batches[self._history.step])

    def _end_step(self) -> None:
        self._history.step = step = self._history.step + 1
        if step % self._loss_period == 0 or step == self._run.settings.steps:
            self._network.loss.calculate_loss(self._network.context)
            self._network.context.add_callback(self._record_loss, step)
        self._raise_if_diverged()
        self._validate_if_due()

    def _record_loss(self, step: int) -> None:
        """Runs once the device has caught up with `step`, by when the host may be many steps ahead."""
        loss = float(self._network.loss.loss)
        self._watch(step, loss, self._loss_limit)
        if self._divergence is not None:
            return
        if step % self._history_period == 0 or step == self._run.settings.steps:
            self._history.train.append((step, loss))
        self._progress.trained(step, loss)

    def _validate_if_due(self) -> None:
        step, done = self._history.step, self._history.valid
        if step % self._validation_period and step != self._run.settings.steps:
            return
        if step and len(self._corpus.valid) and not (done and done[-1][0] == step):
            # Waiting for the result would give up the host's lead, which hides its share of the work.
            self._probe_weights()
            self._raise_if_diverged()
            record = partial(self._record_validation, step)
            self._scorer.queue(self._corpus.valid, record, self._stop_if_requested)

    def _record_validation(self, step: int, score: Score) -> None:
        self._watch(step, score.loss, math.inf)
        if self._divergence is None:
            self._history.valid.append((step, score.loss))
            self._progress.validated(step, score.loss)

    def _stop_if_requested(self) -> None:
        if self._should_stop():
            raise _StoppedError

    def _probe_weights(self) -> None:
        """Queues a trial of the weights, which no loss has seen since the last step."""
        step = self._history.step
        self._scorer.queue(
            self._corpus.train[:_PROBE_TOKENS], lambda score: self._watch(step, score.loss, self._loss_limit)
        )

    def _watch(self, step: int, loss: float, limit: float) -> None:
        if self._divergence is None and not loss < limit:
            self._divergence = f"the loss diverged to {loss:.3g} at step {step:,}"

    def _raise_if_diverged(self) -> None:
        if self._divergence is None:
            return
        self._network.context.synchronize()
        kept = "nothing was saved"
        if self._saved_step is not None:
            kept = f"{self._checkpoint.path} keeps step {self._saved_step:,}"
        raise DivergenceError(
            f"{self._divergence}, and {kept}; start a new run with --lr well below {self._run.settings.lr:g}"
        )

    def _save(self) -> None:
        started = time.monotonic()
        self._probe_weights()
        self._network.context.synchronize()
        self._raise_if_diverged()
        states = {owner: part.state_dict() for owner, part in self._parts_to_save().items()}
        self._run.weights = {name: states["model"].pop(name) for name in self._parameters.parameters}
        self._run.training_state = {
            f"{owner}.{name}": array for owner, state in states.items() for name, array in state.items()
        }
        self._run.save(self._checkpoint)
        self._saved_step = self._history.step
        finished = time.monotonic()
        self._next_save = finished + max(SAVE_SECONDS, (finished - started) / _SAVING_SHARE)

    def _parts_to_save(self) -> dict[str, Any]:
        # A finished run takes no more steps, and Adam's moments would be two thirds of its last save.
        if self._history.step == self._run.settings.steps:
            return {"model": self._parameters}
        return {"model": self._network.model, "adam": self._adam, "rate": self._rate}

    def _restore(self) -> None:
        parts = self._parts_to_save()
        states: dict[str, Arrays] = {owner: {} for owner in parts}
        states["model"].update(self._run.weights)
        try:
            for key, array in self._run.training_state.items():
                owner, name = key.split(".", 1)
                states[owner][name] = array
            for owner, part in parts.items():
                part.load_state_dict(states[owner])
        except (KeyError, ValueError) as error:
            raise self._checkpoint.damaged(TRAINING, f"does not fit the model ({error})") from error
        self._saved_step = self._history.step


def _validation_period(run: Run, corpus: Corpus) -> int:
    settings = run.settings
    # Scoring a token costs a third of training on it, so this keeps validation to a tenth of the run.
    affordable = math.ceil(3 * len(corpus.valid) / (settings.batch * settings.length))
    return max(math.ceil(settings.steps / _MOST_VALIDATIONS), affordable, _FEWEST_STEPS_BETWEEN_VALIDATIONS)


def _check_host_memory(run: Run, corpus: Corpus) -> None:
    """Refuses, on a generous estimate, a run that would get the process killed."""
    model, settings = run.architecture, run.settings
    # A save holds the weights and Adam's two moments three times: the last save's, its own, and as bytes.
    floats = 9 * model.parameter_count
    if run.device == "cpu":
        tokens = settings.batch * settings.length + math.prod(scoring_shape(model, len(corpus.valid)))
        floats_per_token = 5 * model.embed + 22 * model.layers * model.hidden + 4 * model.vocabulary
        floats += 5 * model.parameter_count + tokens * floats_per_token
    if (needed := 4 * floats) > (available := available_bytes()):
        raise MemoryError(
            f"training {model.parameter_count:,} parameters on batches of {settings.batch:,} x "
            f"{settings.length:,} takes about {format_bytes(needed)} of host memory, "
            f"and {format_bytes(available)} is free"
        )
