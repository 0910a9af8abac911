"""The options of the loss fields, against PyTorch in float64."""

import numpy as np
import pytest

import pyquagga as pq
from tests.support.helpers import assert_close

torch = pytest.importorskip("torch")
F = torch.nn.functional


def test_smoothing_acts_in_training_only(backend, rng):
    pq.dtype = "float64"

    class Smoothed(pq.Network):
        x, y = pq.Vectors(3), pq.Tokens(4)
        scores = pq.Dense(x, 4, bias=False)
        loss = pq.SoftmaxCe(scores, y, smoothing=0.2)

    network = Smoothed()
    data = {"x": [rng.standard_normal((n, 3)) for n in (3, 1)], "y": [[0, 3, 1], [2]]}
    scores = torch.tensor(np.vstack(data["x"]) @ network.state_dict()["scores.W"])
    plain, smoothed = (
        F.cross_entropy(scores, torch.tensor([0, 3, 1, 2]), label_smoothing=e) for e in (0, 0.2)
    )
    assert_close(network.evaluate(data)["loss"], plain.item())
    assert_close(network.fit(data, verbose=False).train[0][1], smoothed.item())
