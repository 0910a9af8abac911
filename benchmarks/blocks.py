"""Time each block's forward and backward pass on the GPU, beside the CPU backend's and PyTorch's."""

from __future__ import annotations

import argparse
import gc
import importlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import pyquagga
from benchmarks import report, timing
from benchmarks.comparison import prepare
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.cuda._memory import release_idle_memory
from pyquagga.matrix import Matrix

if TYPE_CHECKING:
    from benchmarks.block_cases import Case

_COLUMNS = (
    "forward",
    "both",
    "PyTorch forward",
    "PyTorch both",
    "CPU both",
    "speed-up",
    "of copy",
    "backward",
)

_Arrays = list[NDArray[Any]]


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    device, facts = prepare(args.device, with_peer=True)
    cases: dict[str, Case] = importlib.import_module("benchmarks.block_cases").CASES
    for name in set(args.blocks) - cases.keys():
        raise SystemExit(f"{name!r} is not one of {', '.join(cases)}")
    pyquagga.precision = "tf32"
    # Positive, so that roots and logarithms are defined.
    numbers = np.random.default_rng(0).random(int(args.megabytes * 1e6 / 4), np.float32) + 0.01
    copying = timing.copy_rate(device, numbers.nbytes)
    report.print_facts(facts)
    print(
        f"\nMilliseconds for {args.megabytes:g} MB of input in 'tf32'. "
        f"A copy moves {copying / 1e6:,.0f} GB/s."
    )
    print("The speed-up is of both passes, and the shares of the copy's rate are of each.\n")
    _print_row("", _COLUMNS)
    failures = 0
    for name in args.blocks or cases:
        try:
            _print_row(name, _measure(cases[name], device, numbers, copying, args.cpu))
        except Exception as error:  # The other blocks may still be timed.
            print(f"{name}: {timing.describe(error).error}", flush=True)
            failures += 1
    return int(failures > 0)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.blocks", description=__doc__)
    add = parser.add_argument
    add("blocks", nargs="*", metavar="BLOCK", help="default: all")
    add("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    add("--megabytes", type=float, default=256, help="of each block's x; default: %(default)s")
    add("--no-cpu", dest="cpu", action="store_false", help="leave out the CPU backend's one slow pass")
    return parser


def _print_row(name: str, cells: Sequence[str]) -> None:
    print(
        f"{name:16}",
        *(cell.rjust(len(title) + 2) for cell, title in zip(cells, _COLUMNS, strict=True)),
        flush=True,
    )


def _measure(case: Case, device: str, numbers: NDArray[Any], copying: float, with_cpu: bool) -> list[str]:
    variables, targets = _operands(case, numbers)
    forward, both = _ours(case, device, variables, targets)
    theirs = _theirs(case, device, variables, targets)
    on_cpu = "-"
    if with_cpu and device == "gpu":
        on_cpu = f"{_ours(case, 'cpu', variables, targets, timing.clock_once)[1]:.0f}"
    shares = ["-", "-"]
    if case.passes:
        ideal = variables[-1].nbytes / copying
        shares = [
            f"{n * ideal / ms:.0%}" for n, ms in zip(case.passes, (forward, both - forward), strict=True)
        ]
    return [*(f"{ms:.3f}" for ms in (forward, both, *theirs)), on_cpu, f"{theirs[1] / both:.2f}", *shares]


def _operands(case: Case, numbers: NDArray[Any]) -> tuple[_Arrays, _Arrays]:
    """Those that have gradients, and any target."""
    shape = (max(numbers.size // math.prod(case.sample), 2), *case.sample)
    *weights, x = (
        numbers[: math.prod(each)].reshape(each)
        if math.prod(each) <= numbers.size
        else np.resize(numbers, each)
        for each in (*case.weights, shape)
    )
    return [*weights, x], [] if case.target is None else [_target(case.target, x)]


def _target(kind: str, x: NDArray[Any]) -> NDArray[Any]:
    if kind == "real":
        return x[::-1].copy()
    ids = np.random.default_rng(0).integers(
        x.shape[0 if kind == "rows" else 1], size=(len(x), 2), dtype=np.int32
    )
    if kind == "labels":
        return np.pad(ids, [(0, 0), (0, x.shape[1] - 2)], constant_values=-1)
    return ids[:, :1] if kind == "class" else ids


def _ours(
    case: Case, device: str, variables: _Arrays, targets: _Arrays, clock: Callable[..., float] = timing.clock
) -> tuple[float, float]:
    pyquagga.processor_type = device
    gc.collect()
    release_idle_memory()
    context, inputs = Context.default(), [Connector(Matrix.from_npa(each), 0) for each in variables]
    block = case.ours(*inputs, *map(Matrix.from_npa, targets))
    output = getattr(block, "output", None)
    model, slope = pyquagga.Model([block]), output and output.register_usage(0, 0)[1]

    def backward() -> None:
        for each in inputs:
            each.fprop()
        model.bprop()

    forward = clock(model.fprop, context.synchronize)
    if slope is not None:
        slope.fill(context, 1.0)
    return forward, forward + clock(backward, context.synchronize)


def _theirs(case: Case, device: str, variables: _Arrays, targets: _Arrays) -> tuple[float, float]:
    import torch

    place, wait = timing.in_pytorch(device)
    if device == "gpu":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
        torch.backends.cudnn.benchmark = True
    inputs = [torch.from_numpy(each).to(place).requires_grad_() for each in variables]
    given = [torch.from_numpy(each).to(place) for each in targets]
    given = [each if each.is_floating_point() else each.long().squeeze(1) for each in given]
    forward = timing.clock(lambda: case.theirs(*inputs, *given), wait)
    output = case.theirs(*inputs, *given)
    slope = torch.ones_like(output)
    return forward, forward + timing.clock(
        lambda: torch.autograd.grad(output, inputs, slope, retain_graph=True), wait
    )


if __name__ == "__main__":
    sys.exit(main())
