"""Time float32 matrix products beside PyTorch's true float32 ones, with the error of each against float64."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from functools import partial

import pyquagga
from benchmarks import report, timing
from benchmarks.comparison import prepare
from pyquagga.context import Context
from pyquagga.matrix import Matrix

# op(a) is (m, k) and op(b) is (k, n). The first three are a wide LSTM layer's x @ W and its two gradients.
PRODUCTS = [  # operations, m, n, k
    ("NN", 32_768, 4096, 1024),
    ("NT", 32_768, 1024, 4096),
    ("TN", 1024, 4096, 32_768),
    ("NN", 8192, 2048, 128),
    ("NN", 700, 10_000, 650),
    ("NN", 100, 8192, 2048),
    ("NT", 93_440, 32, 1024),
    ("TN", 128, 512, 100_000),
]


def main(argv: Sequence[str] | None = None) -> int:
    device, facts = prepare(_parser().parse_args(argv).device, with_peer=True)
    pyquagga.processor_type = device
    rows = [["", "ms", "TFLOP/s", "error", "PyTorch ms", "TFLOP/s", "error"]]
    for operations, m, n, k in PRODUCTS:
        row = [f"{operations} {m} × {n} × {k}"]
        for ms, error in _measure(device, operations, m, n, k):
            row += [f"{ms:.3f}", f"{2e-9 * m * n * k / ms:.0f}", f"{error:.1e}"]
        rows.append(row)
    report.print_facts(facts)
    report.print_table("Products of normal numbers; the error is ‖result - exact‖ / ‖exact‖", rows)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.products", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    return parser


def _measure(device: str, operations: str, m: int, n: int, k: int) -> list[tuple[float, float]]:
    """The milliseconds and the error of ours, and then of PyTorch's."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    rng, context = pyquagga.random.default_rng(0), Context.default()
    a = rng.normal(0, 1, (m, k) if operations[0] == "N" else (k, m))
    b = rng.normal(0, 1, (k, n) if operations[1] == "N" else (n, k))
    ours = Matrix.empty(m, n)
    our_ms = timing.clock(partial(ours.assign_dot, context, a, b, *operations), context.synchronize)

    left, right = (
        torch.from_dlpack(x) if operation == "N" else torch.from_dlpack(x).T
        for x, operation in zip((a, b), operations, strict=True)
    )
    theirs, exact = left @ right, left.double() @ right.double()
    their_ms = timing.clock(partial(torch.mm, left, right, out=theirs), timing.in_pytorch(device)[1])
    results = (our_ms, torch.from_dlpack(ours)), (their_ms, theirs)
    return [(ms, float((result - exact).norm() / exact.norm())) for ms, result in results]


if __name__ == "__main__":
    sys.exit(main())
