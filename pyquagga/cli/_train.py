"""`pyquagga train`."""

from __future__ import annotations

import argparse

from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._messages import tell, warn
from pyquagga.text._training import StoppedError, train_into


def run(args: argparse.Namespace) -> int:
    flags = {name: value for name, value in vars(args).items() if value is not None}
    try:
        train_into(args.job, args.file, Checkpoint(args.out), flags, warn)
    except StoppedError as stop:
        tell(stop.message)
        return 128 + stop.number
    return 0
