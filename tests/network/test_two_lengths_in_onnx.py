"""Attention, convolution, inner sequences and decoders in onnxruntime."""

import numpy as np
import pytest

import pyquagga as pq
from tests.network.test_onnx import LENGTHS, assert_agrees, names, padded, session_of
from tests.network.two_length_cases import (
    Autoencoder,
    Captioner,
    Convolutional,
    K,
    Speller,
    Translator,
    Writer,
    sharpened,
    sources_for,
    spelled,
)
from tests.support.helpers import assert_close


def exported(network, tmp_path, *fields, **options):
    network.export_onnx(tmp_path / "model.onnx", *fields, **options)
    return session_of(tmp_path / "model.onnx")


def assert_padded(actual, expected):
    """`actual` has zeros beyond each example's result."""
    whole = np.zeros_like(actual)
    for row, each in zip(whole, expected, strict=True):
        row[tuple(map(slice, each.shape))] = each
    assert_close(actual, whole)


@pytest.mark.parametrize("kind", [Translator, Convolutional])
def test_teacher_forcing_attention_and_its_weights(rng, tmp_path, kind):
    network = sharpened(type("Model", (kind,), {"weights": kind.attended.weights})())
    session = exported(network, tmp_path, "scores", "weights", "encoded")
    for lengths in LENGTHS:
        inputs = sources_for(kind, rng, lengths) | {
            "target": [rng.integers(K, size=n) for n in lengths[::-1]]
        }
        feed = {name: padded(each) for name, each in inputs.items()}
        feed |= {f"{name}_lengths": np.int32(list(map(len, each))) for name, each in inputs.items()}
        found = dict(zip(names(session.get_outputs()), session.run(None, feed), strict=True))
        for name in ("scores", "weights", "encoded"):
            assert_padded(found[name], network.predict(name, **inputs))
        assert found["scores.lengths"].tolist() == [n + 1 for n in lengths[::-1]]


def test_causal_attention_and_one_query(rng, tmp_path):
    class Model(pq.Network):
        x = pq.Vectors(4)
        own = pq.Attention(x, over=x, heads=2, causal=True, width=6)
        summarised = pq.Attention(pq.Pool(x), over=pq.Conv1d(own, 3, 4, dilation=2, bias=False))
        asked = pq.Attention(pq.Parameter(1, 4), over=x, heads=2)

    network = sharpened(Model())
    session = exported(network, tmp_path, "own", "summarised", "asked")
    for lengths in LENGTHS:
        x = [np.float32(rng.standard_normal((n, 4))) for n in lengths]
        assert_agrees(network, session, {"lengths": lengths}, x=x)


def test_inner_sequences(rng, tmp_path):
    network = Speller()
    session = exported(network, tmp_path)
    for lengths in LENGTHS:
        letters = spelled(rng, lengths)
        batch = np.full((len(lengths), max(lengths), 11), 10**6)
        for b, example in enumerate(letters):
            for t, word in enumerate(example):
                batch[b, t] = [*word, *[-1] * (11 - len(word))]
        (scores,) = session.run(None, {"letters": batch, "lengths": np.int32(lengths)})
        assert_padded(scores, network.predict("scores", letters=letters))


def test_a_causal_convolution_goes_on_from_its_state(rng, tmp_path):
    class Model(pq.Network):
        x = pq.Vectors(3)
        y = pq.Conv1d(x, 2, 3, dilation=2, padding="causal")

    network, state = Model(), np.zeros((2, 12), np.float32)
    session, stream = exported(network, tmp_path, state=True), network.stream(2)
    for lengths in ([1, 6], [0, 0], [7, 2], [3, 3]):
        x = [np.float32(rng.standard_normal((n, 3))) for n in lengths]
        y, state = session.run(None, {"x": padded(x), "lengths": np.int32(lengths), "y.0.x": state})
        assert_padded(y, stream.predict(x=x))
        assert_close(state, stream.state["y.0.x"])


@pytest.mark.parametrize("kind", [Translator, Convolutional, Autoencoder, Captioner, Writer])
def test_an_encoder_and_a_decoder_step_decode_as_the_network_does(rng, tmp_path, kind):
    network, inputs = sharpened(kind()), {} if kind is Writer else sources_for(kind, rng)
    encoder = exported(network, tmp_path, decoder=tmp_path / "step.onnx")
    step = session_of(tmp_path / "step.onnx")
    feed = {
        name: padded(each) if isinstance(each, list) else np.float32(each) for name, each in inputs.items()
    }
    if kind not in (Captioner, Writer):
        feed["lengths"] = np.int32([len(each) for each in next(iter(inputs.values()))])
    feed = dict(zip(names(encoder.get_outputs()), encoder.run(None, feed), strict=True))
    expected = [each[0] for each in network.generate(inputs, max_length=8)]
    tokens, chosen, totals = np.full(len(expected), K), [], []
    for _ in range(8):
        scores, *states = step.run(None, {"previous": tokens, **feed})
        feed |= {
            name.removesuffix(".next"): x
            for name, x in zip(names(step.get_outputs())[1:], states, strict=False)
        }
        tokens = scores.argmax(1)
        chosen.append(tokens)
        totals.append(scores.max(1) - np.logaddexp.reduce(scores, 1))
    for best, row, terms in zip(expected, np.transpose(chosen), np.transpose(totals), strict=True):
        made = [*best.tokens, K][:8]
        assert row[: len(made)].tolist() == made
        assert terms[: len(made)].sum() == pytest.approx(best.log_probability, abs=1e-4)
