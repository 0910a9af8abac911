"""Cells that are written as equations: whole training steps beside PyTorch's, scans, and time to compile."""

from __future__ import annotations

import argparse
import contextlib
import gc
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import pyquagga as pq
from benchmarks import cell_models, ours, report, timing
from benchmarks.cell_models import CELLS
from benchmarks.timing import Failure, Measurement, Outcome
from benchmarks.workloads import LEARNING_RATE
from pyquagga._base import dtypes
from pyquagga._compiler import plan, trace
from pyquagga._compiler.units import units_of
from pyquagga._native import nvrtc
from pyquagga.backends.gpu import compiled
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.cuda._memory import release_idle_memory
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.matrix import Matrix

SCANS = [(64, 2048, 1024), (4, 16384, 512)]  # B, T, H
_SPAWN = multiprocessing.get_context("spawn")
_Case = tuple[str, int]


class Trainer(ours.Trainer):
    def __init__(self, cell: Any, width: int, device: str, precision: str) -> None:
        pq.processor_type, pq.precision, self._device = device, precision, device
        gc.collect()
        self._bytes_before = ours._device_bytes()
        self.wiring = cell_models.language_model(cell, width).build(cell_models.BATCH, cell_models.STEPS)
        self.wiring.feed(cell_models.batch())
        self._model, self._loss_block, self._context = (
            self.wiring.model,
            self.wiring["loss"],
            Context.default(),
        )
        self._adam = AdamStep(
            self.wiring.parameters, FixedValuePolicy(LEARNING_RATE), epsilon_inside_root=False
        )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cells", description=__doc__)
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--precision", choices=ours.PRECISIONS, default="mixed")
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    parser.add_argument("--widths", nargs="+", type=int, default=[96, 256, 512, 1000])
    parser.add_argument("--no-peer", action="store_true", help="time only pyquagga, which takes seconds")
    options = parser.parse_args(arguments)
    settings = options.device, options.precision
    cases = [(name, width) for width in options.widths for name in options.cells]
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, PYQUAGGA_CACHE=cache):
        first_steps = _first_steps(cases, *settings) if options.device == "gpu" else {}
        theirs = {} if options.no_peer else _measure_peers(cases, options.device)
        outcomes = {(name, width): _measure(CELLS[name], width, *settings) for name, width in cases}
        _print_steps(outcomes, theirs, first_steps)
        pairs = {
            w: [_measure(cell, w, *settings) for cell in (pq.Lstm, cell_models.Lstm)] for w in options.widths
        }
        rows = [[str(width), *map(_ms, pair), _ratio(pair[1], pair[0])] for width, pair in pairs.items()]
        report.print_table("An LSTM's step, ms", [["H", "pq.Lstm", "as a Cell", "ratio"], *rows])
        if options.device == "gpu":
            report.print_table("MinGru's scan alone", list(_scan_rows(options.precision)))
    everything = [
        *outcomes.values(),
        *(each for some in (*theirs.values(), *pairs.values()) for each in some),
    ]
    errors = {each.error for each in everything if isinstance(each, Failure)}
    print(*(f"\nFailed: {error}" for error in errors), sep="", end="\n" if errors else "")
    return int(bool(errors))


def _measure(cell: Any, width: int, device: str, precision: str) -> Outcome:
    return timing.measure(
        partial(Trainer, cell, width, device, precision), release_idle_memory, own_thread=True
    )


def _first_steps(cases: Sequence[_Case], device: str, precision: str) -> dict[_Case, list[float]]:
    """Each case's seconds in the compiler, in a first process and in a later one. This fills the cache."""
    seconds: dict[_Case, list[float]] = {case: [] for case in cases}

    def in_new_processes(case: _Case) -> None:
        for _ in range(2):
            with ProcessPoolExecutor(1, _SPAWN) as pool:
                seconds[case].append(pool.submit(_seconds_to_compile, *case, device, precision).result())

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(in_new_processes, cases))
    return seconds


def _seconds_to_compile(name: str, width: int, device: str, precision: str) -> float:
    """Loading NVRTC, planning, writing source, compiling it or reading the cache, and loading the code."""
    spent: list[float] = []

    def timed(function: Any) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            spent.append(time.perf_counter() - start)
            return result

        return call

    timed(nvrtc.version)()
    with contextlib.ExitStack() as patches:
        for owner, function in ((compiled, "_kernel"), (plan.Plan, "__init__"), (trace.Trace, "run_step")):
            patches.enter_context(mock.patch.object(owner, function, timed(getattr(owner, function))))
        Trainer(CELLS[name], width, device, precision).step()
    return sum(spent)


def _measure_peers(cases: Sequence[_Case], device: str) -> dict[_Case, list[Outcome]]:
    """With x's product in the loop, and before it. Each core compiles one, and they are timed in turn."""
    jobs = [(name, width, device, hoisted) for name, width in cases for hoisted in (False, True)]
    outcomes, cores = [], os.cpu_count() or 1
    for first in range(0, len(jobs), cores):
        together = jobs[first : first + cores]
        with _SPAWN.Manager() as manager, ProcessPoolExecutor(len(together), _SPAWN) as pool:
            ready, turn = manager.Barrier(len(together)), manager.Lock()
            futures = [pool.submit(_measure_peer, job, ready, turn) for job in together]
            outcomes += [future.result() for future in futures]
    return {case: outcomes[2 * i : 2 * i + 2] for i, case in enumerate(cases)}


def _measure_peer(job: tuple[str, int, str, bool], ready: Any, turn: Any) -> Outcome:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The other processes have the other cores.
    try:
        from benchmarks import cell_peers

        trainer = cell_peers.Trainer(*job)
    except Exception as error:
        return timing.describe(error)
    finally:
        ready.wait()
    with turn:
        return timing.measure(lambda: trainer, lambda: None)


def _print_steps(
    outcomes: dict[_Case, Outcome], theirs: dict[_Case, list[Outcome]], first_steps: dict[_Case, list[float]]
) -> None:
    rows = [
        ["cell", "H", "ours", "PyTorch", "hoisted", "speed-up", "MiB", "PyTorch's", "compile, s", "cached"]
    ]
    for case, outcome in outcomes.items():
        peers = theirs.get(case, [Failure("")] * 2)
        best = min(peers, key=lambda each: each.ms if isinstance(each, Measurement) else np.inf)
        seconds = [f"{each:.3f}" for each in first_steps.get(case, [])] or ["-", "-"]
        times = [*map(_ms, (outcome, *peers)), _ratio(best, outcome)]
        rows.append([*map(str, case), *times, _mebibytes(outcome), _mebibytes(best), *seconds])
    report.print_table("A whole training step, ms", rows)


def _scan_rows(precision: str) -> Iterator[list[str]]:
    """The bytes are those that the pass must read and write, once each."""
    pq.processor_type, pq.precision = "gpu", precision
    context, rate = Context.default(), timing.copy_rate("gpu", 1 << 29)
    yield ["B × T × H", "forward, ms", "of a copy's rate", "backward, ms", "of a copy's rate"]
    for B, T, H in SCANS:
        first = pq.cells.MinGru.initial_parameters(16, H)
        parameters = {name: Connector(Matrix.from_npa(values), 0) for name, values in first.items()}
        x = Connector(Matrix.from_npa(np.random.default_rng(0).standard_normal((T, B, 16), np.float32)))
        block = pq.cells.MinGru.block(parameters, x, H)
        block.fprop()
        block.bprop()
        runner, cells = block._runner, [f"{B} × {T} × {H}"]
        for loop in runner.plan.loops:
            units = units_of(loop)
            moved = [(node.source, node.width) for node in units.inputs]
            moved += [(store.buffer, store.value.width) for store in units.outputs]
            nbytes = (
                B * T * sum(width * dtypes.ITEMSIZE[runner.matrices[each].dtype] for each, width in moved)
            )
            launch = partial(context._launch, x._matrix._backend.run_compiled, runner._call(context, loop))
            ms = timing.clock(launch, context.synchronize)
            cells += [f"{ms:.3f}", f"{nbytes / ms / rate:.0%}"]
        yield cells


def _ms(outcome: Outcome) -> str:
    return f"{outcome.ms:.3f}" if isinstance(outcome, Measurement) else "-"


def _mebibytes(outcome: Outcome) -> str:
    return (
        f"{outcome.peak_bytes / 2**20:.0f}"
        if isinstance(outcome, Measurement) and outcome.peak_bytes
        else "-"
    )


def _ratio(a: Outcome, b: Outcome) -> str:
    return report.ratio(a.ms / b.ms if isinstance(a, Measurement) and isinstance(b, Measurement) else None)


if __name__ == "__main__":
    sys.exit(main())
