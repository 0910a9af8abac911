"""A linear-chain conditional random field over K tags.

`scores` is (T, B, K), and integer `labels` and the `mask` are (T, B, 1). Steps whose mask is 0 are skipped,
whatever they and their labels hold. ``transitions[i, j]`` scores tag j after tag i.

Every path starts from an extra tag K and returns to it in an extra step T, so that `transitions` is
(K + 1, K + 1) and the two ends are steps like any other. Its corner [K, K] is ignored. Each step subtracts
the highest of the totals that it starts from, so precision does not depend on T.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyquagga.backends.cpu.elementwise import blend
from pyquagga.backends.cpu.indexing import check_indexes
from pyquagga.backends.cpu.memory import HostArray, temporary
from pyquagga.context._cpu import HostStream

# A step has a term for each move of each row. With many tags, the rows take turns so that those stay few.
_MAX_TERMS = 1 << 20


def crf_forward(
    stream: HostStream,
    alphas: HostArray,
    log_sums: HostArray,
    rows: HostArray | None,
    scores: HostArray,
    transitions: HostArray,
    labels: HostArray | None,
    mask: HostArray | None,
) -> None:
    """The forward algorithm. It fills the unmasked steps of two (T + 1, B, K + 1) arrays:

    The forward variable ``alphas[t, b, i]`` is log Σ exp(score) over the paths that are at tag i before
    step t, less the highest such.
    ``log_sums[t, b, j]`` is ``log Σ_i exp(alphas[t, b, i] + transitions[i, j])``, or 0 for -inf.
    Given labels, `rows` (B, 2) gets each row's negative log-likelihood and its number of tokens.
    """
    T, B, K = scores.shape
    live, moves, emissions = _live(mask, T, B), _moves(transitions), _emissions(scores)
    state, shifts = _origin(B, K, scores.dtype), np.zeros((T + 1, B), scores.dtype)
    for t, active in _active_rows(live, K):
        alpha, shifts[t, active] = _shifted(state[active])
        alphas[t, active] = alpha
        terms = _terms(stream, alpha, moves)
        peak = _finite(terms.max(0))
        log_sum = peak + np.log(np.exp(np.subtract(terms, peak, out=terms), out=terms).sum(0))
        log_sums[t, active], state[active] = _finite(log_sum), log_sum + emissions[t, active]
    if rows is None or labels is None:
        return
    b, steps, previous, tag = _labelled_moves(labels, live, K)
    labelled = moves[previous, tag] + emissions[steps, b, tag]
    log_partition = shifts.sum(0, np.float64) + _finite(state[:, K])
    rows[:, 0] = log_partition - np.bincount(b, labelled, B)
    rows[:, 1] = live[:T].sum(0)


def crf_backward(
    stream: HostStream,
    dx: HostArray | None,
    dtransitions: HostArray | None,
    alphas: HostArray,
    log_sums: HostArray,
    transitions: HostArray,
    labels: HostArray | None,
    mask: HostArray | None,
    divisor: HostArray | None,
    beta: float,
    transitions_beta: float,
) -> None:
    """``gradient = (expected counts - those of the labels) / divisor + beta * gradient``, of tags and moves.

    Without labels or a divisor, `dx` therefore gets the marginals. A row that allows no path expects nothing.
    """
    T, B, K = alphas.shape[0] - 1, alphas.shape[1], len(transitions) - 1
    live, moves = _live(mask, T, B), _moves(transitions)
    state = np.exp(_origin(B, K, moves.dtype))
    tag_counts, move_counts = np.zeros((T + 1, B, K + 1), moves.dtype), np.zeros(moves.shape)
    for t, active in _active_rows(live, K, backward=True):
        total = state[active].sum(1, keepdims=True)  # It is 1 but for rounding, which must not build up.
        tag_counts[t, active] = marginals = state[active] / np.where(total == 0, 1, total)
        # P(i before step t, j at it) = P(j at it) * exp(alphas[i] + transitions[i, j] - log_sums[j])
        flows = _terms(stream, alphas[t, active], moves)
        np.exp(np.subtract(flows, log_sums[t, active], out=flows), out=flows)
        state[active] = np.einsum("ibj,bj->bi", flows, marginals)
        if dtransitions is not None:
            move_counts += np.einsum("ibj,bj->ij", flows, marginals)
    if labels is not None:
        b, steps, previous, tag = _labelled_moves(labels, live, K)
        tag_counts[steps, b, tag] -= 1
        np.subtract.at(move_counts, (previous, tag), 1)
    factor = 1 if divisor is None else 1 / (divisor.item() or 1)
    if dx is not None:
        blend(dx, tag_counts[:T, :, :K], factor, beta)
    if dtransitions is not None:
        blend(dtransitions, move_counts, factor, transitions_beta)


def crf_viterbi(
    stream: HostStream, path: HostArray, scores: HostArray, transitions: HostArray, mask: HostArray | None
) -> None:
    """The best tags, as (T, B, 1), with 0 on masked steps. NaN counts as -inf.

    Going back from the end, each tie goes to the lowest tag. The kernel rounds alike, and so ties alike.
    """
    T, B, K = scores.shape
    live, moves, emissions = _live(mask, T, B), _moves(transitions), _emissions(scores)
    state, sources = _origin(B, K, scores.dtype), np.zeros((T + 1, B, K + 1), np.int32)
    for t, active in _active_rows(live, K):
        terms = _terms(stream, _shifted(state[active])[0], moves)
        np.fmax(terms, -np.inf, out=terms)
        sources[t, active], state[active] = terms.argmax(0), terms.max(0) + emissions[t, active]
    tags = sources[T, :, K]
    for t in reversed(range(T)):
        path[t, :, 0] = np.where(live[t], tags, 0)
        tags = np.where(live[t], sources[t, np.arange(B), tags], tags)


def _live(mask: HostArray | None, T: int, B: int) -> HostArray:
    """Which of the (T + 1, B) steps are taken. An empty row does not take the last one either."""
    live = np.ones((T + 1, B), bool)
    if mask is not None:
        live[:T] = mask[..., 0] != 0
    live[T] = live[:T].any(0)
    return live


def _active_rows(live: HostArray, K: int, *, backward: bool = False) -> Iterator[tuple[int, HostArray]]:
    """Each step with the rows that take it, as many at a time as `_MAX_TERMS` allows."""
    at_once, steps = max(_MAX_TERMS // (K + 1) ** 2, 1), range(len(live))
    for t in reversed(steps) if backward else steps:
        active = np.flatnonzero(live[t])
        for start in range(0, len(active), at_once):
            yield t, active[start : start + at_once]


def _moves(transitions: HostArray) -> HostArray:
    moves = transitions.copy()
    moves[-1, -1] = -np.inf
    return moves


def _emissions(scores: HostArray) -> HostArray:
    """The scores, with tag K as the only one of step T."""
    T, B, K = scores.shape
    emissions = np.full((T + 1, B, K + 1), -np.inf, scores.dtype)
    emissions[:T, :, :K], emissions[T, :, K] = scores, 0
    return emissions


def _origin(B: int, K: int, dtype: np.dtype[np.floating]) -> HostArray:
    """The logarithm of being at tag K for certain."""
    state = np.full((B, K + 1), -np.inf, dtype)
    state[:, K] = 0
    return state


def _finite(x: HostArray) -> HostArray:
    """0 for -inf, which can then be subtracted from -inf."""
    return np.where(x == -np.inf, 0, x)


def _shifted(state: HostArray) -> tuple[HostArray, HostArray]:
    shift = _finite(np.fmax.reduce(state, 1, initial=-np.inf))
    return state - shift[:, None], shift


def _terms(stream: HostStream, alpha: HostArray, moves: HostArray) -> HostArray:
    """``terms[i, b, j] = alpha[b, i] + moves[i, j]``. numpy reduces a leading axis fastest."""
    terms = temporary(stream, "crf", (len(moves), *alpha.shape), moves.dtype)
    np.add(alpha.T[:, :, None], moves[:, None], out=terms)
    return terms


def _labelled_moves(
    labels: HostArray, live: HostArray, K: int
) -> tuple[HostArray, HostArray, HostArray, HostArray]:
    """For every step that is taken: its row, its time, the tag before it and its own."""
    check_indexes(labels[live[:-1]], K)
    tags = np.full(live.shape, K)
    tags[:-1] = labels[..., 0]
    b, t = np.nonzero(live.T)
    return b, t, np.roll(tags[t, b], 1), tags[t, b]  # Each row ends at K, where the next one starts.
