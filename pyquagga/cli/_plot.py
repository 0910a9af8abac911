"""`pyquagga plot`."""

from __future__ import annotations

import argparse
import io
from typing import Any

from pyquagga._base.errors import missing_extra
from pyquagga._readers.errors import InputError
from pyquagga._system import atomic
from pyquagga.cli._outputs import check_output
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.network import History
from pyquagga.text._loading import load_run
from pyquagga.text._overwriting import is_picture, require_replaceable

_SUFFIXES = (".png", ".svg", ".pdf")


def run(args: argparse.Namespace) -> int:
    history, path = load_run(Checkpoint(args.folder)).history, args.out or args.folder / "curves.png"
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(_SUFFIXES)}")
    check_output(path, "--out", args.folder)
    if not args.overwrite:
        require_replaceable(path, is_picture, "a picture")
    if not history.train and not history.valid:
        raise InputError(f"the run in {args.folder} has no losses yet; go on with it by --resume")
    picture = io.BytesIO()
    _draw(history, args.folder.resolve().name).savefig(picture, format=path.suffix[1:].lower(), dpi=150)
    try:
        atomic.write(path, picture.getvalue(), "the picture")
    except OSError as error:
        raise InputError(f"{error.strerror}; choose another --out") from error
    print(path)
    return 0


def _draw(history: History, title: str) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise missing_extra("plotting", "matplotlib", "plot") from None

    panels = {"loss": {"training batch": history.train, "held out": history.valid}}
    if history.metrics:
        panels["held-out score"] = history.metrics
    figure = Figure((5.5 * len(panels), 4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for place, (quantity, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place)
        for name, points in curves.items():
            if points:
                is_noisy = points is history.train and len(points) > 1
                style = {"alpha": 0.5, "linewidth": 1} if is_noisy else {"marker": "."}
                axes.plot(*zip(*points, strict=True), label=name, **style)
        if history.best_step is not None:
            axes.axvline(history.best_step, color="grey", linestyle=":", label="weights kept")
        axes.set(xlabel="step", ylabel=quantity, xlim=(0, 1.02 * history.step))
        axes.grid(alpha=0.3)
        axes.legend()
    return figure
