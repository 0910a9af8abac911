"""Whatever way blocks are wired, bprop gives the slope of the loss."""

import pytest

from pyquagga import _replay
from pyquagga.blocks import AttentionBlock
from tests.support.random_graphs import RandomGraph

SEEDS = range(40)


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_match_finite_differences_while_sizes_change(backend, seed, monkeypatch):
    replays, replay = [], _replay._Recording.replay
    monkeypatch.setattr(_replay._Recording, "replay", lambda self: replays.append(self) or replay(self))
    RandomGraph(seed).check()
    assert replays


def test_a_gradient_that_is_off_by_a_thousandth_is_noticed(monkeypatch):
    backward = AttentionBlock._backward

    def slightly_wrong(self, dL_dy):
        dL_dy.scale(self.context, 1.001)
        backward(self, dL_dy)

    monkeypatch.setattr(AttentionBlock, "_backward", slightly_wrong)
    graph = next(each for each in map(RandomGraph, SEEDS) if AttentionBlock in map(type, each.blocks))
    with pytest.raises(AssertionError, match="AttentionBlock"):
        graph.check()
