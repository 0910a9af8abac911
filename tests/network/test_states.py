"""Initial, learnt and final states, and resets within a sequence."""

import numpy as np
import pytest

import pyquagga as pq
from pyquagga.backends.gpu.persistent import planner
from pyquagga.network._core.field import FieldError
from tests.cells import emulation
from tests.emulator import running
from tests.network.state_cases import (
    KINDS,
    disturb,
    examples,
    gradients,
    learned,
    resetting,
    run_layers,
    slope,
    squared_error,
    variant,
)
from tests.support.helpers import assert_close

LENGTHS = [7, 0, 4, 1, 7]


def assert_gradients(network, data, loss, rng):
    weights = network.state_dict()
    for name, gradient in gradients(network, data, 6, 9).items():
        direction = rng.standard_normal(gradient.shape)
        assert np.sum(gradient * direction) == pytest.approx(
            slope(loss, weights, {name: direction}), 1e-5, 1e-9
        ), name


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bidirectional", [False, True])
def test_resets_return_to_learnt_states(backend, rng, kind, bidirectional):
    pq.dtype = "float64"
    network, data = disturb(resetting(kind, bidirectional=bidirectional), rng), examples(rng, LENGTHS)

    def outputs(weights):
        pairs = zip(data["x"], data["flags"], strict=True)
        return [
            run_layers(kind, weights, "hidden", x, learned(weights, "hidden"), flags)[0] for x, flags in pairs
        ]

    assert_close(np.vstack(network.predict("hidden", **data)), np.vstack(outputs(network.state_dict())))
    assert_gradients(network, data, lambda weights: squared_error(weights, outputs(weights), data["y"]), rng)


def packed_gradients(rng, kind, width, lengths):
    """The weights, the segments between resets as examples of their own, and the gradients."""
    network, data = (
        disturb(resetting(kind, width, layers=1, bidirectional=True), rng, 0.3 / width**0.5),
        examples(rng, lengths),
    )
    found = gradients(network, data, len(lengths), max(lengths))
    cuts = [np.flatnonzero(flags) for flags in data["flags"]]
    apart = {
        name: [part for each, at in zip(data[name], cuts, strict=True) for part in np.split(each, at)]
        for name in "xy"
    }
    return network.state_dict(), apart, found


def assert_as_if_apart(kind, precision, width, weights, apart, found):
    pq.processor_type, pq.dtype, pq.precision = "cpu", "float64", "fp32"

    class Plain(pq.Network):
        x, y = pq.Vectors(3), pq.Vectors(2)
        hidden = KINDS[kind](x, width, bidirectional=True, initial="learned")
        loss = pq.SquaredError(pq.Dense(hidden, 2), y)

    plain = Plain()
    plain.load_state_dict(weights)
    for name, expected in gradients(plain, apart, len(apart["x"]), max(map(len, apart["x"]))).items():
        assert_close(found[name], expected, name, precision)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [20, 70])
def test_resets_in_the_persistent_kernels_in_the_emulator(monkeypatch, rng, kind, width):
    pq.precision = precision = "mixed" if width == 20 else "fp32"
    with monkeypatch.context() as patches:
        (emulation if kind == "peephole" else running).emulate(patches, emulation.H100)
        results = packed_gradients(rng, kind, width, [5, 3, 4])
    assert_as_if_apart(kind, precision, width, *results)


@pytest.mark.parametrize("kind", ["lstm", "gru", "rnn"])
def test_resets_in_the_pipelined_kernels(monkeypatch, backend, rng, kind):
    pq.precision = "mixed"
    with monkeypatch.context() as patches:
        running.prefer_pipelined(patches, backend)
        results = packed_gradients(rng, kind, 20, [5, 3, 4])
    assert_as_if_apart(kind, "mixed", 20, *results)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("precision", ["fp32", "mixed"])
@pytest.mark.parametrize(("width", "rows", "persistent"), [(30, 9, True), (256, 70, True), (52, 9, False)])
def test_resets_on_each_path_of_the_gpu(monkeypatch, rng, kind, precision, width, rows, persistent):
    pq.processor_type, pq.precision = "gpu", precision
    monkeypatch.setattr(planner, "repays", lambda *_: persistent)
    monkeypatch.setattr(planner, "per_step_time", lambda *_: 0)
    results = packed_gradients(rng, kind, width, rng.integers(4, 9, rows).tolist())
    assert_as_if_apart(kind, precision, width, *results)


@pytest.mark.parametrize("kind", KINDS)
def test_a_decoder_starts_from_an_encoders_final_states(backend, rng, kind):
    pq.dtype = "float64"

    class Translator(pq.Network):
        source, x, y = pq.Vectors(3), pq.Vectors(3), pq.Vectors(2)
        encoder = KINDS[kind](source, 2, layers=2, bidirectional=True)
        decoder = KINDS[kind](x, 4, layers=2, initial=encoder.final)
        loss = pq.SquaredError(pq.Dense(decoder, 2), y)
        summary_vector = encoder.final.h

    network, data = disturb(Translator(), rng), examples(rng, LENGTHS)
    data["source"] = examples(rng, [2, 5, 0, 8, 1])["x"]
    del data["flags"]

    def encoded(weights, source):
        _, finals = run_layers(kind, weights, "encoder", source, lambda _: np.zeros((2, 2)))
        return lambda layer: np.hstack([finals[layer], finals[layer + "reverse."]])

    def loss(weights):
        pairs = zip(data["source"], data["x"], strict=True)
        return squared_error(
            weights,
            [run_layers(kind, weights, "decoder", x, encoded(weights, s))[0] for s, x in pairs],
            data["y"],
        )

    weights = network.state_dict()
    assert network.evaluate(data)["loss"] == pytest.approx(loss(weights), 1e-10)
    expected = np.array([encoded(weights, each)("1.")[0] for each in data["source"]])
    assert_close(network.predict("summary_vector", source=data["source"]), expected)
    assert_gradients(network, data, loss, rng)


class Conditioned(pq.Network):
    x, z, row = pq.Vectors(3), pq.Vector(4), pq.Parameter(1, 2)
    narrow = pq.Dense(z, 2)


@pytest.mark.parametrize(
    ("initial", "expected"),
    [
        (Conditioned.narrow, lambda z, narrow, row, layer: (narrow, 0)),
        (Conditioned.z, lambda z, narrow, row, layer: (z[2 * layer :][:2], 0)),
        ((Conditioned.row, Conditioned.z), lambda z, narrow, row, layer: (row, z[2 * layer :][:2])),
        ({"c": Conditioned.narrow}, lambda z, narrow, row, layer: (0 * row, narrow)),
    ],
    ids=["one for all layers", "one for each", "a tuple", "by name"],
)
def test_fields_as_initial_states(backend, rng, initial, expected):
    network = variant(Conditioned, hidden=pq.Lstm(Conditioned.x, 2, layers=2, initial=initial))()
    x, z, weights = examples(rng, [3, 5])["x"], rng.standard_normal((2, 4)), network.state_dict()
    for i, found in enumerate(network.predict("hidden", x=x, z=z)):
        values = z[i], z[i] @ weights["narrow.W"] + weights["narrow.b"][0], weights["row.W"][0]
        initial = {f"{layer}.": expected(*values, layer) for layer in range(2)}
        assert_close(found, run_layers("lstm", weights, "hidden", x[i], initial.get)[0])


def test_a_state_that_starts_infinite_is_not_learnt():
    network = variant(Conditioned, hidden=pq.cells.Slstm(Conditioned.x, 2, initial="learned"))()
    assert [name for name in network.parameters if "initial" in name] == [
        f"hidden.0.initial_{s}" for s in "hcn"
    ]


def test_the_final_states_of_a_layer_within_a_part(rng):
    class Encoder(pq.Part):
        x = pq.Input()
        hidden = pq.Gru(x, 3)

    encoder = Encoder(Conditioned.x)
    network, x = (
        variant(Conditioned, encoder=encoder, last=encoder.hidden.final)(),
        examples(rng, [2, 6])["x"],
    )
    assert_close(
        network.predict("last", x=x), np.array([each[-1] for each in network.predict("encoder", x=x)])
    )


def test_pytorchs_weights_leave_learnt_states_alone(rng):
    network = disturb(resetting("lstm"), rng)
    before = network.state_dict()
    network.hidden.load_pytorch(network.hidden.to_pytorch())
    np.testing.assert_equal(network.state_dict(), before)


GRU = pq.Gru(Conditioned.x, 2, layers=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initial": "learnt"}, "takes 'learned'"),
        ({"initial": 1.0}, "takes 'learned'"),
        ({"initial": Conditioned.x}, "x is a sequence"),
        ({"initial": GRU.final}, "has the states h, c, but gru has h"),
        ({"initial": {"h": GRU.final}}, "needs a width of 2, but .* gives 6"),
        ({"initial": GRU.final.c}, "gru has no state 'c'"),
        ({"initial": {"m": "learned"}}, "no state 'm'"),
        ({"initial": [Conditioned.narrow]}, "one entry for each of h, c"),
        ({"initial": pq.Parameter(2, 2)}, r"shape \(1, width\)"),
        ({"reset": Conditioned.x}, "one flag for each step"),
        ({"reset": Conditioned.z}, "has no steps"),
    ],
)
def test_mistakes_are_refused_by_name(options, message):
    with pytest.raises(FieldError, match=f"hidden.*{message}"):
        variant(Conditioned, gru=GRU, hidden=pq.Lstm(Conditioned.x, 2, **options))()
