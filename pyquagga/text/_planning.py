"""From a file and flags to a model that is ready to train: a new one, a fine-tuned one or a resumed one."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pyquagga._readers.errors import InputError
from pyquagga._readers.files import name_of
from pyquagga._readers.lines import Warn
from pyquagga._readers.vectors import WordVectors, read_vectors
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.network._folder import CONFIG
from pyquagga.text import _memory
from pyquagga.text._device import GPU_PRECISION, load_products, usable_device
from pyquagga.text._flags import PATH, Flags, Record, option, with_flags
from pyquagga.text._jobs import JOBS
from pyquagga.text._loading import load_run, new_model, saved_model
from pyquagga.text._model import File, RunFiles, TextModel, spellings
from pyquagga.text._run import VOCABULARY, Run
from pyquagga.text._settings import Reading

_FINE_TUNING_SHARE = 1 / 3  # of the usual learning rate
_AFRESH = "or start a new run with another --out"


def new_run(job: str, file: File, flags: Flags, warn: Warn, report: Warn) -> tuple[TextModel, RunFiles]:
    kind, device = JOBS[job], usable_device(flags.get("device"))
    if device == "gpu":
        load_products(flags.get("precision", GPU_PRECISION))
    base = None if "init" not in flags else _base_model(job, flags, warn)
    if base is not None:
        flags = _fine_tuning_flags(base._run, flags)
    reading = _reading(kind._reading_class(), flags)
    if base is not None and "vocabulary" in flags and "word" not in reading.kinds:
        raise InputError(f"the model in {flags['init']} keeps its subwords; leave out --vocabulary")
    data = kind._read(file, reading, warn, base and base._vocabulary)
    vectors = _vectors(data, reading, flags, warn) if "vectors" in flags else None
    if vectors is not None:
        flags = {**flags, "embed": vectors.width}
    defaults = kind._default_settings(device, data, flags)
    if base is not None:
        defaults = replace(defaults, lr=defaults.lr * _FINE_TUNING_SHARE)
    settings = kind._apply_flags(defaults, flags, data, warn)
    reading, vocabulary = kind._reading_to_save(reading, data), data.vocabulary.as_json()
    run = Run(job, settings, reading, vocabulary, device, data.digest, data.valid_digest, _start(flags))
    with _memory.bounded(_memory.min_parameters(settings)):
        model = new_model(run, data.vocabulary, device, settings.precision, warn)
    if base is not None:
        model._inherit(base._run.weights, base._vocabulary)
    if vectors is not None:
        found, words = model._adopt(vectors.found), len(data.vocabulary.words)
        report(f"{name_of(Path(flags['vectors']))} has vectors for {found:,} of the {words:,} word types")
    return model, data


def resumed_run(
    job: str, file: File, checkpoint: Checkpoint, flags: Flags, warn: Warn
) -> tuple[TextModel, RunFiles]:
    saved, folder = load_run(checkpoint, for_training=True), checkpoint.path
    if saved.job != job:
        raise InputError(
            f"the run in {folder} is a {JOBS[saved.job]._noun}; resume it by `train {saved.job}`, {_AFRESH}"
        )
    if (start := _start(flags)) not in (None, saved.start):
        raise InputError(f"the run in {folder} was started without --{start}; leave that out, {_AFRESH}")
    # Building the model finds a damaged folder before the data is blamed.
    vocabulary = saved_model(saved, checkpoint, "cpu", "fp32", warn)._vocabulary

    # The files may have moved or changed their encoding; the digests tell whether their text is the same.
    reading = _reading(saved.reading, flags)
    asked = {name: getattr(reading, name) for name, flag in reading.flags().items() if not flag.locates_data}
    _require_same(asked, asdict(saved.reading), f"the run in {folder}", flags, _AFRESH)
    with _blaming_saved_flags(reading, flags, folder):
        data = JOBS[job]._read(file, reading, warn, vocabulary, extend=False)
    if data.digest != saved.digest:
        read_as = f", read as {reading.encoding}," if reading.encoding else ""
        raise InputError(
            f"{name_of(Path(file))}{read_as} is not the text of the run in {folder}; "
            f"give that text, {_AFRESH}"
        )
    if data.valid_digest != saved.valid_digest:
        remedy = "give that text" if saved.valid_digest else "leave out --valid"
        raise InputError(
            f"{reading.valid} is not the validation text of the run in {folder}; {remedy}, {_AFRESH}"
        )
    if not JOBS[job]._knows_targets(data):
        raise checkpoint.damaged(VOCABULARY, "lacks labels that the run was trained on")
    settings = JOBS[job]._apply_flags(saved.settings, flags, data)
    _require_same(asdict(settings), asdict(saved.settings), f"the run in {folder}", flags, _AFRESH)

    device = usable_device(flags.get("device", "cpu" if saved.device == "cpu" else None))
    if device != saved.device:
        warn(f"the run moves from the {saved.device} to the {device}, which rounds differently")
    run = replace(saved, reading=reading, device=device)
    return saved_model(run, checkpoint, device, settings.precision, warn), data


@contextlib.contextmanager
def _blaming_saved_flags(reading: Reading, flags: Flags, folder: Path) -> Iterator[None]:
    """An error may be about a flag that the user did not give this time."""
    unasked = (name for name, flag in reading.flags().items() if flag.locates_data and name not in flags)
    saved = [name for name in unasked if getattr(reading, name) is not None]
    try:
        for name in filter(saved.__contains__, _files(reading)):
            path = getattr(reading, name)
            if os.path.exists(path) and not os.path.isfile(path):  # It might never end.
                raise InputError(f"{path} is not a regular file; give {option(name)} again")
        yield
    except InputError as error:
        if not saved:
            raise
        names = ", ".join(map(option, saved))
        raise InputError(f"{error} ({folder / CONFIG} gives {names})") from None


def _base_model(job: str, flags: Flags, warn: Warn) -> TextModel:
    if "vectors" in flags:
        raise InputError("--vectors would replace what the model of --init has learnt; leave out one of them")
    checkpoint = Checkpoint(Path(flags["init"]))
    run = load_run(checkpoint)
    if run.job != job:
        raise InputError(f"{checkpoint.path} holds a {JOBS[run.job]._noun}; give --init a {JOBS[job]._noun}")
    return saved_model(run, checkpoint, "cpu", "fp32", warn)


def _fine_tuning_flags(base: Run, flags: Flags) -> Flags:
    required = _from_base(base.settings, "required") | _from_base(base.reading, "required")
    defaults = _from_base(base.settings, "default") | _from_base(base.reading, "default")
    asked = {name: flags[name] for name in required if name in flags}
    _require_same(asked, required, f"the model in {flags['init']}", flags, "or train without --init")
    return {**defaults, **flags, **required}


def _from_base(record: Record, how: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name, flag in record.flags().items() if flag.from_base == how}


def _start(flags: Flags) -> str | None:
    return next((name for name in ("init", "vectors") if name in flags), None)


def _vectors(data: RunFiles, reading: Reading, flags: Flags, warn: Warn) -> WordVectors:
    if reading.tokens != "word":
        raise InputError("--vectors are for words; add --tokens word, or leave it out")
    path = Path(flags["vectors"])
    words = {each for word in data.vocabulary.words for each in spellings(word)}
    # Vectors come from elsewhere, nearly always in UTF-8, which the text's --encoding would garble unnoticed.
    vectors = read_vectors(path, words, warn, or_else=reading.encoding)
    if flags.get("embed", vectors.width) != vectors.width:
        raise InputError(f"the vectors in {path} have a width of {vectors.width}; leave out --embed")
    if not vectors.found:
        raise InputError(f"{path} has a vector for none of the words; give vectors for this language")
    return vectors


def _reading(base: Reading, flags: Flags) -> Reading:
    # An absolute path lets --resume find the file from another working directory.
    paths = {name: os.path.abspath(flags[name]) for name in _files(base) if flags.get(name, "-") != "-"}
    reading = with_flags(base, {**flags, **paths})
    if "vocabulary" in flags and not {"word", "bpe"} & set(reading.kinds):
        raise InputError(
            "--vocabulary limits words and subwords only; add --tokens word or bpe, or leave it out"
        )
    return reading


def _files(reading: Reading) -> list[str]:
    """The names of the flags that give one."""
    return [name for name, flag in reading.flags().items() if flag.values is PATH]


def _require_same(
    asked: Mapping[str, Any], kept: Mapping[str, Any], holder: str, flags: Flags, otherwise: str
) -> None:
    for name, value in asked.items():
        if value != kept[name]:
            given = "epochs" if name == "steps" and "epochs" in flags else name
            if kept[name] is None or kept[name] is False:
                has = f"no {option(name)}"
            elif kept[name] is True:
                has = option(name)
            else:
                has = f"{option(name)} {_as_typed(kept[name])}, not {_as_typed(value)}"
            raise InputError(f"{holder} has {has}; leave out {option(given)}, {otherwise}")


def _as_typed(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={each}" for key, each in value.items())
    return str(value)
