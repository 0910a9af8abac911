"""Running a sequence-to-sequence model over texts, and saying what it could not read or finish."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyquagga._readers.lines import Warn
from pyquagga._readers.pairs import Pair
from pyquagga.blocks._data.examples import Examples, SpanColumn
from pyquagga.network import Network
from pyquagga.text._seq2seq.dataset import SIDES, warn_of_unknown
from pyquagga.text._seq2seq.scores import Tally
from pyquagga.text._seq2seq.settings import Decoding
from pyquagga.text._seq2seq.vocabulary import Vocabularies

_PAIRS_AT_ONCE = 2048  # They are batched by length.
_SPARE_TOKENS = 50


class Output(NamedTuple):
    line: int
    source: str
    text: str
    log_probability: float | None  # None for a blank source

    @property
    def header(self) -> Sequence[str]:
        return "line", "source", "output", "log_probability"

    def as_text(self) -> str:
        return f"{self.text}\n"

    def as_json(self) -> dict[str, Any]:
        return dict(zip(self.header, self, strict=True))

    def as_rows(self) -> Sequence[Sequence[Any]]:
        return [self]


class Translation:
    """One pass over some texts. The network reads the first `length` tokens of each source."""

    def __init__(self, network: Network, vocabulary: Vocabularies, length: int, decoding: Decoding) -> None:
        self._network, self._vocabulary, self._length, self._decoding = network, vocabulary, length, decoding
        self._unknown: dict[str, Counter[str]] = {noun: Counter() for noun in SIDES}
        self._counts: Counter[str] = Counter()

    def outputs(self, pairs: Iterable[Pair]) -> Iterator[Output]:
        for group in _groups(pairs):
            yield from self._decode(group, self.sources([pair.source for pair in group]))

    def tally(self, pairs: Iterable[Pair], between: Callable[[], None] = lambda: None) -> Tally:
        tally = Tally(self._vocabulary.target)
        for group in _groups(pairs):
            between()
            sources, targets = self.sources([pair.source for pair in group]), [pair.target for pair in group]
            columns = {"source": sources, "target": self._encode("target", targets)}
            forced = self._network._inference.evaluate(Examples(columns, ()))
            tally.add([each.text for each in self._decode(group, sources)], targets, forced)
        return tally

    def sources(self, texts: Sequence[str]) -> SpanColumn:
        column = self._encode("source", texts)
        lengths = np.asarray(column.lengths)
        self._counts["cut"] += int((lengths > self._length).sum())
        column.lengths = np.minimum(lengths, self._length)
        return column

    def report(self, name: str, warn: Warn) -> None:
        for noun, side in zip(SIDES, (self._vocabulary.source, self._vocabulary.target), strict=True):
            warn_of_unknown(name, noun, side, self._unknown[noun], self._counts[noun], warn)
        if count := self._counts["cut"]:
            warn(f"{name}: {count:,} sources were cut to the {self._length:,} tokens that the model reads")
        if count := self._counts["unfinished"]:
            warn(f"{name}: {count:,} outputs were cut short, since the model did not end them")

    def _encode(self, noun: str, texts: Sequence[str]) -> SpanColumn:
        side = self._vocabulary.source if noun == "source" else self._vocabulary.target
        column = side.encode(texts, self._unknown[noun])
        self._counts[noun] += len(column.rows)
        return column

    def _decode(self, pairs: Sequence[Pair], sources: SpanColumn) -> Iterator[Output]:
        lengths = np.asarray(sources.lengths)
        spans = [(start, n) for start, n in zip(sources._starts, lengths, strict=True) if n]
        results = self._network.generate(
            source=[sources.rows[start : start + n] for start, n in spans],
            beam=self._decoding.beam,
            n=1,
            length_penalty=self._decoding.length_penalty,
            max_length=[int(2 * self._vocabulary.ratio * n) + _SPARE_TOKENS for _, n in spans],
        )
        bests = (best for (best,) in results)
        for pair, length in zip(pairs, lengths, strict=True):
            if not length:
                yield Output(pair.line, pair.source, "", None)
                continue
            best = next(bests)
            self._counts["unfinished"] += not best.finished
            text = self._vocabulary.target.decode(best.tokens.tolist())
            yield Output(pair.line, pair.source, text, best.log_probability)


def _groups(pairs: Iterable[Pair]) -> Iterator[list[Pair]]:
    remaining = iter(pairs)
    return iter(lambda: list(itertools.islice(remaining, _PAIRS_AT_ONCE)), [])
