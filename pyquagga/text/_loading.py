"""From a run to its model."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from pyquagga._base import settings
from pyquagga._readers.lines import Warn
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.network._core.store import WeightsError
from pyquagga.network._folder import CONFIG, WEIGHTS
from pyquagga.text._device import usable_device
from pyquagga.text._labelling.classifier import Classifier
from pyquagga.text._labelling.tagger import Tagger
from pyquagga.text._lm.model import LanguageModel
from pyquagga.text._model import File, TextModel
from pyquagga.text._run import VOCABULARY, Run

MODELS: dict[str, type[TextModel]] = {model._job: model for model in (LanguageModel, Tagger, Classifier)}


def load(folder: File, *, device: str | None = None) -> Any:
    """The LanguageModel, Tagger or Classifier in `folder`. It computes in 'fp32', so that devices agree."""
    return open_model(folder, device, warnings.warn)


def open_model(folder: File, device: str | None, warn: Warn) -> Any:
    checkpoint = Checkpoint(Path(folder))
    run = Run.load(checkpoint)
    return saved_model(run, checkpoint, usable_device(device), "fp32", warn)


def _saved_vocabulary(run: Run, checkpoint: Checkpoint) -> Any:
    vocabulary = MODELS[run.job]._parse_vocabulary(run.vocabulary, run.reading)
    if vocabulary is None:
        raise checkpoint.damaged(VOCABULARY, "does not list distinct tokens for this kind of model")
    return vocabulary


def saved_model(run: Run, checkpoint: Checkpoint, device: str, precision: str, warn: Warn) -> TextModel:
    try:
        if not run.weights:
            raise WeightsError
        return new_model(run, _saved_vocabulary(run, checkpoint), device, precision, warn)
    except WeightsError:
        raise checkpoint.damaged(
            WEIGHTS, f"lacks finite weights of the sizes in {CONFIG} and {VOCABULARY}"
        ) from None


def new_model(run: Run, vocabulary: Any, device: str, precision: str, warn: Warn) -> TextModel:
    with settings.using(processor_type=device, precision=precision, dtype="float"):
        return MODELS[run.job](run, vocabulary, warn)
