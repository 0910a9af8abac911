"""Both passes of CTC, attention and convolution along time, beside eager PyTorch in each precision."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import pyquagga
from benchmarks import report, timing
from benchmarks.comparison import prepare
from pyquagga import blocks
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix

HEADS, KERNEL, FRAMES_A_LABEL = 8, 5, 5


class Case(NamedTuple):
    """Both functions take the arrays that have gradients. PyTorch gets each in the layout that it prefers."""

    arrays: list[Any]
    ours: Callable[..., Any]
    their_arrays: list[Any]
    theirs: Callable[..., Any]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sequences", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    parser.add_argument("--sizes", nargs=3, type=int, default=[32, 400, 512], metavar=("B", "T", "WIDTH"))
    args = parser.parse_args(argv)
    device, facts = prepare(args.device, with_peer=True)
    pyquagga.processor_type = device
    rows = [["", "precision", "ms", "PyTorch, ms", "speed-up"]]
    for name, case in cases(device, *args.sizes).items():
        for precision in ("fp32", "tf32", "mixed") if device == "gpu" else ("fp32",):
            ours, theirs = _ours(case, precision), _theirs(case, device, precision)
            rows.append([name, precision, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.2f}"])
    report.print_facts(facts)
    report.print_table("B {}, T {} and a width of {}".format(*args.sizes), rows)
    return 0


def cases(device: str, B: int, T: int, width: int) -> dict[str, Case]:
    import torch

    F, rng, place = torch.nn.functional, np.random.default_rng(0), timing.in_pytorch(device)[0]
    x, keys, values = rng.standard_normal((3, T, B, width), np.float32)
    W, b = rng.standard_normal((KERNEL, width, width), np.float32) / width, np.zeros((1, width), np.float32)
    labels = rng.integers(width - 1, size=(T // FRAMES_A_LABEL, B, 1), dtype=np.int32)
    their_labels = torch.tensor(labels[..., 0].T.copy(), device=place).long()
    lengths = [T] * B, [len(labels)] * B
    return {
        "CTC": Case(
            [x],
            lambda x: blocks.CtcBlock(x, Matrix.from_npa(labels)),
            [x],
            lambda x: F.ctc_loss(x.log_softmax(-1), their_labels, *lengths, width - 1, "sum") / B,
        ),
        f"attention, {HEADS} heads": Case(
            [x, keys, values],
            lambda *given: blocks.DotProductAttentionBlock(*given, heads=HEADS),
            [each.reshape(T, B, HEADS, -1).transpose(1, 2, 0, 3) for each in (x, keys, values)],
            F.scaled_dot_product_attention,
        ),
        f"convolution, {KERNEL} taps": Case(
            [W, b, x],
            blocks.SequentialConvolutionBlock,
            [W.T, b[0], x.transpose(1, 2, 0)],
            lambda W, b, x: F.conv1d(x, W, b, padding=KERNEL // 2),
        ),
    }


def _ours(case: Case, precision: str) -> float:
    pyquagga.precision = precision
    context, inputs = Context.default(), [Connector(Matrix.from_npa(each), 0) for each in case.arrays]
    block = case.ours(*inputs)
    model = pyquagga.Model([block])
    slope = block.output.register_usage(0, 0)[1] if hasattr(block, "output") else None

    def both() -> None:
        for each in inputs:
            each._matrix._modify(context)  # As in training, no copy that the last pass made will do.
            each.fprop()
        model.fprop()
        if slope is not None:
            slope.fill(context, 1.0)
        model.bprop()

    return timing.clock(both, context.synchronize)


def _theirs(case: Case, device: str, precision: str) -> float:
    import torch

    place, wait = timing.in_pytorch(device)
    inputs = [torch.tensor(each.copy(), device=place, requires_grad=True) for each in case.their_arrays]

    def both() -> None:
        with torch.autocast(place, torch.bfloat16, enabled=precision == "mixed"):
            output = case.theirs(*inputs)
        torch.autograd.grad(output, inputs, torch.ones_like(output))

    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    before, cuda.matmul.allow_tf32 = cuda.matmul.allow_tf32, precision != "fp32"
    try:
        with cudnn.flags(enabled=True, benchmark=True, allow_tf32=precision != "fp32"):
            return timing.clock(both, wait)
    finally:
        cuda.matmul.allow_tf32 = before


if __name__ == "__main__":
    sys.exit(main())
