"""Word dropout, variational dropout, weight drop and the penalties on activations."""

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import SgdStep
from tests.network.state_cases import KINDS, gradients, run_layers, slope, squared_error, variant
from tests.support.helpers import assert_close, assert_same, host, loss_of

torch = pytest.importorskip("torch")


def passes(network, data, length):
    """The wiring after each of four steps, of which the last are replayed."""
    wiring = network.build(len(next(iter(data.values()))) + 1, length)
    for _ in range(4):
        wiring.feed(data)
        wiring.model.fprop()
        wiring.model.bprop()
        yield wiring


@pytest.mark.parametrize("bag", [1, 3])
def test_a_dropped_word_is_dropped_everywhere_but_in_a_tied_dense(backend, rng, bag):
    pq.dtype = "float64"

    class Words(pq.Network):
        words, y = pq.Tokens(6, width=bag), pq.Vectors(6)
        embedded = pq.Embedding(words, 8, word_dropout=0.4)
        loss = pq.SquaredError(pq.Dense(embedded, 6, tied=embedded, bias=False), y)

    network, ids, y = Words(), rng.integers(6, size=(5, 8, bag)), rng.standard_normal((5, 8, 6))
    table, counts, masks = network.state_dict()["embedded.W"], np.eye(6)[ids].sum(2), set()
    for wiring in passes(network, {"words": ids, "y": y}, 8):
        embedded = host(wiring["embedded"]).swapaxes(0, 1)
        kept = np.linalg.lstsq(counts.reshape(-1, 6), embedded.reshape(-1, 8), rcond=None)[0]
        kept = np.abs(kept).max(1, keepdims=True) > 1e-6
        W = torch.tensor(table, requires_grad=True)
        expected = torch.tensor(counts) @ (W * torch.tensor(kept) / 0.6)
        ((expected @ W.T - torch.tensor(y)) ** 2).mean().backward()
        assert_close(embedded, expected.detach().numpy())
        assert_close(network.parameters["embedded.W"].backward_matrix, W.grad.numpy())
        masks.add(kept.tobytes())
    assert len(masks) > 2
    assert_close(np.array(network.predict("embedded", words=ids)), counts @ table)


def test_words_are_dropped_at_their_rate(backend):
    class Words(pq.Network):
        word = pq.Label(4000)
        embedded = pq.Embedding(word, 1, init=1.0, word_dropout=0.25)

    wiring = next(passes(Words(), {"word": np.arange(4000)}, 1))
    assert abs((host(wiring["embedded"]) == 0).mean() - 0.25) < 0.03  # 4 standard deviations
    wiring.model.set_testing_mode()
    wiring.model.fprop()
    assert_same(wiring["embedded"], np.ones((4000, 1)))


def test_variational_dropout_has_one_mask_for_all_steps(backend, rng):
    pq.dtype = "float64"

    class Locked(pq.Network):
        x, y = pq.Vectors(3), pq.Vectors(200)
        hidden = pq.Dense(x, 200, bias=False)
        dropped = pq.Dropout(hidden, 0.25, variational=True)
        loss = pq.SquaredError(dropped, y)

    network, x, y = Locked(), rng.standard_normal((20, 4, 3)), rng.standard_normal((20, 4, 200))
    hidden, masks = x @ network.state_dict()["hidden.W"], set()
    for wiring in passes(network, {"x": x, "y": y}, 4):
        dropped = host(wiring["dropped"]).swapaxes(0, 1)
        kept = dropped[:, :1] != 0
        assert_close(dropped, hidden * kept / 0.75)
        expected = np.einsum("bti,btj->ij", x, 2 * (dropped - y) / y.size * kept / 0.75)
        assert_close(network.parameters["hidden.W"].backward_matrix, expected)
        assert abs(kept.mean() - 0.75) < 0.03
        masks |= {row.tobytes() for row in kept}
    assert len(masks) == 4 * 20
    assert_close(np.array(network.predict("dropped", x=x)), hidden)


def recurrent(kind, **options):
    class Recurrent(pq.Network):
        x, y = pq.Vectors(3), pq.Vectors(2)
        hidden = KINDS[kind](x, 6, **options)
        loss = pq.SquaredError(pq.Dense(hidden, 2), y)

    return Recurrent()


@pytest.mark.parametrize("kind", KINDS)
def test_a_layers_variational_dropout_has_one_mask_for_all_steps(backend, rng, kind):
    data = {"x": rng.standard_normal((5, 4, 3)), "y": np.ones((5, 4, 2))}
    for wiring in passes(recurrent(kind, dropout=0.5, variational=True), data, 4):
        kept = host(wiring["hidden"]) != 0
        assert (kept == kept[0]).all()
        assert 0 < kept.mean() < 1


@pytest.mark.parametrize("kind", KINDS)
def test_weight_drop_masks_r_once_for_all_steps_and_leaves_it_unharmed(backend, rng, kind):
    pq.dtype = "float64"
    network = recurrent(kind, weight_drop=0.5, layers=2, bidirectional=True)
    weights, masks = network.state_dict(), set()
    data = {name: [rng.standard_normal((n, width)) for n in (4, 7)] for name, width in (("x", 3), ("y", 2))}

    def loss(weights, factors):
        dropped = {name: each * factors.get(name, 1) for name, each in weights.items()}
        outputs = [run_layers(kind, dropped, "hidden", x, lambda _: np.zeros((2, 6)))[0] for x in data["x"]]
        return squared_error(dropped, outputs, data["y"])

    for wiring in passes(network, data, 8):
        found = {name: host(each.backward_matrix) for name, each in network.parameters.items()}
        factors = {name: 2.0 * (each != 0) for name, each in found.items() if name.endswith(".R")}
        assert all(0.2 < each.mean() / 2 < 0.8 for each in factors.values())
        assert_close(loss_of(wiring["loss"]), loss(weights, factors))
        direction = {name: rng.standard_normal(each.shape) for name, each in weights.items()}
        expected = slope(lambda weights, factors=factors: loss(weights, factors), weights, direction)
        assert sum((found[name] * direction[name]).sum() for name in found) == pytest.approx(expected, 1e-6)
        masks |= {each.tobytes() for each in factors.values()}
    assert len(masks) == 4 * 4
    for name, each in network.state_dict().items():
        assert_same(each, weights[name], name)
    assert_close(network.evaluate(data)["loss"], loss(weights, {}))


def test_weight_drop_takes_each_steps_new_mask_in_every_precision(precision, rng):
    network = recurrent("lstm", weight_drop=0.5)
    weights, x = network.state_dict(), rng.standard_normal((2, 8, 3))
    weights["hidden.0.R"] *= 3
    network.load_state_dict(weights)
    plain = recurrent("lstm").build(3, 8)
    for wiring in passes(network, {"x": x, "y": np.ones((2, 8, 2))}, 8):
        kept = host(network.parameters["hidden.0.R"].backward_matrix) != 0
        dropped = weights | {"hidden.0.R": weights["hidden.0.R"] * kept * 2}
        expected = [run_layers("lstm", dropped, "hidden", each, lambda _: np.zeros((2, 6)))[0] for each in x]
        assert_close(wiring["hidden"], np.stack(expected, 1), bound=precision)
    paths = [
        [block.blocks[0].path for block in each.model.blocks if isinstance(block, blocks.SequencerBlock)]
        for each in (wiring, plain)
    ]
    assert paths[0] == paths[1] != []


class Joined(pq.Cell):
    W, h = pq.Parameter(pq.Cell.inputs + pq.Cell.width, pq.Cell.width), pq.State()

    def step(self, x, h):
        return pq.tanh(pq.concat(x, h) @ self.W)


class Diagonal(pq.Cell):
    W, h = pq.Parameter(pq.Cell.inputs, pq.Cell.width), pq.State()

    def step(self, x, h):
        return pq.tanh(x @ self.W + h)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (lambda x: Joined(x, 4, weight_drop=0.5), "the input's weights in W too"),
        (lambda x: Diagonal(x, 4, weight_drop=0.5), "needs a matrix that multiplies a state"),
        (lambda x: pq.Lstm(x, 4, weight_drop=1), "weight_drop must be a number from 0 to below 1"),
        (lambda x: pq.Lstm(x, 4, variational=True), "needs a dropout above 0"),
        (lambda x: pq.Dropout(pq.Pool(x), 0.5, variational=True), "it needs a sequence"),
        (lambda x: pq.ActivationPenalty(pq.Pool(x), temporal=True), "it needs a sequence"),
        (pq.ActivationPenalty, "no loss besides penalties"),
    ],
)
def test_what_would_have_no_meaning_is_refused(field, message):
    x = pq.Vectors(3)
    with pytest.raises(ValueError, match=message):
        variant(pq.Network, x=x, y=field(x))().evaluate(x=np.ones((1, 2, 3)))


class Penalised(pq.Network):
    x, y = pq.Vectors(3), pq.Tokens(4)
    hidden = pq.Dense(x, 4, bias=False)
    loss = pq.SoftmaxCe(hidden, y)
    size, change = pq.ActivationPenalty(hidden, 2), pq.ActivationPenalty(hidden, 3, temporal=True)


def penalised(W, xs, ys):
    hidden = [torch.tensor(x) @ W for x in xs]
    plain = torch.nn.functional.cross_entropy(torch.cat(hidden), torch.tensor(np.hstack(ys)).long())
    changes = torch.cat([h.diff(dim=0) for h in hidden])
    change = (changes**2).mean() if len(changes) else 0
    return plain, plain + 2 * (torch.cat(hidden) ** 2).mean() + 3 * change


@pytest.mark.parametrize("lengths", [(7, 0, 1, 3), (1, 1), (8, 8)])
def test_penalties_are_trained_on_and_not_evaluated(backend, rng, lengths):
    pq.dtype = "float64"
    network = Penalised()
    data = {"x": [rng.standard_normal((n, 3)) for n in lengths], "y": [np.arange(n) % 4 for n in lengths]}
    W = torch.tensor(network.state_dict()["hidden.W"], requires_grad=True)
    plain, total = penalised(W, *data.values())
    total.backward()
    assert_close(gradients(network, data, 5, max(lengths))["hidden.W"], W.grad.numpy())
    assert network.evaluate(data).keys() == {"loss", "accuracy", "count"}
    assert_close(network.evaluate(data)["loss"], plain.item())
    assert_close(network.fit(data, verbose=False).train[0][1], total.item())


def test_under_windows_a_penalty_takes_the_steps_of_each(backend, rng):
    pq.dtype = "float64"
    network, x, y = Penalised(), rng.standard_normal((2, 21, 3)), rng.integers(4, size=(2, 21))
    W = torch.tensor(network.state_dict()["hidden.W"], requires_grad=True)
    for start in range(0, 21, 5):
        (gradient,) = torch.autograd.grad(
            penalised(W, x[:, start : start + 5], y[:, start : start + 5])[1], W
        )
        W = W - 0.125 * gradient
    rate = FixedValuePolicy(0.125)
    history = network.fit((x, y), (x, y), window=5, lr=rate, optimizer=SgdStep, verbose=False)
    assert_close(network.state_dict()["hidden.W"], W.detach().numpy())
    assert_close(history.valid[-1][1], penalised(W, x, y)[0].item())


class Awd(pq.Network):
    words, tags = pq.Tokens(9), pq.Tokens(9)
    embedded = pq.Embedding(words, 4, word_dropout=0.2)
    hidden = pq.Lstm(embedded, 4, layers=2, dropout=0.3, variational=True, weight_drop=0.5)
    loss = pq.SoftmaxCe(pq.Dense(hidden, 9, tied=embedded), tags)
    change = pq.ActivationPenalty(hidden, temporal=True)


def test_replay_changes_no_bit(backend, rng):
    text, weights = rng.integers(9, size=(3, 41)), []
    for pq.replay in (True, False):
        network = Awd()
        network.fit((text[:, :-1], text[:, 1:]), window=4, verbose=False)
        weights.append(network.state_dict())
    for name, each in weights[0].items():
        assert_same(each, weights[1][name], name)


def test_a_models_state_resumes_every_mask(backend, rng):
    text = rng.integers(9, size=(3, 8))
    *_, unbroken = passes(Awd(), {"words": text, "tags": text}, 8)
    resumed = Awd().build(4, 8)
    resumed.model.load_state_dict(unbroken.model.state_dict())
    for wiring in (unbroken, resumed):
        wiring.feed(words=text, tags=text)
        wiring.model.fprop()
    assert_same(resumed["hidden"], unbroken["hidden"])
