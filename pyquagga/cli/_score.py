"""`pyquagga score`."""

from __future__ import annotations

import argparse

from pyquagga.cli._models import model_and_flags
from pyquagga.cli._outputs import print_results


def run(args: argparse.Namespace) -> int:
    model, flags = model_and_flags(args)
    print_results(model._score_file(args.file, flags), as_json=args.json)
    return 0
