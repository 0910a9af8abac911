import numpy as np
import pytest

from pyquagga.text._batches import TrainingBatches, scoring_batches

SIZES = [(2, 1, 1), (11, 1, 10), (100, 3, 7), (101, 4, 25), (64, 8, 8)]


@pytest.mark.parametrize(("count", "rows", "length"), SIZES)
def test_training_rows_go_on_from_batch_to_batch_and_cover_the_text(count, rows, length):
    batches = TrainingBatches(np.arange(count, dtype=np.uint8), rows, length)
    steps = range(3 * batches.steps_per_epoch)
    inputs, labels = (np.hstack(part) for part in zip(*(batches[step] for step in steps), strict=True))
    assert (inputs.shape, inputs.dtype) == ((rows, len(steps) * length), np.int32)
    np.testing.assert_array_equal(labels, (inputs + 1) % count)
    np.testing.assert_array_equal(inputs[:, 1:], labels[:, :-1])
    for epoch in np.hsplit(inputs, 3):
        assert set(epoch.flat) == set(range(count))


@pytest.mark.parametrize(("count", "rows", "length"), SIZES)
def test_scoring_labels_every_token_but_the_first_once(count, rows, length):
    batches = scoring_batches(np.arange(count, dtype=np.uint8), rows, length)
    inputs, labels, mask = (np.hstack(part) for part in zip(*batches, strict=True))
    np.testing.assert_array_equal(labels[mask == 1], np.arange(1, count))
    np.testing.assert_array_equal(inputs[mask == 1], np.arange(count - 1))
