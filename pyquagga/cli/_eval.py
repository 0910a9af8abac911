"""`pyquagga eval`."""

from __future__ import annotations

import argparse
import json

from pyquagga.cli._models import model_and_flags


def run(args: argparse.Namespace) -> int:
    model, flags = model_and_flags(args)
    report = model._evaluate(args.file, flags)
    print(json.dumps(report.scores) if args.json else "\n".join(report.lines))
    return 0
