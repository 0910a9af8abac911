"""`pyquagga export`."""

from __future__ import annotations

import argparse

from pyquagga.cli._models import model_for
from pyquagga.cli._outputs import check_output
from pyquagga.text._messages import say


def run(args: argparse.Namespace) -> int:
    model = model_for(args)
    check_output(args.onnx, args.folder)
    model.export_onnx(args.onnx)
    say(f"wrote {args.onnx}")
    return 0
