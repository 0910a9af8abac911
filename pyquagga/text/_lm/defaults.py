"""A language model's settings, for a device and a text."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pyquagga.text._device import GPU_PRECISION
from pyquagga.text._flags import with_flags
from pyquagga.text._lm.batches import steps_per_epoch
from pyquagga.text._settings import Kind, Settings, steps_for

# Here `steps` is the most that a run takes unasked; smaller texts stop after their kind's `_EPOCHS`.
_GPU_CHARACTERS = Settings(512, 2, 128, batch=64, length=128, dropout=0.4, lr=3e-3, steps=20_000)
_GPU_WORDS = Settings(512, 2, 256, batch=64, length=32, dropout=0.5, lr=3e-3, steps=20_000)
_CPU_CHARACTERS = Settings(128, 2, 64, batch=32, length=64, dropout=0.1, lr=8e-3, steps=2_000)
_CPU_WORDS = Settings(128, 2, 128, batch=32, length=32, dropout=0.2, lr=8e-3, steps=1_000)
_EPOCHS: dict[Kind, int] = {"char": 20, "byte": 20, "word": 10, "bpe": 10}
_MIN_STEPS = 100
_SMALL_TEXT = 300_000
_SMALL_TEXT_STEPS_PER_EPOCH = 32


def default_settings(device: str, kind: Kind, token_count: int, flags: Mapping[str, Any]) -> Settings:
    """The settings for a new run on `token_count` tokens, given the `flags` that the user chose."""
    has_words = kind in ("word", "bpe")
    if device == "gpu":
        recipe = replace(_GPU_WORDS if has_words else _GPU_CHARACTERS, precision=GPU_PRECISION)
    else:
        recipe = _CPU_WORDS if has_words else _CPU_CHARACTERS
    if token_count < _SMALL_TEXT:
        # A large model would learn a small text by heart, and large batches would leave it few updates.
        length = min(recipe.length, 64)
        rows = token_count // (flags.get("length", length) * _SMALL_TEXT_STEPS_PER_EPOCH)
        recipe = replace(
            recipe, hidden=min(recipe.hidden, 256), length=length, batch=max(1, min(recipe.batch, rows))
        )
    sized = apply_flags(recipe, {**flags, "epochs": _EPOCHS[kind]}, token_count)
    return replace(recipe, steps=min(recipe.steps, max(_MIN_STEPS, sized.steps)))


def apply_flags(
    base: Settings, flags: Mapping[str, Any], token_count: int, warn: Callable[[str], None] | None = None
) -> Settings:
    """`base` with the user's `flags` in place, and with batches no larger than the text."""
    settings = with_flags(base, flags)
    length = min(settings.length, token_count - 1)
    batch = min(settings.batch, token_count // length)
    if warn and (batch, length) != (settings.batch, settings.length):
        warn(
            f"{token_count:,} tokens cannot fill --batch {settings.batch} --length {settings.length}; "
            f"using --batch {batch} --length {length}"
        )
    steps = settings.steps
    if "epochs" in flags:
        steps = steps_for(flags["epochs"], steps_per_epoch(token_count, batch, length))
    return replace(settings, batch=batch, length=length, steps=steps)
