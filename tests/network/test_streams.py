"""Sequences in chunks: streams, windows in `fit`, and ONNX with state."""

import copy
import gc
import pickle
import threading
import tracemalloc

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import SgdStep
from pyquagga.network._core.field import FieldError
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
from tests.support.helpers import assert_close, assert_same


class Elman(blocks.CompositeBlock):
    """It takes no mask."""

    def __init__(self, W, x, h):
        both = blocks.HorizontalStackBlock(x, h).output
        self.h = blocks.NonlinearityBlock(blocks.DotBlock(W, None, both).output, "tanh").output


class Tagger(pq.Network):
    words, tags = pq.Tokens(9), pq.Tokens(3)
    embedded = pq.Embedding(words, 4)
    hidden = pq.Lstm(embedded, 5)
    applied = pq.Apply(Elman, pq.Parameter(5 + 6, 6), hidden, states={"h": 6})
    scores = pq.Dense(applied, 3)
    loss = pq.SoftmaxCe(scores, tags)


def wander(rng, kind, weights, advance, reset, reorder, turns=12):
    """Random chunks, resets and reorderings, each checked against the whole of that row's sequence."""
    rows = [examples(rng, [0]) for _ in range(3)]
    for _ in range(turns):
        choice = rng.integers(5)
        if choice == 0:
            reset([number := int(rng.integers(len(rows)))])
            rows[number] = examples(rng, [0])
        elif choice == 1:
            reorder(order := rng.integers(len(rows), size=rng.integers(1, 5)))
            rows = [rows[i] for i in order]
        chunk = examples(rng, rng.integers(7, size=len(rows)) if rng.integers(3) else [1] * len(rows))
        results = advance(chunk["x"], chunk["flags"])
        rows = [
            {name: [np.concatenate([row[name][0], chunk[name][i]])] for name in chunk}
            for i, row in enumerate(rows)
        ]
        for row, x, found in zip(rows, chunk["x"], results, strict=True):
            whole, _ = run_layers(
                kind, weights, "hidden", row["x"][0], learned(weights, "hidden"), row["flags"][0]
            )
            assert_close(found, whole[len(whole) - len(x) :])


@pytest.mark.parametrize("kind", KINDS)
def test_any_chunks_give_the_whole_sequences_result(backend, rng, kind):
    network = disturb(resetting(kind), rng)
    stream = network.stream(3)

    def advance(x, flags):
        if {len(each) for each in x} == {1}:
            found = stream.step("hidden", x=np.vstack(x), flags=np.hstack(flags))[:, None]
        else:
            found = stream.predict("hidden", x=x, flags=flags)
        if rng.integers(3) == 0:
            stream.state = stream.state
        return found

    wander(rng, kind, network.state_dict(), advance, stream.reset, stream.reorder, 30)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("resets", [False, True])
def test_any_chunks_give_it_in_onnxruntime(tmp_path, rng, kind, resets):
    from tests.network.test_onnx import names, padded, session_of

    network = resetting(kind)
    if not resets:
        network = variant(
            type(network), hidden=KINDS[kind](type(network).x, 5, layers=2, initial="learned")
        )()
    disturb(network, rng).export_onnx(tmp_path / "model.onnx", "hidden", state=True)
    session, first = session_of(tmp_path / "model.onnx"), network.stream().state
    assert names(session.get_outputs()) == ["hidden", *(f"{name}.next" for name in first)]
    state = {name: np.repeat(each, 3, 0) for name, each in first.items()}

    def advance(x, flags):
        lengths = list(map(len, x))
        feed = {"x": padded(x).astype(np.float32), "lengths": np.array(lengths, np.int32)}
        for each in () if resets else flags:
            each[:] = 0
        output, *after = session.run(None, feed | state | ({"flags": padded(flags)} if resets else {}))
        state.update(zip(first, after, strict=True))
        return [row[:n] for row, n in zip(output, lengths, strict=True)]

    def reset(rows):
        for name in state:
            state[name][rows] = first[name]

    def reorder(rows):
        state.update({name: each[rows] for name, each in state.items()})

    wander(rng, kind, network.state_dict(), advance, reset, reorder, 20)


@pytest.mark.parametrize("kind", KINDS)
def test_initial_and_final_states_and_resets_in_onnx(tmp_path, rng, kind):
    from tests.network.test_onnx import assert_agrees, session_of

    class Translator(pq.Network):
        source, x, flags = pq.Vectors(3), pq.Vectors(3), pq.Tokens(2)
        encoder = KINDS[kind](source, 2, bidirectional=True, initial="learned")
        decoder = KINDS[kind](x, 2, bidirectional=True, initial=encoder.final, reset=flags)
        last = decoder.final

    network = disturb(Translator(), rng)
    network.export_onnx(tmp_path / "model.onnx", "decoder", "last")
    lengths, data = {"source_lengths": [3, 0, 6], "x_lengths": [5, 4, 0]}, examples(rng, [5, 4, 0])
    source, x = ([a.astype(np.float32) for a in each] for each in (examples(rng, [3, 0, 6])["x"], data["x"]))
    assert_agrees(
        network, session_of(tmp_path / "model.onnx"), lengths, source=source, x=x, flags=data["flags"]
    )


def test_an_applied_cell_carries_its_state_and_every_call_advances_every_layer(backend, rng):
    network, words = disturb(Tagger(), rng), [rng.integers(9, size=n) for n in (700, 9)]
    stream, whole = network.stream(2), network.probabilities(words=words)
    assert list(stream.state) == ["hidden.0.h", "hidden.0.c", "applied.0.h"]
    stream.predict("embedded", words=[words[0][:3], []])
    assert_same(stream.step(words=[words[0][3], words[1][0]]), [whole[0][3].argmax(), whole[1][0].argmax()])
    found = stream.probabilities(words=[words[0][4:], words[1][1:]])
    assert_close(np.vstack(found), np.vstack([whole[0][4:], whole[1][1:]]))


def test_streams_are_independent_of_each_other_and_of_predict(backend, rng):
    network, words = Tagger(), rng.integers(9, size=(4, 30))
    whole, found = network.predict("scores", words=words), {}

    def run(row):
        stream = network.stream()
        found[row] = [
            (network.predict(words=[[1]]), stream.step("scores", words=word))[1] for word in words[row]
        ]

    threads = [threading.Thread(target=run, args=(row,)) for row in range(4)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert_close(np.array([found[row] for row in range(4)]), np.array(whole))


def test_a_decoder_streams_with_its_source_given_whole(backend, rng):
    class Translator(pq.Network):
        source, x = pq.Vectors(3), pq.Vectors(3)
        encoder = pq.Lstm(source, 2, bidirectional=True)
        decoder = pq.Lstm(x, 4, initial=encoder.final)
        last = decoder.final.h

    network, source, x = Translator(), examples(rng, [300, 2])["x"], rng.standard_normal((2, 6, 3))
    stream = network.stream(2)
    with pytest.raises(ValueError, match=r"no state yet.*source"):
        stream.state  # noqa: B018
    stream.predict(source=source[::-1], x=x[:, :0])  # Rows stay new until they take a step.
    assert_close(stream.state["decoder.0.h"], network.predict("last", source=source[::-1], x=x[:, :0]))
    stream.predict(source=source, x=x[:, :2])
    assert list(stream.state) == ["decoder.0.h", "decoder.0.c"]
    assert_close(stream.predict(source=source, x=x[:, 2:]), network.predict(source=source, x=x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.predict(words=[[1], [9]]), "ids in 0..8"),
        (lambda s: s.predict(words=[[1]]), "each of the 2 rows"),
        (lambda s: s.predict(word=[[1], [1]]), "no input 'word'"),
        (lambda s: s.step(words=[1, 1.5]), "ids in 0..8"),
        (lambda s: s.step(words=[[1, 2], [3, 4]]), r"shape \(2,\)"),
        (lambda s: s.step(words=["a", "b"]), "takes numbers"),
        (lambda s: s.step(), "lacks words"),
        (lambda s: s.reset([0, 2]), "numbers in 0..1"),
        (lambda s: s.reset([0, 0]), "as booleans"),
        (lambda s: s.reorder([-1]), "numbers in 0..1"),
        (lambda s: s.reorder([]), "at least one row"),
        (lambda s: setattr(s, "state", {"hidden.0.h": np.zeros((2, 5))}), "lacks hidden.0.c"),
        (lambda s: setattr(s, "state", {**s.state, "applied.0.h": np.zeros(6)}), r"shape \(2, 6\)"),
        (lambda s: setattr(s, "state", {**s.state, "hidden.1.h": 0}), "no state 'hidden.1.h'"),
        (lambda s: s.state["hidden.0.h"].fill(0), "read-only"),
    ],
)
def test_a_bad_call_leaves_the_state(call, message):
    stream = Tagger().stream(2)
    stream.predict(words=[[1, 2], [3]])
    before = dict(stream.state)
    with pytest.raises(ValueError, match=message):
        call(stream)
    np.testing.assert_equal(dict(stream.state), before)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"applied": pq.Gru(Tagger.hidden, 5, bidirectional=True)}, "applied"),
        ({"loss": pq.Crf(Tagger.scores, Tagger.tags)}, "loss"),
        ({"applied": pq.Formula(lambda a, b: a - b, Tagger.hidden, pq.Pool(Tagger.hidden))}, "applied"),
        ({"hidden": pq.Lstm(Tagger.embedded, 5, initial=pq.Gru(Tagger.embedded, 5).final.h)}, "hidden"),
        ({"scores": pq.Dense(pq.Pool(Tagger.applied), 3), "tags": pq.Label(3)}, "scores.pool"),
    ],
)
def test_a_field_that_looks_ahead_is_refused_by_name(fields, name):
    network = variant(Tagger, **fields)()
    data = {"words": [[1, 2]], "tags": [0] if "tags" in fields else [[0, 1]]}
    for call in (lambda: network.stream().predict(words=[[1]]), lambda: network.fit(data, window=1)):
        with pytest.raises(FieldError, match=rf"\.{name} cannot take a sequence in chunks"):
            call()


def test_reading_the_state_changes_nothing_and_a_copy_goes_on_by_itself(rng):
    network, data = disturb(resetting("lstm"), rng), examples(rng, [6])
    stream, data["flags"] = network.stream(), [np.zeros(6, int)]
    assert pickle.loads(pickle.dumps(stream.state)).keys() == stream.state.keys()
    with pytest.raises(TypeError, match="a copy"):
        stream.state["hidden.0.h"] = np.zeros((1, 5))
    whole = disturb(network, rng).predict(**data)[0]
    stream.predict(**{name: [each[0][:2]] for name, each in data.items()})
    for each in (copy.copy(stream), copy.deepcopy(stream), stream):
        assert_close(each.predict(**{name: [each[0][2:]] for name, each in data.items()})[0], whole[2:])


def test_many_steps_leave_memory_flat():
    stream = Tagger().stream()

    def used_after(steps):
        for _ in range(steps):
            stream.step(words=1)
            stream.reset()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        # Python's own caches grow a little. One object for each step would be more.
        assert -used_after(500) + used_after(3000) < 3000 * 28
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", KINDS)
def test_a_window_takes_the_gradient_from_its_carried_state(backend, rng, kind):
    """With a rate of 0, each window's gradient is that of a network that is handed the same state."""
    pq.dtype = "float64"
    network, data, found = disturb(resetting(kind, layers=1), rng), examples(rng, [9, 5, 8]), []
    data["flags"][0][4], data["flags"][1][4] = 1, 0

    class Watcher:
        def notify(self):
            found.append({name: each.backward_matrix.to_host() for name, each in network.parameters.items()})

    history = network.fit(
        data, data, window=4, lr=FixedValuePolicy(0), optimizer=SgdStep, observers=[Watcher()], verbose=False
    )
    assert history.step == 3
    assert history.valid[0][1] == pytest.approx(network.evaluate(data)["loss"], 1e-12)
    weights, second = network.state_dict(), {name: [each[4:8] for each in data[name]] for name in data}
    np.testing.assert_allclose(
        found[0]["hidden.0.R"],
        gradients(network, {n: [e[:4] for e in data[n]] for n in data}, 3, 4)["hidden.0.R"],
    )
    pairs = zip(data["x"], data["flags"], strict=True)
    carried = [
        run_layers(kind, weights, "hidden", x[:4], learned(weights, "hidden"), f)[1]["0."] for x, f in pairs
    ]

    def loss(weights):
        outputs = []
        for x, flags, state in zip(second["x"], second["flags"], carried, strict=True):
            starts = iter([state, *[learned(weights, "hidden")("0.")] * 4])
            outputs.append(
                run_layers(kind, weights, "hidden", x, lambda _, starts=starts: next(starts), flags)[0]
            )
        return squared_error(weights, outputs, second["y"])

    for name, gradient in found[1].items():
        direction = rng.standard_normal(gradient.shape)
        assert np.sum(gradient * direction) == pytest.approx(
            slope(loss, weights, {name: direction}), 1e-5, 1e-9
        ), name


def test_windows_learn_what_only_the_carried_state_knows(backend, rng):
    """Each tag is the word before, also at the start of a window."""
    words = [rng.integers(3, size=n) for n in rng.integers(10, 40, 50)]
    data = {"words": words, "tags": [np.append(0, each[:-1]) for each in words]}
    history = Tagger().fit(data, data, window=3, batch=16, epochs=8, lr=0.03, verbose=False)
    assert history.metrics["accuracy"][-1][1] > 0.99


def test_a_loss_on_the_final_states_cannot_be_windowed():
    network = variant(Tagger, tags=pq.Label(3), scores=pq.Dense(Tagger.hidden.final.h, 3))()
    with pytest.raises(FieldError, match="after every window"):
        network.fit({"words": [[1, 2]], "tags": [0]}, window=1)
