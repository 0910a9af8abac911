"""How fit moves the weights: accumulation, the learning rate, decay, clipping and averaging."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga._base import tracing as _tracing
from pyquagga.learning.policies import FixedValuePolicy, PlateauValuePolicy
from tests.network.fit_cases import Line, Tagger, descent, sentences, slope
from tests.support.helpers import assert_close

ONE = {"x": [1], "y": [1]}


class Chain(Tagger):
    loss = pq.Crf(Tagger.scores, Tagger.tags)


class Masked(Tagger):
    """Only the device knows how many steps count."""

    counts = pq.Vectors(1)
    loss = pq.Apply(blocks.SoftmaxCeBlock, Tagger.scores, Tagger.tags, mask=counts, reduction="mean")


class Summed(Tagger):
    size = pq.Vector(1)
    loss = pq.Apply(blocks.SmoothL1Block, pq.Dense(pq.Pool(Tagger.hidden, "last"), 1), size, reduction="sum")


class Several(Masked):
    """Means over some steps, over all steps and over rows; a sum; a penalty; and a table with two uses."""

    size, W = pq.Vector(1), pq.Parameter(2, 2)
    pooled = pq.Dense(pq.Pool(Tagger.hidden, "last"), 1)
    chain = pq.Crf(Tagger.scores, Tagger.tags)
    again = pq.SoftmaxCe(pq.Dense(pq.Dense(Tagger.hidden, 4), 12, tied=Tagger.embedded), Tagger.words)
    small = pq.Minimize(pq.Formula(lambda h: h * h, Tagger.hidden))
    error = pq.SquaredError(pooled, size)
    summed = pq.Apply(blocks.SmoothL1Block, pooled, size, reduction="sum")
    penalty = pq.Apply(blocks.L1CostBlock, W)


def data_for(network, count=27):
    words, tags = zip(*sentences(count), strict=True)
    data = {
        "words": words,
        "tags": tags,
        "counts": [each % 2 for each in words],
        "size": np.arange(count) / 9,
    }
    return {name: data[name] for name in network._state.inputs.forms}


def rates(*arguments, **options):
    seen = []
    record = SimpleNamespace(notify=lambda: seen.append(policies[0].value))
    policies = []
    Line().fit(*arguments, optimizer=lambda _, policy: policies.append(policy) or record, **options)
    return seen


@pytest.mark.parametrize(
    ("kind", "window"),
    [(Tagger, None), (Chain, None), (Masked, None), (Summed, None), (Several, None), (Tagger, 3)],
)
def test_four_batches_equal_one_of_four_times_the_size(backend, kind, window):
    ours, expected = kind(), kind()
    data, options = data_for(ours), {"epochs": 3, "window": window, **descent()}
    history = ours.fit(data, batch=3, accumulate=4, **options)
    np.testing.assert_allclose(history.train, expected.fit(data, batch=12, **options).train, rtol=1e-5)
    for name, array in expected.state_dict().items():
        assert_close(ours.parameters[name], array, name)


def test_accumulating_in_windows_with_two_losses_under_adam(backend):
    class Penalised(Tagger):
        small = pq.Minimize(pq.Formula(lambda h: h * h, Tagger.hidden))

    ours, expected, options = Penalised(), Penalised(), {"epochs": 2, "window": 4, "verbose": False}
    ours.fit(sentences(27), batch=3, accumulate=4, **options)
    expected.fit(sentences(27), batch=12, **options)
    for name, array in expected.state_dict().items():
        assert_close(ours.parameters[name], array, name)


@pytest.mark.parametrize("kind", [Tagger, Masked, Several])
def test_accumulating_and_averaging_stay_on_replay_and_never_wait(backend, kind, monkeypatch):
    network, events, counts = kind(), [], []
    for owner, name in ((_tracing, "tracing"), (type(network._state.context), "synchronize")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, call=original: events.append(None) or call(*given))
    if backend == "cpu":  # There a callback runs at once, and reads a loss as any other caller does.

        def add_callback(_, callback, *given):
            before = len(events)
            callback(*given)
            del events[before:]

        monkeypatch.setattr(type(network._state.context), "add_callback", add_callback)
    watch = SimpleNamespace(notify=lambda: counts.append(len(events)))
    options = {"batch": 3, "accumulate": 4, "average": 0.9, "shuffle": False, "verbose": False}
    network.fit(data_for(network), epochs=5, observers=[watch], **options)
    assert 0 < counts[8] == counts[-1]


def test_the_device_holds_one_batch_at_a_time_and_never_a_single_row_to_normalise(backend):
    class Watcher:
        def __init__(self, x):
            self.output = x

        def fprop(self):
            seen.append(self.output.shape[0])

    class Watched(Line):
        guess = pq.Dense(pq.Apply(Watcher, Line.x), 1)

    seen = []
    network = Watched()
    seen.clear()
    network.fit({"x": np.ones(17), "y": np.ones(17)}, batch=4, accumulate=3, shuffle=False, verbose=False)
    assert seen == [4, 4, 4, 2, 3]


@pytest.mark.parametrize(("clip_norm", "max_norm"), [(0.3, 0.3), (None, 5), (math.inf, math.inf)])
def test_decay_warmup_clipping_and_averaging_are_pytorchs(backend, rng, clip_norm, max_norm):
    torch = pytest.importorskip("torch")

    class Regression(pq.Network):
        x, y = pq.Vector(3), pq.Vector(2)
        guess = pq.Dense(x, 2, bias=False)
        loss = pq.SquaredError(guess, y)

    network, x, y = Regression(), rng.standard_normal((8, 3)), rng.standard_normal((8, 2)) * 20
    y[4:] /= 10  # Adam would not notice if every gradient were clipped by as much.
    W = torch.tensor(network.state_dict()["guess.W"], dtype=torch.float64, requires_grad=True)
    optimizer, path = torch.optim.AdamW([W], weight_decay=0.2), []
    for step in range(12):
        share = (step + 1) / 3 if step < 3 else (1 + math.cos(math.pi * (step - 3) / 9)) / 2
        optimizer.param_groups[0]["lr"], rows = 0.1 * share, slice(step % 2 * 4, step % 2 * 4 + 4)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(torch.tensor(x[rows]) @ W, torch.tensor(y[rows])).backward()
        torch.nn.utils.clip_grad_norm_([W], max_norm)
        optimizer.step()
        path.append(W.detach().numpy().copy())
    options = {"steps": 12, "batch": 4, "shuffle": False, "lr": 0.1, "warmup": 0.25, "weight_decay": 0.2}
    expected = {
        None: path[-1],
        1: np.mean(path, 0),
        0.7: np.average(path, 0, 0.7 ** np.arange(11, -1, -1)),
    }
    for average, weights in expected.items():
        network = Regression()
        network.fit((x, y), clip_norm=clip_norm, average=average, verbose=False, **options)
        assert_close(network.parameters["guess.W"], weights)


def test_the_average_is_what_is_validated_and_kept_and_training_does_not_see_it(backend):
    line, seen = Line(), []
    watch = SimpleNamespace(notify=lambda: seen.append(slope(line)))
    history = line.fit(ONE, ([1], [0.35]), epochs=50, average=1, patience=2, observers=[watch], **descent())
    assert seen == pytest.approx(1 - 0.8 ** np.arange(1, 6))
    means = np.cumsum(seen) / np.arange(1, 6)
    assert [loss for _, loss in history.valid] == pytest.approx((means - 0.35) ** 2, abs=1e-7)
    assert (history.best_step, slope(line)) == (3, pytest.approx(means[2]))


def test_a_policy_warms_up_too(backend):
    assert rates(ONE, steps=6, lr=FixedValuePolicy(2), warmup=4) == [0.5, 1, 1.5, 2, 2, 2]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_rate_falls_when_the_monitored_score_stops_improving(backend, sign):
    scores = iter([5, 4, 4, 6, 3, 3, 3, 3])
    options = {"metrics": {"a": lambda *_: sign * next(scores)}, "monitor": "a", "maximize": sign < 0}
    found = rates(ONE, ONE, epochs=8, lr=PlateauValuePolicy(8, patience=2), **options)
    assert found == [8, 8, 8, 8, 4, 4, 4, 2]


def test_an_optimizer_of_pytorchs_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="optimizer must make a step from the parameters and a policy"):
        Line().fit(([1], [1]), optimizer=torch.optim.Adam)
