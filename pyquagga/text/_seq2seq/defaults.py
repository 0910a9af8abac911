"""A sequence-to-sequence model's settings, for a device and its pairs."""

from __future__ import annotations

import math
from dataclasses import replace

from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import Warn
from pyquagga.text._device import GPU_PRECISION
from pyquagga.text._flags import Flags, with_flags
from pyquagga.text._seq2seq.dataset import Dataset
from pyquagga.text._settings import Settings, steps_for

# Here `steps` is the most that a run takes unasked, beyond one epoch.
_GPU = Settings(256, 2, 256, batch=128, length=256, dropout=0.3, lr=2e-3, steps=5000, precision=GPU_PRECISION)
_CPU = Settings(128, 1, 128, batch=64, length=256, dropout=0.2, lr=4e-3, steps=2500)
_EPOCHS = 40
_MIN_STEPS = 300
_MIN_STEPS_AN_EPOCH = 16
_MIN_BATCH = 16


def default_settings(device: str, data: Dataset, flags: Flags) -> Settings:
    recipe = _GPU if device == "gpu" else _CPU
    batch = min(recipe.batch, max(data.train.count // _MIN_STEPS_AN_EPOCH, _MIN_BATCH))
    recipe = replace(recipe, batch=batch)
    epoch = apply_flags(recipe, {**flags, "epochs": 1}, data).steps
    return replace(recipe, steps=max(min(_EPOCHS * epoch, recipe.steps), epoch, _MIN_STEPS))


def apply_flags(base: Settings, flags: Flags, data: Dataset, warn: Warn | None = None) -> Settings:
    settings = with_flags(base, flags)
    fits = data.fitting(settings.length)
    if not fits.any():
        raise InputError(f"every pair of {data.name} has over {settings.length:,} tokens; raise --length")
    if warn and not fits.all():
        warn(
            f"{data.name}, line {data.lines[fits.argmin()]}: over --length {settings.length:,}; "
            f"leaving such long pairs out of training, {len(fits) - fits.sum():,} in all"
        )
    if "epochs" in flags:
        return replace(settings, steps=steps_for(flags["epochs"], math.ceil(fits.sum() / settings.batch)))
    return settings
