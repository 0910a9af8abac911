"""The time of one frame in a stream, beside PyTorch's nn.LSTM, for an LSTM of 40 → 128 with a dense layer."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pyquagga as pq
from benchmarks import report, timing
from benchmarks.comparison import prepare

INPUTS, HIDDEN, OUTPUTS = 40, 128, 12


class Frames(pq.Network):
    x = pq.Vectors(INPUTS)
    scores = pq.Dense(pq.Lstm(x, HIDDEN), OUTPUTS)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streams", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 1024], metavar="N")
    args = parser.parse_args(argv)
    device, facts = prepare(args.device, with_peer=True)
    pq.processor_type = device
    rows = [["rows", "µs a step", "frames a second", "PyTorch, µs", "its nn.LSTM alone"]]
    for batch in args.batches:
        frames = np.random.default_rng(0).standard_normal((batch, INPUTS), np.float32)
        steps = _ours(frames), *_peers(frames, device)
        ours, *theirs = (1e3 * timing.clock(step, timing.in_pytorch(device)[1]) for step in steps)
        rows.append(
            [f"{batch:,}", f"{ours:.0f}", f"{1e6 * batch / ours:,.0f}", *(f"{each:.0f}" for each in theirs)]
        )
    report.print_facts(facts)
    report.print_table("From a frame on the host to its result on the host", rows)
    return 0


def _ours(frames: Any) -> Callable[[], Any]:
    stream = Frames().stream(len(frames))
    return lambda: stream.step(x=frames)


def _peers(frames: Any, device: str) -> list[Callable[[], Any]]:
    import torch

    place, _ = timing.in_pytorch(device)
    lstm, dense = torch.nn.LSTM(INPUTS, HIDDEN).to(place), torch.nn.Linear(HIDDEN, OUTPUTS).to(place)
    state, on_device = None, torch.from_numpy(frames)[None].to(place)

    def layer(x: Any = on_device) -> Any:
        nonlocal state
        with torch.inference_mode():
            h, state = lstm(x, state)
        return h

    def step() -> Any:
        with torch.inference_mode():
            return dense(layer(torch.from_numpy(frames)[None].to(place))[0]).cpu().numpy()

    return [step, layer]


if __name__ == "__main__":
    sys.exit(main())
