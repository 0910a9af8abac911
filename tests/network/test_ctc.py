"""The Ctc field, beside PyTorch and beside a sum over every path."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.learning._error_rates import edit_distance
from tests.network.two_length_cases import assert_trains_as, in_float64, twins_of


class Direct(pq.Network):
    ids, beam = pq.Option(2), pq.Option(1)
    scores, labels = pq.Vectors(ids + 1), pq.Tokens(ids)
    loss = pq.Ctc(scores, labels, beam=beam)


class Recogniser(pq.Network):
    frames, labels = pq.Vectors(4), pq.Tokens(3)
    scores = pq.Conv1d(frames, 4, 2, stride=2)
    loss = pq.Ctc(scores, labels)


class Applied(Recogniser):
    loss = pq.Apply(blocks.CtcBlock, Recogniser.scores, Recogniser.labels)


@pytest.mark.parametrize("kind", [Recogniser, Applied])
def test_the_loss_and_gradients_are_pytorchs(backend, rng, kind):
    torch = pytest.importorskip("torch")
    network, labels = in_float64(kind), [[0, 0, 2], [], [1, 2, 1, 0, 0, 1]]
    frames = [rng.standard_normal((n, 4)) for n in (8, 2, 26)]
    w, losses = twins_of(network), []
    for x, y in zip(frames, labels, strict=True):
        scores = torch.tensor(x).reshape(-1, 8) @ w["scores.W"].reshape(8, 4) + w["scores.b"]
        sizes = torch.tensor(len(scores)), torch.tensor(len(y))
        losses.append(
            torch.nn.functional.ctc_loss(scores.log_softmax(1), torch.tensor(y).long(), *sizes, 3, "sum")
        )
    assert_trains_as(network, {"frames": frames, "labels": labels}, w, sum(losses) / 3)


def test_an_impossible_target_is_reported_and_left_out(backend):
    network, scores = Direct(ids=1), [np.zeros((n, 2)) for n in (3, 2, 2)]
    with pytest.warns(UserWarning, match="loss leaves out 1 of 3 .* example 1 has 2 and needs 3"):
        found = network.evaluate(scores=scores, labels=[[0, 0], [0, 0], []])
    assert (found["loss"], found["count"]) == (pytest.approx((2.0794 + 1.3863) / 2, abs=1e-4), 2)


def test_the_best_path_is_collapsed_and_scored(backend):
    paths, labels = [[0, 0, 2, 0, 1, 1], [2, 2], [], [1, 2, 2, 0]], [[0, 0, 1], [1], [], [0, 1, 1]]
    scores = [5 * np.eye(3)[path] for path in paths]
    assert [each.tolist() for each in Direct().predict(scores=scores)] == [[0, 0, 1], [], [], [1, 0]]
    found = Direct().evaluate(scores=scores, labels=labels)
    assert (found["error_rate"], found["token_error_rate"]) == (2 / 4, 3 / 7)
    assert [each.shape for each in Direct().probabilities(scores=scores)] == [(6, 3), (2, 3), (0, 3), (4, 3)]


def test_a_beam_that_holds_every_prefix_is_exhaustive_search(backend, rng):
    scores, network = [rng.standard_normal((n, 3)) for n in (6, 0, 1, 5, 6, 6)], in_float64(Direct, beam=200)
    results = zip(
        scores, network.generate(scores=scores, beam=200), network.predict(scores=scores), strict=True
    )
    for x, hypotheses, best in results:
        p, totals = np.exp(x) / np.exp(x).sum(1, keepdims=True), defaultdict(float)
        for path in itertools.product(range(3), repeat=len(x)):
            totals[tuple(k for k, _ in itertools.groupby(path) if k < 2)] += p[range(len(x)), path].prod()
        ranked = sorted(totals, key=totals.get, reverse=True)
        assert [tuple(h.tokens) for h in hypotheses] == ranked
        assert np.exp([h.log_probability for h in hypotheses]) == pytest.approx([totals[k] for k in ranked])
        assert tuple(best) == ranked[0]


def test_it_learns_unaligned_labels_under_patience(backend, rng):
    class Model(Recogniser):
        scores = pq.Dense(pq.Gru(Recogniser.frames, 16), 4)

    labels = [rng.integers(3, size=rng.integers(1, 5)) for _ in range(300)]
    frames = [np.eye(4)[[f for k in each for f in [k] * rng.integers(1, 4) + [3]]] for each in labels]
    network, data = Model(), list(zip(frames, labels, strict=True))
    options = {"monitor": "token_error_rate", "patience": 9, "verbose": False}
    history = network.fit(data[50:], data[:50], epochs=15, batch=8, accumulate=2, lr=0.03, **options)
    assert network.evaluate(data[:50])["error_rate"] == min(v for _, v in history.metrics["error_rate"]) == 0
    stream = network.stream()
    chunks = [stream.probabilities(frames=[part])[0] for part in np.split(frames[0], [1])]
    np.testing.assert_allclose(np.concatenate(chunks), network.probabilities(frames=frames[:1])[0], atol=1e-5)
    with pytest.raises(ValueError, match="loss cannot take a sequence in chunks"):
        stream.predict(frames=frames[:1])


def test_edit_distances_are_those_of_the_recursion(rng):
    def distance(a, b):
        if not (a and b):
            return len(a) + len(b)
        return min(distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + (a[0] != b[0]))

    for _ in range(200):
        a, b = (rng.integers(3, size=rng.integers(7)).tolist() for _ in range(2))
        assert edit_distance(a, b) == distance(a, b)


def test_misuse_is_refused():
    with pytest.raises(ValueError, match=r"width of 3, but needs a score for each of the 3 ids .* the blank"):
        type("Model", (Recogniser,), {"scores": pq.Dense(Recogniser.frames, 3)})()
    with pytest.raises(ValueError, match="loss is a Ctc, so leave top_k out"):
        Direct().generate(scores=[np.zeros((1, 3))], top_k=2)
