"""Time array expressions as shares of a plain copy's bandwidth, beside PyTorch's."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyquagga
from benchmarks import report, timing
from benchmarks.comparison import prepare
from pyquagga.context import Context


class Case(NamedTuple):
    """Expressions of a library and two float32 matrices, x and y."""

    passes: float  # the bytes that must be read and written, in sizes of x
    ours: Callable[[Any, Any, Any], object]
    theirs: Callable[[Any, Any, Any], object] | None = None  # where PyTorch spells it otherwise


CASES = {
    "x.copy()": Case(2, lambda _, x, y: x.copy(), lambda _, x, y: x.clone()),
    "x * 2": Case(2, lambda _, x, y: x * 2),
    "x + y": Case(3, lambda _, x, y: x + y),
    "x / y": Case(3, lambda _, x, y: x / y),
    "x + row": Case(2, lambda _, x, y: x + y[:1]),
    "x < y": Case(2.25, lambda _, x, y: x < y),
    "exp(x)": Case(2, lambda lib, x, y: lib.exp(x)),
    "tanh(x)": Case(2, lambda lib, x, y: lib.tanh(x)),
    "x.sum()": Case(1, lambda _, x, y: x.sum()),
    "x.max()": Case(1, lambda _, x, y: x.max()),
    "x.sum(0)": Case(1, lambda _, x, y: x.sum(0)),
    "x.sum(1)": Case(1, lambda _, x, y: x.sum(1)),
    "x.T.copy()": Case(2, lambda _, x, y: x.T.copy(), lambda _, x, y: x.T.contiguous()),
    "channels last": Case(
        2,
        lambda _, x, y: x.reshape(-1, 64, x.shape[1]).transpose(0, 2, 1).copy(),
        lambda _, x, y: x.reshape(-1, 64, x.shape[1]).mT.contiguous(),
    ),
}


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    device, facts = prepare(args.device, with_peer=True)
    import torch

    pyquagga.processor_type = device
    side = 64 * max(round(math.sqrt(args.megabytes * 1e6 / 4) / 64), 1)
    rng = pyquagga.random.default_rng(0)
    ours = [rng.uniform(1, 2, (side, side)) for _ in "xy"]
    theirs = [torch.from_dlpack(each) for each in ours]  # Both libraries read the very same memory.
    our_wait, (_, their_wait) = Context.default().synchronize, timing.in_pytorch(device)
    megabytes = 4 * side**2 / 1e6
    copying = 1e6 * megabytes / timing.copy_rate(device, 4 * side**2)  # a pass

    report.print_facts(facts)
    print(f"\nx is {side:,}², or {megabytes:,.0f} MB. A copy moves {megabytes / copying:,.0f} GB/s.\n")
    print(f"{'':14}{'ms':>9}{'of copy':>9}{'PyTorch ms':>13}{'of copy':>9}")
    for name, case in CASES.items():
        ms = timing.clock(partial(case.ours, pyquagga, *ours), our_wait)
        peer_ms = timing.clock(partial(case.theirs or case.ours, torch, *theirs), their_wait)
        ideal = case.passes * copying
        print(f"{name:14}{ms:9.3f}{ideal / ms:9.0%}{peer_ms:13.3f}{ideal / peer_ms:9.0%}", flush=True)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arrays", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    parser.add_argument("--megabytes", type=float, default=1000, help="of x; default: %(default)s")
    return parser


if __name__ == "__main__":
    sys.exit(main())
