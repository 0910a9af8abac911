"""Time a new process up to the end of its import, and of its first LSTM training step, beside PyTorch's."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence

from benchmarks import report
from benchmarks.comparison import prepare

_PROGRAM = """
import time
import {library}
print(time.time())
from benchmarks import {module}
from benchmarks.forms import Form
from benchmarks.workloads import WORKLOADS, Problem
trainer = {module}.Trainer(Problem.draw(WORKLOADS["char-small"]), {device!r}, {form})
trainer.step()
trainer.synchronize()
print(time.time())
"""
_SIDES = {"pyquagga": ("ours", "'mixed'"), "torch": ("peer", "Form('tf32')")}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.start_up", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    parser.add_argument("--runs", type=int, default=3, help="to take the median of; default: %(default)s")
    args = parser.parse_args(argv)
    device, facts = prepare(args.device, with_peer=True)
    report.print_facts(facts)
    rows = [["", "import", "first step"]]
    for library, (module, form) in _SIDES.items():
        program = _PROGRAM.format(library=library, module=module, device=device, form=form)
        runs = [_moments(program) for _ in range(args.runs)]
        rows.append([library, *(f"{statistics.median(each):.2f}" for each in zip(*runs, strict=True))])
    report.print_table("Seconds from the start of the process", rows)


def _moments(program: str) -> list[float]:
    start = time.time()
    done = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, check=True)
    return [float(word) - start for word in done.stdout.split()]


if __name__ == "__main__":
    main()
