"""Measuring both libraries on one workload, in one process."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import platform
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

import pyquagga
from benchmarks import ours
from benchmarks.forms import Form
from benchmarks.timing import BUDGET, Failure, Measurement, Outcome
from benchmarks.workloads import Problem, Workload
from pyquagga.cuda import _devices

# Seconds. OpenBLAS's and OpenMP's threads spin for up to 0.2 s after their work, on the other's cores.
CPU_PAUSE = 0.3


@dataclass
class Comparison:
    workload: Workload
    ours: dict[str, Outcome] = field(default_factory=dict)  # by precision
    peer: dict[Form, Outcome] = field(default_factory=dict)

    def fastest_peer(self, column: str | None = None) -> tuple[Form, Measurement] | None:
        """PyTorch's fastest form under one heading, or of all."""
        finished = [
            (form, outcome)
            for form, outcome in self.peer.items()
            if isinstance(outcome, Measurement) and column in (None, form.column)
        ]
        return min(finished, key=lambda pair: pair[1].ms, default=None)

    def speed_up(self, precision: str, column: str | None = None) -> float | None:
        mine, theirs = self.ours.get(precision), self.fastest_peer(column)
        return theirs[1].ms / mine.ms if theirs and isinstance(mine, Measurement) else None

    def outcomes(self) -> dict[str, Outcome]:
        mine = {f"pyquagga {precision}": outcome for precision, outcome in self.ours.items()}
        return mine | {f"PyTorch {form}": outcome for form, outcome in self.peer.items()}

    def failures(self) -> dict[str, str]:
        return {name: each.error for name, each in self.outcomes().items() if isinstance(each, Failure)}

    def as_json(self) -> dict[str, Any]:
        outcomes = {name: asdict(outcome) for name, outcome in self.outcomes().items()}
        return {"workload": asdict(self.workload), **outcomes}


def prepare(device: str | None, with_peer: bool) -> tuple[str, dict[str, str]]:
    """Load the libraries. Return the device, by default the GPU if usable, and what the figures rest on."""
    if with_peer:
        if importlib.util.find_spec("torch") is None:
            raise SystemExit("PyTorch is not installed; run `pip install '.[benchmarks]'`")
        # Before pyquagga starts CUDA, so that it finds PyTorch's cuBLAS loaded and both use that one.
        _peer()
    # Every form is followed by a collection, and walking PyTorch's modules would outlast the timing.
    gc.collect()
    gc.freeze()
    device = device or ("cpu" if _devices.problem() else "gpu")
    if device == "gpu" and _devices.problem():
        raise SystemExit(f"the GPU cannot be used: {_devices.problem()}")
    machine = _devices.describe()["Device 0"] if device == "gpu" else f"CPU, {platform.machine()}"
    facts = {"device": machine, "pyquagga": pyquagga.__version__}
    if with_peer:
        facts["PyTorch"] = _peer().versions(device)
    return device, facts | {"numpy": np.__version__, "Python": platform.python_version()}


def compare(
    workload: Workload, device: str, precisions: Sequence[str], forms: Sequence[Form], budget: float = BUDGET
) -> Comparison:
    problem, comparison = Problem.draw(workload), Comparison(workload)
    pause = CPU_PAUSE if device == "cpu" else 0
    for form in forms:
        time.sleep(pause)
        comparison.peer[form] = _peer().measure(problem, device, form, budget)
    for precision in precisions:
        time.sleep(pause)
        comparison.ours[precision] = ours.measure(problem, device, precision, budget)
    return comparison


def _peer() -> Any:
    return importlib.import_module("benchmarks.peer")  # On demand, since PyTorch is optional.
