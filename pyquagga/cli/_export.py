"""`pyquagga export`."""

from __future__ import annotations

import argparse
from typing import Any

from pyquagga._readers.errors import InputError
from pyquagga.cli._outputs import check_output
from pyquagga.network._core.field import FieldError
from pyquagga.text._loading import open_model
from pyquagga.text._messages import say, warn


def run(args: argparse.Namespace) -> int:
    model = open_model(args.folder, "cpu", warn)
    paths: dict[str, Any] = model._onnx_paths(args.onnx, args.decoder)
    for name, path in paths.items():
        check_output(path, "--onnx" if name == "path" else f"--{name}", args.folder)
    try:
        model.export_onnx(**paths, overwrite=args.overwrite, state=args.state)
    except FieldError as error:
        remedy = "only a language model takes --state" if args.state else "train a smaller model"
        raise InputError(f"{error}; {remedy}") from error
    except OSError as error:
        raise InputError(f"{error.strerror}; make room, or choose another file") from error
    say(f"wrote {' and '.join(map(str, paths.values()))}")
    return 0
