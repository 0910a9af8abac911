"""`pyquagga plot`."""

from __future__ import annotations

import argparse
from typing import Any

from pyquagga._readers.errors import InputError
from pyquagga.cli._outputs import check_output
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.network import History
from pyquagga.text._run import Run

_SUFFIXES = (".png", ".svg", ".pdf")


def run(args: argparse.Namespace) -> int:
    history, path = Run.load(Checkpoint(args.folder)).history, args.out or args.folder / "curves.png"
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(_SUFFIXES)}")
    check_output(path, args.folder)
    if not history.train and not history.valid:
        raise InputError(f"the run in {args.folder} has no losses yet; go on with it by --resume")
    figure = _draw(history, args.folder.resolve().name)
    try:
        figure.savefig(path, dpi=150)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another --out") from error
    print(path)
    return 0


def _draw(history: History, title: str) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("plotting needs matplotlib: pip install 'pyquagga[plot]'") from None

    panels = {"loss in nats": {"training batch": history.train, "held out": history.valid}}
    panels |= {"held-out score": history.metrics} if history.metrics else {}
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
