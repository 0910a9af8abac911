"""`pyquagga sample`."""

from __future__ import annotations

import argparse
import sys

from pyquagga.cli._models import model_and_flags


def run(args: argparse.Namespace) -> int:
    model, flags = model_and_flags(args)
    for piece in model._stream_sample(flags):
        if isinstance(piece, bytes):
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()
        else:
            print(piece, end="", flush=True)
    print()
    return 0
