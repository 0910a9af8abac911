"""predict, probabilities and evaluate, and the data that they take."""

import itertools
import re

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.network._running import passes
from tests.support.helpers import assert_close, assert_same


class Tagger(pq.Network):
    words = pq.Tokens(9)
    tags = pq.Tokens(3)
    scores = pq.Dense(pq.Gru(pq.Embedding(words, 4), 4, bidirectional=True, dropout=0.5), 3)
    loss = pq.SoftmaxCe(scores, tags)


class Everything(Tagger):
    deep = pq.Lstm(Tagger.scores, 3, layers=2, bidirectional=True)
    plain = pq.Rnn(pq.Concat(deep, deep.mask), 3)
    pools = pq.Concat(
        pq.Pool(plain, "max"),
        pq.Pool(plain, "mean"),
        pq.Pool(plain, "sum"),
        pq.Pool(plain, "last"),
        pq.Pool(plain, "attention"),
        pq.Apply(blocks.SequentialMeanPoolingBlock, plain),
    )
    loss = pq.Crf(plain, Tagger.tags)


def sentences(rng, lengths, below=9):
    return [rng.integers(below, size=n) for n in lengths]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_a_prediction_does_not_depend_on_its_batch(backend, rng, monkeypatch):
    """The room is cut so that there are several batches, and a sequence too long for any."""
    monkeypatch.setattr(passes, "_MAX_STEPS", 128)
    pq.dtype = "float64"
    network, words = Everything(), sentences(rng, [3, 0, 150, 1, 33, 32, 0, 5, 9])
    network.load_state_dict(network.state_dict() | {"loss.transitions": rng.standard_normal((4, 4))})
    for ask, field in [(network.predict, "pools"), (network.predict, None), (network.probabilities, None)]:
        together = ask(field, words=words)
        assert len(together) == len(words)
        for each, sentence in zip(together, words, strict=True):
            assert_close(each, ask(field, words=[sentence])[0], bound="float64")
    assert_same(network.predict("pools", words=[[]]), np.zeros((1, 18)))


def test_one_very_long_sequence_does_not_pad_the_short_ones(rng):
    class Bag(pq.Network):
        words = pq.Tokens(9)
        embedded = pq.Embedding(words, 64)
        mean = pq.Pool(embedded, "mean")

    pq.dtype = "float64"
    bag, words = Bag(), sentences(rng, [2] * 2000 + [50_000] + [3] * 1000)
    table = bag.parameters["embedded.W"].to_host()
    assert_close(bag.predict(words=words), [table[each].mean(0) for each in words])


def test_predictions_probabilities_and_scores_agree(backend, rng):
    tagger, lengths = Tagger(), [40, 0, 3, 7]
    words, tags = sentences(rng, lengths), sentences(rng, lengths, 3)
    scores, gold = np.vstack(tagger.predict(tagger.scores, words=words)), np.hstack(tags)
    assert [each.shape for each in tagger.predict(words=words)] == [(n,) for n in lengths]
    assert_same(np.hstack(tagger.predict(words=words)), scores.argmax(1))
    assert_close(np.vstack(tagger.probabilities(words=words)), softmax(scores))
    loss = -np.log(softmax(scores)[range(50), gold]).mean()
    expected = {"loss": loss, "accuracy": np.mean(scores.argmax(1) == gold), "count": 50}
    assert tagger.evaluate(words=words, tags=tags) == pytest.approx(expected)


def test_a_crf_predicts_the_best_path_and_the_marginals(backend, rng):
    class Chain(Tagger):
        loss = pq.Crf(Tagger.scores, Tagger.tags)

    chain, words, moves = Chain(), [[1, 2, 3], [4] * 5], 2 * rng.standard_normal((4, 4))
    chain.load_state_dict(chain.state_dict() | {"loss.transitions": moves})
    scores, paths = chain.predict("scores", words=words)[0], list(itertools.product(range(3), repeat=3))
    probabilities = softmax(
        [scores[range(3), path].sum() + moves[(3, *path), (*path, 3)].sum() for path in paths]
    )
    assert_same(chain.predict(words=words)[0], paths[probabilities.argmax()])
    assert_close(chain.probabilities(words=words)[0], np.tensordot(probabilities, np.eye(3)[paths], 1))


class Tasks(pq.Network):
    x, kind, flag, y = pq.Vector(2), pq.Label(2), pq.Label(2), pq.Vector(2)
    which = pq.SoftmaxCe(x, kind)
    whether = pq.SigmoidCe(pq.Dense(x, 1, bias=False, init=1), flag)
    how_much = pq.SquaredError(x, y)


def test_several_losses_go_by_their_names(backend):
    tasks, x = Tasks(), np.array([[1.0, 0], [-2, 1], [0, 3]])
    predicted, probabilities = tasks.predict(x=x), 1 / (1 + np.exp(-x.sum(1, keepdims=True)))
    assert list(predicted) == ["which", "whether", "how_much"]
    assert_same(predicted["which"], [0, 1, 1])
    assert_close(predicted["whether"], probabilities)
    assert_same(predicted["how_much"], x)
    assert list(tasks.probabilities(x=x)) == ["which", "whether"]
    losses = {
        "which.loss": -np.log(softmax(x)[:, 1]).mean(),
        "whether.loss": -np.log(1 - probabilities).mean(),
        "how_much.loss": 2.5,
    }
    assert tasks.evaluate(x=x, kind=[1, 1, 1], flag=[False] * 3, y=0 * x) == pytest.approx(
        {"loss": sum(losses.values()), "which.accuracy": 2 / 3, "whether.accuracy": 1 / 3}
        | losses
        | {f"{name}.count": 3 for name in predicted}
    )


def test_a_network_without_a_loss_predicts_its_last_field():
    class Features(pq.Network):
        x = pq.Vector(2)
        out = pq.Dense(pq.Dense(x, 7), 3)

    assert Features().predict(x=np.zeros((300, 2))).shape == (300, 3)
    with pytest.raises(ValueError, match="Features declares no loss"):
        Features().evaluate(x=[[0, 0]])


def test_no_examples_and_no_steps(backend):
    tagger = Tagger()
    assert tagger.predict(words=[]) == []
    assert Tasks().predict("how_much", x=[]).shape == (0, 2)
    assert Tasks().predict("which", x=[]).shape == (0,)
    assert tagger.evaluate(words=[[]], tags=[[]]) == {"loss": 0, "accuracy": 0, "count": 0}
    with pytest.raises(ValueError, match="the data has no examples"):
        tagger.evaluate([])


def test_data_comes_in_any_of_its_forms():
    tagger, words, tags = Tagger(), [[1, 2], [3, 4], [5, 6]], [[0, 1], [2, 2], [1, 0]]
    expected = tagger.evaluate(words=words, tags=tags)
    for data in [
        {"tags": np.array(tags, np.uint8), "words": np.array(words, float)},
        {"words": iter(words), "tags": map(tuple, tags)},
        (words, tags),
        zip(words, tags, strict=True),
        [{"tags": t, "words": w} for w, t in zip(words, tags, strict=True)],
    ]:
        assert tagger.evaluate(data) == expected


class Mixed(Tagger):
    bags, x, kind = pq.Tokens(9, width=2), pq.Vector(2), pq.Label(3)
    other = pq.SoftmaxCe(pq.Dense(pq.Concat(pq.Pool(pq.Embedding(bags, 2)), x), 3), kind)


GOOD = {"words": [[1], [], [2, 3]], "tags": [[0], [], [1, 2]], "bags": [[[1, 2]], [], [[3, 4]]]}
GOOD |= {"x": [[0, 1]] * 3, "kind": [0, 1, 2]}


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("words", [[1], [], ["a", "b"]], "words takes a sequence of ids, but example 2 is ['a', 'b']"),
        ("words", [[1], "the cat", [2, 3]], "words takes a sequence of ids, but example 1 is 'the cat'"),
        ("words", [1, 2, 3], "words takes a sequence of ids, but example 0 is 1"),
        ("words", [[1], None, [2, 3]], "but example 1 is None"),
        ("words", [[1], [], [2, 10**30]], "but example 2 is"),
        ("words", "the cat", "words must be a list with an entry for each example, not 'the cat'"),
        ("words", [[1], [], [9, 3]], "words takes ids in 0..8, but example 2 has 9"),
        ("words", [[-1], [], [2, 3]], "words takes ids in 0..8, but example 0 has -1"),
        ("words", [[1], [], [2, 2**32]], "but example 2 has 4294967296"),
        ("words", [[1], [], [2, 2.5]], "but example 2 has 2.5"),
        ("words", [[1], [], [2, np.nan]], "but example 2 has nan"),
        ("tags", [[0], [], [1]], "example 2 has 2 words but 1 tags"),
        ("tags", [[0], []], "equally many examples"),
        ("bags", [[[1, 2]], [], [[3]]], "bags takes a sequence with 2 ids at each step, but example 2 is"),
        ("bags", [[1], [], [3]], "with 2 ids at each step, but its examples have a width of 1"),
        ("x", [[0, 1], [0], [0, 1]], "x takes 2 numbers, but example 1 is [0]"),
        ("x", [[0, 1], [0, np.nan], [0, 1]], "x takes finite numbers, but example 1 has nan"),
        ("x", [[0, 1], [0, 1], [1e300, 1]], "x takes finite numbers, but example 2 has 1e+300"),
        ("kind", [0, "spam", 2], "kind takes one id, but example 1 is 'spam'"),
        ("kind", [0, 3, 2], "kind takes ids in 0..2, but example 1 has 3"),
        ("word", [], "the network has no input 'word'; did you mean 'words'?"),
    ],
)
def test_bad_data_is_named_by_field_and_example(name, values, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        Mixed().evaluate(GOOD | {name: values})


def test_wrong_questions_are_explained():
    class Learnt(Tagger):
        W = pq.Parameter(2, 2)

    tagger = Learnt()
    for ask, message in [
        (lambda: tagger.predict([[1]]), "inputs go by theirs, as in words=..."),
        (tagger.predict, "the data lacks words"),
        (lambda: tagger.predict("score", words=[[1]]), "Learnt has no field 'score'; did you mean 'scores'?"),
        (lambda: tagger.predict("W"), "W gives no prediction"),
        (lambda: tagger.probabilities("scores", words=[[1]]), "scores gives no probabilities"),
        (lambda: Tasks().probabilities("how_much", x=[[1, 2]]), "how_much gives no probabilities"),
        (lambda: tagger.evaluate("train.txt"), "data is a dict of lists, or a list of dicts or tuples"),
        (lambda: tagger.evaluate([([1], [1]), ([1],)]), "with: words, tags; but example 1 is ([1],)"),
        (lambda: tagger.evaluate([([1], [1]), {"words": [1]}]), "example 1 has ['words'], but example 0 has"),
    ]:
        with pytest.raises((ValueError, TypeError), match=re.escape(message)):
            ask()


def test_blocks_that_the_fields_are_made_of_give_the_same_under_apply(backend, rng):
    class Fields(Tagger):
        embedded = pq.Embedding(Tagger.words, 3)
        scores = pq.Dense(embedded, 3, bias=False)
        loss = pq.Crf(scores, Tagger.tags)

    class Blocks(Tagger):
        embedded, weights = pq.Parameter(9, 3), pq.Parameter(3, 3)
        rows = pq.Apply(blocks.NoGradientBlock, pq.Apply(blocks.RowSlicingBlock, embedded, Tagger.words))
        scores = pq.Apply(blocks.DotBlock, weights, None, rows)
        loss = pq.Apply(blocks.CrfBlock, scores, pq.Parameter(4, 4, init=0), Tagger.tags)

    fields, applied = Fields(), Blocks()
    own = fields.state_dict()
    applied.load_state_dict(
        applied.state_dict() | {"embedded.W": own["embedded.W"], "weights.W": own["scores.W"]}
    )
    data = {"words": sentences(rng, [5, 0, 2]), "tags": sentences(rng, [5, 0, 2], 3)}
    assert applied.evaluate(data) == pytest.approx({"loss": fields.evaluate(data)["loss"], "count": 7})


@pytest.mark.parametrize("name", ["column", "squashed"])
def test_a_value_without_a_row_for_each_example_is_not_dealt_out(name):
    class Odd(pq.Network):
        x = pq.Vector(3)
        column = pq.Apply(blocks.ReshapeBlock, x, (-1, 1))
        squashed = pq.Apply(blocks.NonlinearityBlock, pq.Parameter(2, 3), "tanh")

    with pytest.raises(ValueError, match=f"{name} does not have a row for each example"):
        Odd().predict(name, x=np.ones((2, 3)))
