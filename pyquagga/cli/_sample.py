"""`pyquagga sample`."""

from __future__ import annotations

import argparse
import io
import itertools
import os
import secrets
import sys

import numpy as np

from pyquagga.cli._device import use_device
from pyquagga.cli._messages import warn
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._run import Run
from pyquagga.text._sampling import Sampler
from pyquagga.text._tokens import split_prompt


def run(args: argparse.Namespace) -> int:
    saved = Run.load(Checkpoint(args.folder))
    use_device(args.device)
    vocabulary = saved.vocabulary
    prompt = vocabulary.encode(split_prompt(args.prompt, vocabulary.kind), "--prompt", warn)
    seed = secrets.randbits(64) if args.seed is None else args.seed
    ids = Sampler(seed, args.temperature, args.top_k or 0).continuation(
        saved.architecture, saved.frozen_parameters(), np.append(vocabulary.start, prompt), args.length
    )
    pieces = vocabulary.spell(ids, after=args.prompt)

    if vocabulary.kind == "byte":
        sys.stdout.buffer.write(os.fsencode(args.prompt))
        for piece in itertools.chain(pieces, ["\n"]):
            sys.stdout.buffer.write(piece.encode("latin-1"))
            sys.stdout.buffer.flush()
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for piece in itertools.chain([args.prompt], pieces, ["\n"]):
        print(piece, end="", flush=True)
    return 0
