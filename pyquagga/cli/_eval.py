"""`pyquagga eval`."""

from __future__ import annotations

import argparse
import json
import math

import pyquagga
from pyquagga.cli._device import use_device
from pyquagga.cli._messages import warn
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._corpus import require_scorable
from pyquagga.text._run import Run
from pyquagga.text._scoring import Scorer
from pyquagga.text._tokens import read_tokens
from pyquagga.text._vocabulary import NOUNS

# Beyond this the perplexity would overflow, and JSON has no infinity.
_LARGEST_EXPONENT = 709.0


def run(args: argparse.Namespace) -> int:
    saved = Run.load(Checkpoint(args.folder))
    kind = saved.vocabulary.kind
    tokens = read_tokens(args.file, kind, args.encoding)
    ids = require_scorable(saved.vocabulary.encode(tokens, args.file, warn), args.file, kind)

    use_device(args.device)
    # Whatever the model was trained in, so that the devices agree.
    pyquagga.precision = "fp32"
    score = Scorer(saved.architecture, saved.frozen_parameters(), len(ids)).score(ids)

    perplexity = math.exp(min(score.loss, _LARGEST_EXPONENT))
    if args.json:
        print(json.dumps({"loss": score.loss, "perplexity": perplexity, "count": score.count}))
    else:
        print(f"loss        {score.loss:.4f} nats a token")
        print(f"perplexity  {perplexity:.3f}")
        print(f"count       {score.count:,} {NOUNS[kind]}")
    return 0
