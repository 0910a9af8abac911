"""Time an LSTM's recurrence on every path and tiling, and fit the planner's estimates to that.

It prints the factors for ``pyquagga/backends/gpu/persistent/estimates.py``, and what the present ones lose
against the best choice. It needs a GPU.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import pyquagga
from benchmarks.timing import clock_once
from pyquagga._base import tracing
from pyquagga.backends import gpu as backend
from pyquagga.backends._arguments import LSTM
from pyquagga.backends._arguments import Path as RecurrencePath
from pyquagga.backends.gpu import recurrence
from pyquagga.backends.gpu.persistent import estimates, pipelined, planner
from pyquagga.blocks import LstmBlock
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix

_HIDDEN = [32, 64, 128, 256, 384, 512, 650, 800, 1024, 1150, 1500, 2048]
_BATCHES = [8, 20, 40, 64, 96, 128, 256, 512, 2048]
_PRECISIONS = ["mixed", "tf32", "fp32"]
_MAX_PRODUCT = 1 << 30  # batch * hidden², beyond which no tiling is in question


class Timing(NamedTuple):
    precision: str
    hidden: int
    batch: int
    forward: bool
    path: str
    tiling: str  # on the persistent path
    is_chosen: bool
    microseconds: float  # a step
    terms: dict[str, float]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tilings", description=__doc__)
    parser.add_argument("--hidden", type=int, nargs="+", default=_HIDDEN)
    parser.add_argument("--batches", type=int, nargs="+", default=_BATCHES)
    parser.add_argument("--precisions", nargs="+", choices=_PRECISIONS, default=_PRECISIONS)
    parser.add_argument("--json", type=Path, help="save every timing here")
    args = parser.parse_args(argv)
    pyquagga.processor_type = "gpu"
    timings = [
        timing
        for precision, hidden, batch in itertools.product(args.precisions, args.hidden, args.batches)
        if precision == "mixed" or batch * hidden**2 <= _MAX_PRODUCT
        for timing in _time_every_way(precision, hidden, batch)
    ]
    if args.json:
        args.json.write_text(json.dumps([timing._asdict() for timing in timings]))
    for path in dict.fromkeys(timing.path for timing in timings):
        print(path.upper().replace("-", "_"), "=", fit([each for each in timings if each.path == path]))
    losses = _losses(timings)
    print(f"The chosen way takes {np.mean(losses):.3f} times the best one's, at worst {max(losses):.2f}.")
    return 0


def fit(timings: Sequence[Timing]) -> dict[str, float]:
    """Least squares on relative errors, leaving out any term whose factor would be negative."""
    factors = dict.fromkeys(timings[0].terms, 0.0)
    names = list(factors)
    while True:
        terms = np.array([[each.terms[name] / each.microseconds for name in names] for each in timings])
        solution = np.linalg.lstsq(terms, np.ones(len(timings)), rcond=None)[0]
        if solution.min() >= 0:
            return factors | {name: float(f"{x:.3g}") for name, x in zip(names, solution, strict=True)}
        del names[solution.argmin()]


def _time_every_way(precision: str, hidden: int, batch: int) -> Iterator[Timing]:
    pyquagga.precision = precision
    steps = max(16, min(128, (1 << 23) // (batch * hidden)))
    W, R, b = _variable(8, 4 * hidden), _variable(hidden, 4 * hidden), _variable(1, 4 * hidden)
    block = LstmBlock(W, R, b, None, _variable(steps, batch, 8), None, None, None)
    gpu, programs = planner.describe(0), recurrence.programs(LSTM, precision)
    chosen_path = block.path.name

    def timing(
        path: str, call: tracing.Call, tiling: str, is_chosen: bool, terms: dict[str, float]
    ) -> Timing:
        case = precision, hidden, batch, call.primitive is recurrence.recurrence_forward
        return Timing(*case, path, tiling, is_chosen and path == chosen_path, _time(call) / steps, terms)

    for program, call in zip(programs, _recurrence_calls(block, "per-step"), strict=True):
        yield timing(
            "per-step", call, "", True, estimates.per_step_terms(program, batch, hidden, gpu.processors)
        )
    pipelines = list(filter(None, (pipelined.choose(gpu, each, steps, batch, hidden) for each in programs)))
    if pipelines:
        for pipeline, call in zip(pipelines, _recurrence_calls(block, "pipelined"), strict=True):
            yield timing("pipelined", call, "", True, pipeline.terms)
    fits = all(isinstance(planner.choose(gpu, each, steps, batch, hidden), planner.Plan) for each in programs)
    if not fits or batch * hidden**2 > _MAX_PRODUCT:
        return
    for program, call in zip(programs, _recurrence_calls(block, "persistent"), strict=True):
        plans = sorted(planner.candidates(gpu, program, batch, hidden), key=lambda plan: plan.microseconds)
        chosen: Any = planner.choose(gpu, program, steps, batch, hidden)
        for plan in plans[:6]:
            rounds = math.ceil(batch / (plan.groups * plan.rows))
            terms = {
                name: rounds * x
                for name, x in estimates.persistent_terms(plan.layout, plan.rows, plan.groups).items()
            }
            with mock.patch.object(planner, "choose", return_value=plan):
                tiling = f"{tuple(plan.layout.tiling)}, {plan.rows} rows"
                yield timing("persistent", call, tiling, plan.layout.tiling == chosen.layout.tiling, terms)


def _variable(*shape: int) -> Connector:
    matrix = Matrix._kind()._zeros(shape, "float", 0)
    matrix[...] = Matrix.from_npa(np.random.default_rng(0).standard_normal(shape[-1], np.float32) / shape[0])
    return Connector(matrix, 0)


def _recurrence_calls(block: Any, path: str) -> list[tracing.Call]:
    forced = mock.patch.object(backend, "recurrence_path", return_value=RecurrencePath(path, "it is timed"))
    with forced, tracing.tracing() as trace:
        block.fprop()
        block.h.register_usage(0, 0)[1].add(Context.default(), block.h)
        block.bprop()
    passes = (recurrence.recurrence_forward, recurrence.recurrence_backward)
    return [call for call in trace.calls if call.primitive in passes]


def _time(call: tracing.Call) -> float:
    context: Any = Context.default()
    context._stream.run(call.primitive, call.arguments)
    graph = context._stream.capture([call], [None])
    clock_once(graph, context.synchronize)
    return 1e3 * clock_once(graph, context.synchronize, 3)


def _losses(timings: Sequence[Timing]) -> list[float]:
    """For each size, the time of both passes as chosen, over their least."""
    losses = []
    for _, group in itertools.groupby(timings, lambda timing: timing[:3]):
        ways = list(group)
        best = min(
            _least_time([way for way in ways if way.path == path]) for path in {way.path for way in ways}
        )
        losses.append(sum(way.microseconds for way in ways if way.is_chosen) / best)
    return losses


def _least_time(ways: Sequence[Timing]) -> float:
    return sum(min(way.microseconds for way in ways if way.forward == each) for each in (True, False))


if __name__ == "__main__":
    raise SystemExit(main())
