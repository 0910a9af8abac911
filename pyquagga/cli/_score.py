"""`pyquagga score`."""

from __future__ import annotations

import argparse
import json

from pyquagga._readers.files import name_of
from pyquagga.cli._models import model_for
from pyquagga.text._lm.tokens import read_tokens


def run(args: argparse.Namespace) -> int:
    model = model_for(args, "lm")
    tokens = read_tokens(args.file, model._run.reading.tokens, args.encoding)
    for line, (score, count) in enumerate(model._score(tokens, name_of(args.file)), 1):
        fields = {"line": line, "log_probability": score, "count": count}
        print(json.dumps(fields) if args.json else f"{score:.4f}")
    return 0
