"""`generate`, beside exhaustive search with the probabilities that teacher forcing gives."""

import itertools
from collections import Counter

import numpy as np
import pytest

import pyquagga as pq
from pyquagga.network._generating import generation
from tests.network.test_two_lengths import Listener
from tests.network.two_length_cases import (
    Autoencoder,
    Captioner,
    Convolutional,
    K,
    Translator,
    Writer,
    in_float64,
    sharpened,
    sources_for,
)


class Feeding(Translator):
    W = pq.Parameter(24, 16)
    decoded = pq.Apply(
        Listener, W, pq.Embedding(Translator.previous, 8), Translator.encoded, states={"h": 16}
    )


def log_probabilities(network, inputs, targets):
    """For each target, a row for each of its tokens and for the end."""
    repeated = {name: [each] * len(targets) for name, each in inputs.items()}
    return [np.log(each) for each in network.probabilities(**repeated, target=targets)]


def exhaustive(network, inputs, max_length, penalty=0.0, prefix=()):
    sequences = [each for n in range(max_length + 1) for each in itertools.product(range(K), repeat=n)]
    found = []
    for each, rows in zip(
        sequences, log_probabilities(network, inputs, [prefix + s for s in sequences]), strict=False
    ):
        made = [*each, K][:max_length]
        total = rows[len(prefix) + np.arange(len(made)), made].sum()
        found.append((list(each), total, total / len(made) ** penalty, len(each) < max_length))
    return sorted(found, key=lambda each: -each[2])


def assert_found(hypotheses, expected):
    assert [(h.tokens.tolist(), h.finished) for h in hypotheses] == [(e[0], e[3]) for e in expected]
    np.testing.assert_allclose([h[1:3] for h in hypotheses], [e[1:3] for e in expected], rtol=1e-8)


def plain(results):
    return [[(h.tokens.tolist(), pytest.approx(h.log_probability)) for h in each] for each in results]


@pytest.mark.parametrize("kind", [Translator, Convolutional, Captioner, Feeding])
@pytest.mark.parametrize("penalty", [0, 0.7])
def test_a_beam_that_holds_every_sequence_is_exhaustive_search(backend, rng, kind, penalty):
    network, inputs = sharpened(in_float64(kind)), sources_for(kind, rng)
    for _ in range(3):  # The third call replays.
        results = network.generate(**inputs, beam=45, max_length=3, length_penalty=penalty)
    for source, hypotheses in zip(inputs["source"], results, strict=True):
        assert_found(hypotheses, exhaustive(network, {"source": source}, 3, penalty))


@pytest.mark.parametrize("beam", [1, 2, 5])
def test_a_narrow_beam_is_the_textbooks(kernels, rng, beam):
    network, inputs = sharpened(in_float64(Translator, seed=3)), sources_for(Translator, rng)
    limits = [6, 2, 9, 1]
    results = network.generate(**inputs, beam=beam, max_length=limits)
    for source, limit, hypotheses in zip(inputs["source"], limits, results, strict=True):
        live, done = [([], 0.0)], []
        for _ in range(limit):
            rows = log_probabilities(network, {"source": source}, [each for each, _ in live]) if live else []
            longer = [
                ([*s, k], p + row[-1, k])
                for (s, p), row in zip(live, rows, strict=False)
                for k in range(K + 1)
            ]
            best = sorted(longer, key=lambda each: -each[1])[: beam - len(done)]
            done += [(s[:-1], p, p, True) for s, p in best if s[-1] == K]
            live = [(s, p) for s, p in best if s[-1] != K]
        assert_found(hypotheses, sorted(done + [(s, p, p, False) for s, p in live], key=lambda e: -e[1]))


def test_a_prefix_is_read_and_not_scored(kernels):
    network, prefixes = sharpened(in_float64(Writer)), [(2, 0, 1), (), (1,)]
    for prefix, found in zip(prefixes, network.generate(prefix=prefixes, beam=13, max_length=2), strict=True):
        assert_found(found, exhaustive(network, {}, 2, prefix=prefix))
    assert len(network.generate()) == 1


def with_table(table):
    """The next token's probabilities depend only on the last. The last row is for the start."""

    class Chain(pq.Network):
        target = pq.Tokens(len(table) - 1)
        previous = pq.TeacherForcing(target)
        scores = pq.Embedding(previous, len(table), init=np.zeros(np.shape(table)))
        loss = pq.SoftmaxCe(scores, previous.next)

    network = Chain()
    with np.errstate(divide="ignore"):
        network.parameters["scores.W"].assign_npa(None, np.log(np.float32(table)))
    return network


def test_a_beam_wider_than_the_vocabulary_has_no_impossible_result(kernels):
    (found,) = with_table([[0.6, 0.4, 0]] * 3).generate(beam=5, max_length=2)
    assert [h.tokens.tolist() for h in found] == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert np.exp([h.log_probability for h in found]) == pytest.approx([0.36, 0.24, 0.24, 0.16])


@pytest.mark.parametrize(("penalty", "tokens", "score"), [(0, [], -0.5108), (1, [0], -0.4581)])
def test_the_search_goes_on_after_the_first_hypothesis_ends(kernels, penalty, tokens, score):
    ((best,),) = with_table([[0, 1], [0.4, 0.6]]).generate(beam=2, n=1, length_penalty=penalty)
    assert (best.tokens.tolist(), best.score) == (tokens, pytest.approx(score, abs=1e-4))


def test_a_far_limit_costs_nothing_until_it_is_needed(backend, monkeypatch):
    network = with_table([[0.9, 0.1]] * 2)
    options = {"n": 20, "temperature": 1, "max_length": 10**30, "length_penalty": 1000}
    expected = network.generate(**options)
    monkeypatch.setattr(generation, "_FIRST_STEPS", 1)
    assert plain(network.generate(**options)) == plain(expected)
    assert max(len(each.tokens) for each in expected[0]) > 16


def test_decoding_ends_even_if_the_network_never_does(backend):
    ((only,),) = with_table([[1, 0], [1, 0]]).generate()
    assert (len(only.tokens), only.finished) == (50, False)
    with pytest.raises(ValueError, match="scores for example 0 are not finite"):
        with_table([[np.nan, 1], [1, 0]]).generate()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"temperature": 1}, [0.5, 0.3, 0.15, 0.05]),
        ({"temperature": 0.5}, np.square([0.5, 0.3, 0.15, 0.05]) / 0.365),
        ({"temperature": 0}, [1, 0, 0, 0]),
        ({"top_k": 2}, [0.625, 0.375, 0, 0]),
        ({"top_p": 0.9}, np.array([0.5, 0.3, 0.15, 0]) / 0.95),
    ],
)
def test_samples_have_the_distribution_asked_for(backend, options, expected):
    p = [0.5, 0.3, 0.15, 0.05]
    (samples,) = with_table([p] * 4).generate(n=4000, max_length=1, **options)
    firsts = [[*h.tokens, 3][0] for h in samples]
    counts = Counter(firsts)
    assert [counts[k] / 4000 for k in range(4)] == pytest.approx(expected, abs=0.03)
    assert [bool(counts[k]) for k in range(4)] == [each > 0 for each in expected]
    assert [h.log_probability for h in samples] == pytest.approx(np.log(p)[firsts], rel=1e-5)


@pytest.mark.parametrize("kind", [Translator, Convolutional, Autoencoder])
def test_a_result_depends_neither_on_its_batch_nor_on_earlier_calls(backend, rng, kind):
    network = sharpened(in_float64(kind))
    ((name, sources),) = sources_for(kind, rng, [40, *rng.integers(9, size=90), 150]).items()
    together = network.generate({name: sources}, beam=3, max_length=7)
    for i in (0, 5, 50, 91):
        assert plain(network.generate({name: [sources[i]]}, beam=3, max_length=7)) == plain([together[i]])
    samples = [network.generate({name: sources[:n]}, n=3, top_k=3, seed=5, max_length=9) for n in (92, 4)]
    assert plain(samples[0][:4]) == plain(samples[1])
    assert plain(network.generate({name: sources[:4]}, n=3, top_k=3, seed=6, max_length=9)) != plain(
        samples[1]
    )


def test_every_precision_gives_the_log_probabilities_of_teacher_forcing(precision, rng):
    network, inputs = Convolutional(), sources_for(Convolutional, rng)
    for _ in range(3):
        results = network.generate(**inputs, beam=3, max_length=9)
    for source, hypotheses in zip(inputs["source"], results, strict=True):
        expected = log_probabilities(network, {"source": source}, [h.tokens for h in hypotheses])
        for h, rows in zip(hypotheses, expected, strict=True):
            made = [*h.tokens, K][:9]
            assert h.log_probability == pytest.approx(rows[range(len(made)), made].sum(), rel=5e-3)


def test_it_learns_to_reverse_and_generates_with_the_new_weights(backend, rng):
    sources = [rng.integers(6, size=rng.integers(6)) for _ in range(600)]
    targets, network = [each[::-1] % K for each in sources], Translator()

    def correct():
        results = network.generate(source=sources[:100], beam=2)
        return sum(
            np.array_equal(each[0].tokens, target) for each, target in zip(results, targets, strict=False)
        )

    assert max(correct() for _ in range(3)) < 30
    network.fit({"source": sources[100:], "target": targets[100:]}, epochs=20, lr=0.02, verbose=False)
    assert correct() >= 95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 0}, "beam must be a whole number"),
        ({"beam": 2, "n": 3}, "a beam of 2 cannot give n=3"),
        ({"beam": 2, "top_k": 3}, "for several samples give n"),
        ({"temperature": -1}, "temperature must be"),
        ({"top_p": 0}, "top_p must be"),
        ({"seed": 1}, "seed acts only in sampling"),
        ({"length_penalty": float("nan")}, "length_penalty must be"),
        ({"max_length": 0}, "max_length must be"),
        ({"max_length": [1, 2]}, "one for each of the 1 examples"),
        ({"prefix": [[K]]}, r"prefix takes ids in 0\.\.2"),
        ({"prefix": [1]}, "prefix takes a sequence of ids"),
        ({"prefix": [[], []]}, "for each of the 1 examples"),
        ({"field": "scores"}, "scores cannot be decoded"),
        ({"bean": 2}, "no input 'bean'"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Translator().generate(source=[[1]], **options)


@pytest.mark.parametrize(
    ("decoded", "message"),
    [
        (lambda x: pq.Lstm(x, 8, bidirectional=True), "looks ahead"),
        (lambda x: pq.Attention(x, over=x, causal=True), "has a state"),
        (lambda x: pq.Concat(x, pq.Pool(x)), "looks ahead"),
        (lambda x: pq.Concat(x, pq.Gru(x, 2).final), "depends on all the tokens"),
        (lambda x: pq.Attention(x, over=pq.Conv1d(x, 2, 1, 2)), "depends on all the tokens"),
        (lambda x: pq.Embedding(Translator.previous.next, 4), "reads the tokens that it is to predict"),
    ],
)
def test_a_decoder_that_looks_ahead_is_refused(decoded, message):
    network = type("Model", (Translator,), {"decoded": decoded(pq.Embedding(Translator.previous, 4))})()
    with pytest.raises(ValueError, match=rf"^Model\.\w+.*{message}"):
        network.generate(source=[[1]])


def test_no_examples_give_no_results():
    assert Translator().generate(source=[]) == []
