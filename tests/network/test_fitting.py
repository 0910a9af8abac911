"""fit, and loops of one's own."""

import logging
import re
from types import SimpleNamespace

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga._base import tracing as _tracing
from pyquagga.learning.policies import ConditionalValuePolicy, FixedValuePolicy
from pyquagga.learning.steps import SgdStep
from tests.support.helpers import assert_close, assert_same, gradient_of


class Tagger(pq.Network):
    rate = pq.Option(0.1)
    words = pq.Tokens(6)
    tags = pq.Tokens(3)
    embedded = pq.Embedding(words, 8)
    hidden = pq.Lstm(embedded, 8, bidirectional=True, dropout=rate)
    scores = pq.Dense(hidden, 3)
    loss = pq.SoftmaxCe(scores, tags)


class Line(pq.Network):
    x, y = pq.Vector(1), pq.Vector(1)
    guess = pq.Dense(x, 1, bias=False, init=0)
    loss = pq.SquaredError(guess, y)


def corpus(rng, count=24, longest=9):
    """Each word is tagged by the next."""
    words = [rng.integers(6, size=rng.integers(longest + 1)) for _ in range(count)]
    return {"words": words, "tags": [np.append(each[1:], 0)[: len(each)] % 3 for each in words]}


def slope(line):
    return line.state_dict()["guess.W"].item()


def fit_line(line, valid=None, **options):
    """Each step takes the slope a fifth of the way to 1."""
    options = {"lr": FixedValuePolicy(0.1), "optimizer": SgdStep, "verbose": False} | options
    return line.fit({"x": [1], "y": [1]}, valid, **options)


class Each:
    def __init__(self, notify):
        self.notify = notify


def test_a_tagger_learns_and_reports_each_epoch(backend, rng, capsys):
    tagger, valid = Tagger(), corpus(rng)
    history = tagger.fit(corpus(rng, 100), valid, epochs=8, batch=8, lr=0.05)
    scores = tagger.evaluate(valid)
    assert scores["accuracy"] > 0.95
    assert (history.step, history.best_step, history.train[-1][0]) == (104, None, 104)
    assert [step for step, _ in history.valid] == list(range(13, 105, 13))
    assert (history.valid[-1][1], history.metrics["accuracy"][-1][1]) == (scores["loss"], scores["accuracy"])
    out, err = capsys.readouterr()
    assert (out, len(err.splitlines())) == ("", 8)
    assert re.fullmatch(
        r"epoch 8  loss 0\.\d{4}  valid loss 0\.\d{4}  valid accuracy \S+", err.splitlines()[-1]
    )


@pytest.mark.parametrize("kind", [pq.SoftmaxCe, pq.Crf])
def test_ragged_batches_stay_on_replay(precision, rng, monkeypatch, kind):
    class Both(Tagger):
        loss = kind(Tagger.scores, Tagger.tags)
        size = pq.Vector(1)
        again = pq.SoftmaxCe(pq.Dense(pq.Dense(Tagger.hidden, 8), 6, tied=Tagger.embedded), Tagger.words)
        error = pq.SquaredError(pq.Dense(pq.Pool(Tagger.hidden, "attention"), 1), size)

    traces, counts, tracing = [], [], _tracing.tracing
    monkeypatch.setattr(_tracing, "tracing", lambda: traces.append(None) or tracing())
    data = corpus(rng, 22, 14) | {"size": np.ones(22)}
    Both().fit(
        data, data, epochs=4, batch=5, observers=[Each(lambda: counts.append(len(traces)))], verbose=False
    )
    assert len(counts) == 20
    assert 0 < counts[9] == len(traces)


def test_the_same_seed_gives_the_same_bits_with_or_without_replay(backend, rng):
    def fitted(seed, **options):
        tagger = Tagger(seed=seed)
        tagger.load_state_dict(Tagger().state_dict())
        tagger.fit(data, epochs=2, batch=8, verbose=False, **options)
        return np.hstack([each.ravel() for each in tagger.state_dict().values()])

    data = corpus(rng)
    first = fitted(3)
    assert_same(fitted(3, valid=data), first)
    assert (fitted(4) != first).any()
    pq.replay = False
    assert_same(fitted(3), first)


def test_a_policy_an_optimizer_and_observers(backend):
    line, seen = Line(), []
    history = fit_line(line, epochs=3, observers=[Each(lambda: seen.append(slope(line)))])
    assert seen == pytest.approx([0.2, 0.36, 0.488])
    assert history.train[-1] == (3, pytest.approx(0.64**2))


def test_a_plain_rate_falls_along_a_cosine(backend):
    line = Line()
    fit_line(line, epochs=2, lr=0.1)
    assert slope(line) == pytest.approx(0.2 + 0.1 * 0.8)


def test_a_second_fit_goes_on_from_the_weights_with_new_draws(backend, rng):
    line = Line()
    assert [fit_line(line, epochs=n).step for n in (1, 2)] == [1, 2]
    assert slope(line) == pytest.approx(0.488)
    tagger, data = Tagger(rate=0.5), corpus(rng)
    first, second = (tagger.fit(data, lr=FixedValuePolicy(0), verbose=False).train for _ in range(2))
    assert first != second


def test_without_shuffling_batches_come_in_order_and_an_epoch_may_be_cut(backend):
    line, seen = Line(), []
    data, watch = {"x": [1] * 5, "y": [1, 3, 5, 7, 9]}, Each(lambda: seen.append(slope(line)))
    options = {"lr": FixedValuePolicy(0.5), "optimizer": SgdStep, "verbose": False}
    line.fit(data, epochs=1.3, batch=2, shuffle=False, observers=[watch], **options)
    assert seen == [2, 6, 9, 2]


def test_patience_ends_the_run_and_keeps_the_best_weights(backend):
    line = Line()
    history = fit_line(line, {"x": [1], "y": [0.5]}, epochs=50, patience=2)
    assert (history.step, history.best_step) == (5, 3)
    assert line.predict(x=[1]).item() == pytest.approx(0.488)


def test_patience_may_watch_the_accuracy(backend, rng):
    tagger, valid = Tagger(), corpus(rng)
    valid["tags"] = [rng.permutation(each) for each in valid["tags"]]
    history = tagger.fit(corpus(rng), valid, epochs=6, lr=0.1, patience=6, monitor="accuracy", verbose=False)
    curve = dict(history.metrics["accuracy"])
    assert tagger.evaluate(valid)["accuracy"] == curve[history.best_step] == max(curve.values())


@pytest.mark.filterwarnings("error")
def test_divergence_is_an_error_and_its_weights_are_not_saved(backend, tmp_path):
    line = Line()
    with pytest.raises(pq.DivergenceError, match=r"the loss diverged to (inf|nan) at step \d+"):
        fit_line(line, epochs=100, lr=FixedValuePolicy(1e30))
    with pytest.raises(pq.CheckpointError, match=r"guess\.W is not finite"):
        line.save(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_the_training_loss_of_a_block_that_reports_each_step_leaves_out_the_padding(backend, rng):
    class Stepwise(Tagger):
        loss = pq.Apply(blocks.SoftmaxCeBlock, Tagger.scores, Tagger.tags)

    network, data = Stepwise(rate=0), corpus(rng)
    expected = Tagger().evaluate(data)["loss"]
    assert network.evaluate(data)["loss"] == pytest.approx(expected)
    assert network.fit(data, verbose=False).train == [(1, pytest.approx(expected))]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "epochs must be a number above 0"),
        ({"batch": 2.5}, "batch must be a whole number"),
        ({"lr": -1}, "lr must be a number above 0"),
        ({"patience": 1}, "patience needs valid data"),
        ({"monitor": "accuracy"}, "there is no score 'accuracy' to monitor"),
        ({"valid": {"x": [], "y": []}}, "valid has no examples"),
        ({"valid": {"x": [1], "y": [np.inf]}}, "valid: y takes finite numbers, but example 0"),
        ({"optimizer": "adam"}, "optimizer must make a step from the parameters and a policy"),
        ({"observers": [print]}, "notify"),
        ({"callbacks": [3]}, "a callback is a function of"),
        ({"epochs": 1, "steps": 5}, "epochs and steps both give the run's length"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"accumulate": 0}, "accumulate must be a whole number"),
        ({"lr": SimpleNamespace(value=1)}, "lr must be a number, or a policy with notify"),
        ({"warmup": 1.5}, "warmup must be a whole number of steps, or a share"),
        ({"warmup": 3, "steps": 3}, "warmup must be less than the run's 3 steps"),
        ({"checkpoint": True}, "checkpoint must be the path of a folder"),
        ({"callbacks": print}, "callbacks is a list, so put a single one in brackets"),
        ({"weight_decay": 0.1}, "weight_decay is for the default optimizer"),
        ({"clip_norm": 5}, "clip_norm is for the default optimizer"),
        ({"clip_norm": 0, "optimizer": None}, "clip_norm must be above 0"),
        ({"average": 2}, "average must be a decay"),
        ({"valid_every": 2}, "valid_every needs valid data"),
        ({"metrics": {"a": max}}, "metrics needs valid data"),
        ({"metrics": [max]}, "metrics is a dict"),
        ({"metrics": {"loss": max}}, "a metric needs a name of its own"),
        ({"maximize": True}, "a lower 'loss' is better"),
        ({"valid": ([1], [1]), "metrics": {"a": max}, "monitor": "a"}, "say whether a higher 'a' is better"),
    ],
)
def test_wrong_arguments_are_refused_before_any_step(options, message):
    line = Line()
    with pytest.raises((ValueError, TypeError), match=message):
        fit_line(line, **options)
    assert slope(line) == 0


def test_there_must_be_something_to_train():
    class Still(Line):
        guess = pq.Dense(Line.x, 1, frozen=True)

    with pytest.raises(ValueError, match="Still has no parameter that is not frozen"):
        fit_line(Still())


def test_a_network_keeps_the_settings_that_it_was_made_under(precision, backend, rng):
    def use(tagger):
        tagger.fit(data, data, batch=12, patience=1, verbose=False)
        tagger.hidden.load_pytorch(tagger.hidden.to_pytorch())
        tagger.load_state_dict(tagger.state_dict())
        tagger.build(2, 9).feed(words=[[1]], tags=[[1]])
        return np.vstack(tagger.probabilities(words=data["words"]))

    data, later = corpus(rng), Tagger()
    expected = use(Tagger())
    pq.processor_type = "gpu" if backend == "cpu" else "cpu"
    pq.precision, pq.dtype = "fp32" if precision == "mixed" else "mixed", "float64"
    assert_same(use(later), expected)


def test_a_loop_of_ones_own_takes_the_step_that_fit_takes(backend, rng):
    data, ours, theirs = corpus(rng, 5, 7), Tagger(rate=0), Tagger(rate=0)
    theirs.fit(data, lr=FixedValuePolicy(1), optimizer=SgdStep, verbose=False)
    wiring = ours.build(8, 9)
    wiring.feed(data)
    wiring.model.fprop()
    wiring.model.bprop()
    SgdStep(wiring.parameters, FixedValuePolicy(1)).notify()
    assert wiring["hidden"].shape == (8, 5, 16)
    for name, array in theirs.state_dict().items():
        assert_close(ours.parameters[name], array, name)
    with pytest.raises(ValueError, match="room for 1 to 8 examples of up to 9 steps, not 1 of up to 10"):
        wiring.feed(words=[[1] * 10], tags=[[1] * 10])


def test_a_loop_of_ones_own_has_the_losses_inside_parts(backend):
    class Pulled(pq.Part):
        x, y = pq.Input(), pq.Input()
        output = pq.Dense(x, 1, bias=False, init=0)
        pull = pq.SquaredError(output, y)

    class Outer(Line):
        guess = Pulled(Line.x, Line.y)

    wiring = Outer().build(1)
    wiring.feed(x=[1], y=[1])
    wiring.model.fprop()
    wiring.model.bprop()
    assert_same(gradient_of(wiring.parameters[0]), [[-4]])


def test_a_random_block_under_apply_follows_the_seed_and_the_steps_taken(backend):
    class Noisy(Line):
        dropped = pq.Apply(blocks.DropoutBlock, 0.5, Line.x)

    def mask(network):
        wiring = network.build(batch=64)
        wiring.feed(x=np.ones(64), y=np.ones(64))
        wiring.model.fprop()
        return wiring["dropped"].to_host().tobytes()

    trained = Noisy()
    fit_line(trained)
    assert mask(Noisy()) == mask(Noisy())
    assert len({mask(Noisy()), mask(Noisy(seed=1)), mask(trained)}) == 3


def test_a_policy_that_needs_a_loss_is_refused_without_valid_data():
    line = Line()
    with pytest.raises(ValueError, match="lr, being a ConditionalValuePolicy, needs valid data"):
        fit_line(line, lr=ConditionalValuePolicy(0.1, lambda rate: rate / 2, "lr", logging.getLogger()))
    assert slope(line) == 0


@pytest.mark.parametrize(
    ("kind", "good", "bad", "message"),
    [
        (pq.SigmoidCe, [1, 1], [-1, 1], "numbers from 0 to 1, but example 1 has -1"),
        (pq.SigmoidCe, [0, 0.5], [0, 255], "numbers from 0 to 1, but example 1 has 255"),
        (pq.SoftmaxCe, [0, 1], [2, -1], "numbers from 0 to 1, but example 1 has 2"),
        (pq.SoftmaxCe, [0.33, 0.66], [1, 1], "probabilities with a sum of 1, but example 1 has 2"),
    ],
)
@pytest.mark.parametrize("steps", [False, True])
def test_targets_that_are_no_probabilities_are_refused(kind, good, bad, message, steps):
    class Autoencoder(pq.Network):
        x = (pq.Vectors if steps else pq.Vector)(2)
        loss = kind(pq.Dense(x, 2), x)

    network, x = Autoencoder(), [[good] * 3, [good, bad]] if steps else [good, bad]
    for call in (network.fit, network.evaluate, network.build(2, 3).feed):
        with pytest.raises(ValueError, match=f"as a target, x takes {message}"):
            call({"x": x})
    assert network.evaluate(x=x[:1])["loss"] > 0
    assert len(network.predict(x=x)) == 2


def test_keywords_beside_the_data_are_not_ignored():
    line = Line()
    for call in (line.evaluate, line.build(1).feed):
        with pytest.raises(TypeError, match="data comes as one argument or by input name, so 'batch' has no"):
            call({"x": [1], "y": [1]}, batch=64)
