"""Time `Network.fit` of bi-tagger on sentences of 5 to 59 words, beside its bare step at their mean length.

The time of `fit` includes checking the data, building the blocks, and recording graphs for each length.
"""

from __future__ import annotations

import argparse
import gc
import math
import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import pyquagga as pq
from benchmarks import ours, report, timing
from benchmarks.comparison import prepare
from benchmarks.workloads import WORKLOADS, Problem, Recurrent

_SHORTEST, _LONGEST = 5, 59
_DEFAULT_SENTENCES = {"gpu": 20_000, "cpu": 64}
_RUNS = 3


def _tagger(spec: Recurrent, device: str, precision: str) -> pq.Network:
    class Tagger(pq.Network):
        words, tags = pq.Tokens(spec.vocabulary), pq.Tokens(spec.classes)
        hidden = pq.Lstm(pq.Embedding(words, spec.embedding), spec.hidden, bidirectional=True)
        loss = pq.SoftmaxCe(pq.Dense(hidden, spec.classes), tags)

    return Tagger(device=device, precision=precision)


def _sentences(spec: Recurrent, count: int) -> dict[str, list[Any]]:
    rng = np.random.default_rng(0)
    words = [rng.integers(spec.vocabulary, size=n) for n in rng.integers(_SHORTEST, _LONGEST + 1, count)]
    return {"words": words, "tags": [each % spec.classes for each in words]}


def _milliseconds(network: pq.Network, data: dict[str, list[Any]], epochs: int, batch: int) -> float:
    gc.collect()  # the network of the run before
    start = time.perf_counter()
    network.fit(data, epochs=epochs, batch=batch, verbose=False)
    return 1e3 * (time.perf_counter() - start) / (epochs * math.ceil(len(data["words"]) / batch))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fitting", description=__doc__)
    add = parser.add_argument
    add("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    add("--precision", choices=ours.PRECISIONS, default="mixed")
    add("--sentences", type=int, help="default: 20,000 on a GPU")
    add("--epochs", type=int, nargs="+", default=[4, 16], help="a row for each")
    args = parser.parse_args(argv)
    device, facts = prepare(args.device, with_peer=False)
    spec = WORKLOADS["bi-tagger"]
    assert isinstance(spec, Recurrent)

    bare = ours.measure(
        Problem.draw(replace(spec, steps=(_SHORTEST + _LONGEST) // 2)), device, args.precision
    )
    if isinstance(bare, timing.Failure):
        raise SystemExit(bare.error)
    data = _sentences(spec, args.sentences or _DEFAULT_SENTENCES[device])
    rows = [["epochs", "fit", "bare step", "share"]]
    for epochs in args.epochs:
        fit = statistics.median(
            _milliseconds(_tagger(spec, device, args.precision), data, epochs, spec.batch)
            for _ in range(_RUNS)
        )
        rows.append([str(epochs), f"{fit:.3f}", f"{bare.ms:.3f}", f"{bare.ms / fit:.0%}"])
    report.print_facts(facts)
    report.print_table(
        f"Milliseconds a step, in the median of {_RUNS} runs, and the share of the bare rate", rows
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
