"""An assignment or an argument takes effect, or raises."""

import inspect

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import Model, blocks
from pyquagga._base.fixed_arguments import FixedArguments
from pyquagga.learning import policies, steps
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.utils import List
from tests.support.helpers import assert_same, constant, variable


def ones():
    return List([constant(np.ones((2, 50))) for _ in range(3)])


def replayed(*members):
    model = Model(members)
    for _ in range(3):
        model.fprop()
    return model


class Dropping(blocks.CompositeBlock):
    def __init__(self, x, p):
        self.p = p
        self.output = blocks.DropoutBlock(p, x).output


class Scaling(blocks.CompositeBlock):
    capturable = True

    def __init__(self, x, factor):
        self.x, self.factor, self.runs = x, factor, 0
        self.output = pq.connector.Connector(pq.matrix.Matrix.empty_like(x))

    def fprop(self):
        self.runs += 1
        self.output.assign(None, self.x)
        self.output.scale(None, self.factor)


class Bare:
    capturable, __init__, fprop = True, Scaling.__init__.__wrapped__, Scaling.fprop


def test_every_built_in_block_and_step_fixes_its_arguments():
    kinds = [getattr(module, name) for module in (blocks, steps) for name in module.__all__]
    assert [kind for kind in kinds if not issubclass(kind, FixedArguments)] == []


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda x: blocks.DropoutBlock(0.5, x), "inverted seed x output generator device_id"),
        (lambda x: blocks.LayerNormBlock(None, None, x), "eps W b"),
        (lambda x: blocks.NonlinearityBlock(x, "elu"), "nonlinearity alpha inplace"),
        (lambda x: blocks.SseBlock(x, x), "reduction mask"),
        (blocks.AddBlock, "weights constant"),
        (blocks.NoGradientBlock, "x"),
        (lambda x: blocks.DataBlock({"x": [1]}, batch_size=1), "batch_size shuffle"),
        (
            lambda x: blocks.SequencerBlock(blocks.SoftmaxBlock, [], [ones()]),
            "reverse carry_state log axis x",
        ),
        (lambda x: blocks.SequencerBlock(blocks.SoftmaxBlock, [], [ones()]).blocks[0], "log"),
        (
            lambda x: blocks.SequencerBlock(blocks.NonlinearityBlock, [], [ones()], nonlinearity="elu"),
            "alpha",
        ),
        (lambda x: blocks.SequencerBlock(Dropping, [], [ones()], p=0.5), "p"),
        (lambda x: Model([]), "blocks check_order training_mode"),
        (lambda x: Dropping(x, 0.5), "dropout_prob training_mode"),
        (
            lambda x: steps.AdamStep([x], FixedValuePolicy(1)),
            "clip_norm lr beta1 epsilon parameters momentum_policy",
        ),
        (lambda x: policies.CosineValuePolicy(1, 10), "steps initial_value value"),
        (lambda x: policies.ConditionalValuePolicy(1, abs, "rate", None), "initial_value"),
    ],
)
def test_what_is_used_once_cannot_be_assigned(make, names):
    made = make(variable(np.ones((2, 2))))
    for name in names.split():
        with pytest.raises(AttributeError):
            setattr(made, name, 1)
    made.note = "first"
    made.note = "second"
    assert made.note == "second"


@pytest.mark.parametrize(("name", "value"), [("dropout_prob", 0), ("training_mode", False)])
@pytest.mark.parametrize("is_whole", [True, False])
def test_a_sequencer_passes_a_setting_on_to_its_steps(backend, is_whole, name, value):
    if is_whole:
        layer = blocks.SequencerBlock(blocks.DropoutBlock, [0.5], [ones()], ["output"])
    else:
        layer = blocks.SequencerBlock(Dropping, [], [ones()], ["output"], p=0.5)
    model = replayed(layer)
    assert np.min(layer.output.to_host()) == 0
    setattr(layer, name, value)
    model.fprop()
    assert getattr(layer, name) == value
    assert_same(layer.output, np.full((3, 2, 50), 1 if name == "dropout_prob" else 0.5))


def test_a_sequencer_passes_an_argument_on_to_hand_written_steps(backend):
    layer = blocks.SequencerBlock(Scaling, [], [ones()], ["output"], factor=2)
    model = replayed(layer)
    layer.factor = 3
    model.fprop()
    assert_same(layer.output, np.full((3, 2, 50), 3))


@pytest.mark.parametrize("kind", [Scaling, Bare])
@pytest.mark.parametrize("where", ["block", "class", "step", "sequencer"])
def test_capturable_takes_effect_after_a_first_pass(backend, monkeypatch, kind, where):
    layer = blocks.SequencerBlock(kind, [], [ones()], factor=2)
    block = layer.blocks[0]
    model = replayed(layer if where in ("step", "sequencer") else block)
    runs = block.runs
    model.fprop()
    assert block.runs == runs
    monkeypatch.setattr({"class": kind, "sequencer": layer}.get(where, block), "capturable", False)
    for _ in range(3):
        model.fprop()
    assert block.runs == runs + 3


def test_a_pass_that_is_replaced_after_a_first_pass_runs(backend):
    block, calls = blocks.AddBlock(constant([[1]])), []
    model = replayed(block)
    block.fprop = lambda: calls.append(None)
    for _ in range(3):
        model.fprop()
    assert len(calls) == 3


def test_a_step_follows_a_new_policy(backend):
    W = variable([[1.0]])
    step = steps.SgdStep([W], FixedValuePolicy(0))
    W.backward_matrix.fill(None, 1)
    for _ in range(3):
        step.notify()
    step.learning_rate_policy = FixedValuePolicy(2)
    step.notify()
    assert_same(W, [[-1]])


def test_a_subclass_keeps_its_own_attributes_and_its_signature():
    class Logged(steps.SgdStep):
        def __init__(self, parameters, clip_norm):
            super().__init__(parameters, FixedValuePolicy(1))
            self.clip_norm = clip_norm

    class Plain(blocks.LayerNormBlock):
        pass

    step, block = Logged([variable([[1.0]])], 5), Plain(None, None, constant([[1, 2]]))
    step.clip_norm, block.output = 1, None
    assert (step.clip_norm, block.output) == (1, None)
    assert list(inspect.signature(Logged).parameters) == ["parameters", "clip_norm"]
    with pytest.raises(AttributeError, match=r"Plain\.eps is fixed"):
        block.eps = 1


class Tagger(pq.Network):
    size = pq.Option(4)
    words, tags = pq.Tokens(5), pq.Tokens(2)
    embedded = pq.Embedding(words, size)
    loss = pq.SoftmaxCe(pq.Dense(embedded, 2), tags)


def test_fields_and_networks_are_fixed(tmp_path):
    Tagger().save(tmp_path)
    for network in (Tagger(), Tagger.load(tmp_path)):
        for owner, names in [
            (network, "seed device_id size embedded parameters"),
            (network.embedded, "frozen width name trainable"),
            (Tagger.embedded, "frozen width init tied"),
            (Tagger.size, "default"),
        ]:
            for name in names.split():
                with pytest.raises(AttributeError):
                    setattr(owner, name, 1)
        with pytest.raises(AttributeError, match="declare it in the class body"):
            network.extra = pq.Dense(Tagger.embedded, 2)
        network.vocabulary = ["a"]


@pytest.mark.parametrize(("name", "value"), [("size", 8), ("extra", pq.Dense(Tagger.embedded, 2))])
def test_an_assignment_to_the_class_is_refused_at_instantiation(name, value):
    kind = type("Later", (Tagger,), {})
    setattr(kind, name, value)
    with pytest.raises(ValueError, match=rf"Later\.{name} was assigned after the class was defined"):
        kind()


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (pq.Embedding(Tagger.words, 4, init=0.0, tied=Tagger.embedded), "no weights of its own for init"),
        (pq.Dense(Tagger.embedded, 5, init=0.0, tied=Tagger.embedded), "no weights of its own for init"),
        (pq.Apply(blocks.L1CostBlock, Tagger.embedded, output="x"), "leave output out"),
    ],
)
def test_an_argument_without_effect_is_refused(field, message):
    with pytest.raises(ValueError, match=rf"Odd\.odd: .*{message}"):
        type("Odd", (Tagger,), {"odd": field})()


def test_monitor_without_patience_is_pointed_out():
    data = {"words": [[1]], "tags": [[1]]}
    with pytest.warns(UserWarning, match="without patience"):
        Tagger().fit(data, data, monitor="accuracy", verbose=False)
