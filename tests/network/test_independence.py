"""No example's result depends on another's: each built-in block under Apply keeps that, or is refused."""

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import Apply, blocks
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.utils import List

P = pq.Parameter
FORMS = {"vector": lambda: pq.Vector(4), "sequence": lambda: pq.Vectors(4), "image": lambda: pq.Array(2, 4)}
ALL, FLAT, VECTOR, SEQUENCE, IMAGE, NONE = (
    set(each.split())
    for each in ("vector sequence image", "vector sequence", "vector", "sequence", "image", "")
)


def composite(wire):
    class Wired(blocks.CompositeBlock):
        def __init__(self, *inputs):
            self.output = wire(*inputs)

    return Wired


def unpooled(x, size):
    pooling = blocks.MaxPoolingBlock(x, size)
    return blocks.MaxUnpoolingBlock(pooling.output, pooling).output


def gradient(W, x, by):
    dot = blocks.DotBlock(W, None, x)
    tanh = blocks.NonlinearityBlock(dot.output, "tanh")
    return blocks.GradientBlock([dot, tanh], tanh.output, {"x": x, "W": W}[by]).output


def sequenced(W, R, xs, **options):
    return blocks.SequencerBlock(blocks.RnnBlock, [W, R, None, None], [xs, None], ["h"], ["h"], **options).h


def ids(x):
    return Apply(blocks.ArgmaxBlock, x)


def cell(gates, x, *prevs):
    return P(4, 3 * gates), P(3, 3 * gates), None, None, x, *prevs


def mean(*arguments):
    return lambda block, x: Apply(
        block, x, *[x if each == "x" else each(x) for each in arguments], reduction="mean"
    )


def tanh(x):
    return Apply(blocks.NonlinearityBlock, x, "tanh")


def plain(*args, **kwargs):
    return lambda block, x: Apply(block, x, *args, **kwargs)


def weighted(*shape, **kwargs):
    return lambda block, x: Apply(block, P(*shape), None, x, **kwargs)


def recurrent(gates, *states):
    return [
        (SEQUENCE, lambda b, x: Apply(b, *cell(gates, x), states=dict.fromkeys(states, 3))),
        (
            SEQUENCE,
            lambda b, x: Apply(b, *cell(gates, x, None), states=dict.fromkeys(states, 3), reverse=True),
        ),
        (NONE, lambda b, x: Apply(b, *cell(gates, x), states=dict.fromkeys(states, 3), carry_state=True)),
        (FLAT, lambda b, x: Apply(b, *cell(gates, x, None, *[None] * len(states)), output="h")),
    ]


POOLING = [
    (SEQUENCE, plain()),
    (SEQUENCE, plain(mask=None)),
    (SEQUENCE, lambda b, x: Apply(b, pq.Dense(x, 3), mask=pq.Dense(x, 1, "sigmoid"))),
]

# For each block, ways to apply it to x, each with the forms of x on which it works. The others are refused.
CASES = {
    "AdaptiveMaxPoolingBlock": [(ALL, plain((2,))), (IMAGE, plain((1, 2)))],
    "AddBlock": [(ALL, lambda b, x: Apply(b, x, P(1, 4))), (IMAGE, lambda b, x: Apply(b, x, P(2, 4)))],
    "ArgmaxBlock": [(ALL, plain())],
    "AttentionBlock": [(SEQUENCE, plain(P(4, 1))), (NONE, plain(P(4, 1), output="a"))],
    "BatchNormBlock": [(VECTOR | IMAGE, lambda b, x: Apply(b, None, None, x))],
    "ColSlicingBlock": [(NONE, lambda b, x: Apply(b, P(3, 4), ids(x)))],
    "CompositeBlock": [
        (ALL, lambda b, x: Apply(composite(lambda x: blocks.AddBlock(x[..., :2], x[..., 2:]).output), x)),
        (NONE, lambda b, x: Apply(composite(lambda x: blocks.AddBlock(x, x[:1]).output), x)),
        (NONE, lambda b, x: Apply(composite(lambda x: blocks.AddBlock(x, x[0]).output), x)),
        (NONE, lambda b, x: Apply(composite(lambda x: x[::-1]), x)),
        (NONE, lambda b, x: Apply(composite(lambda x: blocks.DotBlock(x.T, None, x).output), x)),
        (NONE, lambda b, x: Apply(composite(lambda x: blocks.SoftmaxBlock(x.T).output.T), x)),
        (
            NONE,
            lambda b, x: Apply(composite(lambda xs: List(xs.elements[::-1], xs.length)), x, stepwise=False),
        ),
    ],
    "ConvolutionBlock": [
        (IMAGE, weighted(3, 4, 3, padding=1, channels_last=True)),
        (ALL, weighted(3, 4, 1, channels_last=True)),
        (IMAGE, weighted(3, 2, 3)),
    ],
    "CrfBlock": [(SEQUENCE, lambda b, x: Apply(b, x, P(5, 5), ids(x)))],
    "CrfDecodingBlock": [(SEQUENCE, plain(P(5, 5), output="probs"))],
    "DataBlock": [(NONE, plain(batch_size=2))],
    "DotBlock": [(ALL, weighted(4, 3)), (NONE, lambda b, x: Apply(b, x, None, P(3, 2)))],
    "DotProductAttentionBlock": [
        (SEQUENCE, lambda b, x: Apply(b, x, tanh(x), x, heads=2)),
        (SEQUENCE, lambda b, x: Apply(b, pq.Pool(x), x, x)),
    ],
    "DropoutBlock": [(ALL, lambda b, x: Apply(b, 0.5, x))],
    "EuclideanBlock": [(ALL, lambda b, x: Apply(b, P(4, 3), x))],
    "FractionalMaxPoolingBlock": [(ALL, plain((1,), output_size=3)), (IMAGE, plain((1, 2), output_size=1))],
    "GaussianNoiseBlock": [(ALL, lambda b, x: Apply(b, 0, 1, x))],
    "GradientBlock": [
        (ALL, lambda b, x: Apply(composite(gradient), P(4, 3), x, "x")),
        (NONE, lambda b, x: Apply(composite(gradient), P(4, 3), x, "W")),
    ],
    "GradientClipBlock": [(ALL, plain(1))],
    "GradientReversalBlock": [(ALL, plain())],
    "GruBlock": recurrent(3, "h"),
    "HingeBlock": [(ALL, mean("x"))],
    "HorizontalStackBlock": [(ALL, lambda b, x: Apply(b, x, x))],
    "InputlessLstmBlock": [(FLAT, lambda b, x: Apply(b, P(4, 16), None, None, None, x, x, output="h"))],
    "KlDivBlock": [(ALL, mean(tanh))],
    "L1CostBlock": [(ALL, mean()), (ALL, lambda b, x: Apply(b, pq.Dropout(x, 0), None, reduction="mean"))],
    "L2RegularizationBlock": [(NONE, plain(0.1))],
    "LastSelectorBlock": POOLING,
    "LayerNormBlock": [
        (ALL, lambda b, x: Apply(b, None, None, x)),
        (NONE, lambda b, x: Apply(b, None, None, Apply(blocks.ReshapeBlock, x, -1))),
    ],
    "LocalResponseNormBlock": [(ALL, plain(3))],
    "LocallyConnectedBlock": [(IMAGE, weighted(2, 3, 2, 3))],
    "LpPoolingBlock": [(ALL, plain(2, (2,))), (IMAGE, plain(2, (2, 2)))],
    "LstmBlock": recurrent(4, "c", "h"),
    "MaxPoolingBlock": [(ALL, plain((2,))), (IMAGE, plain((3,), stride=1, padding=1, channels_last=True))],
    "MaxUnpoolingBlock": [(ALL, lambda b, x: Apply(composite(unpooled), x, (2,)))],
    "MeanPoolingBlock": [
        (VECTOR | IMAGE, plain(1)),
        (IMAGE, plain(0)),
        (VECTOR | IMAGE, plain(kernel_size=(2,))),
    ],
    "MultiLabelMarginBlock": [(ALL, mean(lambda x: Apply(blocks.HorizontalStackBlock, *[ids(x)] * 4)))],
    "MultiplyBlock": [(ALL, lambda b, x: Apply(b, x, x))],
    "NllBlock": [(ALL, mean(ids))],
    "NoGradientBlock": [(ALL, plain())],
    "NonlinearityBlock": [(ALL, plain("tanh")), (ALL, plain("rrelu"))],
    "PReluBlock": [(ALL, lambda b, x: Apply(b, P(1), x)), (NONE, lambda b, x: Apply(b, P(2), x, axis=0))],
    "PaddingBlock": [(ALL, plain((1, 1))), (IMAGE, plain((0, 0, 1, -1))), (NONE, plain((0, 0, 0, 0, 1, -1)))],
    "ParameterContainer": [(NONE, plain())],
    "RepeatBlock": [(FLAT, plain(2, 1)), (NONE, plain(2, 0))],
    "ReshapeBlock": [
        (ALL, lambda b, x: Apply(b, tanh(Apply(b, x, (-1, 2))), (-1, 8 if isinstance(x, pq.Array) else 4))),
        (IMAGE, plain((-1, 8))),
        (NONE, plain((2, -1))),
    ],
    "RnnBlock": recurrent(1, "h"),
    "RowSlicingBlock": [
        (ALL, lambda b, x: Apply(b, P(4, 3), ids(x))),
        (NONE, lambda b, x: Apply(b, x, ids(x))),
    ],
    "ScaleBlock": [(ALL, lambda b, x: Apply(b, P(4), x))],
    "ScheduledSamplingBlock": [
        (
            ALL,
            lambda b, x: Apply(
                b, x, ids(Apply(blocks.NonlinearityBlock, x, "square")), FixedValuePolicy(0.5)
            ),
        )
    ],
    "SequencerBlock": [
        (SEQUENCE, lambda b, x: Apply(composite(sequenced), P(4, 3), P(3, 3), x, stepwise=False)),
        *(
            (
                NONE,
                lambda b, x, option=option: Apply(
                    composite(lambda *given: sequenced(*given, **{option: True})),
                    P(4, 3),
                    P(3, 3),
                    x,
                    stepwise=False,
                ),
            )
            for option in ("reverse", "carry_state")
        ),
    ],
    "SequentialConvolutionBlock": [
        (SEQUENCE, lambda b, x: Apply(b, P(3, 4, 2), None, x)),
        (NONE, lambda b, x: Apply(b, P(3, 4, 2), None, x, stride=2)),
    ],
    "SequentialHorizontalStackBlock": [(SEQUENCE, lambda b, x: Apply(b, x, x))],
    "SequentialMaxPoolingBlock": POOLING,
    "SequentialMeanPoolingBlock": POOLING,
    "SequentialSumPoolingBlock": POOLING,
    "SigmoidCeBlock": [(ALL, mean(tanh))],
    "SmoothL1Block": [(ALL, mean(tanh))],
    "SoftMarginBlock": [(ALL, mean("x"))],
    "SoftmaxBlock": [(ALL, plain()), (IMAGE, plain(axis=-2)), (NONE, plain(axis=0))],
    "SoftmaxCeBlock": [(ALL, mean(ids)), (ALL, mean(ids, lambda x: None))],
    "SparseDotBlock": [
        (ALL, lambda b, x: Apply(b, P(4, 3), None, ids(x), Apply(blocks.DotBlock, P(4, 1), None, x))),
        (NONE, lambda b, x: Apply(b, x, None, ids(x), Apply(blocks.DotBlock, P(4, 1), None, x))),
    ],
    "SseBlock": [(ALL, mean(tanh))],
    "SubsamplingBlock": [(IMAGE, lambda b, x: Apply(b, P(2), None, x, (2,)))],
    "TransposedConvolutionBlock": [(IMAGE, weighted(2, 3, 3))],
    "UpsamplingBlock": [(ALL, plain((2,))), (IMAGE, plain((2, 2)))],
    "VerticalStackBlock": [(IMAGE, lambda b, x: Apply(b, x, x))],
}


def test_every_block_has_a_case():
    assert {*CASES, "CtcBlock"} == set(blocks.__all__)  # That takes ids too, and is in test_ctc.py.


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("name", "case"), [(name, i) for name in CASES for i in range(len(CASES[name]))])
def test_a_block_keeps_examples_apart_or_is_refused_by_name(backend, rng, name, case, form):
    works_on, apply = CASES[name][case]
    x = FORMS[form]()
    kind = type("Model", (pq.Network,), {"x": x, "y": apply(getattr(blocks, name), x)})
    if form not in works_on:
        with pytest.raises(ValueError, match=r"^Model\.y"):
            kind()
        return
    network = kind()
    shapes = {"vector": [4] * 5, "image": [(2, 4)] * 5, "sequence": [(n, 4) for n in (3, 9, 1, 4, 6)]}
    xs = [rng.standard_normal(shape) for shape in shapes[form]]
    if "loss" in network.summary():
        alone = [network.evaluate(x=[each]) for each in xs]
        expected = np.average([each["loss"] for each in alone], weights=[each["count"] for each in alone])
        assert network.evaluate(x=xs)["loss"] == pytest.approx(expected, rel=1e-4, abs=1e-6)
        if form == "sequence":
            assert [each["count"] for each in alone] == list(map(len, xs))
        return
    alone = [network.predict("y", x=[each])[0] for each in xs]
    for count in (2, 5, 5):
        for found, expected in zip(network.predict("y", x=xs[:count]), alone, strict=False):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_a_window_over_the_batch_is_refused_with_the_cause():
    class Temporal(pq.Network):
        x = pq.Vectors(4)
        y = Apply(blocks.ConvolutionBlock, P(5, 4, 3), None, x, padding=1, channels_last=True)

    with pytest.raises(ValueError, match=r"Temporal\.y: ConvolutionBlock would mix the examples of a batch"):
        Temporal()


def test_weights_that_fit_only_one_size_of_batch_are_refused():
    class Positional(pq.Network):
        x = pq.Vector(4)
        y = pq.Concat(x, P(2, 3))

    with pytest.raises(ValueError, match=r"Positional\.y: .*equally many rows"):
        Positional()


def test_a_hand_written_blocks_state_is_reset_for_each_batch(backend):
    class Total(blocks.CompositeBlock):
        def __init__(self, x):
            self.kept = pq.matrix.Matrix.empty_like(x)
            self.output = blocks.AddBlock(x, self.kept).output

        def fprop(self):
            super().fprop()
            self.kept[...] = self.output

        def reset_state(self):
            self.kept[...] = 0

    class Model(pq.Network):
        x = pq.Vector(1)
        y = Apply(Total, x)

    network = Model()
    assert [network.predict(x=[1]).item() for _ in range(3)] == [1, 1, 1]


def test_the_blocks_inside_a_hand_written_one_are_checked_unless_it_has_modes():
    class Wrapper:
        def __init__(self, x):
            self.inner = blocks.SoftmaxBlock(x, axis=0)
            self.output = self.inner.output

    class Modal(Wrapper):
        def set_testing_mode(self):
            self.is_training = False

    class Model(pq.Network):
        x = pq.Vector(1)
        y = Apply(Wrapper, x)

    with pytest.raises(ValueError, match=r"Model\.y: SoftmaxBlock would mix"):
        Model()
    assert type("Other", (Model,), {"y": Apply(Modal, Model.x)})().y.width == 1


def test_a_loss_of_ones_own_may_compare_examples():
    class Spread(blocks.CompositeBlock):
        def __init__(self, x):
            self.cost = blocks.L1CostBlock(blocks.MeanPoolingBlock(x, 0).output)

        def calculate_loss(self, context):
            self.loss = self.cost.loss

    class Model(pq.Network):
        x = pq.Vector(1)
        loss = Apply(Spread, x)

    assert Model().evaluate(x=[1, -5])["loss"] == 2


@pytest.mark.parametrize(
    ("wire", "message"),
    [
        (lambda x, add: add(blocks.SoftmaxBlock(x, axis=0)).output, "SoftmaxBlock would take the padding"),
        (lambda x, add: add(blocks.SoftmaxBlock(x, axis=1)).output, "SoftmaxBlock would mix the examples"),
        (lambda x, add: blocks.SoftmaxBlock(x).output, "it makes a SoftmaxBlock that would never run"),
    ],
)
def test_a_field_of_ones_own_is_checked_too(wire, message):
    class Own(pq.Field):
        def build(self, builder):
            x = builder.value(Model.x)
            return x.with_output(wire(x.output, builder.add))

    class Model(pq.Network):
        x = pq.Vectors(2)
        y = Own(x)

    with pytest.raises(ValueError, match=rf"Model\.y: {message}"):
        Model()
