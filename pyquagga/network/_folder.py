"""A network on disk: its options and weights. The class itself stays in the user's code."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pyquagga.learning._checkpoint import Checkpoint, CheckpointError
from pyquagga.network._core.field import FieldError, Unsaved
from pyquagga.network._core.schema import Schema
from pyquagga.network._core.state import NetworkState
from pyquagga.network._core.store import Arrays, WeightsError

CONFIG = "config.json"
WEIGHTS = "weights.safetensors"
HISTORY = "history.json"
TRAINING = "training.safetensors"

T = TypeVar("T")


def config_of(state: NetworkState, steps_taken: int) -> dict[str, Any]:
    defaults, options, unsaved = state.scope.schema._defaults(), {}, []
    for name, value in state.scope.options.items():
        try:
            options[name] = plain(value)
        except TypeError:  # Such as a class or an initializer.
            unsaved += [] if value is defaults[name] else [name]
    return {
        "model": "network",
        "class": state.name,
        "options": options,
        "unsaved_options": unsaved,
        "seed": state.seed,
        "steps": steps_taken,
    }


def save(state: NetworkState, folder: str | os.PathLike[str]) -> None:
    config = config_of(state, state.steps_taken)
    weights = state.store.container.state_dict()
    if bad := [name for name, array in weights.items() if not np.isfinite(array).all()]:
        raise CheckpointError(
            f"{bad[0]} is not finite, so nothing was saved to {folder}; train with a lower lr"
        )
    checkpoint = Checkpoint(Path(folder))
    with checkpoint.writing():
        if checkpoint.exists():
            _refuse_other_model(checkpoint)
        elif taken := {CONFIG, WEIGHTS} & set(checkpoint.entries()):
            raise CheckpointError(
                f"{checkpoint.path / min(taken)} is not from a saved network; choose another folder"
            )
        checkpoint.save({CONFIG: config, WEIGHTS: weights})


def load(
    schema: type[Schema],
    folder: str | os.PathLike[str],
    options: Mapping[str, Any],
    restore: Callable[[Mapping[str, Any], Arrays, int, int], T],
) -> T:
    """``restore(options, weights, seed, steps_taken)`` makes the network. `options` replace saved ones."""
    checkpoint = Checkpoint(Path(folder))
    files = checkpoint.load([CONFIG, WEIGHTS])
    match files[CONFIG]:
        case {
            "model": "network",
            "class": str(name),
            "options": dict(saved),
            "unsaved_options": list(unsaved),
            "seed": int(seed),
            "steps": int(steps),
        }:
            pass
        case {"model": str(job)} if job != "network":
            raise CheckpointError(f"{folder} holds a ready-made {job}; open it with pyquagga.text.load")
        case _:
            raise checkpoint.damaged(CONFIG, "does not describe a network")
    saved |= {str(key): Unsaved(key) for key in unsaved}
    known = {key: _from_plain(value) for key, value in saved.items() if key in schema._defaults()}
    try:
        return restore(known | dict(options), files[WEIGHTS], seed, steps)
    except WeightsError as error:
        raise CheckpointError(
            f"{checkpoint.path / WEIGHTS} {error}; load it with the class that saved it, {name}, unchanged"
        ) from None
    except (FieldError, TypeError) as error:
        if options or unsaved:  # The mistake may be the caller's.
            raise
        raise CheckpointError(
            f"{checkpoint.path / CONFIG} has options that do not fit ({error}); "
            f"load it with the class that saved it, {name}, unchanged"
        ) from error
    except MemoryError as error:
        raise MemoryError(f"{checkpoint.path / CONFIG}: {error}") from None


def plain(value: Any) -> Any:
    """As JSON holds it, or TypeError. JSON has no tuples, so one becomes ``{"tuple": [...]}``."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, (list, tuple)):
        items = [plain(each) for each in value]
        return items if isinstance(value, list) else {"tuple": items}
    if value is None or isinstance(value, (int, str)) or (isinstance(value, float) and np.isfinite(value)):
        return value
    raise TypeError


def _from_plain(value: Any) -> Any:
    match value:
        case {"tuple": list(items)}:
            return tuple(map(_from_plain, items))
        case list():
            return list(map(_from_plain, value))
    return value


def _refuse_other_model(checkpoint: Checkpoint) -> None:
    try:
        config = checkpoint.load([CONFIG])[CONFIG]
    except CheckpointError:
        return  # A damaged save is what a new one is there to replace.
    if isinstance(config, dict) and config.get("model") != "network":
        raise CheckpointError(f"{checkpoint.path} holds a run of `pyquagga train`; choose another folder")
    match config:
        case {"fit": {"is_finished": False}}:
            raise CheckpointError(
                f"{checkpoint.path} holds an unfinished run, which saving would end; choose another folder"
            )
