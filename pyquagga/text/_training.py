"""Training into a folder, which is saved on the way and can be resumed."""

from __future__ import annotations

import shlex
import signal
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyquagga._base import settings as _settings
from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import Warn
from pyquagga._system import ranks
from pyquagga._system.signals import deferred_signals
from pyquagga.blocks import SequencerBlock
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.network import DivergenceError
from pyquagga.network._folder import CONFIG, TRAINING
from pyquagga.network._running.recipe import Recipe
from pyquagga.network._running.trainers import train_and_save, trainer_kind
from pyquagga.text import _memory, _parallel, _planning
from pyquagga.text._flags import Flags, checked_flags
from pyquagga.text._jobs import JOBS
from pyquagga.text._loading import open_model
from pyquagga.text._messages import say, tell
from pyquagga.text._model import File, RunFiles, TextModel
from pyquagga.text._progress import show_progress
from pyquagga.text._run import FILES


@dataclass
class StoppedError(Exception):
    """A signal ended the run, which has been saved."""

    number: int
    message: str


def train(job: str, file: File, out: File, *, verbose: bool = True, **flags: Any) -> Any:
    """Train a ready-made model on a file and save it, as `pyquagga train JOB FILE --out OUT` does.

    Args:
        job: 'lm' for a language model, 'tagger', 'classifier' or 'seq2seq'.
        file: The path of the training data: plain text, tagged sentences, labelled texts or pairs.
        out: The folder to save to. Ctrl-C saves there before it raises KeyboardInterrupt.
        verbose: Whether to write progress to stderr. Warnings go through `warnings` either way.
        **flags: The command's flags, as in ``hidden=256``, ``valid="dev.txt"``, ``label_column=2`` or
            ``resume=True``. `pyquagga train JOB --help` lists them, and None leaves one out.

    Returns:
        The trained `LanguageModel`, `Tagger`, `Classifier` or `Seq2Seq`, as `load` gives it.

    Raises:
        TypeError, ValueError: A flag is unknown, or cannot have that value.
        InputError: A file cannot be used, or `out` holds something else.
        pyquagga.DivergenceError: The loss has diverged. The folder keeps the last good save.
    """
    kind = JOBS[_settings.one_of("job", job, tuple(JOBS))]
    flags = checked_flags(flags, kind._training_flags(), f"training a {kind._noun}")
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
        resumes = flags.get("resume") and checkpoint.exists()
        if resumes:
            model, data = _planning.resumed_run(job, file, checkpoint, flags, warn)
        else:
            _check_folder_is_free(checkpoint, may_share=bool(flags.get("resume") or flags.get("overwrite")))
            model, data = _planning.new_run(job, file, flags, warn, say if verbose else lambda _: None)
        try:
            with _memory.bounded(_count_parameters(model)):
                _Session(model, data, checkpoint).train(verbose, overwrites=bool(flags.get("overwrite")))
        except MemoryError as error:
            if not resumes:
                raise
            raise MemoryError(f"{checkpoint.path / CONFIG}: {error}") from None  # The sizes came from there.
    return model._run.device


def _count_parameters(model: TextModel) -> int:
    return sum(parameter.nelems for parameter in model.network.parameters.values())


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
    """One process's share of a run."""

    def __init__(self, model: TextModel, files: RunFiles, checkpoint: Checkpoint) -> None:
        self._model, self._run, self._checkpoint = model, model._run, checkpoint
        self._data = data = model._training_data(files)
        recipe = self._recipe()
        self._trainer = trainer_kind()(
            model.network._state, data.batches, recipe, self._run.history, data.validation, data.sanity_check
        )
        self._saved_step: int | None = None
        if self._run.weights:
            try:
                self._trainer.restore(self._run.training_state)
            except (KeyError, ValueError) as error:
                raise checkpoint.damaged(TRAINING, f"does not fit the model ({error})") from error
            self._saved_step = self._run.history.step
        checkpoint.require_room(self._trainer.snapshot_bytes())

    def train(self, verbose: bool, *, overwrites: bool) -> None:
        history, steps = self._run.history, self._run.settings.steps
        with deferred_signals() as signals:
            if verbose:
                for line in (*self._data.as_read, self._description()):
                    say(line)
                for path in self._recurrent_paths():
                    say(f"recurrent path: {path.name} ({path.reason})")
            with show_progress(history.step, steps, self._data.tokens_per_step, verbose) as progress:
                try:
                    is_finished = train_and_save(self._trainer, progress, self._save, signals)
                except DivergenceError as error:
                    raise DivergenceError(f"{error}, and {self._remedy()}") from None
        if not is_finished:
            where = f"stopped and saved at step {history.step:,} of {steps:,}"
            flag = "--resume in place of --overwrite" if overwrites else "--resume"
            raise StoppedError(signals[0], f"{where}; run the same command with {flag} to go on")
        if (score := self._kept_score()) is not None:
            self._model._review(score)
        if verbose:
            say(f"finished {history.step:,} steps ({progress.overall(history.step)}){self._outcome()}")
        if signals:  # It came too late to stop the run, but whatever started that has to stop too.
            raise StoppedError(signals[0], "stopped, but the run is finished and saved")

    def _recipe(self) -> Recipe:
        settings, data = self._run.settings, self._data
        if settings.patience and data.validation is None:
            raise InputError("--patience needs held-out data to judge by; give --valid")
        return Recipe(
            steps=settings.steps,
            rate=settings.lr,
            validation_period=data.validation_period,
            seed=settings.seed,
            patience=settings.patience or (settings.steps if data.keeps_best else None),
            monitor=data.monitor,
            loss_limit=data.loss_limit,
            warmup=data.warmup,
        )

    def _save(self) -> None:
        self._run.weights, self._run.training_state = self._trainer.snapshot()
        self._run.save(self._checkpoint)
        self._saved_step = self._run.history.step

    def _kept_score(self) -> float | None:
        """The monitored validation score of the weights that the folder keeps, if they have one."""
        history = self._run.history
        curve = dict(history.metrics.get(self._data.monitor, history.valid))
        return curve.get(history.best_step or history.step)

    def _recurrent_paths(self) -> list[Any]:
        """The distinct ways in which the recurrent layers run on a full batch."""
        layers = (block for block in self._trainer.graph.blocks if isinstance(block, SequencerBlock))
        paths = (getattr(layer.blocks[0], "path", None) for layer in layers)
        return list(dict.fromkeys(filter(None, paths)))

    def _description(self) -> str:
        run, settings = self._run, self._run.settings
        start = f"resuming at step {run.history.step:,}" if run.history.step else "training"
        precision = settings.precision if run.device == "gpu" else "fp32"
        count = _count_parameters(self._model)
        return (
            f"{start} on the {run.device} in {precision}: a {settings.layers} x {settings.hidden} LSTM of "
            f"{count:,} parameters, {self._data.description}"
        )

    def _outcome(self) -> str:
        history, data, outcome = self._run.history, self._data, ""
        if history.best_step not in (None, history.step):
            outcome += f", keeping step {history.best_step:,}"
        if (score := self._kept_score()) is not None:
            outcome += f", with a valid {data.monitor} of {score:.4f} {data.monitor_unit}".rstrip()
        command = self._model._first_use.format(folder=shlex.quote(str(self._checkpoint.path)))
        return f"{outcome}; try: pyquagga {command}"

    def _remedy(self) -> str:
        kept = "nothing was saved"
        if self._saved_step is not None:
            kept = f"{self._checkpoint.path} keeps step {self._saved_step:,}"
        return f"{kept}; start a new run with --lr well below {self._run.settings.lr:g}"
