"""`pyquagga sample`."""

from __future__ import annotations

import argparse
import itertools
import os
import sys

from pyquagga.cli._models import model_for


def run(args: argparse.Namespace) -> int:
    model = model_for(args, "lm")
    pieces = model._pieces(args.prompt, args.length, args.temperature, args.top_k, args.seed)
    if model._run.reading.tokens == "byte":
        sys.stdout.buffer.write(os.fsencode(args.prompt))
        for piece in itertools.chain(pieces, ["\n"]):
            sys.stdout.buffer.write(piece.encode("latin-1"))
            sys.stdout.buffer.flush()
        return 0
    for piece in itertools.chain([args.prompt], pieces, ["\n"]):
        print(piece, end="", flush=True)
    return 0
