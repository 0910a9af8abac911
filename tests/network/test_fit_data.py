"""Data that fit and evaluate read as they use it."""

import itertools
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import pyquagga as pq
from pyquagga import blocks
from pyquagga.network._fitting import data as fit_data
from pyquagga.network._running import sources, streamed_batches
from tests.network.fit_cases import (
    Indexed,
    Line,
    Tagger,
    assert_same_weights,
    descent,
    growing,
    hits,
    sentences,
    slope,
)
from tests.support.helpers import assert_close

ROOT = Path(__file__).parents[2]
# It prints the most memory that it has had, in KiB. Unlike ru_maxrss, that leaves out its parent's.
PROGRAM = """
import re, sys
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
import pyquagga as pq
kind, nbytes, path = sys.argv[1], int(sys.argv[2]), sys.argv[3]
class Forecaster(pq.Network):
    past, following = pq.Vectors(64), pq.Vector(64)
    loss = pq.SquaredError(pq.Dense(pq.Pool(past, "last"), 64), following)
steps = nbytes // (32 * 256 * 64 * 4)
if kind == "generator":
    values = (np.float32(i % 7) for i in range(32 * steps))
    data = ((np.full((256, 64), value), np.full(64, value)) for value in values)
else:
    series = np.memmap(path, np.float32, "r").reshape(-1, 64)
    data = sliding_window_view(series[:-1], (256, 64))[:, 0], series[256:]
assert Forecaster(device="cpu").fit(data, steps=steps, verbose=False).step == steps
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.fixture
def _small_buffers(monkeypatch):
    monkeypatch.setattr(streamed_batches, "BUFFER_BATCHES", 3)
    monkeypatch.setattr(fit_data, "_SCORED_EXAMPLES", 7)


def targets_seen(train, **options):
    """With batches of one, each step puts the slope at its example's target."""
    line, seen = Line(), []
    watch = SimpleNamespace(notify=lambda: seen.append(round(slope(line))))
    line.fit(train, batch=1, observers=[watch], **descent(0.5), **options)
    return seen


@pytest.mark.usefixtures("_small_buffers")
@pytest.mark.parametrize("window", [None, 4])
@pytest.mark.parametrize("form", ["function", "generator", "indexed"])
def test_in_order_and_with_ever_longer_sequences_it_trains_as_a_list_does(backend, form, window):
    examples = list(growing())
    train = {"function": growing, "generator": growing(), "indexed": Indexed(examples)}[form]
    options = {"steps": 15 if form == "generator" else 70, "batch": 4, "shuffle": False, "window": window}
    ours, expected = Tagger(), Tagger()
    ours.fit(train, **options, **descent())
    expected.fit(examples, **options, **descent())
    for name, array in expected.state_dict().items():
        assert_close(ours.parameters[name], array, name)


@pytest.mark.usefixtures("_small_buffers")
def test_dropout_does_not_start_over_when_the_graph_grows(backend):
    class Dropping(pq.Network):
        x, y = pq.Vectors(1), pq.Vector(50)
        loss = pq.SquaredError(pq.Dense(pq.Dropout(y, 0.5), 50), y)
        other = pq.SquaredError(pq.Dense(x, 1, init=0), x)

    examples = [(np.zeros(1 + 4 * i), np.ones(50)) for i in range(12)]
    history = Dropping().fit(lambda: examples, steps=12, batch=1, shuffle=False, **descent(0))
    assert history.train == Dropping().fit(examples, batch=1, shuffle=False, **descent(0)).train


def test_a_generator_without_steps_gives_the_bits_of_its_list(backend, monkeypatch):
    ours, expected = Tagger(rate=0.2), Tagger(rate=0.2)
    history = expected.fit(list(growing()), list(growing(9)), epochs=2, batch=8, verbose=False)
    monkeypatch.setattr(fit_data, "_LARGE_BYTES", 4000)
    with pytest.warns(UserWarning, match="train is being read into memory whole.*give steps=") as warned:
        assert ours.fit(growing(), growing(9), epochs=2, batch=8, verbose=False) == history
    assert [each.filename for each in warned] == [__file__]
    assert_same_weights(ours, expected)


@pytest.mark.usefixtures("_small_buffers")
def test_an_endless_generator_is_read_a_bounded_way_ahead_and_left_alone_afterwards(backend):
    counter, leads = itertools.count(), []
    read = []
    watch = SimpleNamespace(notify=lambda: leads.append(len(read) - 2 * len(leads)))
    Line().fit(((1, read.append(i) or 1) for i in counter), steps=50, batch=2, observers=[watch], **descent())
    assert max(leads) <= 2 * 6 + 1
    assert len(read) == 103  # whole buffers, and one example that tells whether the data has ended
    assert not [each for each in threading.enumerate() if each.name == "fit's data"]


@pytest.mark.usefixtures("_small_buffers")
def test_each_epoch_of_indexed_data_has_every_example_once_in_a_new_order(backend):
    seen = targets_seen(Indexed([(1, i) for i in range(40)]), epochs=2)
    assert sorted(seen[:40]) == sorted(seen[40:]) == list(range(40))
    assert seen[:40] != seen[40:]
    assert max(seen[:6]) >= 6  # The shuffle is not confined to a buffer.


@pytest.mark.usefixtures("_small_buffers")
def test_an_iterable_is_shuffled_within_its_buffers_even_if_it_reuses_its_array(backend):
    def examples():
        y = np.zeros(1)
        for y[0] in range(30):
            yield {"x": [1], "y": y}

    seen = targets_seen(examples, steps=30)
    assert seen != list(range(30))
    assert np.sort(np.reshape(seen, (10, 3))).ravel().tolist() == list(range(30))


@pytest.mark.parametrize("kind", ["array", "list", "nested", "dict"])
def test_a_generator_that_is_held_in_memory_may_reuse_its_objects(kind):
    def reused():
        x, example = np.zeros(1), {}
        holder = {"list": [0.0], "nested": [x.reshape(())]}.get(kind, x)
        for i in range(6):
            x[0] = i
            if kind == "list":
                holder[0] = i
            example.update(x=holder, y=[2.0 * i])
            yield example if kind == "dict" else (holder, [2.0 * i])

    fresh, networks = [([i], [2.0 * i]) for i in range(6)], [Line(), Line()]
    found, expected = (
        each.fit(data(), data(), epochs=2, verbose=False)
        for each, data in zip(networks, (reused, lambda: fresh), strict=True)
    )
    assert found == expected
    assert networks[0].evaluate(reused()) == networks[1].evaluate(fresh)
    column = (each["x"] if kind == "dict" else each[0] for each in reused())
    assert_close(networks[0].predict(x=column), networks[1].predict(x=[x for x, _ in fresh]))


@pytest.mark.parametrize("count", [1, 2, 255, 256, 257, 5000])
def test_a_permutation_has_every_place_once(count):
    places = np.arange(count, dtype=np.uint64)
    order = sources.permuted(places, count, 1)
    assert sorted(order) == places.tolist()
    assert sources.permuted(places[count // 2 :], count, 1).tolist() == order[count // 2 :].tolist()


def test_the_start_of_a_huge_permutation_is_spread_evenly():
    order = sources.permuted(np.arange(10_000, dtype=np.uint64), 10**12, 0) / 10**12
    assert abs(np.histogram(order, 10, (0, 1))[0] - 1000).max() < 120
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.04


@pytest.mark.usefixtures("_small_buffers")
def test_a_lone_example_at_the_end_joins_a_batch_that_is_normalised(backend, rng):
    class Normalised(Line):
        gain, shift = pq.Parameter(1, init=1.0), pq.Parameter(1, init=0.0)
        guess = pq.Apply(blocks.BatchNormBlock, gain, shift, Line.x)

    examples = [(x, x) for x in rng.standard_normal(13)]
    assert Normalised().fit(Indexed(examples), epochs=2, batch=2, verbose=False).step == 12


@pytest.mark.usefixtures("_small_buffers")
@pytest.mark.parametrize("window", [None, 4])
def test_scores_in_buffers_are_those_of_the_whole(backend, window):
    tagger, examples = Tagger(), list(growing(30))
    expected = tagger.evaluate(examples)
    for data in (growing(30), lambda: growing(30), Indexed(examples)):
        assert tagger.evaluate(data) == pytest.approx(expected)
    options = {"metrics": {"hits": hits}, "window": window, **descent(0)}
    history = tagger.fit(examples, lambda: growing(30), **options)
    assert history.valid[0][1] == pytest.approx(expected["loss"])
    assert history.metrics["hits"][0][1] == pytest.approx(expected["accuracy"])


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_windows_of_a_memory_map_are_the_data_that_a_copy_is(backend, mode, rng, tmp_path, monkeypatch):
    class Forecaster(pq.Network):
        past, following = pq.Vectors(1), pq.Vector(1)
        loss = pq.SquaredError(pq.Dense(pq.Pool(pq.Gru(past, 3), "last"), 1), following)

    monkeypatch.setattr(sources, "BUFFER_BYTES", 2000)
    monkeypatch.setattr(sources, "_MIN_BYTES_TO_UNMAP", 0)
    np.save(tmp_path / "series.npy", rng.standard_normal(205))
    series = np.load(tmp_path / "series.npy", mmap_mode=mode)
    if mode != "r":
        series[150] = 3  # It must outlive the release of its page.
    data = {"past": sliding_window_view(series[:-1], 5), "following": series[5:]}
    copy = {name: array.tolist() for name, array in data.items()}
    ours, expected = Forecaster(), Forecaster()
    assert sources.source_of(data, ours._state.inputs, "train", streams_iterables=False).count == 200
    ours.fit(data, batch=8, shuffle=False, **descent())
    expected.fit(copy, batch=8, shuffle=False, **descent())
    assert_same_weights(ours, expected)
    assert ours.evaluate(data) == pytest.approx(ours.evaluate(copy))


@pytest.mark.parametrize("name", ["train", "valid"])
@pytest.mark.parametrize(("form", "which"), [(list, "every example"), (Indexed, "the first 4 examples read")])
@pytest.mark.parametrize(("network", "x", "y"), [(Line, 1.0, 2.0), (Tagger, [1, 2], [1, 2])])
def test_a_target_that_is_always_missing_gets_one_warning(backend, recwarn, name, form, which, network, x, y):
    known, unknown = (x, y), (x, np.multiply(y, np.nan))
    data = dict.fromkeys(("train", "valid"), form([unknown] * 3 + [known]))
    network().fit(**data, epochs=2, verbose=False)
    assert not recwarn

    network().fit(**data | {name: form([unknown] * 4)}, epochs=2, verbose=False)
    target = "y" if network is Line else "tags"
    assert [str(each.message) for each in recwarn] == [
        f"{name}: {target} is missing throughout {which}, so its loss there is 0"
    ]


def test_a_source_may_use_the_network(backend):
    line = Line()
    line.fit(lambda: ((1, line.predict(x=[1]).item() + 1) for _ in range(3)), steps=4, **descent())
    assert slope(line) > 0.5


@pytest.mark.usefixtures("_small_buffers")
@pytest.mark.parametrize(
    ("train", "options", "message"),
    [
        (growing, {}, "train has no length, so give the run's length as steps="),
        (Indexed(sentences(9)), {"window": 2}, "give the run's length as steps="),
        (lambda: 3, {"steps": 1}, "must return an iterable of examples, not a int"),
        (list, {"steps": 1}, "train has no examples"),
        (Indexed([]), {}, "train has no examples"),
        (sentences(2), {"valid": list}, "valid has no examples"),
        (growing(8), {"steps": 9}, "train ended after 4 of 9 steps, and cannot be read again"),
        (lambda: [*sentences(20), ([12], [0])], {"steps": 20}, r"train: words .* but example 20 has 12"),
        (Indexed([*sentences(20), ([1], [0, 1])]), {}, "train: example 20 has 1 words but 2 tags"),
        ({"words": Indexed([[1]]), "tags": [[1], [2]]}, {}, "train: every field must have equally many"),
    ],
)
def test_data_that_cannot_be_used_is_refused(train, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Tagger().fit(train, batch=2, verbose=False, **options)


@pytest.mark.parametrize(
    ("nbytes", "limit"), [(600 << 20, 400 << 20), pytest.param(10 << 30, 1 << 30, marks=pytest.mark.large)]
)
@pytest.mark.parametrize("kind", ["generator", "windows"])
def test_memory_does_not_follow_the_size_of_the_data(kind, nbytes, limit, tmp_path):
    with (tmp_path / "series").open("wb") as file:
        file.truncate(nbytes)  # It takes no disk, but its pages take memory as any others do.
    command = [sys.executable, "-c", PROGRAM, kind, str(nbytes), str(tmp_path / "series")]
    peak = int(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT)})) << 10
    print(f"{peak / 2**20:.0f} MiB")
    assert peak < limit


@pytest.mark.parametrize("form", [list, Indexed])
def test_evaluating_in_windows_gives_the_scores_of_whole_sequences(backend, rng, form):
    examples = [(rng.integers(12, size=length), rng.integers(3, size=length)) for length in (0, 3, 8, 21)]
    tagger = Tagger()
    assert tagger.evaluate(form(examples), window=4) == pytest.approx(tagger.evaluate(examples), rel=1e-5)
    with pytest.raises(ValueError, match="window"):
        tagger.evaluate(form(examples), window=0)


def test_an_input_may_be_named_window(backend):
    class Named(pq.Network):
        window, y = pq.Vector(1), pq.Vector(1)
        loss = pq.SquaredError(pq.Dense(window, 1, bias=False, init=1), y)

    assert Named().evaluate(window=[[2.0]], y=[[5.0]])["loss"] == 9


@pytest.mark.parametrize("length", [{"epochs": 1}, {"steps": 2}])
def test_the_batches_of_a_data_loader_are_named_as_the_cause(length):
    loader = pytest.importorskip("torch.utils.data").DataLoader
    examples = [(np.arange(3), np.arange(3))] * 4
    with pytest.raises(ValueError, match="a DataLoader gives batches, so pass its dataset"):
        Tagger(device="cpu").fit(loader(examples, batch_size=2), batch=2, verbose=False, **length)
    assert (
        Tagger(device="cpu").fit(loader(examples, batch_size=None), batch=2, verbose=False, **length).step
        == 2
    )
