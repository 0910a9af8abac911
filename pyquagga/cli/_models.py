"""What the commands that use a trained model have in common."""

from __future__ import annotations

import argparse
import io
import sys
from typing import Any

from pyquagga._readers.errors import InputError
from pyquagga.text._loading import open_model
from pyquagga.text._messages import warn

_COMMANDS = {"lm": "sample, score or eval", "tagger": "predict or eval", "classifier": "predict or eval"}


def model_for(args: argparse.Namespace, *jobs: str) -> Any:
    """The model in the command's folder, which must be one of `jobs`, if any are named."""
    model = open_model(args.folder, args.device, warn)
    if jobs and model._job not in jobs:
        name = "language model" if model._job == "lm" else model._job
        raise InputError(f"{args.folder} holds a {name}; use {_COMMANDS[model._job]} on it")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return model
