"""Time a whole training step (forward, mean cross-entropy, backward, Adam) beside PyTorch's."""

from __future__ import annotations

import argparse
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import report
from benchmarks.comparison import Comparison, compare, prepare
from benchmarks.forms import COLUMNS, CPU_FORMS, gpu_forms
from benchmarks.ours import PRECISIONS
from benchmarks.timing import Measurement, Outcome
from benchmarks.workloads import RECURRENT, WORKLOADS, workload_name

_DEFAULT_WORKLOADS = {"gpu": list(WORKLOADS), "cpu": ["char-small", "word-medium"]}
_DEFAULT_PRECISIONS = {"gpu": ["fp32", "mixed"], "cpu": ["fp32"]}

# The columns of PyTorch that each of our precisions is held against. None is its fastest form of all.
# "fp32 vs eager tf32" is default against default, and "fp32 vs graph fp32" is at equal accuracy.
_RIVALS: dict[str, list[str | None]] = {
    "fp32": ["eager tf32", "eager fp32", "graph fp32"],
    "tf32": ["eager tf32", "graph tf32"],
    "mixed": [None],
}

_Results = dict[str, Comparison]


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if args.recurrent and args.workloads:
        parser.error("give either --recurrent or the names of workloads")
    device, facts = prepare(args.device, with_peer=not args.no_peer)
    precisions = args.precisions or _DEFAULT_PRECISIONS[device]
    results: _Results = {}
    for name in args.workloads or (RECURRENT if args.recurrent else _DEFAULT_WORKLOADS[device]):
        workload = WORKLOADS[name]
        forms = gpu_forms(workload, all_forms=args.all_forms or bool(args.columns), compiled=args.compile)
        forms = [] if args.no_peer else CPU_FORMS if device == "cpu" else forms
        forms = [form for form in forms if form.column in (args.columns or COLUMNS)]
        print(f"Timing {name}", file=sys.stderr, flush=True)
        results[name] = compare(workload, device, precisions, forms)
        report.save(args.json, facts, results)  # As it goes, in case the process dies.

    columns = list(dict.fromkeys(form.column for each in results.values() for form in each.peer))
    report.print_facts(facts)
    _print_times(results, precisions, columns)
    _print_speed_ups(results, precisions, columns)
    if device == "gpu":
        _print_memory(results, precisions, columns)
    report.print_failures(results)
    return report.exit_status(results)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.step", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", type=workload_name, metavar="WORKLOAD", help=", ".join(WORKLOADS))
    add("--recurrent", action="store_true", help=f"time the {len(RECURRENT)} LSTM and GRU workloads")
    add("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    add(
        "--precisions",
        nargs="+",
        choices=PRECISIONS,
        help="ours; default: fp32 and mixed, or fp32 on the CPU",
    )
    add("--no-peer", action="store_true", help="leave PyTorch out")
    add("--all-forms", action="store_true", help="also time PyTorch in eager fp32 and eager 16-bit")
    add("--columns", nargs="+", choices=COLUMNS, metavar="NAME", help="time PyTorch only as: %(choices)s")
    add("--compile", action="store_true", help="also try torch.compile, on the models that it can enter")
    add("--json", type=Path, metavar="FILE", help="write every run of every form here")
    return parser


def _print_times(results: _Results, precisions: list[str], columns: list[str]) -> None:
    rows = [["", *columns, *(f"ours {precision}" for precision in precisions)]]
    for name, each in results.items():
        cells = _cells(each, precisions, columns)
        rows.append(
            [name, *(f"{cell.ms:.3f}" if isinstance(cell, Measurement) else "failed" for cell in cells)]
        )
    report.print_table("Milliseconds a step", rows)


def _print_speed_ups(results: _Results, precisions: list[str], columns: list[str]) -> None:
    pairs = [(p, rival) for p in precisions for rival in _RIVALS[p] if rival is None or rival in columns]
    if not columns or not pairs:
        return
    rows = [["", *(f"{p} vs {rival or 'fastest'}" for p, rival in pairs), "PyTorch's fastest"]]
    for name, each in results.items():
        fastest = each.fastest_peer()
        ratios = [report.ratio(each.speed_up(*pair)) for pair in pairs]
        # A failed form might have been the fastest, which would flatter us.
        doubt = "" if all(isinstance(o, Measurement) for o in each.peer.values()) else " (some failed)"
        rows.append([name, *ratios, f"{fastest[0]}{doubt}" if fastest else "-"])
    report.print_table("Speed-up: PyTorch's time over ours", rows)
    print()
    for precision, rival in pairs:
        print(f"{precision} vs {rival or 'fastest'}: {_summary(results, precision, rival)}")


def _summary(results: _Results, precision: str, rival: str | None) -> str:
    """The geometric mean and the lowest of the speed-ups on the recurrent workloads."""
    speed_ups = {name: results[name].speed_up(precision, rival) for name in RECURRENT if name in results}
    known = {name: speed_up for name, speed_up in speed_ups.items() if speed_up is not None}
    if not known:
        return "no figures"
    lowest = min(known, key=known.__getitem__)
    return (
        f"geometric mean {statistics.geometric_mean(known.values()):.2f} "
        f"over {len(known)} of {len(RECURRENT)} recurrent workloads; lowest {known[lowest]:.2f}, {lowest}"
    )


def _print_memory(results: _Results, precisions: list[str], columns: list[str]) -> None:
    def mebibytes(cell: Outcome | None) -> str:
        return f"{cell.peak_bytes / 2**20:.0f}" if isinstance(cell, Measurement) and cell.peak_bytes else "-"

    rows = [["", *columns, *(f"ours {precision}" for precision in precisions)]]
    rows += [[name, *map(mebibytes, _cells(each, precisions, columns))] for name, each in results.items()]
    report.print_table("Peak device memory of the same forms, MiB", rows)


def _cells(comparison: Comparison, precisions: list[str], columns: list[str]) -> list[Outcome | None]:
    winners = map(comparison.fastest_peer, columns)
    return [*(winner[1] if winner else None for winner in winners), *map(comparison.ours.get, precisions)]


if __name__ == "__main__":
    sys.exit(main())
