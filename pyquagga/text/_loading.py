"""From a folder to its run, and from a run to its model."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from pyquagga._base import settings
from pyquagga._readers.lines import Warn
from pyquagga.learning._checkpoint import Checkpoint, CheckpointError
from pyquagga.network._core.store import WeightsError
from pyquagga.network._folder import CONFIG, HISTORY, TRAINING, WEIGHTS
from pyquagga.network._running.history import parse_history
from pyquagga.text import _memory
from pyquagga.text._device import usable_device
from pyquagga.text._jobs import JOBS
from pyquagga.text._model import File, TextModel
from pyquagga.text._run import FILES, VOCABULARY, Run
from pyquagga.text._settings import DEVICE


def load(folder: File, *, device: str | None = None) -> Any:
    """Open a model that `train` or `pyquagga train` has saved, even if its run is unfinished.

    Args:
        folder: The folder that was given as `out`.
        device: 'gpu' or 'cpu'. By default `pyquagga.processor_type`.

    Returns:
        The `LanguageModel`, `Tagger`, `Classifier`, `MultiLabelClassifier` or `Seq2Seq`. It computes in
        'fp32', so that the devices agree.

    Raises:
        pyquagga.CheckpointError: The folder holds no such model, or is damaged.
    """
    return open_model(folder, device, warnings.warn)


def open_model(folder: File, device: str | None, warn: Warn) -> TextModel:
    checkpoint = Checkpoint(Path(folder))
    run = load_run(checkpoint)
    return saved_model(run, checkpoint, usable_device(device), "fp32", warn)


def load_run(checkpoint: Checkpoint, *, for_training: bool = False) -> Run:
    """Reads a folder. Digests catch accidents; these checks catch files that do not belong together."""
    config = checkpoint.load([CONFIG])[CONFIG]
    if isinstance(config, dict) and config.get("model") == "network":
        raise CheckpointError(
            f"{checkpoint.path} holds a network of your own; open it with its class's load()"
        )
    files = checkpoint.load(name for name in FILES if for_training or name != TRAINING)
    try:
        run = _parse_config(files[CONFIG], files[VOCABULARY])
    except (KeyError, TypeError, ValueError) as error:
        raise checkpoint.damaged(CONFIG, f"does not describe a trained model ({error})") from error
    history = parse_history(files[HISTORY], run.settings.steps)
    if history is None:
        raise checkpoint.damaged(HISTORY, f"is not the history of a run of {run.settings.steps} steps")
    run.history, run.weights, run.training_state = history, files[WEIGHTS], files.get(TRAINING, {})
    return run


def saved_model(run: Run, checkpoint: Checkpoint, device: str, precision: str, warn: Warn) -> TextModel:
    vocabulary = JOBS[run.job]._parse_vocabulary(run.vocabulary, run.reading)
    if vocabulary is None:
        raise checkpoint.damaged(VOCABULARY, "does not list distinct tokens for this kind of model")
    misfit = checkpoint.damaged(WEIGHTS, f"lacks finite weights of the sizes in {CONFIG} and {VOCABULARY}")
    if sum(each.size for each in run.weights.values()) < _memory.min_parameters(run.settings):
        raise misfit
    try:
        return new_model(run, vocabulary, device, precision, warn)
    except WeightsError:
        raise misfit from None


def new_model(run: Run, vocabulary: Any, device: str, precision: str, warn: Warn) -> TextModel:
    with settings.using(processor_type=device, precision=precision, dtype="float"):
        return JOBS[run.job]._class_for(run)(run, vocabulary, warn)


def _parse_config(config: Any, vocabulary: Any) -> Run:
    if config["model"] not in JOBS:
        raise ValueError(f"its model is {config['model']!r}")
    job = JOBS[config["model"]]
    return Run(
        job=config["model"],
        settings=job._settings_class.from_saved(config["settings"]),
        reading=job._reading_class.from_saved(config["reading"]),
        vocabulary=vocabulary,
        device=DEVICE.values.check("device", config["device"]),
        digest=config["text_sha256"],
        valid_digest=config["valid_sha256"],
        start=config.get("start"),
    )
