"""Decoding a data set in batches, and ranking what is found."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import settings
from pyquagga._base.layout import round_up
from pyquagga.blocks._data.examples import Column, Examples
from pyquagga.network._core.data import Batch, Indexes
from pyquagga.network._core.decoder import Decoder
from pyquagga.network._core.graph import Graph
from pyquagga.network._core.node import Node
from pyquagga.network._core.state import NetworkState
from pyquagga.network._fields.ctc import Ctc
from pyquagga.network._fields.ctc_decoding import prefix_beam_search
from pyquagga.network._fields.teacher_forcing import decodable_loss, find_decoder
from pyquagga.network._generating.options import DecodingOptions
from pyquagga.network._generating.search import Found, Search
from pyquagga.network._generating.step_graph import StepGraph
from pyquagga.network._running.passes import Inference, Pass

_MAX_ROWS = {"gpu": 2048, "cpu": 256}  # of the decoder. All of them take as many steps as the slowest.
_MAX_SEARCHES = 4  # that are kept for later calls
_STEPS_MULTIPLE = 128
_FIRST_STEPS, _GROWTH = 2048, 16
_MAX_EXPONENT = 600.0


class Hypothesis(NamedTuple):
    """One result of `Network.generate`.

    Attributes:
        tokens: Its ids, without the start, the end or any prefix.
        log_probability: The natural logarithm of the network's probability for them, and for any end.
        score: What it was ranked by: that, after the length penalty.
        finished: Whether it ended by itself, and not at `max_length`.
    """

    tokens: NDArray[np.int32]
    log_probability: float
    score: float
    finished: bool


class Generation:
    """A network's decoders, each made when it is first needed."""

    def __init__(self, state: NetworkState, inference: Inference) -> None:
        self._state, self._inference = state, inference
        self._decodings: dict[Node, _Decoding] = {}

    def run(self, field: str | Node | None, data: Any, options: DecodingOptions) -> list[list[Hypothesis]]:
        loss = decodable_loss(self._state, field)
        if isinstance(loss._field, Ctc):
            options.require_only_a_beam(f"{loss.name} is a Ctc")
            (frames,) = self._inference.collect([(loss, "log_probabilities")], data)
            searches = (prefix_beam_search(each, options.beam)[: options.count] for each in frames)
            return [[Hypothesis(labels, p, p, True) for labels, p in found] for found in searches]
        with self._state.lock, settings.using(**self._state.settings):
            if loss not in self._decodings:
                self._decodings[loss] = _Decoding(self._state, find_decoder(loss))
            return self._decodings[loss].run(data, options)


class _Decoding:
    def __init__(self, state: NetworkState, decoder: Decoder) -> None:
        self._state, self._decoder, self._end = state, decoder, decoder.scores.width - 1
        encoded = list(StepGraph(decoder, 1, 1).encoded)
        self._encoder = Pass(state, encoded) if encoded else None
        self._searches: dict[Any, Search] = {}  # the most recently used last

    def run(self, data: Any, options: DecodingOptions) -> list[list[Hypothesis]]:
        examples = None
        if self._encoder is not None:
            examples = self._state.inputs.examples(data, self._encoder.needs, for_losses=False)
        elif len(data):
            raise ValueError(
                f"{self._decoder.scores.name} depends on no input; to continue a text, give prefix"
            )
        prefixes = options.prefixes(None if examples is None else examples.count, self._end)
        given = np.asarray(prefixes.lengths)
        limits = given + options.max_lengths(np.zeros_like(given) if examples is None else examples.lengths)
        results: list[list[Hypothesis]] = [[] for _ in limits]
        for encoder, batch, chosen in self._batches(examples, len(limits), options.rows):
            draws = options.count if options.samples else 1  # Each is a beam of its own.
            owners, numbers = np.repeat(chosen, draws), (chosen[:, None] * draws + np.arange(draws)).ravel()
            # Memory follows the steps, so a far limit gets room only once a hypothesis needs it.
            steps, is_cut = _FIRST_STEPS + int(given[chosen].max()), True
            while is_cut:
                near = np.minimum(limits[owners], steps)
                search = self._search(len(chosen), encoder, int(near.max()), options)
                search.graph.start(len(chosen) * options.rows)
                if encoder is not None:
                    search.graph.take(encoder, batch, options.rows)
                found = search(_padded(prefixes, owners, search.max_steps), near, numbers, int(options.seed))
                is_cut = any(x.tokens[-1] != self._end and steps < limits[owners[x.beam]] for x in found)
                steps *= _GROWTH
            for each in sorted(found, key=lambda each: each.beam):
                owner = owners[each.beam]
                results[owner].append(self._hypothesis(each, given[owner], options.length_penalty))
        for i, hypotheses in enumerate(results):
            if len(hypotheses) < (options.count if options.samples else 1):
                raise ValueError(f"the scores for example {i} are not finite, so it cannot be decoded")
            if not options.samples:
                hypotheses[:] = sorted(hypotheses, key=lambda each: -each.score)[: options.count]
        return results

    def _batches(
        self, examples: Examples | None, count: int, copies: int
    ) -> Iterator[tuple[Graph | None, Batch, Indexes]]:
        rows = max(_MAX_ROWS[self._state.processor_type] // copies, 1)
        if self._encoder is None or examples is None:
            for start in range(0, count, rows):
                yield None, Batch({}), np.arange(start, min(start + rows, count))
        else:
            self._encoder.max_rows = rows
            yield from self._encoder.run(examples)

    def _search(self, examples: int, encoder: Graph | None, steps: int, options: DecodingOptions) -> Search:
        rows, length = examples * options.rows, 1 if encoder is None else encoder.length
        key = length, options.beam, options.sampling
        search = self._searches.pop(key, None)
        if search is not None and search.graph.rows < rows:
            search = None
        if search is None or search.max_steps < steps:
            graph = StepGraph(self._decoder, rows, length) if search is None else search.graph
            graph.set_rows(graph.rows)
            search = Search(graph, options.beam, round_up(steps, _STEPS_MULTIPLE), options.sampling)
        self._searches = dict([*self._searches.items(), (key, search)][-_MAX_SEARCHES:])
        return search

    def _hypothesis(self, found: Found, prefix: int, length_penalty: float) -> Hypothesis:
        made, is_finished = found.tokens[prefix:], bool(found.tokens[-1] == self._end)
        score = found.log_probability * math.exp(min(-length_penalty * math.log(len(made)), _MAX_EXPONENT))
        tokens = made[:-1] if is_finished else made
        return Hypothesis(tokens.copy(), found.log_probability, score, is_finished)


def _padded(prefixes: Column, examples: Indexes, steps: int) -> NDArray[Any]:
    ids, mask = prefixes.padded(examples, steps)
    return np.where(mask, ids.astype(np.int32), -1)[..., 0]
