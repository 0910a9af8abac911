"""What the commands that make or use a model have in common."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from typing import Any

from pyquagga._readers.errors import InputError
from pyquagga.cli._outputs import prepare_stdout
from pyquagga.cli._parser import command_flags
from pyquagga.text._flags import Flags, option
from pyquagga.text._loading import open_model
from pyquagga.text._messages import warn
from pyquagga.text._model import TextModel


def given_flags(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def model_and_flags(args: argparse.Namespace) -> tuple[TextModel, Flags]:
    """The model in the command's folder, once its job is known to take the command and the flags."""
    model = open_model(args.folder, args.device, warn)
    if args.command not in model._commands:
        *others, last = model._commands
        commands = f"{', '.join(others)} or {last}" if others else last
        raise InputError(f"{args.folder} holds a {model._noun}; use {commands} on it")
    known, flags = model._commands[args.command], given_flags(args, command_flags(args.command))
    for name, value in flags.items():
        if name not in known:
            raise InputError(f"{args.folder} holds a {model._noun}; leave out {option(name)}")
        if not (values := known[name].values).accepts(value):
            raise InputError(
                f"{option(name)} {value} does not suit a {model._noun}; give {values.description}"
            )
    prepare_stdout()
    return model, flags
