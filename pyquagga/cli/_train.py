"""`pyquagga train`."""

from __future__ import annotations

import argparse

from pyquagga.cli._models import given_flags
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._jobs import JOBS
from pyquagga.text._messages import tell, warn
from pyquagga.text._training import StoppedError, train_into


def run(args: argparse.Namespace) -> int:
    flags = given_flags(args, JOBS[args.job]._training_flags())
    try:
        train_into(args.job, args.file, Checkpoint(args.out), flags, warn)
    except StoppedError as stop:
        tell(stop.message)
        return 128 + stop.number
    return 0
