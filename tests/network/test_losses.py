"""The options of the loss fields, and missing targets, against PyTorch in float64."""

import numpy as np
import pytest

import pyquagga as pq
from tests.network.state_cases import gradients, variant
from tests.support.helpers import assert_close, assert_same

torch = pytest.importorskip("torch")
F = torch.nn.functional

K = 4
WEIGHT = [0.5, 2.0, 0.0, 1.5]
LENGTHS = [5, 0, 3, 8]
ROWS = sum(LENGTHS)


@pytest.fixture(autouse=True)
def _float64(backend):
    pq.dtype = "float64"


@pytest.fixture(params=[False, True], ids=["examples", "steps"])
def has_steps(request):
    return request.param


def linear(has_steps, loss, *, classes=None, width=K):
    numbers, ids = (pq.Vectors, pq.Tokens) if has_steps else (pq.Vector, pq.Label)
    x, y = numbers(3), ids(classes) if classes else numbers(width)
    scores = pq.Dense(x, width, bias=False)
    return variant(pq.Network, x=x, y=y, scores=scores, loss=loss(scores, y))()


def check(network, y, reference):
    """`reference(scores, training)` gives the loss. Returns what `evaluate` does, and the scores."""
    x = np.random.default_rng(1).standard_normal((ROWS, 3))
    data = {"x": x, "y": y}
    if network._state.inputs.forms["x"].is_sequence:
        ends = np.cumsum(LENGTHS)
        data = {
            name: [rows[e - n : e] for n, e in zip(LENGTHS, ends, strict=True)] for name, rows in data.items()
        }
    W = torch.tensor(network.state_dict()["scores.W"], requires_grad=True)
    scores = torch.tensor(x) @ W
    loss = reference(scores, True)
    loss.backward()
    assert_close(gradients(network, data, ROWS + 1, 8)["scores.W"], W.grad.numpy(), "the gradient")
    found = network.evaluate(data)
    assert_close(found["loss"], reference(scores, False).item(), "the loss in evaluation")
    assert_close(network.fit(data, verbose=False).train[0][1], loss.item(), "the loss in training")
    return found, scores.detach().numpy()


def marked(values, missing, how):
    if how == "nan":
        return np.where(missing, np.nan, values)
    return np.ma.array(np.where(missing, -9999, values), mask=missing)


@pytest.mark.parametrize("skipped", [None, 1, -100, "nan", "masked"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_softmax_ce_of_ids(rng, has_steps, weight, smoothing, skipped):
    ids, ignore = rng.permutation(ROWS) % K, skipped if isinstance(skipped, int) else None
    kept = ids != (None if skipped is None else 1)
    y = marked(ids, ~kept, skipped) if isinstance(skipped, str) else np.where(kept, ids, ignore or 0)
    options = {"weight": weight, "smoothing": smoothing, "ignore": ignore}
    network = linear(has_steps, lambda *fields: pq.SoftmaxCe(*fields, **options), classes=K)

    def reference(scores, training):
        weights, targets = weight and torch.tensor(weight).double(), torch.tensor(np.where(kept, ids, -100))
        return F.cross_entropy(scores, targets, weights, label_smoothing=smoothing * training)

    found, scores = check(network, y, reference)
    assert found["count"] == kept.sum()
    assert found["accuracy"] == (scores.argmax(1) == ids)[kept].mean()


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_softmax_ce_skips_a_row_that_lacks_any_probability(rng, has_steps, weight, smoothing):
    y, missing = rng.dirichlet(np.ones(K), ROWS), rng.random((ROWS, K)) < 0.1
    kept = ~missing.any(1)
    network = linear(has_steps, lambda *fields: pq.SoftmaxCe(*fields, weight=weight, smoothing=smoothing))

    def reference(scores, training):
        weights = weight and torch.tensor(weight).double()
        return F.cross_entropy(
            scores[kept], torch.tensor(y[kept]), weights, label_smoothing=smoothing * training
        )

    found, scores = check(network, marked(y, missing, "nan"), reference)
    assert found["count"] == kept.sum() < ROWS
    assert found["accuracy"] == (scores.argmax(1) == y.argmax(1))[kept].mean()


@pytest.mark.parametrize("share_missing", [0, 0.6])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight": WEIGHT},
        {"smoothing": 0.2},
        {"weight": WEIGHT, "pos_weight": WEIGHT[::-1], "smoothing": 0.1},
    ],
)
def test_sigmoid_ce(rng, has_steps, options, share_missing):
    y, missing = rng.choice([0, 1, 0.3], (ROWS, K)), rng.random((ROWS, K)) < share_missing
    network = linear(has_steps, lambda *fields: pq.SigmoidCe(*fields, **options))

    def reference(scores, training):
        weights = {name: torch.tensor(each).double() for name, each in options.items() if name != "smoothing"}
        smoothing = options.get("smoothing", 0) * training
        targets = torch.tensor(y * (1 - smoothing) + smoothing / 2)
        return F.binary_cross_entropy_with_logits(scores, targets, reduction="none", **weights)[
            ~missing
        ].mean()

    found, scores = check(network, marked(y, missing, "masked"), reference)
    assert found["count"] == (~missing).any(1).sum()
    assert found["accuracy"] == ((scores > 0) == (y > 0.5))[~missing].mean()


def test_sigmoid_ce_of_ids(rng, has_steps):
    ids = rng.choice([0, 1, -1], ROWS)
    network = linear(
        has_steps, lambda *each: pq.SigmoidCe(*each, ignore=-1, pos_weight=[3]), classes=2, width=1
    )
    targets, weight = torch.tensor(ids[ids >= 0]).double(), torch.tensor(3.0)
    found, _ = check(
        network,
        ids,
        lambda x, _: F.binary_cross_entropy_with_logits(x[ids >= 0, 0], targets, pos_weight=weight),
    )
    assert found["count"] == (ids >= 0).sum()


def squared(scores, y):
    return pq.square(scores - y)


def squared_log(scores, y):
    return pq.square(scores * pq.log(y))


# For each: the loss, its terms in PyTorch, and whether a missing target costs its whole row.
REGRESSIONS = {
    "SquaredError": (pq.SquaredError, lambda x, y: (x - y) ** 2, False),
    "Minimize": (
        lambda x, y: pq.Minimize(pq.Formula(squared, x, y), 3),
        lambda x, y: 3 * (x - y) ** 2,
        False,
    ),
    "a logarithm": (
        lambda x, y: pq.Minimize(pq.Formula(squared_log, x, y)),
        lambda x, y: (x * y.log()) ** 2,
        False,
    ),
    "two Formulas": (
        lambda x, y: pq.Minimize(pq.Formula(squared, x, pq.Formula(pq.tanh, y))),
        lambda x, y: (x - y.tanh()) ** 2,
        False,
    ),
    "a sum": (
        lambda x, y: pq.Minimize(pq.Formula(lambda x, y: x * x * pq.sum(y), x, y)),
        lambda x, y: x * x * y.sum(1, keepdim=True),
        True,
    ),
    "swapped columns": (
        lambda x, y: pq.Minimize(pq.Formula(lambda x, y: squared(x, pq.concat(y[:, 2:], y[:, :2])), x, y)),
        lambda x, y: (x - y.roll(2, 1)) ** 2,
        True,
    ),
}


@pytest.mark.parametrize("how", ["nan", "masked"])
@pytest.mark.parametrize("name", REGRESSIONS)
def test_missing_numbers_are_skipped(rng, has_steps, name, how):
    loss, terms, by_row = REGRESSIONS[name]
    y, missing = 1 + rng.random((ROWS, K)), rng.random((ROWS, K)) < 0.2
    missing[0] = True
    kept = np.broadcast_to(~missing.any(1, keepdims=True), y.shape).copy() if by_row else ~missing
    found, _ = check(
        linear(has_steps, loss), marked(y, missing, how), lambda x, _: terms(x, torch.tensor(y))[kept].mean()
    )
    assert found["count"] == kept.any(1).sum()


@pytest.mark.parametrize(
    ("loss", "classes", "y"),
    [
        (pq.SquaredError, None, np.full((2, K), np.nan)),
        (pq.SoftmaxCe, K, [np.ma.masked, np.nan]),
        (lambda *fields: pq.SoftmaxCe(*fields, weight=WEIGHT, smoothing=0.1), K, [2, 2]),
    ],
)
def test_a_batch_in_which_nothing_counts_has_no_loss_and_no_gradient(loss, classes, y):
    network, data = linear(False, loss, classes=classes), {"x": np.ones((2, 3)), "y": y}
    assert_same(gradients(network, data, 2, 1)["scores.W"], np.zeros((3, K)))
    assert network.evaluate(data)["loss"] == 0


def test_weighted_losses_of_several_batches_are_one_mean(rng):
    network = linear(False, lambda *fields: pq.SoftmaxCe(*fields, weight=WEIGHT), classes=K)
    x, y = rng.standard_normal((700, 3)), np.sort(rng.integers(K, size=700))
    scores = torch.tensor(x @ network.state_dict()["scores.W"])
    expected = F.cross_entropy(scores, torch.tensor(y), torch.tensor(WEIGHT).double())
    assert_close(network.evaluate(x=x, y=y)["loss"], expected.item())


class Regression(pq.Network):
    x, y = pq.Vector(1), pq.Vector(1)
    errors = pq.Formula(squared, pq.Dense(x, 1), y)
    loss = pq.Minimize(errors)


@pytest.mark.parametrize(
    "fields",
    [
        {"other": pq.Dense(Regression.y, 1)},
        {"other": pq.Dense(Regression.errors, 1)},
        {"other": pq.SquaredError(Regression.errors, Regression.y)},
        {"other": pq.ActivationPenalty(Regression.y)},
    ],
)
def test_an_input_of_anything_else_may_not_be_missing(fields):
    assert Regression().evaluate(x=[1, 2], y=[1, np.nan])["count"] == 1
    with pytest.raises(ValueError, match="y takes finite numbers, but example 1 has nan"):
        variant(Regression, **fields)().evaluate(x=[1, 2], y=[1, np.nan])


def test_what_is_no_mark_of_a_missing_target_is_refused():
    with pytest.raises(ValueError, match="y takes finite numbers, but example 0 has inf"):
        Regression().evaluate(x=[1], y=[np.inf])
    with pytest.raises(ValueError, match="y takes finite numbers, but example 0 has nan"):
        Regression().predict("errors", x=[1], y=[np.nan])
    network = linear(False, lambda *fields: pq.SoftmaxCe(*fields, ignore=-100), classes=K)
    with pytest.raises(ValueError, match=r"y takes ids in 0\.\.3, but example 1 has -1$"):
        network.evaluate(x=np.ones((2, 3)), y=[-100, -1])


def test_a_crf_refuses_missing_targets():
    with pytest.raises(ValueError, match="y has masked elements"):
        linear(True, pq.Crf, classes=K).evaluate(x=np.ones((1, 2, 3)), y=np.ma.masked_equal([[0, 1]], 1))


@pytest.mark.parametrize(
    ("loss", "classes", "options", "message"),
    [
        (pq.SoftmaxCe, K, {"weight": [1, 2]}, "weight needs a number for each of the 4 scores"),
        (pq.SoftmaxCe, K, {"weight": {0: 1}}, "weight needs a number for each of the 4 scores"),
        (pq.SoftmaxCe, K, {"weight": [1, 2, -1, 1]}, "weight must be finite, 0 or more"),
        (pq.SigmoidCe, None, {"pos_weight": [1, 2, np.nan, 1]}, "pos_weight must be finite"),
        (pq.SoftmaxCe, K, {"smoothing": 1}, "smoothing must be a number from 0 to below 1"),
        (pq.SoftmaxCe, K, {"ignore": 0.5}, "ignore must be one id"),
        (pq.SigmoidCe, None, {"ignore": 0}, "ignore takes an id, but y has numbers"),
        (pq.SquaredError, None, {"smoothing": 0.1}, "smoothing"),
        (pq.Crf, K, {"ignore": 0}, "ignore"),
    ],
)
def test_an_option_without_a_meaning_is_refused(loss, classes, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        linear(True, lambda *fields: loss(*fields, **options), classes=classes)
