import numpy as np
import pytest

from pyquagga.text._sampling import draw

SCORES = np.array([1, 2, 3], np.float32)


def shares(temperature, top_k=None):
    rng = np.random.default_rng(0)
    return np.bincount([draw(SCORES, rng, temperature, top_k) for _ in range(2000)], minlength=3) / 2000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("temperature", [0, 1e-6, 5e-324])
def test_a_vanishing_temperature_is_greedy(temperature):
    assert list(shares(temperature)) == [0, 0, 1]


@pytest.mark.parametrize("temperature", [0.5, 1, 1e300])
def test_draws_follow_the_tempered_softmax(temperature):
    weights = np.exp(SCORES.astype(float) / temperature)
    np.testing.assert_allclose(shares(temperature), weights / weights.sum(), atol=0.03)


def test_top_k_keeps_the_likeliest():
    assert shares(1, top_k=2)[0] == 0
    np.testing.assert_allclose(shares(1, top_k=2), [0, 0.269, 0.731], atol=0.03)
    np.testing.assert_allclose(shares(1, top_k=99), [0.090, 0.245, 0.665], atol=0.03)
