"""Plain-text tables, and the JSON file behind them."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.comparison import Comparison


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    """The first column is set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{title}")
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def print_facts(facts: Mapping[str, str]) -> None:
    print("\n" + "; ".join(f"{name} {fact}" for name, fact in facts.items()))


def print_failures(results: Mapping[str, Comparison]) -> None:
    # By error, since a fault on the device fails every later form in the same words.
    victims = defaultdict(list)
    for name, comparison in results.items():
        for form, error in comparison.failures().items():
            victims[error].append(f"{name}, {form}")
    for error, (first, *others) in victims.items():
        print(f"\nFailed: {first}{f' and {len(others)} more' if others else ''}\n  {error}")


def ratio(speed_up: float | None) -> str:
    return "-" if speed_up is None else f"{speed_up:.2f}"


def save(path: Path | None, facts: Mapping[str, str], results: Mapping[str, Comparison]) -> None:
    if path is not None:
        document = {"facts": facts, "results": {name: each.as_json() for name, each in results.items()}}
        path.write_text(json.dumps(document, indent=1) + "\n")


def exit_status(results: Mapping[str, Comparison]) -> int:
    return int(any(comparison.failures() for comparison in results.values()))
