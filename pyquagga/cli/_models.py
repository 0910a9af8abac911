"""What the commands that make or use a model have in common."""

from __future__ import annotations

import argparse
import io
import sys
from typing import Any

from pyquagga._readers.errors import InputError
from pyquagga.text._loading import open_model
from pyquagga.text._messages import warn
from pyquagga.text._run import JOBS

_COMMANDS = {"lm": "sample, score or eval", "tagger": "predict or eval", "classifier": "predict or eval"}


def given_flags(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if value is not None}


def model_for(args: argparse.Namespace, *jobs: str) -> Any:
    """The model in the command's folder, which must be one of `jobs`, if any are named."""
    model = open_model(args.folder, args.device, warn)
    if jobs and model._job not in jobs:
        raise InputError(f"{args.folder} holds a {JOBS[model._job]}; use {_COMMANDS[model._job]} on it")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return model
