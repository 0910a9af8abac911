"""`pyquagga predict`."""

from __future__ import annotations

import argparse

from pyquagga.cli._models import model_and_flags
from pyquagga.cli._outputs import print_csv, print_results


def run(args: argparse.Namespace) -> int:
    model, flags = model_and_flags(args)
    results = model._predict_file(args.file, flags)
    if args.csv:
        print_csv(results)
    else:
        print_results(results, as_json=args.json)
    return 0
