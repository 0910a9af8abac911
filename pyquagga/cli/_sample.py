"""`pyquagga sample`."""

from __future__ import annotations

import argparse
import io
import itertools
import os
import sys
from functools import partial

import numpy as np

from pyquagga.cli._device import use_device
from pyquagga.cli._messages import warn
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._run import Run
from pyquagga.text._sampling import continuation, draw
from pyquagga.text._tokens import split_prompt


def run(args: argparse.Namespace) -> int:
    saved = Run.load(Checkpoint(args.folder))
    use_device(args.device)
    vocabulary = saved.vocabulary
    prompt = vocabulary.encode(split_prompt(args.prompt, vocabulary.kind), "--prompt", warn)
    choose = partial(
        draw, rng=np.random.default_rng(args.seed), temperature=args.temperature, top_k=args.top_k
    )
    ids = continuation(
        saved.architecture, saved.frozen_parameters(), np.append(vocabulary.start, prompt), choose
    )
    pieces = vocabulary.spell(itertools.islice(ids, args.length), after=args.prompt)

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
