"""From a file and flags to a model that is ready to train: a new one, a fine-tuned one or a resumed one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import Warn
from pyquagga._readers.memory import available_bytes, format_bytes
from pyquagga._readers.vectors import Vectors, read_vectors
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._device import usable_device
from pyquagga.text._loading import MODELS, new_model, saved_model
from pyquagga.text._model import Data, File, TextModel
from pyquagga.text._run import Run
from pyquagga.text._settings import Flags, Reading, with_flags

_SHAPING_FLAGS = ("hidden", "layers", "embed", "crf")
_FINE_TUNING_SHARE = 1 / 3  # of the usual rate


def new_run(job: str, file: File, flags: Flags, warn: Warn) -> tuple[TextModel, Data]:
    kind, device = MODELS[job], usable_device(flags.get("device"))
    base = None if "init" not in flags else _base_model(job, flags, warn)
    if base is not None:
        kept = {name: getattr(base._run.settings, name) for name in _SHAPING_FLAGS} | {
            "tokens": base._run.reading.tokens
        }
        _require_same(
            {name: flags[name] for name in kept if name in flags}, kept, flags["init"], "the model", flags
        )
        flags = {**flags, **kept}
    reading = _reading(kind._default_reading, flags)
    data = kind._read(file, reading, warn, base and base._vocabulary)
    vectors = _vectors(data, reading, flags, warn) if "vectors" in flags else None
    if vectors is not None:
        flags = {**flags, "embed": vectors.width}
    defaults = kind._default_settings(device, data, flags)
    if base is not None:
        defaults = replace(defaults, lr=defaults.lr * _FINE_TUNING_SHARE)
    settings = kind._apply_flags(defaults, flags, data, warn)
    run = Run(job, settings, reading, data.vocabulary.as_json(), device, data.digest, data.valid_digest)
    _check_host_memory(run, data)
    model = new_model(run, data.vocabulary, device, settings.precision, warn)
    if base is not None:
        model._inherit(base._run.weights, base._vocabulary)
    if vectors is not None:
        model._adopt(vectors.found)
    return model, data


def resumed_run(
    job: str, file: File, checkpoint: Checkpoint, flags: Flags, warn: Warn
) -> tuple[TextModel, Data]:
    saved, folder = Run.load(checkpoint, for_training=True), checkpoint.path
    remedy = "or start a new run with another --out"
    if saved.job != job:
        raise InputError(f"the run in {folder} is a {saved.job}, not a {job}; resume it as that, {remedy}")

    vocabulary = saved_model(
        saved, checkpoint, "cpu", "fp32", warn
    )._vocabulary  # A damaged folder comes first.

    # The files may have moved or changed their encoding; the digests tell whether their text is the same.
    reading = _reading(saved.reading, flags)
    asked = {"tokens": reading.tokens, "vocabulary": reading.vocabulary}
    _require_same(asked, asdict(saved.reading), folder, "the run", flags)
    data = MODELS[job]._read(file, reading, warn, vocabulary, extend=False)
    if data.digest != saved.digest:
        raise InputError(f"{file} is not the text of the run in {folder}; give that text, {remedy}")
    if data.valid_digest != saved.valid_digest:
        mend = "give that text" if saved.valid_digest else "leave out --valid"
        raise InputError(
            f"{reading.valid} is not the validation text of the run in {folder}; {mend}, {remedy}"
        )
    settings = MODELS[job]._apply_flags(saved.settings, flags, data)
    _require_same(asdict(settings), asdict(saved.settings), folder, "the run", flags)

    device = usable_device(flags.get("device", "cpu" if saved.device == "cpu" else None))
    if device != saved.device:
        warn(f"the run moves from the {saved.device} to the {device}, which rounds differently")
    run = replace(saved, reading=reading, device=device)
    _check_host_memory(run, data)
    return saved_model(run, checkpoint, device, settings.precision, warn), data


def _base_model(job: str, flags: Flags, warn: Warn) -> TextModel:
    if "vectors" in flags:
        raise InputError("--vectors would replace what the model of --init has learnt; leave out one of them")
    checkpoint = Checkpoint(Path(flags["init"]))
    run = Run.load(checkpoint)
    if run.job != job:
        raise InputError(f"{checkpoint.path} holds a {run.job}; give --init a {job}")
    return saved_model(run, checkpoint, "cpu", "fp32", warn)


def _vectors(data: Data, reading: Reading, flags: Flags, warn: Warn) -> Vectors:
    if reading.tokens != "word":
        raise InputError("--vectors are for words; add --tokens word, or leave it out")
    path, words = Path(flags["vectors"]), data.vocabulary.words
    vectors = read_vectors(
        path, {*words, *map(str.lower, words), *map(str.capitalize, words)}, warn, encoding=reading.encoding
    )
    if flags.get("embed", vectors.width) != vectors.width:
        raise InputError(f"the vectors in {path} have a width of {vectors.width}; leave out --embed")
    if not vectors.found:
        raise InputError(f"{path} has a vector for none of the words; give vectors for this language")
    return vectors


def _reading(base: Reading, flags: Flags) -> Reading:
    # An absolute path lets --resume find the file from another working directory.
    valid = {"valid": os.path.abspath(flags["valid"])} if "valid" in flags else {}
    reading = with_flags(base, {**flags, **valid})
    if "vocabulary" in flags and reading.tokens != "word":
        raise InputError("--vocabulary limits words only; add --tokens word, or leave it out")
    return reading


def _require_same(
    asked: Mapping[str, Any], kept: Mapping[str, Any], folder: File, what: str, flags: Flags
) -> None:
    for name, value in asked.items():
        if value != kept[name]:
            flag = "--epochs" if name == "steps" and "epochs" in flags else f"--{name}"
            other = "or start a new run with another --out" if what == "the run" else "or --init"
            raise InputError(
                f"{what} in {folder} has --{name} {kept[name]}, not {value}; leave out {flag}, {other}"
            )


def _check_host_memory(run: Run, data: Data) -> None:
    """Refuses, on a generous estimate, a run that would get the process killed."""
    settings = run.settings
    parameters, activations = MODELS[run.job]._footprint(settings, data)
    # A save holds the weights and Adam's two moments three times: the last save's, its own, and as bytes.
    floats = 9 * parameters + (5 * parameters + activations if run.device == "cpu" else 0)
    if (needed := 4 * floats) > (available := available_bytes()):
        raise MemoryError(
            f"training {parameters:,} parameters on batches of {settings.batch:,} x {settings.length:,} "
            f"takes about {format_bytes(needed)} of host memory, and {format_bytes(available)} is free"
        )
