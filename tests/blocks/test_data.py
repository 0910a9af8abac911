"""DataBlock."""

import numpy as np
import pytest

import pyquagga
from pyquagga import Model, blocks
from pyquagga.blocks import DataBlock
from pyquagga.learning.observers import Validator, ValidLossTracker
from tests.support.helpers import assert_close, assert_same, constant, host
from tests.support.reporting import Log, Recorder


def batches(data, count):
    """The examples of the next batches."""
    return [data.fprop() or data.examples.tolist() for _ in range(count)]


def ragged(lengths):
    return {"words": [[i] * length for i, length in enumerate(lengths)]}


def test_sequences_are_padded_with_zeros_and_masked(backend):
    fields = {
        "words": [[1, 2, 3], [4], [], [5, 6]],
        "vectors": [[[1, 1.5]], [[2, 2.5], [3, 3.5]], [[4, 4.5]], []],
        "label": [7, 8, 9, 10],
        "point": np.arange(8.0).reshape(4, 2),
    }
    data = DataBlock(fields, batch_size=2, sequences=["words", "vectors"], shuffle=False)
    for _ in range(2):
        data.fprop()
        assert_same(host(data["words"])[..., 0].T, [[1, 2, 3], [4, 0, 0]])
        assert_same(host(data.masks["words"])[..., 0].T, [[1, 1, 1], [1, 0, 0]])
        assert_same(data["vectors"], [[[1, 1.5], [2, 2.5]], [[0, 0], [3, 3.5]]])
        assert_same(host(data.masks["vectors"])[..., 0].T, [[1, 0], [1, 1]])
        assert_same(data["label"], [[7], [8]])
        data.fprop()
        assert_same(host(data["words"])[..., 0].T, [[0, 0], [5, 6]])
        assert_same(host(data.masks["words"])[..., 0].T, [[0, 0], [1, 1]])
        assert_same(data["vectors"], [[[4, 4.5], [0, 0]]])
        assert_same(data["point"], [[4, 5], [6, 7]])


@pytest.mark.parametrize("real", ["float", "float64"])
def test_integers_become_int_and_all_else_the_default_dtype(backend, real):
    pyquagga.dtype = real
    train = {"id": np.uint8([1]), "flag": [True], "x": np.float16([1]), "mixed": [1], "words": [[1]]}
    data = DataBlock(train, train | {"mixed": [0.5]}, batch_size=1, sequences="words")
    assert [data[name].dtype for name in ("id", "flag", "x", "mixed")] == ["int", real, real, real]
    assert (data["words"][0].dtype, data.masks["words"][0].dtype) == ("int", real)
    assert not data["x"].bpropagable


def test_fields_share_a_length_only_if_they_are_always_equally_long():
    train = {"words": [[1, 2], [3]], "tags": [[0, 1], [1]], "reply": [[1, 2], [3]]}
    data = DataBlock(train, train | {"reply": [[1], [2, 3, 4]]}, batch_size=2, sequences=list(train))
    assert data["words"].length is data["tags"].length is data.masks["tags"].length
    data.set_testing_mode()
    data.fprop()
    assert [len(data[name]) for name in train] == [2, 2, 3]


@pytest.mark.parametrize("by_length", [False, True])
def test_each_epoch_has_every_example_once_in_an_order_of_its_own(by_length):
    def make(seed):
        fields = ragged(np.arange(23) % 7 + 1)
        return DataBlock(fields, batch_size=4, sequences=["words"], by_length=by_length, seed=seed)

    data, epochs = make(1), []
    for epoch in range(3):
        assert data.epoch == epoch
        epochs.append(batches(data, data.batches_per_epoch))
        assert sorted(map(len, epochs[-1])) == [3, 4, 4, 4, 4, 4]
        assert sorted(np.concatenate(epochs[-1])) == list(range(23))
        assert_same(data["words"][0], data.examples[:, None])
    assert epochs[0] != epochs[1] != epochs[2]
    assert batches(make(1), 6) == epochs[0] != batches(make(2), 6)


@pytest.mark.parametrize("shuffle", [False, True])
def test_by_length_batches_need_no_padding_where_lengths_allow(shuffle):
    fields = ragged([3, 1, 2, 1, 3, 2])
    data = DataBlock(fields, batch_size=2, sequences=["words"], shuffle=shuffle, by_length=True)
    assert sorted(map(sorted, batches(data, 3))) == [[0, 4], [1, 3], [2, 5]]


def test_lengths_are_rounded_up_and_never_zero(backend):
    lengths = [0, 1, 4, 5]
    for multiple, rounded in [(1, [1, 1, 4, 5]), (4, [4, 4, 4, 8])]:
        data = DataBlock(
            ragged(lengths), batch_size=1, sequences=["words"], shuffle=False, length_multiple=multiple
        )
        for length, steps in zip(lengths, rounded, strict=True):
            data.fprop()
            assert_same(host(data.masks["words"]).ravel(), np.arange(steps) < length)


def test_a_short_last_batch_gives_five_predictions_in_input_order(backend):
    fields = {"x": np.arange(5.0)}
    data = DataBlock(fields, fields, batch_size=2)
    model = Model([data, dot := blocks.DotBlock(constant([[10]]), constant([[1]]), data["x"])])
    model.set_testing_mode()
    for _ in range(3):
        assert [model.fprop() or host(dot.output).ravel().tolist() for _ in range(3)] == [
            [1, 11],
            [21, 31],
            [41],
        ]
        with pytest.raises(StopIteration):
            model.fprop()


def test_a_batch_size_beyond_the_data_shrinks_to_it(backend):
    data = DataBlock({"x": [1, 2]}, {"x": [3, 4, 5]}, batch_size=10**12, shuffle=False)
    data.fprop()
    assert_same(data["x"], [[1], [2]])
    data.set_testing_mode()
    data.fprop()
    assert_same(data["x"], [[3], [4], [5]])


def test_a_validator_sees_every_token_and_leaves_the_training_order_alone(backend, rng):
    def fields(lengths):
        return {name: [rng.random(n) for n in lengths] for name in ("x", "y")}

    train, valid = fields([2, 1, 2, 1, 1]), fields([1, 4, 0, 2, 3])
    data, twin = (DataBlock(train, valid, batch_size=2, sequences=["x", "y"]) for _ in range(2))
    loss = blocks.SequencerBlock(blocks.SigmoidCeBlock, [], [data["x"], data["y"], data.masks["x"]])
    validator, tracker, means = Validator(Model([data, loss]), 1), ValidLossTracker(loss, Log()), Recorder()
    validator.add_fprop_observer(tracker)
    validator.add_observer(tracker)
    tracker.add_observer(means)
    assert [validator.notify() or batches(data, 1)[0] for _ in range(5)] == batches(twin, 5)
    x, y = (np.concatenate(valid[name]) for name in ("x", "y"))
    assert_close(means.values, [np.mean(np.logaddexp(0, x) - x * y)] * 4, bound="fp32")


def test_an_interrupted_validation_starts_over():
    data = DataBlock({"x": [0]}, {"x": [1, 2, 3]}, batch_size=1)
    for _ in range(2):
        data.set_testing_mode()
        assert batches(data, 2) == [[0], [1]]
        data.set_training_mode()


@pytest.mark.parametrize("served", [0, 2, 3, 7])
def test_a_restored_block_goes_on_with_the_same_batches(served):
    whole, resumed = (DataBlock({"x": range(5)}, batch_size=2) for _ in range(2))
    batches(whole, served)
    batches(resumed, 4)
    Model([resumed]).load_state_dict(Model([whole]).state_dict())
    assert resumed.epoch == served // 3
    assert batches(resumed, 7) == batches(whole, 7)


@pytest.mark.parametrize("empty", ["train", "valid"])
def test_a_set_of_empty_sequences_takes_its_width_from_the_other(backend, empty):
    sets = {"train": {"x": [[[1.0, 2.0]]]}, "valid": {"x": [[[1.0, 2.0]]]}} | {empty: {"x": [[]]}}
    data = DataBlock(**sets, batch_size=1, sequences=["x"])
    if empty == "valid":
        data.set_testing_mode()
    data.fprop()
    assert_same(data["x"], [[[0, 0]]])


def test_a_field_may_be_an_iterator():
    data = DataBlock(
        {"x": iter([[1, 2], [3]]), "y": iter([4, 5])}, batch_size=2, sequences="x", shuffle=False
    )
    data.fprop()
    assert_same(data["x"], [[[1], [3]], [[2], [0]]])
    assert_same(data["y"], [[4], [5]])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"train": [1, 2]}, TypeError, "a dict"),
        ({"train": {}}, TypeError, "a dict"),
        ({"train": {"x": []}}, ValueError, "must each have an example"),
        ({"valid": {"x": []}}, ValueError, "must each have an example"),
        ({"train": {"x": [1], "y": [1, 2]}}, ValueError, "equally many examples, not {'x': 1, 'y': 2}"),
        ({"train": {"x": [[1], [1, 2]]}}, ValueError, "each example of 'x' must be a number"),
        ({"train": {"x": ["a"]}}, ValueError, "each example of 'x' must be a number"),
        ({"train": {"x": [None]}}, ValueError, "each example of 'x' must be a number"),
        ({"train": {"x": 3}}, ValueError, "each example of 'x' must be a number"),
        ({"train": {"x": np.zeros((1, 2, 2))}}, ValueError, "each example of 'x' must be a number"),
        ({"sequences": ["x"]}, ValueError, "each example of 'x' must be a sequence"),
        ({"train": {"x": ["ab"]}, "sequences": ["x"]}, ValueError, "must be a sequence"),
        ({"train": {"x": [[[1]], [[1, 2]]]}, "sequences": ["x"]}, ValueError, "equally long vectors"),
        ({"train": {"x": [2**31]}}, ValueError, "'x' has integers that do not fit"),
        ({"valid": {"y": [1]}}, ValueError, r"valid must have the fields of train, \['x'\]"),
        ({"valid": {"x": [[1, 2]]}}, ValueError, "'x' differ in length between train and valid"),
        ({"sequences": ["y"]}, ValueError, "sequences be among them"),
        ({"batch_size": 0}, ValueError, "must be 1 or more, not 0 and 1"),
        ({"batch_size": 1.5}, TypeError, "integer"),
        ({"length_multiple": -1}, ValueError, "must be 1 or more, not 2 and -1"),
        ({"seed": -1}, ValueError, "seed cannot be negative"),
    ],
)
def test_bad_input_is_refused_at_construction(arguments, error, message):
    with pytest.raises(error, match=message):
        DataBlock(**{"train": {"x": [1, 2]}, "batch_size": 2} | arguments)


def test_a_missing_field_or_validation_set_is_named():
    data = DataBlock({"x": [1]}, batch_size=1)
    with pytest.raises(KeyError, match="'y'"):
        data["y"]
    data.set_testing_mode()
    with pytest.raises(ValueError, match="`valid`, but none was given"):
        data.fprop()
