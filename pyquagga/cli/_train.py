"""`pyquagga train lm`."""

from __future__ import annotations

import argparse
import math
import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import pyquagga
from pyquagga.cli._device import use_device
from pyquagga.cli._messages import say, tell, warn
from pyquagga.cli._progress import show_progress
from pyquagga.cli._signals import deferred_signals
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._corpus import Corpus, Reading, read_corpus
from pyquagga.text._errors import InputError
from pyquagga.text._run import FILES, Run
from pyquagga.text._settings import apply_flags, default_settings
from pyquagga.text._training import Trainer
from pyquagga.text._vocabulary import NOUNS

Flags = Mapping[str, Any]


def run(args: argparse.Namespace) -> int:
    flags = {name: value for name, value in vars(args).items() if value is not None}
    checkpoint = Checkpoint(args.out)
    with checkpoint.writing():
        if args.resume and checkpoint.exists():
            return _train(*_resumed_run(args.file, checkpoint, flags), checkpoint)
        _check_folder_is_free(checkpoint, may_share=args.resume or args.overwrite)
        return _train(*_new_run(args.file, flags), checkpoint)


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


def _new_run(file: Path, flags: Flags) -> tuple[Run, Corpus]:
    reading = _apply_reading_flags(Reading(), flags)
    device = use_device(flags.get("device"))
    corpus = read_corpus(file, reading, warn)
    defaults = default_settings(device, reading.tokens, len(corpus.train), flags)
    settings = apply_flags(defaults, flags, len(corpus.train), warn)
    return Run(settings, reading, corpus.vocabulary, device, corpus.digest, corpus.valid_digest), corpus


def _resumed_run(file: Path, checkpoint: Checkpoint, flags: Flags) -> tuple[Run, Corpus]:
    saved = Run.load(checkpoint, for_training=True)
    remedy = "or start a new run with another --out"

    def require_same(asked: Mapping[str, Any], kept: Mapping[str, Any]) -> None:
        for name, value in asked.items():
            if value != kept[name]:
                flag = "--epochs" if name == "steps" and "epochs" in flags else f"--{name}"
                raise InputError(
                    f"the run in {checkpoint.path} has --{name} {kept[name]}, not {value}; "
                    f"leave out {flag}, {remedy}"
                )

    # The files may have moved or changed their encoding; the digests tell whether their text is the same.
    reading = _apply_reading_flags(saved.reading, flags)
    require_same({"tokens": reading.tokens, "vocabulary": reading.vocabulary}, asdict(saved.reading))
    corpus = read_corpus(file, reading, warn)
    if corpus.digest != saved.digest:
        raise InputError(f"{file} is not the text of the run in {checkpoint.path}; give that text, {remedy}")
    if corpus.valid_digest != saved.valid_digest:
        mend = "give that text" if saved.valid_digest else "leave out --valid"
        raise InputError(
            f"{reading.valid} is not the validation text of the run in {checkpoint.path}; {mend}, {remedy}"
        )
    require_same(asdict(apply_flags(saved.settings, flags, len(corpus.train))), asdict(saved.settings))

    device = use_device(flags.get("device", "cpu" if saved.device == "cpu" else None))
    if device != saved.device:
        warn(f"the run moves from the {saved.device} to the {device}, which rounds differently")
    return replace(saved, reading=reading, device=device), corpus


def _apply_reading_flags(base: Reading, flags: Flags) -> Reading:
    reading = replace(base, **{f.name: flags[f.name] for f in fields(Reading) if f.name in flags})
    if "vocabulary" in flags and reading.tokens != "word":
        raise InputError("--vocabulary limits words only; add --tokens word, or leave it out")
    # An absolute path lets --resume find the file from another working directory.
    return reading if reading.valid is None else replace(reading, valid=os.path.abspath(reading.valid))


def _train(run: Run, corpus: Corpus, checkpoint: Checkpoint) -> int:
    settings, history = run.settings, run.history
    pyquagga.precision = settings.precision
    trainer = Trainer(run, corpus, checkpoint)
    with deferred_signals() as signals:
        say(_describe(run, corpus))
        with show_progress(history.step, settings.steps, settings.batch * settings.length) as progress:
            is_finished = trainer.train(progress, should_stop=lambda: bool(signals))
    if not is_finished:
        tell(
            f"stopped and saved at step {history.step:,} of {settings.steps:,}; "
            "run the same command with --resume to go on"
        )
        return 128 + signals[0]
    if history.valid and history.valid[-1][1] > math.log(len(run.vocabulary)):
        warn("the model does worse than guessing on the held-out text; try a lower --lr or more text")
    valid = f", with a valid loss of {history.valid[-1][1]:.4f} nats a token" if history.valid else ""
    say(
        f"finished {settings.steps:,} steps ({progress.overall()}){valid}; "
        f"try: pyquagga sample {shlex.quote(str(checkpoint.path))}"
    )
    return 0


def _describe(run: Run, corpus: Corpus) -> str:
    settings = run.settings
    start = f"resuming at step {run.history.step:,}" if run.history.step else "training"
    precision = settings.precision if run.device == "gpu" else "fp32"
    return (
        f"{start} on the {run.device} in {precision}: a {settings.layers} x {settings.hidden} LSTM of "
        f"{run.architecture.parameter_count:,} parameters, {len(corpus.train):,} {NOUNS[run.reading.tokens]} "
        f"of {len(run.vocabulary):,} types, {settings.steps:,} steps of {settings.batch} x {settings.length}"
    )
