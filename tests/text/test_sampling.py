import numpy as np
import pytest

import pyquagga
from pyquagga.text._lm.network import NextToken
from pyquagga.text._lm.sampling import Sampler


def network():
    return NextToken(types=3, embed=4, hidden=5, layers=2)


def sample(sampler, length, weights=None):
    model = network()
    model.load_state_dict(weights or model.state_dict())
    return list(sampler.continuation(model, np.array([0, 2]), length))


@pytest.mark.parametrize(
    ("temperature", "top_k", "exact"), [(0.5, 0, [0.016, 0.117, 0.867]), (1, 2, [0, 0.269, 0.731])]
)
def test_draws_follow_the_tempered_softmax(backend, temperature, top_k, exact):
    weights = network().state_dict()
    weights["scores.W"][:], weights["scores.b"][:] = 0, [1, 2, 3]
    shares = np.bincount(sample(Sampler(0, temperature, top_k), 2000, weights)) / 2000
    np.testing.assert_allclose(shares, exact, atol=0.03)


@pytest.mark.parametrize("length", [0, 1, 16, 17])
def test_a_shorter_text_is_the_start_of_a_longer_one(backend, length):
    assert sample(Sampler(3), length) == sample(Sampler(3), 40)[:length]


def test_replayed_and_eager_runs_draw_the_same_text(backend, monkeypatch):
    replayed = sample(Sampler(3), 100)
    monkeypatch.setattr(pyquagga, "replay", False)
    assert sample(Sampler(3), 100) == replayed
