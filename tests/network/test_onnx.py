"""Exported networks in onnxruntime."""

import sys

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.blocks._layers.nonlinearity import OPTIONS
from pyquagga.network import _export as export
from tests.support.helpers import assert_close, assert_same, subclass

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

LENGTHS = [[5], [3, 0, 7, 1, 7], [0, 0], [41, 2]]


def session_of(path):
    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def names(values):
    return [each.name for each in values]


def padded(sequences):
    """With padding that would spoil any result that it reached."""
    first = sequences[0]
    shape = (len(sequences), max(map(len, sequences)), *first.shape[1:])
    batch = np.full(shape, np.nan if first.dtype.kind == "f" else 10**6, first.dtype)
    for row, each in zip(batch, sequences, strict=True):
        row[: len(each)] = each
    return batch


def assert_agrees(network, session, lengths, **inputs):
    feed = {name: padded(each) if isinstance(each, list) else each for name, each in inputs.items()}
    feed |= {name: np.array(each, np.int32) for name, each in lengths.items()}
    for name, actual in zip(names(session.get_outputs()), session.run(None, feed), strict=True):
        expected = network.predict(name, **inputs)
        if isinstance(expected, list):
            expected = np.nan_to_num(padded(expected))
        assert_close(actual, expected, name)


def check(network, tmp_path, rng, *fields):
    network.export_onnx(tmp_path / "model.onnx", *fields)
    session = session_of(tmp_path / "model.onnx")
    for lengths in LENGTHS:
        words = [rng.integers(9, size=n) for n in lengths]
        assert_agrees(network, session, {"lengths": lengths}, words=words)
    return session


class Words(pq.Network):
    words = pq.Tokens(9)
    embedded = pq.Embedding(words, 4)


class Tagger(Words):
    tags = pq.Tokens(3)
    hidden = pq.Lstm(Words.embedded, 5)
    scores = pq.Dense(pq.Dropout(hidden, 0.5), 3)
    loss = pq.SoftmaxCe(scores, tags)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("cell", [pq.Lstm, pq.Gru, pq.Rnn])
def test_a_tagger_gives_the_same_scores_at_any_size(backend, tmp_path, rng, cell, bidirectional):
    class Deep(Tagger):
        hidden = cell(Words.embedded, 5, layers=2, bidirectional=bidirectional, dropout=0.2)

    session = check(Deep(), tmp_path, rng)
    assert [(each.name, each.type, each.shape) for each in session.get_inputs() + session.get_outputs()] == [
        ("words", "tensor(int64)", ["batch", "steps"]),
        ("lengths", "tensor(int32)", ["batch"]),
        ("scores", "tensor(float)", ["batch", "steps", 3]),
    ]


@pytest.mark.parametrize("how", ["max", "mean", "sum", "last", "attention"])
def test_pools(tmp_path, rng, how):
    class Classifier(Words):
        pooled = pq.Pool(pq.Gru(Words.embedded, 3, bidirectional=True), how)

    assert names(check(Classifier(), tmp_path, rng).get_outputs()) == ["pooled"]


def test_parts_ties_masks_and_activations(tmp_path, rng):
    class Encoder(pq.Part):
        x = pq.Input()
        hidden = pq.Rnn(x, 4)
        output = pq.Dense(hidden, 4, "relu", bias=False)

    class Mixed(Words):
        a = Encoder(Words.embedded)
        b = Encoder(pq.Dense(a, 4, "tanh"), tied=a)
        back = pq.Dense(b.hidden, 9, "sigmoid", tied=Words.embedded)
        both = pq.Concat(a, b, back.mask)

    pq.dtype = "float64"
    session = check(Mixed(), tmp_path, rng, "back", "both", "b", "a.hidden", "back")
    assert names(session.get_outputs()) == ["back", "both", "b", "a.hidden"]


def test_simple_blocks(tmp_path, rng):
    x = Words.embedded

    class Applied(Words):
        u = pq.Parameter(4, 1)
        mean = pq.Apply(blocks.SequentialMeanPoolingBlock, x)
        last = pq.Apply(blocks.LastSelectorBlock, x, mask=x.mask)
        attended = pq.Apply(blocks.AttentionBlock, x, u)
        centred = pq.Apply(blocks.AddBlock, x, mean, weights=[1, -0.5], constant=2)
        gated = pq.Apply(blocks.MultiplyBlock, x, pq.Apply(blocks.NonlinearityBlock, x, "sigmoid"), x.mask)
        scaled = pq.Apply(blocks.NonlinearityBlock, mean, "scale", factor=3)
        dot = pq.Apply(blocks.DotBlock, u, None, x)
        soft = pq.Apply(blocks.SoftmaxBlock, x)
        dropped = pq.Apply(blocks.DropoutBlock, 0.25, x)
        noisy = pq.Apply(blocks.GaussianNoiseBlock, 0, 1, pq.Apply(blocks.GradientReversalBlock, mean))
        clipped = pq.Apply(blocks.GradientClipBlock, x, 0.01)

    check(Applied(), tmp_path, rng, *(name for name, each in vars(Applied).items() if type(each) is pq.Apply))


def test_every_nonlinearity_and_the_log_softmax(tmp_path, rng):
    x = Words.embedded
    options = {name: {} for name in OPTIONS if name != "sqrt"} | {
        "hardtanh": {"min_val": -0.01, "max_val": 0.02},
        "threshold": {"value": 3, "threshold": 0.01},
        "softplus": {"beta": 30, "threshold": 1},
        "softshrink": {"lambd": 0.01},
        "elu": {"alpha": None},
    }
    fields = {
        f"a_{name}": pq.Apply(blocks.NonlinearityBlock, x, name, **each) for name, each in options.items()
    }
    fields["root"] = pq.Apply(blocks.NonlinearityBlock, fields["a_abs"], "sqrt")
    fields["logs"] = pq.Apply(blocks.SoftmaxBlock, x, log=True)
    fields["dense"] = pq.Dense(x, 3, "leaky_relu")
    check(type("Applied", (Words,), fields)(), tmp_path, rng, *fields)


@pytest.mark.parametrize("axis", [1, -2, 3])
def test_a_softmax_along_any_axis_of_an_image(tmp_path, rng, axis):
    class Shares(pq.Network):
        image = pq.Array(2, 5, 4)
        out = pq.Apply(blocks.SoftmaxBlock, image, axis=axis)

    (network := Shares()).export_onnx(tmp_path / "model.onnx")
    images = rng.standard_normal((3, 2, 5, 4), np.float32)
    assert_agrees(network, session_of(tmp_path / "model.onnx"), {}, image=images)


def test_every_kind_of_input_and_two_groups_of_sequences(tmp_path, rng):
    class Pair(pq.Network):
        pieces = pq.Tokens(9, width=3)
        features = pq.Vectors(2)
        other = pq.Tokens(9)
        kind = pq.Label(4)
        extra = pq.Vector(2)
        steps = pq.Gru(pq.Concat(features, pq.Embedding(pieces, 4)), 3, bidirectional=True)
        out = pq.Concat(pq.Pool(steps), pq.Pool(pq.Embedding(other, 2)), pq.Embedding(kind, 2), extra)

    pair = Pair()
    pair.export_onnx(tmp_path / "model.onnx", pair.out, "steps")
    session = session_of(tmp_path / "model.onnx")
    assert names(session.get_inputs())[-2:] == ["pieces_lengths", "other_lengths"]
    assert_agrees(
        pair,
        session,
        {"pieces_lengths": [4, 0, 2], "other_lengths": [1, 6, 0]},
        pieces=[rng.integers(9, size=(n, 3)) for n in (4, 0, 2)],
        features=[rng.standard_normal((n, 2), np.float32) for n in (4, 0, 2)],
        other=[rng.integers(9, size=n) for n in (1, 6, 0)],
        kind=np.array([3, 0, 1]),
        extra=rng.standard_normal((3, 2), np.float32),
    )


def test_without_sequences_there_are_no_lengths(tmp_path, rng):
    class Regression(pq.Network):
        x, y = pq.Vector(3), pq.Vector(1)
        loss = pq.SquaredError(pq.Dense(x, 1), y)

    network = Regression()
    network.export_onnx(tmp_path / "model.onnx")
    assert_agrees(network, session_of(tmp_path / "model.onnx"), {}, x=rng.standard_normal((7, 3), np.float32))


def test_a_crf_adds_its_transitions_and_metadata_is_kept(tmp_path, rng):
    class Chain(Tagger):
        loss = pq.Crf(Tagger.scores, Tagger.tags)

    network, transitions = Chain(), rng.standard_normal((4, 4), np.float32)
    network.load_state_dict(network.state_dict() | {"loss.transitions": transitions})
    export.export(network._state, tmp_path / "model.onnx", [], {"tags": "é"})
    session = session_of(tmp_path / "model.onnx")
    assert names(session.get_outputs()) == ["scores", "loss.transitions"]
    assert_same(session.run(None, {"words": [[1]], "lengths": np.ones(1, np.int32)})[1], transitions)
    assert session.get_modelmeta().custom_metadata_map == {"tags": "é"}
    model = onnx.load(tmp_path / "model.onnx")
    assert (model.ir_version, [each.version for each in model.opset_import]) == (7, [13])


@pytest.mark.parametrize("word", [-1, 9])
def test_the_runtime_refuses_an_id_outside_the_table(tmp_path, word):
    Tagger().export_onnx(tmp_path / "model.onnx")
    with pytest.raises(Exception, match="out of data bounds"):
        session_of(tmp_path / "model.onnx").run(None, {"words": [[word]], "lengths": np.ones(1, np.int32)})


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("after", "Odd.own: NonlinearityBlock cannot be exported"),
        ("weighted", "Odd.weighted: SequentialSumPoolingBlock under any mask but"),
        ("words", "Odd.words: it is not computed"),
        ("lengths", "Odd.lengths: the file needs this name"),
    ],
)
def test_what_cannot_be_exported_is_named_and_the_old_file_stays(tmp_path, field, message):
    class Odd(Words):
        own = pq.Apply(subclass(blocks.NonlinearityBlock), Words.embedded, "tanh")
        after = pq.Dense(own, 1)
        lengths = pq.Dense(Words.embedded, 1)
        weighted = pq.Apply(blocks.SequentialSumPoolingBlock, Words.embedded, mask=lengths)

    (tmp_path / "model.onnx").write_text("old")
    with pytest.raises(ValueError, match=message):
        Odd().export_onnx(tmp_path / "model.onnx", field)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_bad_place_too_many_weights_and_a_missing_package_are_explained(tmp_path, monkeypatch):
    with pytest.raises(OSError, match=r"cannot save the ONNX model to .*: it is a folder"):
        Tagger().export_onnx(tmp_path)
    monkeypatch.setattr(export, "_MAX_BYTES", 100)
    with pytest.raises(ValueError, match="2 GiB"):
        Tagger().export_onnx(tmp_path / "model.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[onnx\]'"):
        Tagger().export_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_network_is_exported_under_its_own_settings(backend, tmp_path):
    class Words(pq.Network):
        words = pq.Tokens(5)
        scores = pq.Dense(pq.Lstm(pq.Embedding(words, 3), 4), 2)

    network = Words()
    network.export_onnx(tmp_path / "own.onnx", "scores")
    pq.processor_type = "gpu" if backend == "cpu" else "cpu"
    network.export_onnx(tmp_path / "other.onnx", "scores")
    assert (tmp_path / "other.onnx").read_bytes() == (tmp_path / "own.onnx").read_bytes()
