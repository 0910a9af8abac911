"""Weights to and from folders, PyTorch and files of word vectors."""

import copy
import pickle

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.learning._checkpoint import Checkpoint
from tests.support.helpers import assert_close, assert_same

DATA = {"words": [[1, 2, 3], [], [0, 2]], "tags": [[0, 1, 2], [], [1, 1]]}


class Tagger(pq.Network):
    size, how, start = pq.Option(2), pq.Option("tanh"), pq.Option(None)
    words = pq.Tokens(4)
    tags = pq.Tokens(3)
    embedded = pq.Embedding(words, size, init=start)
    hidden = pq.Dense(pq.Lstm(embedded, 3, dropout=0.2), size, how)
    loss = pq.SoftmaxCe(pq.Dense(hidden, 3), tags)


def assert_same_weights(network, expected):
    assert network.state_dict().keys() == expected.keys()
    for name, array in expected.items():
        assert_same(network.parameters[name], array, name)


def test_a_loaded_network_has_its_options_and_goes_on_as_the_saved_one_does(backend, tmp_path):
    tagger = Tagger(seed=7, size=np.int64(5), how="relu", start=np.ones((4, 5)))
    tagger.fit(DATA, verbose=False)
    tagger.save(tmp_path / "a" / "run")
    loaded = Tagger.load(str(tmp_path / "a" / "run"))
    assert (loaded.size, loaded.how, loaded.evaluate(DATA)) == (5, "relu", tagger.evaluate(DATA))
    for each in (tagger, loaded):
        each.fit(DATA, epochs=2, batch=2, verbose=False)
    assert_same_weights(loaded, tagger.state_dict())
    loaded.save(tmp_path / "a" / "run")
    assert_same_weights(Tagger.load(tmp_path / "a" / "run", how=None), tagger.state_dict())


def test_a_save_loads_on_the_other_backend_and_in_another_dtype(backend, tmp_path):
    tagger = Tagger()
    tagger.save(tmp_path)
    pq.processor_type, pq.dtype = "cpu", "float64"
    Tagger.load(tmp_path).save(tmp_path)
    assert Tagger.load(tmp_path).evaluate(DATA) == pytest.approx(tagger.evaluate(DATA))
    pq.processor_type, pq.dtype = backend, "float"
    assert_same_weights(Tagger.load(tmp_path), tagger.state_dict())


def test_an_option_that_cannot_be_saved_is_asked_for_and_never_guessed(tmp_path):
    class Chosen(pq.Network):
        weights = pq.Option(range(2))
        x = pq.Vector(1)
        out = pq.Apply(blocks.AddBlock, x, x, weights=weights)

    for options, expected in [({}, 1), ({"weights": (1, 2)}, 3)]:
        Chosen(**options).save(tmp_path)
        assert Chosen.load(tmp_path).predict(x=[1]).item() == expected
    Chosen(weights=np.ones(2)).save(tmp_path)
    assert Chosen.load(tmp_path, weights=np.ones(2)).predict(x=[1]).item() == 2
    with pytest.raises(ValueError, match=r"Chosen\.out: the option weights could not be saved"):
        Chosen.load(tmp_path)


def test_weights_that_do_not_fit_the_class_are_refused(tmp_path):
    class More(Tagger):
        extra = pq.Dense(Tagger.hidden, 1)

    Tagger().save(tmp_path / "fewer")
    More().save(tmp_path / "more")
    with pytest.raises(pq.CheckpointError, match=r"lacks .* for extra\.W; load it with .* Tagger"):
        More.load(tmp_path / "fewer")
    with pytest.raises(pq.CheckpointError, match=r"no place for, such as extra\.W; load it with .* More"):
        Tagger.load(tmp_path / "more")
    with pytest.raises(pq.CheckpointError, match=r"of shape \(4, 1000000000000\) for embedded\.W"):
        Tagger.load(tmp_path / "fewer", size=10**12)


@pytest.mark.parametrize("name", ["config.json", "weights.safetensors", "checkpoint.json"])
def test_a_damaged_folder_is_named_and_can_be_saved_over(tmp_path, name):
    tagger = Tagger()
    tagger.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:20])
    with pytest.raises(pq.CheckpointError, match=f"{name} .*cut"):
        Tagger.load(tmp_path)
    tagger.save(tmp_path)
    assert_same_weights(Tagger.load(tmp_path), tagger.state_dict())


def test_other_folders_are_neither_loaded_nor_overwritten(tmp_path):
    with pytest.raises(pq.CheckpointError, match="does not exist"):
        Tagger.load(tmp_path / "run")
    Checkpoint(tmp_path / "run").save({"config.json": {"model": "lm"}, "weights.safetensors": {}})
    with pytest.raises(pq.CheckpointError, match="holds a ready-made lm"):
        Tagger.load(tmp_path / "run")
    with pytest.raises(pq.CheckpointError, match="holds a run of `pyquagga train`"):
        Tagger().save(tmp_path / "run")
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(pq.CheckpointError, match=r"config\.json is not from a saved network"):
        Tagger().save(tmp_path)
    assert (tmp_path / "config.json").read_text() == "mine"


def recurrent(cell, **options):
    class Layers(pq.Network):
        x = pq.Vectors(3)
        hidden = getattr(pq, cell.title())(x, 4, **options)

    return Layers()


@pytest.mark.parametrize(
    ("layers", "bidirectional", "bias"), [(1, False, True), (3, True, True), (2, True, False)]
)
@pytest.mark.parametrize("cell", ["LSTM", "GRU", "RNN"])
def test_weights_go_to_and_come_from_pytorch(backend, rng, cell, layers, bidirectional, bias):
    def assert_agrees(module):
        assert_close(network.predict(x=[x])[0], module(torch.tensor(x))[0].detach())

    def make(bias):
        return getattr(torch.nn, cell)(3, 4, layers, bias=bias, bidirectional=bidirectional).double()

    torch, pq.dtype = pytest.importorskip("torch"), "float64"
    network, x = recurrent(cell, layers=layers, bidirectional=bidirectional), rng.standard_normal((5, 3))
    model = torch.nn.ModuleDict({"bias_net": make(True)})
    model.load_state_dict({k: torch.from_numpy(v) for k, v in network.hidden.to_pytorch("bias_net.").items()})
    assert_agrees(model["bias_net"])
    model = torch.nn.ModuleDict({"rnn": make(bias), "head": torch.nn.Linear(1, 1)})
    network.hidden.load_pytorch(model.state_dict(keep_vars=True), prefix="rnn.")
    assert_agrees(model["rnn"])


def test_an_lstm_with_a_projection_is_refused_for_that():
    state = recurrent("lstm").hidden.to_pytorch() | {"weight_hr_l0": np.zeros((2, 4))}
    state["weight_hh_l0"] = np.zeros((16, 2))
    with pytest.raises(ValueError, match=r"'weight_hr_l0': .* an LSTM made with proj_size"):
        recurrent("lstm").hidden.load_pytorch(state)


@pytest.mark.parametrize(
    ("cell", "options", "prefix", "message"),
    [
        ("lstm", {}, "", "hidden needs 'weight_ih_l1'; check the prefix, the layers"),
        ("lstm", {"layers": 3}, "", "hidden has no place for 'bias_hh_l2'"),
        ("lstm", {"layers": 2}, "rnn.", "hidden needs 'weight_ih_l0'; check the prefix"),
        ("gru", {"layers": 2}, "", r"hidden needs 'weight_ih_l0' of shape \(16, 3\), not \(12, 3\)"),
    ],
)
def test_a_state_dict_that_does_not_fit_changes_nothing(cell, options, prefix, message):
    network = recurrent("lstm", layers=2)
    before, state = network.state_dict(), recurrent(cell, **options).hidden.to_pytorch(prefix)
    with pytest.raises(ValueError, match=message):
        network.hidden.load_pytorch({name: 2 * array for name, array in state.items()})
    assert_same_weights(network, before)


def test_word_vectors_replace_the_rows_of_the_words_that_they_have(backend, tmp_path):
    (tmp_path / "vectors.txt").write_text("3 2\ncat 1 2\nemu 3 4\nthe 5 6\n")
    tagger, words = Tagger(start=-1), ["?", "the", "dog", "cat"]
    assert tagger.embedded.load_vectors(tmp_path / "vectors.txt", words) == 2
    assert_same(tagger.predict("embedded", words=[range(4)])[0], [[-1, -1], [5, 6], [-1, -1], [1, 2]])
    for wrong in (words[:3], dict.fromkeys(words, 0)):
        with pytest.raises(ValueError, match="embedded needs a list of the words of its 4 ids"):
            tagger.embedded.load_vectors(tmp_path / "vectors.txt", wrong)
    with pytest.raises(ValueError, match=r"embedded has a width of 3, but .*vectors\.txt has 2"):
        Tagger(size=3).embedded.load_vectors(tmp_path / "vectors.txt", words)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_copying_or_pickling_a_network_says_what_to_do_instead(duplicate):
    with pytest.raises(TypeError, match="a Tagger cannot be copied or pickled; use save and load"):
        duplicate(Tagger())


def test_an_option_comes_back_as_it_was_given_or_not_at_all(tmp_path):
    class Noted(Tagger):
        note = pq.Option(None)

    for note in [(2, 3), [(1, "a"), [2.5, None]], ()]:
        Noted(note=note).save(tmp_path)
        assert Noted.load(tmp_path).note == note
    Noted(note=len).save(tmp_path)
    with pytest.raises(AttributeError, match="the option note could not be saved"):
        _ = Noted.load(tmp_path).note


def test_device_and_precision_need_no_global(backend, tmp_path):
    pq.processor_type = other = "gpu" if backend == "cpu" else "cpu"
    tagger = Tagger(device=backend, precision="mixed")
    tagger.fit(DATA, verbose=False)
    tagger.save(tmp_path)
    for network, precision in ((tagger, "mixed"), (Tagger.load(tmp_path, device=backend), "fp32")):
        assert (network._state.processor_type, network._state.precision) == (backend, precision)
    assert Tagger.load(tmp_path, device=backend, precision="mixed").evaluate(DATA) == tagger.evaluate(DATA)
    assert (pq.processor_type, pq.precision) == (other, "fp32")
    with pytest.raises(ValueError, match="device must be one of 'gpu', 'cpu', not 'cuda'"):
        Tagger(device="cuda")


def test_an_option_named_device_or_precision_wins(tmp_path):
    class Own(Tagger):
        device, precision = pq.Option("phone"), pq.Option(3)

    Own(device="watch", precision="mixed").save(tmp_path)
    loaded = Own.load(tmp_path, device=None)
    assert (loaded.device, loaded.precision, loaded._state.precision) == (None, "mixed", "fp32")


def test_repr_gives_the_options_the_size_and_the_device(backend):
    tagger, place = Tagger(), "the cpu" if backend == "cpu" else "gpu 0 in fp32"
    tagger.fit(DATA, epochs=2, verbose=False)
    assert repr(tagger) == (
        f"<Tagger(size=2, how='tanh', start=None): inputs words, tags; "
        f"97 parameters on {place}; 2 steps trained>"
    )


def test_more_layers_than_a_folder_has_weights_are_refused_at_once(tmp_path):
    class Deep(pq.Network):
        layers, x = pq.Option(2), pq.Vectors(1)
        hidden = pq.Lstm(x, 2, layers=layers)

    Deep().save(tmp_path)
    with pytest.raises(pq.CheckpointError, match="lacks weights for 1,000,000,000,000 layers"):
        Deep.load(tmp_path, layers=10**12)
