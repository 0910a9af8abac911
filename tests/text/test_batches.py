import numpy as np
import pytest

from pyquagga.text._lm import scoring
from pyquagga.text._lm.batches import TrainingBatches
from pyquagga.text._lm.network import NextToken

SIZES = [(2, 1, 1), (11, 1, 10), (100, 3, 7), (101, 4, 25), (64, 8, 8)]


def side_by_side(batches):
    """The tokens, those that follow them and any mask, each as (rows, steps)."""
    parts = ([*batch.arrays.values(), *batch.masks.values()] for batch in batches)
    return [np.concatenate(part)[..., 0].T for part in zip(*parts, strict=True)]


@pytest.mark.parametrize(("count", "rows", "length"), SIZES)
def test_training_rows_go_on_from_batch_to_batch_and_cover_the_text(count, rows, length):
    batches = TrainingBatches(np.arange(count, dtype=np.uint8), rows, length)
    steps = range(3 * batches.steps_per_epoch)
    inputs, labels = side_by_side(batches[step] for step in steps)
    assert inputs.shape == (rows, len(steps) * length)
    np.testing.assert_array_equal(labels, (inputs + 1) % count)
    np.testing.assert_array_equal(inputs[:, 1:], labels[:, :-1])
    for epoch in np.hsplit(inputs, 3):
        assert set(epoch.flat) == set(range(count))


@pytest.mark.parametrize(("count", "rows", "length"), SIZES)
def test_scoring_takes_every_token_but_the_first_once(monkeypatch, count, rows, length):
    monkeypatch.setattr(scoring, "scoring_shape", lambda *_: (rows, length))
    network, ids = NextToken(types=count, embed=3, hidden=4, layers=1), np.arange(count, dtype=np.uint8)
    parts = np.array_split(np.arange(count - 1), np.arange(1, rows) * (count - 1) // rows)
    expected = network.evaluate(tokens=parts, following=[part + 1 for part in parts])
    score = scoring.Scorer(network, count).score(ids)
    assert score == {"count": count - 1, "loss": pytest.approx(expected["loss"], 1e-6)}
