"""The batches of a training run."""

import numpy as np
import pytest

import pyquagga as pq
from pyquagga.blocks._data.examples import CodedColumn
from pyquagga.network._running import batches as module
from pyquagga.network._running.batches import ShuffledBatches
from tests.support.helpers import assert_same


class Matcher(pq.Network):
    question, answer, label = pq.Tokens(9), pq.Tokens(9), pq.Label(2)
    asked, answered = pq.Pool(pq.Embedding(question, 2)), pq.Pool(pq.Embedding(answer, 2))
    loss = pq.SoftmaxCe(pq.Dense(pq.Concat(asked, answered), 2), label)


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("ahead", [1, 4, 128])
def test_batches_that_are_padded_together_equal_those_that_are_padded_alone(rng, seed, ahead, monkeypatch):
    monkeypatch.setattr(module, "_MAX_STEPS_AHEAD", ahead)
    inputs = Matcher()._state.inputs
    data = {
        name: [rng.integers(9, size=rng.integers(14)) for _ in range(31)] for name in ("question", "answer")
    }
    examples = inputs.examples(data | {"label": rng.integers(2, size=31)}, list(inputs.forms))
    batches = ShuffledBatches(inputs, examples, 3, seed, min_rows=2)
    for step in [*range(7, 25), 24, 3]:
        found, expected = batches[step], inputs.batch(examples, batches.chosen(step))
        for ours, theirs in ((found.arrays, expected.arrays), (found.masks, expected.masks)):
            assert ours.keys() == theirs.keys()
            for name, array in ours.items():
                assert_same(array, theirs[name], name)
                array[...] = 0  # as word dropout may


def test_padding_reads_nothing_outside_the_spans():
    codes = np.array([99, 1, 0, 99, 1, 99])  # The rows are only those that the spans need.
    column = CodedColumn(np.array([[5], [6]]), codes, np.array([0, 1, 4]), np.array([0, 2, 1]))
    batch, mask = column.padded(np.arange(3), 3)
    assert batch[..., 0].tolist() == [[0, 6, 6], [0, 5, 0], [0, 0, 0]]
    assert (mask == (batch > 0)).all()
