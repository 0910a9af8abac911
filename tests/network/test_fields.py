"""Each field's values and gradients on ragged batches, against PyTorch on one example at a time."""

import itertools

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from tests.support.helpers import assert_close, gradient_of

torch = pytest.importorskip("torch")
F = torch.nn.functional

# The first batch leaves its values in the padding of the others, and the last is a replay.
BATCHES = [[7, 7, 6, 7], [3, 0, 5], [2, 5, 1], [4, 5, 0]]


class Base(pq.Network):
    words = pq.Tokens(9)
    x = pq.Vectors(3)
    y = pq.Vectors(2)
    tags = pq.Tokens(4)
    kind = pq.Label(4)
    extra = pq.Vector(2)
    bags = pq.Tokens(9, width=3)
    embedded = pq.Embedding(words, 5)


def draw(rng, lengths):
    return {
        "words": [rng.integers(9, size=n) for n in lengths],
        "x": [rng.standard_normal((n, 3)) for n in lengths],
        "y": [rng.random((n, 2)) for n in lengths],
        "tags": [rng.integers(4, size=n) for n in lengths],
        "kind": rng.integers(4, size=len(lengths)),
        "extra": rng.random((len(lengths), 2)),
        "bags": [rng.integers(9, size=(n, 3)) for n in lengths],
    }


def check(network, rng, twin, bound=None):
    """``twin(parameters, example)`` gives that example's `out`, and the terms whose mean is the `loss`."""
    bound = bound or ("float64" if pq.dtype == "float64" else pq.precision)
    wiring = network.build(4, 7)
    for lengths in BATCHES:
        # New weights each time, which no copy of the old ones may outlive.
        state = {name: 0.5 * rng.standard_normal(a.shape) for name, a in network.state_dict().items()}
        network.load_state_dict(state)
        p = {name: torch.tensor(array, requires_grad=True) for name, array in state.items()}
        data = draw(rng, lengths)
        examples = [{name: torch.tensor(data[name][i]) for name in data} for i in range(len(lengths))]
        outs, terms = zip(*(twin(p, example) for example in examples), strict=True)
        loss = torch.cat([each.reshape(-1) for each in terms]).mean()
        loss.backward()
        wiring.feed(data)
        wiring.model.fprop()
        wiring.model.bprop()
        assert_close(network.evaluate(data)["loss"], loss.item(), "the loss", bound)
        assert_close(np.vstack(network.predict("out", **data)), torch.vstack(outs).detach(), "out", bound)
        for name, parameter in network.parameters.items():
            if parameter.bpropagable:
                expected = np.zeros(parameter.shape) if p[name].grad is None else p[name].grad
                assert_close(gradient_of(parameter), expected, f"the gradient of {name}", bound)


@pytest.fixture(autouse=True)
def _in_float64(backend):
    pq.dtype = "float64"


def dense(p, name, x):
    return x @ p[f"{name}.W"] + p[f"{name}.b"][0]


def embedded(p, e):
    return p["embedded.W"][e["words"]]


def squares(out, y):
    return out, (out - y) ** 2


def pooled(how, x, u=None):
    if not len(x):
        return x.sum(0)
    if how == "attention":
        return (x * (x @ u).softmax(0)).sum(0)
    return {"max": x.amax(0), "mean": x.mean(0), "sum": x.sum(0), "last": x[-1]}[how]


def recurrent(cell, p, name, x, layers=1, bidirectional=False):
    """By PyTorch's own module. Its LSTM has the gates i, f, z, o."""
    width, weights = len(p[f"{name}.0.R"]), {}
    module = getattr(torch.nn, cell.upper())(x.shape[1], width, layers, bidirectional=bidirectional)
    for layer, side in itertools.product(range(layers), ["", "reverse"][: 1 + bidirectional]):
        ours, theirs = f"{name}.{layer}.{side and side + '.'}", f"_l{layer}{side and '_' + side}"
        second = p.get(f"{ours}recurrent_bias", torch.zeros_like(p[f"{ours}b"]))
        arrays = p[f"{ours}W"].T, p[f"{ours}R"].T, p[f"{ours}b"][0], second[0]
        for key, array in zip(["weight_ih", "weight_hh", "bias_ih", "bias_hh"], arrays, strict=True):
            weights[key + theirs] = (
                torch.cat([array.chunk(4)[i] for i in (1, 2, 0, 3)]) if cell == "lstm" else array
            )
    if not len(x):
        return x.new_zeros(0, width * (1 + bidirectional))
    return torch.func.functional_call(module, weights, (x,))[0]


@pytest.mark.parametrize(("layers", "bidirectional"), [(1, False), (2, True)])
@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_a_tagger(rng, cell, layers, bidirectional):
    class Tagger(Base):
        hidden = getattr(pq, cell.title())(Base.embedded, 3, layers=layers, bidirectional=bidirectional)
        out = pq.Dense(hidden, 4)
        loss = pq.SoftmaxCe(out, Base.tags)

    def twin(p, e):
        out = dense(p, "out", recurrent(cell, p, "hidden", embedded(p, e), layers, bidirectional))
        return out, F.cross_entropy(out, e["tags"], reduction="none")

    check(Tagger(), rng, twin)


@pytest.mark.parametrize("how", ["max", "mean", "sum", "last", "attention"])
def test_a_classifier(rng, how):
    class Classifier(Base):
        hidden = pq.Gru(Base.x, 3)
        pool = pq.Pool(hidden, how)
        out = pq.Dense(pq.Concat(pool, Base.extra), 4)
        loss = pq.SoftmaxCe(out, Base.kind)

    def twin(p, e):
        pool = pooled(how, recurrent("gru", p, "hidden", e["x"]), p.get("pool.u"))
        out = dense(p, "out", torch.cat([pool, e["extra"]]))
        return out, F.cross_entropy(out, e["kind"])

    check(Classifier(), rng, twin)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
def test_bags_activations_and_the_squared_error(rng, activation):
    class Regression(Base):
        bag = pq.Embedding(Base.bags, 4)
        out = pq.Dense(pq.Concat(bag, Base.x), 2, activation, bias=False)
        loss = pq.SquaredError(out, Base.y)

    def twin(p, e):
        both = torch.hstack([p["bag.W"][e["bags"]].sum(1), e["x"]])
        return squares(getattr(torch, activation)(both @ p["out.W"]), e["y"])

    check(Regression(), rng, twin)


@pytest.mark.parametrize("steps", [False, True])
def test_the_sigmoid_loss(rng, steps):
    class Probabilities(Base):
        table = pq.Embedding(Base.words if steps else Base.kind, 2)
        out = table
        loss = pq.SigmoidCe(out, Base.y if steps else Base.extra)

    def twin(p, e):
        out = p["table.W"][e["words" if steps else "kind"]]
        targets = e["y" if steps else "extra"]
        return out, F.binary_cross_entropy_with_logits(out, targets, reduction="none").mean(-1)

    check(Probabilities(), rng, twin)


def test_a_crf(rng):
    class Chain(Base):
        out = pq.Dense(Base.embedded, 4)
        loss = pq.Crf(out, Base.tags)

    def twin(p, e):
        out, moves, tags = dense(p, "out", embedded(p, e)), p["loss.transitions"], e["tags"].tolist()
        if not tags:
            return out, out[:, 0]
        alpha = moves[4, :4] + out[0]
        for step in out[1:]:
            alpha = (alpha[:, None] + moves[:4, :4]).logsumexp(0) + step
        gold = out[range(len(tags)), tags].sum() + moves[[4, *tags], [*tags, 4]].sum()
        return out, (((alpha + moves[:4, 4]).logsumexp(0) - gold) / len(tags)).expand(len(tags))

    check(Chain(), rng, twin)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("width", [5, 8])
def test_a_tied_table_has_the_gradient_of_both_uses(precision, rng, width, frozen):
    class Tied(Base):
        embedded = pq.Embedding(Base.words, width, frozen=frozen)
        hidden = pq.Dense(embedded, width, "tanh")
        out = pq.Dense(hidden, 9, tied=embedded)
        loss = pq.SoftmaxCe(out, Base.words)

    def twin(p, e):
        out = dense(p, "hidden", embedded(p, e)).tanh() @ p["embedded.W"].T + p["out.b"]
        return out, F.cross_entropy(out, e["words"], reduction="none")

    pq.dtype = "float"
    check(Tied(), rng, twin)


def test_tied_parts_add_their_gradients(rng):
    class Encoder(pq.Part):
        x = pq.Input()
        hidden = pq.Lstm(x, 2)
        output = pq.Pool(hidden, "attention")

    class Siamese(Base):
        other = pq.Embedding(Base.bags, 5, tied=Base.embedded)
        a = Encoder(Base.embedded)
        b = Encoder(other, tied=a)
        out = pq.Apply(blocks.AddBlock, a, b, weights=[1, -2])
        loss = pq.SquaredError(out, Base.extra)

    def twin(p, e):
        inputs = embedded(p, e), p["embedded.W"][e["bags"]].sum(1)
        a, b = (pooled("attention", recurrent("lstm", p, "a.hidden", x), p["a.output.u"]) for x in inputs)
        return squares(a - 2 * b, e["extra"])

    check(Siamese(), rng, twin)


def test_built_in_blocks_get_steps_examples_parameters_and_masks(rng):
    class Applied(Base):
        W = pq.Parameter(5, 2)
        gain = pq.Parameter(1, 5)
        mean = pq.Apply(blocks.SequentialMeanPoolingBlock, Base.embedded)
        centred = pq.Apply(blocks.AddBlock, Base.embedded, mean, weights=[1, -1])
        scaled = pq.Apply(blocks.MultiplyBlock, gain, centred, Base.embedded.mask)
        squashed = pq.Apply(blocks.NonlinearityBlock, x=scaled, nonlinearity="tanh")
        out = pq.Apply(blocks.DotBlock, W, None, squashed)
        loss = pq.Apply(blocks.SigmoidCeBlock, out, Base.y, reduction="mean")

    def twin(p, e):
        x = embedded(p, e)
        out = ((x - pooled("mean", x)) * p["gain.W"]).tanh() @ p["W.W"]
        return out, F.binary_cross_entropy_with_logits(out, e["y"], reduction="none").mean(-1)

    check(Applied(), rng, twin)


def test_a_built_in_cell_runs_backward_from_each_end(rng):
    class Backward(Base):
        W, R = pq.Parameter(3, 2), pq.Parameter(2, 2)
        out = pq.Apply(blocks.RnnBlock, W, R, None, None, Base.x, states={"h": 2}, reverse=True)
        loss = pq.SquaredError(out, Base.y)

    def twin(p, e):
        states = [torch.zeros(2).double()]
        for x in e["x"].flip(0):
            states.insert(0, (x @ p["W.W"] + states[0] @ p["R.W"]).tanh())
        return squares(torch.stack(states)[:-1], e["y"])

    check(Backward(), rng, twin)


class LeakyCell(blocks.CompositeBlock):
    def __init__(self, W, x, mask, prev_total, prev_h, *, leak):
        new = blocks.DotBlock(W, None, blocks.HorizontalStackBlock(x, prev_h).output).output
        change = blocks.MultiplyBlock(blocks.NonlinearityBlock(new, "tanh").output, mask).output
        self.total = blocks.AddBlock(prev_total, change).output
        self.h = blocks.AddBlock(prev_h, self.total, weights=[leak, 1]).output


@pytest.mark.parametrize("reverse", [False, True])
def test_a_cell_of_ones_own(rng, reverse):
    class Leaky(Base):
        leak = pq.Option(0.5)
        W = pq.Parameter(Base.embedded.width + 2, 2)
        out = pq.Apply(LeakyCell, W, Base.embedded, states={"total": 2, "h": 2}, reverse=reverse, leak=leak)
        loss = pq.SquaredError(out, Base.y)

    def twin(p, e):
        x, total, states = embedded(p, e), 0, [torch.zeros(2).double()]
        for step in x.flip(0) if reverse else x:
            total = total + (torch.cat([step, states[-1]]) @ p["W.W"]).tanh()
            states.append(0.25 * states[-1] + total)
        out = torch.stack(states)[1:]
        return squares(out.flip(0) if reverse else out, e["y"])

    check(Leaky(leak=0.25), rng, twin)


class Square:
    def __init__(self, x):
        self.context, self.x = Context(), x
        self.square = Connector(Matrix.empty_like(x), x.device_id if x.bpropagable else None)
        self.dL_dx = x.register_usage(x.device_id, x.device_id)[1] if x.bpropagable else None

    def fprop(self):
        self.square.assign_hprod(self.context, self.x, self.x)
        self.square.fprop()

    def bprop(self):
        for _ in range(2):
            self.dL_dx.add_hprod(self.context, self.x, self.square.backward_matrix)


class Range(blocks.CompositeBlock):
    def __init__(self, steps, keep):
        highest = blocks.SequentialMaxPoolingBlock(steps, mask=keep).output
        mean = blocks.SequentialMeanPoolingBlock(steps, mask=keep).output
        self.output = blocks.AddBlock(highest, mean, weights=[1, -1]).output


class AbsoluteError:
    """Computed on the host."""

    def __init__(self, y_hat, y):
        self.context, self.y_hat, self.y = Context(), y_hat, y
        self.dL_dy_hat = y_hat.register_usage(0, 0)[1] if y_hat.bpropagable else None

    def fprop(self):
        self.gaps = self.y_hat.to_host() - self.y.to_host()

    def bprop(self):
        self.dL_dy_hat.add(self.context, Matrix.from_npa(np.sign(self.gaps) / len(self.gaps), "float64"))

    def calculate_loss(self, context):
        context.add_callback(setattr, self, "loss", np.abs(self.gaps).sum(1).mean())


def test_hand_written_blocks_a_pooling_and_a_loss_of_ones_own(rng):
    class Own(Base):
        squared = pq.Apply(Square, Base.embedded, output="square")
        spread = pq.Apply(Range, squared, squared.mask, stepwise=False)
        out = pq.Apply(Square, pq.Dense(spread, 2), output="square")
        loss = pq.Apply(AbsoluteError, out, Base.extra)

    def twin(p, e):
        x = embedded(p, e) ** 2
        out = dense(p, "out.dense", pooled("max", x) - pooled("mean", x)) ** 2
        return out, (out - e["extra"]).abs().sum()

    check(Own(), rng, twin)


def test_dropout_acts_in_training_only_and_passes_the_gradient_where_it_kept():
    class Dropped(pq.Network):
        x, y = pq.Vector(1), pq.Vector(400)
        ones = pq.Dense(x, 400, bias=False, init=1)
        out = pq.Dropout(ones, 0.25)
        loss = pq.SquaredError(out, y)

    network = Dropped()
    wiring = network.build(1)
    wiring.feed(x=[1], y=np.zeros((1, 400)))
    wiring.model.fprop()
    wiring.model.bprop()
    kept = wiring["out"].to_host() != 0
    assert 260 < kept.sum() < 340
    assert_close(wiring["out"], kept / 0.75, bound="fp32")
    assert_close(gradient_of(network.ones.parameters["W"]), 2 * kept / 0.75**2 / 400, bound="fp32")
    assert_close(network.predict("out", x=[1]), np.ones((1, 400)))


@pytest.mark.parametrize(
    ("criterion", "terms"),
    [
        (blocks.SmoothL1Block, lambda x, y: F.smooth_l1_loss(x, y, reduction="none")),
        (blocks.SoftMarginBlock, lambda x, y: F.soft_margin_loss(x, y, reduction="none")),
        (blocks.HingeBlock, lambda x, y: F.relu(1 - x * y)),
        (blocks.KlDivBlock, lambda x, y: F.kl_div(x, y, reduction="none")),
    ],
)
def test_learnt_layers_and_criteria_over_steps(rng, criterion, terms):
    class Measured(Base):
        slopes, gains, centres = pq.Parameter(1, 4), pq.Parameter(1, 4), pq.Parameter(4, 2)
        hidden = pq.Dense(Base.x, 4, "elu")
        scaled = pq.Apply(blocks.ScaleBlock, gains, pq.Apply(blocks.PReluBlock, slopes, hidden))
        out = pq.Apply(blocks.EuclideanBlock, centres, scaled)
        loss = pq.Apply(criterion, out, Base.y)

    def twin(p, e):
        scaled = p["gains.W"] * F.prelu(F.elu(dense(p, "hidden", e["x"])), p["slopes.W"][0])
        out = (scaled[..., None] - p["centres.W"]).norm(dim=1)
        return out, terms(out, e["y"])

    check(Measured(), rng, twin)


@pytest.mark.parametrize("steps", [False, True])
def test_the_log_softmax_and_its_loss(rng, steps):
    class Likely(Base):
        table = pq.Parameter(9, 4)
        scores = pq.Apply(blocks.SparseDotBlock, table, None, Base.bags, Base.x)
        out = pq.Apply(blocks.SoftmaxBlock, scores if steps else pq.Pool(scores, "sum"), log=True)
        loss = pq.Apply(blocks.NllBlock, out, Base.tags if steps else Base.kind)

    def twin(p, e):
        scores = (p["table.W"][e["bags"]] * e["x"][..., None]).sum(1)
        out = F.log_softmax(scores if steps else scores.sum(0), -1)
        return out, F.nll_loss(out, e["tags" if steps else "kind"], reduction="none")

    check(Likely(), rng, twin)


@pytest.mark.parametrize("named", [0, 1, 2])
def test_a_mean_over_steps_is_the_same_for_sequences_given_by_keyword(rng, named):
    """SseBlock takes its mask only so."""

    class Measured(Base):
        out = pq.Dense(Base.x, 2)
        given = (("y_hat", out), ("y", Base.y))
        loss = pq.Apply(
            blocks.SseBlock, *[out, Base.y][: 2 - named], **dict(given[2 - named :]), reduction="mean"
        )

    def twin(p, e):
        out = dense(p, "out", e["x"])
        return out, (out - e["y"]) ** 2

    check(Measured(), rng, twin)


def test_sequences_side_by_side_are_no_loss(rng):
    class Joined(Base):
        out = pq.Dense(pq.Apply(blocks.SequentialHorizontalStackBlock, Base.embedded, Base.x), 2)
        loss = pq.SquaredError(out, Base.y)

    def twin(p, e):
        out = dense(p, "out", torch.cat([embedded(p, e), e["x"]], 1))
        return out, (out - e["y"]) ** 2

    check(Joined(), rng, twin)
