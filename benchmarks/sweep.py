"""Time one LSTM layer in 'mixed' over a grid of sizes, against PyTorch's fastest graphed 16-bit form."""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import report
from benchmarks.comparison import Comparison, compare, prepare
from benchmarks.forms import CPU_FORMS, Form
from benchmarks.timing import Measurement
from benchmarks.workloads import Recurrent

_HIDDEN = [16, 96, 200, 333, 512, 650, 1024, 1500, 2048]
_BATCHES = [1, 7, 32, 64, 256, 2048]
_STEPS = 100
_VOCABULARY = 64
_EMBEDDING = 128  # PyTorch picks cuDNN's persistent kernels only if this is a multiple of 128.
_FORMS = {"gpu": [Form("fp16", graphed=True), Form("bf16", graphed=True)], "cpu": CPU_FORMS}
_PRECISION = {"gpu": "mixed", "cpu": "fp32"}
_BUDGET = 0.024  # Seconds. Graphs repeat their times closely, and the grid is large.


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    device, facts = prepare(args.device, with_peer=True)
    precision = _PRECISION[device]
    results: dict[str, Comparison] = {}
    for hidden, batch in itertools.product(args.hidden, args.batches):
        workload = Recurrent(_VOCABULARY, _EMBEDDING, layers=1, hidden=hidden, batch=batch, steps=_STEPS)
        results[_name(hidden, batch)] = compare(workload, device, [precision], _FORMS[device], _BUDGET)
        report.save(args.json, facts, results)

    def print_grid(title: str, cell: Callable[[Comparison], str]) -> None:
        rows = [[str(h), *(cell(results[_name(h, b)]) for b in args.batches)] for h in args.hidden]
        report.print_table(title, [["hidden \\ batch", *map(str, args.batches)], *rows])

    report.print_facts(facts)
    print_grid(f"Milliseconds a step: PyTorch / ours in {precision}", _times)
    print_grid("Speed-up: PyTorch's time over ours", lambda each: report.ratio(each.speed_up(precision)))
    report.print_failures(results)
    return report.exit_status(results)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("--hidden", nargs="+", type=int, default=_HIDDEN, metavar="N", help="default: %(default)s")
    add("--batches", nargs="+", type=int, default=_BATCHES, metavar="N", help="default: %(default)s")
    add("--device", choices=("cpu", "gpu"), default="gpu", help="on the CPU, both sides run in fp32")
    add("--json", type=Path, metavar="FILE", help="write every run of every form here")
    return parser


def _name(hidden: int, batch: int) -> str:
    return f"hidden {hidden}, batch {batch}"


def _times(comparison: Comparison) -> str:
    fastest = comparison.fastest_peer()
    sides = [fastest[1] if fastest else None, *comparison.ours.values()]
    return "/".join(f"{side.ms:.2f}" if isinstance(side, Measurement) else "failed" for side in sides)


if __name__ == "__main__":
    sys.exit(main())
