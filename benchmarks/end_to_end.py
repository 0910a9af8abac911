"""Time `pyquagga train lm` from the start of its process, beside the bare step of the same model."""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import pyquagga
from benchmarks import timing
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.network._core.graph import Graph
from pyquagga.text._lm.batches import TrainingBatches
from pyquagga.text._lm.network import NextToken

_RECIPE = {"hidden": 512, "layers": 2, "embed": 128, "batch": 64, "length": 128, "dropout": 0.4, "lr": 3e-3}


class _BareStep:
    """The command's model with its dropout, carried state and clipping, on one batch that stays put."""

    def __init__(self, vocabulary: int) -> None:
        pyquagga.precision = "mixed"
        sizes: dict[str, Any] = {name: _RECIPE[name] for name in ("embed", "hidden", "layers", "dropout")}
        network, rows, length = (
            NextToken(types=vocabulary, **sizes),
            int(_RECIPE["batch"]),
            int(_RECIPE["length"]),
        )
        self._graph = Graph(
            network._state, [(network.loss, "")], rows, length, training=True, stream=True, masked=False
        )
        ids = np.random.default_rng(0).integers(vocabulary, size=rows * length)
        self._graph.feed(TrainingBatches(ids, rows, length)[0])
        learning_rate = FixedValuePolicy(_RECIPE["lr"])
        self._adam = AdamStep(network.parameters, learning_rate, epsilon_inside_root=False, clip_norm=5)

    def step(self) -> None:
        self._graph.model.fprop()
        self._graph.model.bprop()
        self._adam.notify()

    def synchronize(self) -> None:
        self._graph.context.synchronize()

    def loss(self) -> float:
        block = self._graph.results[0].output
        block.calculate_loss(self._graph.context)
        self.synchronize()
        return float(block.loss)

    def peak_bytes(self) -> None:
        return None


def _train(text: Path, steps: int) -> tuple[float, float, float]:
    """The process's seconds, the tokens a second of its whole loop, and its held-out loss."""
    flags = [word for name, value in _RECIPE.items() for word in (f"--{name}", str(value))]
    with tempfile.TemporaryDirectory() as folder:
        command = ["train", "lm", str(text), "--out", f"{folder}/model", "--steps", str(steps), *flags]
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "pyquagga", *command], capture_output=True, text=True, check=False
        )
        seconds = time.perf_counter() - start
    found = re.search(
        r"([\d,]+) tokens/s overall\), with a valid loss of ([\d.]+)", done.stdout + done.stderr
    )
    if found is None:
        raise SystemExit(done.stderr)
    return seconds, float(found[1].replace(",", "")), float(found[2])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.end_to_end", description=__doc__)
    parser.add_argument("text", type=Path, help="such as Tiny Shakespeare")
    parser.add_argument("--steps", type=int, nargs="+", default=[2500, 10_000], help="a run for each")
    args = parser.parse_args(argv)
    runs = {steps: _train(args.text, steps) for steps in args.steps}
    vocabulary = len(set(args.text.read_text(encoding="utf-8")))
    bare = timing.measure(lambda: _BareStep(vocabulary), lambda: None, budget=1.0)
    if isinstance(bare, timing.Failure):
        raise SystemExit(bare.error)
    bare_rate = 1e3 * _RECIPE["batch"] * _RECIPE["length"] / bare.ms
    print(f"bare step: {bare.ms:.3f} ms, {bare_rate:,.0f} tokens/s")
    for steps, (seconds, rate, loss) in runs.items():
        share = rate / bare_rate
        print(f"{steps:,} steps: {seconds:.1f} s in all, {rate:,.0f} tokens/s ({share:.0%}), {loss} nats")


if __name__ == "__main__":
    main()
