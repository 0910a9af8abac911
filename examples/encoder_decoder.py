"""An encoder and a decoder with attention, which learn to rewrite dates: "7 March 1985" as "1985-03-07".

Run ``python examples/encoder_decoder.py``. For pairs in a file, `pyquagga train seq2seq` needs no code.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterable

import numpy as np

import pyquagga as pq

FORMS = ("{0.day} {0:%B %Y}", "{0:%b} {0.day}, {0:%Y}", "{0:%d.%m.%Y}", "{0:%A, %B} {0.day} {0:%Y}")
ASCII = 128


class Rewriter(pq.Network):
    source, target = pq.Tokens(ASCII), pq.Tokens(ASCII)
    encoded = pq.Lstm(pq.Embedding(source, 32), 32, bidirectional=True)
    previous = pq.TeacherForcing(target)
    decoded = pq.Lstm(pq.Embedding(previous, 32), 64, initial=encoded.final)
    attended = pq.Attention(decoded, over=encoded, heads=2)
    scores = pq.Dense(pq.Concat(decoded, attended), ASCII + 1)
    loss = pq.SoftmaxCe(scores, previous.next)


def dates(count: int, seed: int) -> list[tuple[str, str]]:
    rng = np.random.default_rng(seed)
    days = (datetime.date(1950, 1, 1) + datetime.timedelta(int(n)) for n in rng.integers(36_500, size=count))
    return [(FORMS[rng.integers(len(FORMS))].format(day), day.isoformat()) for day in days]


def ids(texts: Iterable[str]) -> list[list[int]]:
    return [list(text.encode("ascii")) for text in texts]


def main(count: int = 20_000) -> float:
    """Returns the share of new dates that come out right."""
    sources, targets = zip(*dates(count, seed=0), strict=True)
    rewriter = Rewriter()
    rewriter.fit({"source": ids(sources), "target": ids(targets)}, lr=0.02, verbose=False)

    sources, targets = zip(*dates(200, seed=1), strict=True)
    results = rewriter.generate(source=ids(sources), beam=3)
    outputs = ["".join(map(chr, best.tokens)) for best, *_ in results]
    for source, output in zip(sources[:3], outputs, strict=False):
        print(f"{source:32}{output}")
    return float(np.mean(np.array(outputs) == targets))


if __name__ == "__main__":
    print(f"accuracy {main():.3f}")
