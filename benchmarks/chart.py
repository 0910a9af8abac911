"""Draw the speed-ups that `benchmarks.step` and `benchmarks.sweep` saved with --json, as one figure."""

from __future__ import annotations

import argparse
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

# Blue and orange stay apart for every kind of colour blindness.
_WIN, _LOSS, _INK, _FAINT = "#2166ac", "#d6600f", "#222222", "#777777"
_SHADES = LinearSegmentedColormap.from_list("speed-up", [_LOSS, "#f7f7f7", _WIN])
_FULL_SHADE = 3  # The factor, either way, at which a cell has its deepest colour.
_STYLE = {
    "font.size": 9,
    "font.family": "sans-serif",
    "text.color": _INK,
    "svg.fonttype": "none",  # Text stays text, which keeps the file small.
    "svg.hashsalt": "pyquagga",  # Otherwise every run draws new ids.
}

_Result = dict[str, Any]


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    step, sweep = (json.loads(path.read_text()) for path in (args.step, args.sweep))
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 3.9), layout="constrained")
        bars, grid = figure.subplots(1, 2, width_ratios=[5, 4], gridspec_kw={"wspace": 0.06})
        _draw_workloads(bars, step["results"], args.precision)
        _draw_sweep(grid, list(sweep["results"].values()), args.precision)
        figure.suptitle(f"Speed-up of a training step in '{args.precision}' over PyTorch's fastest form")
        figure.supxlabel(_caption(step, sweep), fontsize=8, color=_FAINT)
        figure.savefig(args.out, facecolor="white", metadata={"Date": None})
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    add = parser.add_argument
    add("step", type=Path, metavar="STEP_JSON")
    add("sweep", type=Path, metavar="SWEEP_JSON")
    add("--out", type=Path, required=True, metavar="FILE", help="an .svg or a .png")
    add("--precision", default="mixed", help="ours; default: %(default)s")
    return parser


def _draw_workloads(axes: Any, results: dict[str, _Result], precision: str) -> None:
    speed_ups = [_speed_up(result, precision) for result in results.values()]
    lengths = [each or 0 for each in speed_ups]
    bars = axes.barh(list(results), lengths, 0.62, color=[_WIN if n >= 1 else _LOSS for n in lengths])
    labels = [_label(result, precision) for result in results.values()]
    axes.bar_label(bars, labels, padding=4, bbox={"facecolor": "white", "edgecolor": "none", "pad": 1})
    axes.axvline(1, color=_INK, linewidth=0.9)
    axes.set_xlim(0, 1.14 * max(1, *lengths))
    axes.set_xticks([1], ["1× is level with PyTorch"])
    axes.invert_yaxis()
    _finish(axes, "Whole models")


def _draw_sweep(axes: Any, results: list[_Result], precision: str) -> None:
    hiddens, batches = (sorted({each["workload"][size] for each in results}) for size in ("hidden", "batch"))
    for result in results:
        x, y = batches.index(result["workload"]["batch"]), hiddens.index(result["workload"]["hidden"])
        speed_up = _speed_up(result, precision) or 1
        # On a logarithmic scale, half as fast is as deep a colour as twice as fast.
        depth = math.log(speed_up, _FULL_SHADE)
        depth += 0.15 * ((speed_up > 1) - (speed_up < 1))  # So that a narrow loss still shows as one.
        axes.bar(x, 0.94, 0.96, y - 0.47, color=_SHADES((1 + depth) / 2))
        ink, weight = "white" if abs(depth) > 0.7 else _INK, "bold" if speed_up < 1 else "normal"
        axes.text(x, y, _label(result, precision), ha="center", va="center", color=ink, weight=weight)
    axes.set(xlim=(-0.5, len(batches) - 0.5), ylim=(len(hiddens) - 0.5, -0.5))
    axes.set_xticks(range(len(batches)), map(str, batches))
    axes.set_yticks(range(len(hiddens)), map(str, hiddens))
    axes.set(xlabel="batch", ylabel="hidden size")
    _finish(axes, "One LSTM layer; orange and bold is slower")


def _finish(axes: Any, title: str) -> None:
    axes.set_title(title, fontsize=9, loc="left")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _peer_times(result: _Result) -> list[float | None]:
    """Milliseconds for each of PyTorch's forms, or None for one that failed."""
    return [outcome.get("ms") for name, outcome in result.items() if name.startswith("PyTorch")]


def _speed_up(result: _Result, precision: str) -> float | None:
    ours: float | None = result.get(f"pyquagga {precision}", {}).get("ms")
    theirs = min(filter(None, _peer_times(result)), default=None)
    return theirs / ours if ours and theirs else None


def _label(result: _Result, precision: str) -> str:
    speed_up = _speed_up(result, precision)
    if speed_up is None:
        return "no figure"
    return f"{speed_up:.2f}×{'*' if None in _peer_times(result) else ''}"


def _caption(*runs: dict[str, Any]) -> str:
    notes = list(
        dict.fromkeys(f"{run['facts']['device']}; PyTorch {run['facts'].get('PyTorch')}" for run in runs)
    )
    if any(None in _peer_times(result) for run in runs for result in run["results"].values()):
        notes.append("* A form of PyTorch failed, and might have been its fastest.")
    return "\n".join(notes)


if __name__ == "__main__":
    sys.exit(main())
