"""Time char-medium as a Quagga program would train it, under a RunLoop, beside its bare step.

The program also draws and uploads a batch at every step, repeats its initial states, and tracks a loss
for each time step.
"""

from __future__ import annotations

import argparse
import logging
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pyquagga
from benchmarks import ours, report
from benchmarks.comparison import prepare
from benchmarks.workloads import LEARNING_RATE, WORKLOADS, Problem, Recurrent
from pyquagga.blocks import (
    DotBlock,
    LstmBlock,
    ParameterContainer,
    RepeatBlock,
    RowSlicingBlock,
    SequencerBlock,
    SoftmaxCeBlock,
)
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning import RunLoop
from pyquagga.learning.observers import Bproper, Fproper, TrainLossTracker
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.learning.stopping_criteria import MaxIterCriterion
from pyquagga.matrix import Matrix
from pyquagga.utils import List
from pyquagga.utils.initializers import Constant

_DEFAULT_PRECISIONS = {"gpu": ["mixed", "tf32"], "cpu": ["fp32"]}
_DEFAULT_STEPS = {"gpu": 100, "cpu": 2}
_WARM_UP_STEPS = 5
_RUNS = 3


class TextBlock:
    """Uploads windows of a random text as `x`, and the characters that follow as the columns `y`."""

    def __init__(self, spec: Recurrent) -> None:
        self.context = Context()
        self.blocking_contexts: list[Context] = []
        self.x = Connector(Matrix.empty(spec.batch, spec.steps, "int"))
        self._y = Matrix.empty_like(self.x)
        self.y = List([Connector(self._y[:, t]) for t in range(spec.steps)], self.x.ncols)
        self._rng = np.random.default_rng(0)
        text = self._rng.integers(0, spec.vocabulary, 1_000_000, np.int32)
        self._windows = np.lib.stride_tricks.sliding_window_view(text, spec.steps + 1)

    def fprop(self) -> None:
        batch = self._windows[self._rng.integers(len(self._windows), size=int(self.x.nrows))]
        self.context.wait(*self.blocking_contexts)
        self.x.assign_npa(self.context, batch[:, :-1])
        self._y.assign_npa(self.context, batch[:, 1:])
        self.x.fprop()
        self.y.fprop()


class Program:
    """The model of `ours.Trainer`, in Quagga's names and defaults. `losses` gathers the reports."""

    def __init__(self, problem: Problem, period: int) -> None:
        spec = problem.workload
        assert isinstance(spec, Recurrent)
        weights = {name: {"init": w.view, "device_id": 0} for name, w in problem.weights.items()}
        zeros = {"init": Constant(1, spec.hidden), "device_id": 0, "trainable": False}
        p, self.data = ParameterContainer(c0=zeros, h0=zeros, **weights), TextBlock(spec)

        blocks: list[Any] = [p, self.data, RowSlicingBlock(p["embedding"], self.data.x)]
        x = blocks[-1].output
        for layer in range(spec.layers):
            starts = [RepeatBlock(p[name], self.data.x.nrows, axis=0) for name in ("c0", "h0")]
            lstm = SequencerBlock(
                block_class=LstmBlock,
                params=[*(p[f"forward{layer}.{name}"] for name in "WRb"), None],
                sequences=[x, List([None] * spec.steps)],
                output_names=["h"],
                prev_names=["c", "h"],
                paddings=[start.output for start in starts],
            )
            blocks += [*starts, lstm]
            x = lstm.h
        scores = SequencerBlock(DotBlock, [p["output.W"], p["output.b"]], [x], ["output"])
        loss = SequencerBlock(SoftmaxCeBlock, [], [scores.output, self.data.y])
        model = pyquagga.Model([*blocks, scores, loss])

        self.losses: list[float] = []
        tracker = TrainLossTracker(loss, period, logging.getLogger(__name__))
        tracker.add_observer(self)
        adam = AdamStep(p.trainable_parameters.values(), FixedValuePolicy(LEARNING_RATE))
        self.data.blocking_contexts = adam.blocking_contexts
        self._observers: list[Any] = [Fproper(model), Bproper(model), tracker, adam]

    def notify(self, loss: float) -> None:
        self.losses.append(loss)

    def run(self, steps: int) -> None:
        loop = RunLoop()
        for observer in [*self._observers, MaxIterCriterion(loop, steps)]:
            loop.add_observer(observer)
        loop.start()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run_loop", description=__doc__)
    add = parser.add_argument
    add("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    add("--precisions", nargs="+", choices=ours.PRECISIONS, help="default: mixed and tf32; fp32 on the CPU")
    add("--steps", type=int, help="in a timed run, and between the tracker's reports; default: 100 on a GPU")
    args = parser.parse_args(argv)
    device, facts = prepare(args.device, with_peer=False)
    problem, steps = Problem.draw(WORKLOADS["char-medium"]), args.steps or _DEFAULT_STEPS[device]

    rows = [["", "bare step", "RunLoop", "ratio"]]
    for precision in args.precisions or _DEFAULT_PRECISIONS[device]:
        bare, looped = _compare(problem, device, precision, steps)
        rows.append([precision, f"{bare:.3f}", f"{looped:.3f}", f"{looped / bare:.3f}"])
    report.print_facts(facts)
    report.print_table(f"Milliseconds a step of char-medium: the median of {_RUNS} runs of {steps}", rows)
    return 0


def _compare(problem: Problem, device: str, precision: str, steps: int) -> tuple[float, float]:
    """The times of the bare step and of the program. They take turns, so that a drift affects both."""
    trainer = ours.Trainer(problem, device, precision)  # It sets the device and the precision.
    program = Program(problem, period=steps)

    def run_bare(count: int) -> None:
        for _ in range(count):
            trainer.step()

    for run in (run_bare, program.run):
        _milliseconds(run, _WARM_UP_STEPS)
    times = [[_milliseconds(run, steps) for run in (run_bare, program.run)] for _ in range(_RUNS)]
    if not all(map(math.isfinite, [trainer.loss(), *program.losses])):
        raise SystemExit(f"a loss in {precision} is not finite, so the times mean nothing")
    bare, looped = map(statistics.median, zip(*times, strict=True))
    return bare, looped


def _milliseconds(run: Callable[[int], None], steps: int) -> float:
    start = time.perf_counter()
    run(steps)
    Context.default().synchronize()
    return 1e3 * (time.perf_counter() - start) / steps


if __name__ == "__main__":
    sys.exit(main())
