"""One step of beam search."""

from __future__ import annotations

import numpy as np

from pyquagga.backends._arguments import Beams
from pyquagga.backends.cpu.memory import HostArray
from pyquagga.context._cpu import HostStream


def beam_step(stream: HostStream, beams: Beams) -> None:
    """Fill each example's places with the likeliest extensions of its hypotheses. Ties go to the earliest.

    A hypothesis that takes the last token has ended, and keeps its place for good. An example whose
    prompt goes on takes that token at no cost, and one that has `drawn` a token has no other to choose.
    """
    _, width, tokens = beams.log_probs.shape
    for row in np.flatnonzero(beams.places):
        t, places = beams.steps[row], beams.places[row]
        if t < len(beams.prompts) and beams.prompts[t, row] >= 0:
            chosen, totals = beams.prompts[t, row, None], np.zeros(1)
        else:
            candidates = (beams.totals[row, :, None] + beams.log_probs[row]).ravel()
            chosen = _best(candidates, places) if beams.drawn is None else beams.drawn[row, None]
            chosen = chosen[candidates[chosen] > -np.inf]
            totals = candidates[chosen]
        parents, ids, values = beams.all_parents[t, row], beams.all_tokens[t, row], beams.all_totals[t, row]
        parents[:], ids[:], values[:] = np.arange(width), 0, -np.inf
        filled = slice(len(chosen))
        (parents[filled], ids[filled]), values[filled] = np.divmod(chosen, tokens), totals
        beams.tokens[row], beams.parents[row] = ids, row * width + parents
        beams.totals[row] = np.where(ids == tokens - 1, -np.inf, values)
        ended = np.count_nonzero(ids[filled] == tokens - 1)
        beams.steps[row] = t + 1
        beams.places[row] = places - ended if ended < len(chosen) and t + 1 < beams.limits[row] else 0


def _best(values: HostArray, count: int) -> HostArray:
    """The places of the highest, in order. NaN is lowest."""
    last = min(count, len(values)) - 1
    least = -np.partition(-values, last)[last]
    places = np.flatnonzero(values >= least if least > -np.inf else values > -np.inf)
    best: HostArray = places[np.argsort(-values[places], kind="stable")[:count]]
    return best
