"""Fields that users write, with nothing but public names."""

import numpy as np
import onnxruntime
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.network import Value


def small(rng, shape):
    return rng.normal(0, 0.5, shape)


class Affine(pq.Field):
    def __init__(self, x, width, *, tied=None, frozen=False):
        super().__init__(x, tied=tied, frozen=frozen)
        self.x, self.width = x, width

    def build(self, builder):
        x, width = builder.vectors(self.x), builder.size("width", self.width)
        W, b = builder.parameter("W", (x.width, width), small), builder.parameter("b", (1, width), 0.25)
        return x.with_output(builder.add(blocks.DotBlock(W, b, x.output, builder.device_id)).output)

    def to_onnx(self, onnx):
        return onnx.op(
            "Add", onnx.op("MatMul", onnx.tensor(self.x), onnx.parameter("W")), onnx.parameter("b")
        )


class RunningSum(pq.Field):
    class Step(blocks.CompositeBlock):
        def __init__(self, x, prev_total):
            self.total = blocks.AddBlock(x, prev_total).output

    def __init__(self, x):
        super().__init__(x)
        self.x = x

    def build(self, builder):
        x = builder.sequence(self.x)
        layer = blocks.SequencerBlock(self.Step, [], [x.steps], ["total"], ["total"], [x.width])
        return x.with_output(builder.add(layer).total)

    def to_onnx(self, onnx):
        return onnx.op("CumSum", onnx.tensor(self.x), onnx.constant(0, np.int64))


class Total(pq.Field):
    def __init__(self, x):
        super().__init__(x)
        self.x = x

    def build(self, builder):
        x, mask = builder.sequence(self.x), builder.value(self.x.mask)
        return Value(builder.add(blocks.SequentialSumPoolingBlock(x.output, mask=mask.output)).output)

    def to_onnx(self, onnx):
        kept = onnx.op("Mul", onnx.tensor(self.x), onnx.tensor(self.x.mask))
        return onnx.op("ReduceSum", kept, onnx.constant([0], np.int64), keepdims=0)


class Huber(pq.Field):
    def __init__(self, scores, targets):
        super().__init__(scores, targets)
        self.operands = scores, targets

    def build(self, builder):
        builder.align(*self.operands)
        return Value(builder.add(blocks.SmoothL1Block(*(builder.vectors(x).output for x in self.operands))))


class Own(pq.Network):
    size = pq.Option(3)
    x, y = pq.Vectors(2), pq.Vector(1)
    hidden = Affine(x, 2 * size)
    total = Total(RunningSum(hidden))
    score = Affine(total, 1)
    loss = Huber(score, y)


def formula(weights, x):
    hidden = x @ weights["hidden.W"] + weights["hidden.b"]
    return hidden.cumsum(0).sum(0) @ weights["score.W"] + weights["score.b"][0]


@pytest.fixture
def xs(rng):
    return [rng.standard_normal((n, 2)).astype(np.float32) for n in (3, 1, 0, 6)]


def test_own_fields_compute_their_formula(backend, xs):
    network = Own(size=2)
    assert network.hidden.width == 4
    expected = [formula(network.state_dict(), x) for x in xs]
    np.testing.assert_allclose(network.predict("score", x=xs), expected, atol=1e-4)


def test_they_train_save_and_load(backend, xs, tmp_path):
    network, data = Own(), {"x": xs, "y": [x.sum() for x in xs]}
    before, weights = network.evaluate(data)["loss"], network.state_dict()
    network.fit(data, epochs=30, lr=0.02, verbose=False)
    assert network.evaluate(data)["loss"] < before / 2
    assert not any(np.array_equal(weights[name], each) for name, each in network.state_dict().items())
    network.save(tmp_path)
    assert Own.load(tmp_path).evaluate(data) == network.evaluate(data)


def test_they_follow_tied_and_frozen():
    class Twins(Own):
        hidden = Affine(Own.x, 2, frozen=True)
        again = Affine(hidden, 2, tied=hidden)

    network = Twins()
    assert network.again.parameters == network.hidden.parameters
    assert not network.hidden.parameters["W"].bpropagable


def test_their_onnx_form_is_exported(xs, tmp_path):
    network = Own()
    network.export_onnx(tmp_path / "own.onnx", "score")
    padded = np.stack([np.pad(x, [(0, 6 - len(x)), (0, 0)], constant_values=9) for x in xs])
    session = onnxruntime.InferenceSession(tmp_path / "own.onnx")
    [scores] = session.run(None, {"x": padded, "lengths": np.array(list(map(len, xs)), np.int32)})
    np.testing.assert_allclose(scores, [formula(network.state_dict(), x) for x in xs], atol=1e-4)
    assert network.summary() == Own().summary()
    np.testing.assert_allclose(network.predict("score", x=xs), scores, atol=1e-4)


def test_an_onnx_form_is_not_inherited_past_a_new_build(tmp_path):
    class Squashed(pq.Dense):
        def build(self, builder):
            y = super().build(builder)
            return y.with_output(builder.add(blocks.NonlinearityBlock(y.output, "tanh")).output)

    class Model(pq.Network):
        x = pq.Vector(2)
        y = Squashed(x, 2)

    with pytest.raises(ValueError, match=r"Model\.y: Squashed, having no to_onnx of its own, cannot be"):
        Model().export_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (None, "must have a method build"),
        (lambda x, builder: builder.value(x).output, "must return a Value"),
        (lambda x, builder: Value("text"), "must be a Connector"),
        (lambda x, builder: builder.value(3), "takes fields"),
        (lambda x, builder: builder.ids(x), "needs Tokens"),
    ],
)
def test_mistakes_name_the_field(build, message):
    class Wrong(pq.Field):
        def build(self, builder):
            return build(Model.x, builder) if build else super().build(builder)

    class Model(pq.Network):
        x = pq.Vectors(2)
        y = Wrong(x)

    with pytest.raises(ValueError, match=rf"Model\.y: .*{message}"):
        Model()


def test_a_part_may_name_its_members_as_a_fields_methods_are_named():
    class Layer(pq.Part):
        inputs = pq.Input()
        build = pq.Dense(inputs, 3)

    class Model(pq.Network):
        x = pq.Vector(2)
        y = Layer(x)

    assert Model().predict(x=[[1, 2]]).shape == (1, 3)


def test_a_block_says_whether_it_is_a_loss():
    class Watched(blocks.CompositeBlock):
        is_loss = False

        def __init__(self, x):
            self.output = blocks.AddBlock(x, constant=1).output

        def calculate_loss(self, context):
            raise AssertionError

    class Model(pq.Network):
        x = pq.Vector(2)
        y = pq.Apply(Watched, x)

    assert Model().predict(x=[[1, 2]]).tolist() == [[2, 3]]
