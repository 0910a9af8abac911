"""Training into a folder, which is saved on the way and can be resumed."""

from __future__ import annotations

import math
import shlex
import signal
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyquagga._base import settings as _settings
from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import Warn
from pyquagga._system import ranks
from pyquagga._system.signals import deferred_signals
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.network import DivergenceError
from pyquagga.network._running.trainers import trainer_kind
from pyquagga.network._running.training import Recipe
from pyquagga.text import _parallel, _planning
from pyquagga.text._arguments import checked_flags
from pyquagga.text._loading import MODELS, open_model
from pyquagga.text._messages import say, tell
from pyquagga.text._model import Data, File, TextModel, TrainingData
from pyquagga.text._progress import show_progress
from pyquagga.text._run import FILES, JOBS, TRAINING
from pyquagga.text._settings import Flags

SAVE_SECONDS = 10.0
# A slow disk or a large model lengthens the time between saves, so that they take at most this share.
_SAVING_SHARE = 0.03

_SHARED_FLAGS = (
    *("resume", "overwrite", "init", "device", "valid", "tokens", "vocabulary", "vectors"),
    *("hidden", "layers", "embed", "batch", "length", "dropout", "lr", "steps", "epochs", "patience"),
    *("seed", "precision"),
)


@dataclass
class StoppedError(Exception):
    """A signal ended the run, which has been saved."""

    number: int
    message: str


def train(job: str, file: File, out: File, *, verbose: bool = True, **flags: Any) -> Any:
    """Do what `pyquagga train JOB FILE --out OUT` does, with its flags as keywords, and return the model.

    `job` is 'lm', 'tagger' or 'classifier'. Ctrl-C saves before it raises KeyboardInterrupt.
    """
    kind = MODELS[_settings.one_of("job", job, tuple(MODELS))]
    known = (*_SHARED_FLAGS, *kind._reading_flags, *kind._own_flags)
    flags = checked_flags(flags, known, f"training a {JOBS[job]}")
    try:
        device = train_into(job, file, Checkpoint(Path(out)), flags, warnings.warn, verbose)
    except StoppedError as stop:
        number, message = stop.number, stop.message
    else:
        return open_model(out, device, warnings.warn)
    if verbose:
        tell(message)
    signal.raise_signal(number)  # Whatever the program does about it, it can do now.
    raise KeyboardInterrupt(message)


def train_into(
    job: str, file: File, checkpoint: Checkpoint, flags: Flags, warn: Warn, verbose: bool = True
) -> str:
    """Returns the device that it ran on."""
    checkpoint = _parallel.join_run(file, checkpoint, flags)
    if not ranks.current().is_main_rank:
        warn, verbose = lambda _: None, False
    with checkpoint.writing():
        if flags.get("resume") and checkpoint.exists():
            model, data = _planning.resumed_run(job, file, checkpoint, flags, warn)
        else:
            _check_folder_is_free(checkpoint, may_share=bool(flags.get("resume") or flags.get("overwrite")))
            model, data = _planning.new_run(job, file, flags, warn, say if verbose else lambda _: None)
        _Session(model, data, checkpoint).train(verbose, overwrites=bool(flags.get("overwrite")))
    return model._run.device


def _check_folder_is_free(checkpoint: Checkpoint, *, may_share: bool) -> None:
    folder, entries = checkpoint.path, checkpoint.entries()
    if checkpoint.exists():
        if not may_share:
            raise InputError(
                f"{folder} already holds a run; pass --resume to go on with it, --overwrite to replace it, "
                "or another --out"
            )
    elif taken := [name for name in entries if name in FILES]:
        raise InputError(f"{folder / taken[0]} is not from a saved run; move it, or choose another --out")
    elif entries and not may_share:
        raise InputError(
            f"{folder} is not empty; choose another --out, or pass --overwrite to save beside its files"
        )


class _Session:
    """One process's share of a run. As an observer of the training loop, it saves when a save is due."""

    def __init__(self, model: TextModel, data: Data, checkpoint: Checkpoint) -> None:
        self._model, self._run, self._checkpoint = model, model._run, checkpoint
        self._course = course = model._course(data)
        self._trainer = trainer_kind()(
            model.network._state,
            course.batches,
            self._recipe(course),
            self._run.history,
            course.validation,
            course.trial,
        )
        self._saved_step: int | None = None
        self._next_save = time.monotonic() + SAVE_SECONDS
        if self._run.weights:
            try:
                self._trainer.restore(self._run.training_state)
            except (KeyError, ValueError) as error:
                raise checkpoint.damaged(TRAINING, f"does not fit the model ({error})") from error
            self._saved_step = self._run.history.step
        # The training state is Adam's two moments and, beside the best weights, the latest.
        weights = 4 * sum(parameter.nelems for parameter in model.network.parameters.values())
        copies = 0 if self._trainer.is_finished else 2 + bool(self._recipe(course).patience)
        checkpoint.require_room([weights, copies * weights])

    def train(self, verbose: bool, *, overwrites: bool) -> None:
        history, steps = self._run.history, self._run.settings.steps
        with deferred_signals() as signals:
            if verbose:
                say(self._description())
            with show_progress(history.step, steps, self._course.tokens_per_step, verbose) as progress:
                try:
                    is_finished = self._trainer.train(progress, [self], should_stop=lambda: bool(signals))
                    self._save()
                except DivergenceError as error:
                    raise DivergenceError(f"{error}, and {self._remedy()}") from None
            _parallel.agree_on(signals)
        if not is_finished:
            where = f"stopped and saved at step {history.step:,} of {steps:,}"
            flag = "--resume in place of --overwrite" if overwrites else "--resume"
            raise StoppedError(signals[0], f"{where}; run the same command with {flag} to go on")
        if self._course.monitor == "loss" and self._kept("loss", 0) > math.log(self._course.classes):
            self._model._warn(
                "the model does worse than guessing on the held-out text; try a lower --lr or more text"
            )
        if verbose:
            say(f"finished {history.step:,} steps ({progress.overall(history.step)}){self._outcome()}")
        if signals:  # It came too late to stop the run, but whatever started that has to stop too.
            raise StoppedError(signals[0], "stopped, but the run is finished and saved")

    def notify(self) -> None:
        is_due = ranks.current().total("asking whether to save", time.monotonic() >= self._next_save)
        if is_due and not self._trainer.is_finished:
            self._save()

    def _recipe(self, course: TrainingData) -> Recipe:
        settings = self._run.settings
        if settings.patience and course.validation is None:
            raise InputError("--patience needs held-out data to judge by; give --valid")
        return Recipe(
            steps=settings.steps,
            rate=settings.lr,
            validation_period=course.validation_period,
            seed=settings.seed,
            patience=settings.patience or (settings.steps if course.keeps_best else None),
            monitor=course.monitor,
            # Guessing costs log(classes) nats. Training does not come back from several times that.
            loss_limit=max(20.0, 3 * math.log(course.classes)),
        )

    def _save(self) -> None:
        started = time.monotonic()
        self._run.weights, self._run.training_state = self._trainer.snapshot()
        self._run.save(self._checkpoint)
        self._saved_step = self._run.history.step
        finished = time.monotonic()
        self._next_save = finished + max(SAVE_SECONDS, (finished - started) / _SAVING_SHARE)

    def _kept(self, name: str, default: float = math.nan) -> float:
        """A held-out score of the weights that the folder keeps."""
        history = self._run.history
        curve = dict(history.metrics.get(name, history.valid))
        return curve.get(history.best_step or history.step, default)

    def _description(self) -> str:
        run, settings = self._run, self._run.settings
        start = f"resuming at step {run.history.step:,}" if run.history.step else "training"
        precision = settings.precision if run.device == "gpu" else "fp32"
        count = sum(parameter.nelems for parameter in self._model.network.parameters.values())
        return (
            f"{start} on the {run.device} in {precision}: a {settings.layers} x {settings.hidden} LSTM of "
            f"{count:,} parameters, {self._course.description}"
        )

    def _outcome(self) -> str:
        history, monitor, folder = (
            self._run.history,
            self._course.monitor,
            shlex.quote(str(self._checkpoint.path)),
        )
        kept = (
            f", keeping step {history.best_step:,}" if history.best_step not in (None, history.step) else ""
        )
        unit = " nats a token" if monitor == "loss" else ""
        score = f", with a valid {monitor} of {self._kept(monitor):.4f}{unit}" if history.valid else ""
        command = f"sample {folder}" if self._run.job == "lm" else f"predict {folder} FILE"
        return f"{kept}{score}; try: pyquagga {command}"

    def _remedy(self) -> str:
        kept = "nothing was saved"
        if self._saved_step is not None:
            kept = f"{self._checkpoint.path} keeps step {self._saved_step:,}"
        return f"{kept}; start a new run with --lr well below {self._run.settings.lr:g}"
