"""Both passes of pyquagga.torch.LSTM beside nn.LSTM, in an eager PyTorch program and in CUDA graphs."""

from __future__ import annotations

import argparse
import itertools
import math
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pack_padded_sequence

from benchmarks import report, timing
from benchmarks.comparison import prepare
from benchmarks.workloads import WORKLOADS, Recurrent
from pyquagga.torch import LSTM

LAYERS = ["char-medium", "year", "bi-tagger", "speech"]
_SHARE_OF_RESETS = 0.03
_SECONDS_A_RUN = 0.1  # A training loop does not wait for the GPU after every step.


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.modules", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "gpu"), default="gpu")
    device, facts = prepare(parser.parse_args(argv).device, with_peer=True)
    report.print_facts(facts)
    for graphed in (False, True)[: 1 + (device == "gpu")]:
        rows = [["autocast", "packed", *LAYERS, "geometric mean"]]
        for autocast, packed in itertools.product((False, True)[: 1 + (device == "gpu")], (False, True)):
            pairs = [
                [_ms(kind, name, device, graphed, autocast, packed) for kind in (torch.nn.LSTM, LSTM)]
                for name in LAYERS
            ]
            cells = [f"{theirs:.2f} / {ours:.2f} = {theirs / ours:.2f}" for theirs, ours in pairs]
            mean = statistics.geometric_mean(theirs / ours for theirs, ours in pairs)
            rows.append([str(autocast), str(packed), *cells, f"{mean:.2f}"])
        report.print_table(f"{'In a CUDA graph' if graphed else 'Eager'}, ms: nn.LSTM / ours", rows)
    if device == "gpu":
        rows = [["graphed", *LAYERS]]
        for graphed in (False, True):
            pairs = [
                [_ms(LSTM, name, device, graphed, True, False, resets) for resets in (True, False)]
                for name in LAYERS
            ]
            rows.append([str(graphed), *(f"{a:.2f} / {b:.2f} = {a / b:.2f}" for a, b in pairs)])
        report.print_table(f"Under autocast, ms: with {_SHARE_OF_RESETS:.0%} of steps reset / without", rows)
    return 0


def _ms(
    kind: Any, name: str, device: str, graphed: bool, autocast: bool, packed: bool, resets: bool = False
) -> float:
    spec, (place, wait) = WORKLOADS[name], timing.in_pytorch(device)
    assert isinstance(spec, Recurrent)
    torch.manual_seed(0)
    module = kind(spec.embedding, spec.hidden, spec.layers, bidirectional=spec.bidirectional).to(place)
    x = torch.randn(spec.steps, spec.batch, spec.embedding, device=place)
    lengths = torch.linspace(spec.steps, spec.steps / 2, spec.batch).long()
    given = pack_padded_sequence(x, lengths) if packed else x
    variables = [(given.data if packed else given).requires_grad_(), *module.parameters()]
    options = {"reset": torch.rand(x.shape[:2], device=place) < _SHARE_OF_RESETS} if resets else {}

    def step() -> None:
        with torch.autocast(place, enabled=autocast, cache_enabled=False):
            output = module(given, **options)[0]
        values = output.data if packed else output
        torch.autograd.grad(values, variables, values.detach())

    work = _captured(step) if graphed else step
    calls = math.ceil(1e3 * _SECONDS_A_RUN / timing.clock(work, wait))
    return timing.clock_once(work, wait, calls)


def _captured(step: Callable[[], None]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        step()
    replay: Callable[[], None] = graph.replay
    return replay


if __name__ == "__main__":
    sys.exit(main())
