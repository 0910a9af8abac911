"""Networks with sequences of two lengths, and what their tests share."""

import pytest

import pyquagga as pq
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import SgdStep
from tests.support.helpers import assert_close

K = 3  # ids of a target


class Translator(pq.Network):
    source, target = pq.Tokens(6), pq.Tokens(K)
    encoded = pq.Lstm(pq.Embedding(source, 8), 8, bidirectional=True)
    previous = pq.TeacherForcing(target)
    decoded = pq.Lstm(pq.Embedding(previous, 8), 16, initial=encoded.final)
    attended = pq.Attention(decoded, over=encoded, heads=2)
    scores = pq.Dense(pq.Concat(decoded, attended), K + 1)
    loss = pq.SoftmaxCe(scores, previous.next)


class Convolutional(Translator):
    """A strided encoder, and a decoder with two kinds of state and a summary at each step."""

    encoded = pq.Conv1d(pq.Embedding(Translator.source, 8), 8, 3, stride=2, activation="tanh")
    recent = pq.Conv1d(pq.Embedding(Translator.previous, 8), 6, 3, padding="causal")
    decoded = pq.Gru(pq.Concat(recent, pq.Pool(encoded)), 8, layers=2, initial="learned")


class Autoencoder(Translator):
    source = None
    encoded = pq.Lstm(pq.Embedding(Translator.target, 8), 8, bidirectional=True)


class Captioner(Translator):
    source = pq.Array(2, 5)
    encoded = pq.Lstm(pq.Columns(source), 8, bidirectional=True)


class Writer(pq.Network):
    """It has no encoder."""

    target = pq.Tokens(K)
    previous = pq.TeacherForcing(target)
    scores = pq.Dense(pq.Gru(pq.Embedding(previous, 8), 8), K + 1)
    loss = pq.SoftmaxCe(scores, previous.next)


class Speller(pq.Network):
    letters, tags = pq.NestedTokens(5, max_length=9), pq.Tokens(3)
    embedded = pq.Embedding(letters, 4)
    read = pq.Lstm(embedded, 3, bidirectional=True, initial="learned")
    convolved = pq.Conv1d(embedded, 5, 3)
    words = pq.Concat(read.final.h, pq.Pool(convolved))
    scores = pq.Dense(pq.Gru(words, 6), 3)
    loss = pq.SoftmaxCe(scores, tags)


def sources_for(kind, rng, lengths=(3, 0, 9, 1)):
    """By input name."""
    if kind is Captioner:
        return {"source": rng.standard_normal((len(lengths), 2, 5))}
    name, ids = ("target", K) if kind is Autoencoder else ("source", 6)
    return {name: [rng.integers(ids, size=n) for n in lengths]}


def sharpened(network):
    """So that its choices depend on what it reads."""
    network.load_state_dict({name: 3 * each for name, each in network.state_dict().items()})
    return network


def spelled(rng, counts=(3, 0, 6, 1)):
    return [[rng.integers(5, size=rng.integers(10)) for _ in range(count)] for count in counts]


def twins_of(network):
    torch = pytest.importorskip("torch")
    weights = network.state_dict().items()
    return {name: torch.tensor(each, dtype=torch.float64, requires_grad=True) for name, each in weights}


def assert_trains_as(network, data, twins, loss):
    """`loss` was computed from `twins`. One step of plain descent shows every gradient."""
    loss.backward()
    assert network.evaluate(data)["loss"] == pytest.approx(loss.item(), rel=1e-9)
    before = network.state_dict()
    network.fit(data, batch=99, lr=FixedValuePolicy(1), optimizer=SgdStep, verbose=False)
    for name, after in network.state_dict().items():
        assert_close(before[name] - after, twins[name].grad, name)


def in_float64(kind, **options):
    pq.dtype = "float64"
    return kind(**options)
