"""Show where pyquagga's step spends its time on the GPU, by kernel."""

from __future__ import annotations

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence

from benchmarks import ours, report, timing
from benchmarks.comparison import compare, prepare
from benchmarks.workloads import WORKLOADS, Problem, workload_name

_STEPS = 3
_NAME_WIDTH = 64


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    device, facts = prepare("gpu", with_peer=True)
    report.print_facts(facts)
    # All clock times come first: once the profiler has attached, launches stay slower.
    results = {name: compare(WORKLOADS[name], device, [args.precision], []) for name in args.workloads}
    for name, comparison in results.items():
        clock = comparison.ours[args.precision]
        if not isinstance(clock, timing.Measurement):
            continue
        title = (
            f"{name}, {args.precision}: {1e3 * clock.ms:.0f} µs a step, {1e3 * clock.host_ms:.0f} µs to queue"
        )
        try:
            launches = _profile(ours.Trainer(Problem.draw(comparison.workload), device, args.precision))
            report.print_table(title, summarize(launches, _STEPS, args.rows))
        except Exception as error:  # The other workloads may still be profiled.
            print(f"\n{title}")
            comparison.ours[args.precision] = timing.describe(error)
    report.print_failures(results)
    return report.exit_status(results)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="+", type=workload_name, metavar="WORKLOAD", help=", ".join(WORKLOADS))
    add("--precision", choices=ours.PRECISIONS, default="mixed", help="default: %(default)s")
    add("--rows", type=int, default=15, metavar="N", help="kernels to list; default: %(default)s")
    return parser


def _profile(trainer: timing.Trainer) -> list[tuple[str, float]]:
    """The name and microseconds of each launch. CUPTI sees those of any library, inside graphs too."""
    import torch

    torch.cuda.synchronize()  # Starts PyTorch's side of CUDA.
    timing.warm_up(trainer)
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        for _ in range(_STEPS):
            trainer.step()
        trainer.synchronize()
    on_device = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    if not on_device:
        raise RuntimeError("the profiler saw no kernels; CUPTI may be missing or not permitted here")
    return [(event.name, event.time_range.elapsed_us()) for event in on_device]


def summarize(launches: Iterable[tuple[str, float]], steps: int, max_rows: int) -> list[list[str]]:
    """A table of the costliest kernels, then the rest together, then the total."""
    by_name = defaultdict(list)
    for name, microseconds in launches:
        by_name[name].append(microseconds)
    ranked = sorted(by_name.items(), key=lambda item: -sum(item[1]))
    groups = [(shorten(name), times) for name, times in ranked[:max_rows]]
    if rest := ranked[max_rows:]:
        groups.append((f"{len(rest)} others", [time for _, times in rest for time in times]))
    everything = [time for times in by_name.values() for time in times]
    rows = [["kernel", "count", "µs a step", "µs each", "share"]]
    for name, times in [*groups, ("total", everything)]:
        count, total = len(times), sum(times)
        share = total / sum(everything)
        rows.append(
            [name, f"{count / steps:g}", f"{total / steps:.1f}", f"{total / count:.1f}", f"{share:.0%}"]
        )
    return rows


def shorten(name: str) -> str:
    """Drop the return type, namespaces and parameters. Template arguments tell variants apart, and stay."""
    name = re.sub(r"^void |\(anonymous namespace\)::|\w+::|__nv_", "", name)
    name = re.sub(r"(?<=[\w>])\((?:[^()]|\([^()]*\))*\)$", "", name).replace(", ", ",")
    return name if len(name) <= _NAME_WIDTH else name[: _NAME_WIDTH - 1] + "…"


if __name__ == "__main__":
    sys.exit(main())
