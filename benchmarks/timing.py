"""Timing one way of training one model, or a single call."""

from __future__ import annotations

import gc
import math
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

BUDGET = 0.09  # Seconds of timed steps in one measurement.

_WARM_UP_STEPS = 4  # pyquagga spends its first three on tracing and capturing.
_RUNS = 3
_MIN_STEPS = 2  # so that queuing a step can overlap running the one before, as it does in training
_CLOCK_RUNS = 3
_SECONDS_A_RUN = 0.008


class Trainer(Protocol):
    def step(self) -> None:
        """Queue the forward pass, the mean cross-entropy, the backward pass and Adam."""

    def synchronize(self) -> None: ...

    def loss(self) -> float:
        """The loss of the latest step, before its update."""

    def peak_bytes(self) -> int | None:
        """The most device memory that it has held, or None on the CPU."""


@dataclass(frozen=True)
class Measurement:
    ms: float  # A step, in the median run.
    host_ms: float  # The part of it before the host had queued the work.
    runs_ms: list[float]
    steps_per_run: int
    peak_bytes: int | None


@dataclass(frozen=True)
class Failure:
    error: str


Outcome = Measurement | Failure


def measure(
    build: Callable[[], Trainer],
    release: Callable[[], None],
    budget: float = BUDGET,
    *,
    own_thread: bool = False,
) -> Outcome:
    """Build a trainer and time it. `release` gives the device's memory back once it is gone."""
    if own_thread:
        with ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(_attempt, build, budget).result()
    else:
        outcome = _attempt(build, budget)
    gc.collect()
    try:
        release()
    except Exception as error:  # A fault on the device repeats in every later call; keep its first report.
        return outcome if isinstance(outcome, Failure) else describe(error)
    return outcome


def describe(error: Exception) -> Failure:
    first_line = str(error).strip().partition("\n")[0]
    return Failure(f"{type(error).__name__}: {first_line}")


def warm_up(trainer: Trainer) -> None:
    for _ in range(_WARM_UP_STEPS):
        trainer.step()
    trainer.synchronize()


def clock(work: Callable[[], object], wait: Callable[[], None]) -> float:
    """Milliseconds a call, in the median run."""
    clock_once(work, wait, 3)  # to trace, capture and fill the allocator's cache
    calls = math.ceil(1e3 * _SECONDS_A_RUN / clock_once(work, wait))
    return statistics.median(clock_once(work, wait, calls) for _ in range(_CLOCK_RUNS))


def clock_once(work: Callable[[], object], wait: Callable[[], None], calls: int = 1) -> float:
    """Milliseconds a call, in a single run."""
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return 1e3 * (time.perf_counter() - start) / calls


def in_pytorch(device: str) -> tuple[str, Callable[[], None]]:
    """Its name for the device, and its way of waiting for it."""
    import torch

    return ("cuda", torch.cuda.synchronize) if device == "gpu" else ("cpu", lambda: None)


def copy_rate(device: str, nbytes: int) -> float:
    """The bytes that PyTorch's plain copy of `nbytes` reads and writes in a millisecond."""
    import torch

    place, wait = in_pytorch(device)
    source, target = (torch.rand(nbytes // 4, device=place) for _ in range(2))
    return 2 * nbytes / clock(lambda: target.copy_(source), wait)


def _attempt(build: Callable[[], Trainer], budget: float) -> Outcome:
    try:
        return _time(build(), budget)
    except Exception as error:  # One broken form must not cost the figures of all the others.
        return describe(error)


def _time(trainer: Trainer, budget: float) -> Measurement:
    warm_up(trainer)
    estimate_ms, _ = _run(trainer, 1)
    steps = max(_MIN_STEPS, round(1e3 * budget / _RUNS / estimate_ms))
    walls, hosts = zip(*(_run(trainer, steps) for _ in range(_RUNS)), strict=True)
    peak = trainer.peak_bytes()
    if not math.isfinite(loss := trainer.loss()):
        raise FloatingPointError(f"the loss became {loss}, so the time means nothing")
    return Measurement(statistics.median(walls), statistics.median(hosts), list(walls), steps, peak)


def _run(trainer: Trainer, steps: int) -> tuple[float, float]:
    """Milliseconds a step until the device had finished, and until the host had."""
    start = time.perf_counter()
    for _ in range(steps):
        trainer.step()
    queued = time.perf_counter()
    trainer.synchronize()
    return 1e3 * (time.perf_counter() - start) / steps, 1e3 * (queued - start) / steps
