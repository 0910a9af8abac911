"""NonlinearityBlock, dropout's means and SoftmaxBlock, against PyTorch."""

from functools import partial

import numpy as np
import pytest

import pyquagga
from pyquagga import Model
from pyquagga.blocks import (
    AddBlock,
    CompositeBlock,
    ConvolutionBlock,
    DotBlock,
    DropoutBlock,
    NonlinearityBlock,
    SoftmaxBlock,
)
from pyquagga.blocks._layers.nonlinearity import OPTIONS
from tests.blocks.torch_twin import F, compare, run, torch
from tests.support import reference
from tests.support.helpers import (
    FLOATS,
    Rig,
    add_gradient,
    assert_close,
    assert_same,
    gradient_of,
    host,
    variable,
)

ORACLES = {
    **{name: getattr(F, name, None) or getattr(torch, name) for name in OPTIONS if name != "scale"},
    "scale": lambda x, factor=1: factor * x,
    "threshold": lambda x, threshold=1e-6, value=0: F.threshold(x, threshold, value),
}
OTHER_OPTIONS = [
    ("scale", {"factor": -1.5}),
    ("hardtanh", {"max_val": 2, "min_val": -0.5}),
    ("threshold", {"threshold": 0.5, "value": 7}),
    ("leaky_relu", {"negative_slope": -0.25}),
    ("elu", {"alpha": 1.75}),
    ("rrelu", {"lower": 0.25, "upper": 0.75}),
    ("softplus", {"beta": 2.5, "threshold": 4}),
    ("softshrink", {"lambd": 1.25}),
]
LARGE = (1 << 18) + 4099  # The kernels take the bulk of so many elements one way, and the rest another.


def in_testing(name, **options):
    def build(x):
        block = NonlinearityBlock(x, name, **options)
        block.set_testing_mode()
        return block

    return build


def inputs_for(name, rng, shape):
    x = 4 * rng.standard_normal(shape)
    return abs(x) if name == "sqrt" else x


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in OPTIONS), *OTHER_OPTIONS], ids=str)
def test_every_function_at_random_sizes(backend, rng, name, options):
    oracle = partial(ORACLES[name], **options)
    for rank, transposed in [(1, False), (2, True), (4, False)]:
        x = inputs_for(name, rng, rng.integers(2, 10 + 50 // rank**2, rank))
        compare(in_testing(name, **options), oracle, x, transposed=transposed)


@pytest.mark.parametrize("name", ["elu", "softplus", "sqrt"])
def test_many_elements(backend, rng, name):
    compare(in_testing(name), ORACLES[name], inputs_for(name, rng, LARGE), dtypes=["float"])


@pytest.mark.parametrize("name", [name for name in OPTIONS if name != "sqrt"])
def test_kinks_saturation_and_nan(backend, name):
    compare(in_testing(name), ORACLES[name], [-1, -0.5, 0, 0.5, 1, 6, 7.0])
    compare(in_testing(name), ORACLES[name], [-1e4, -200, 0.75, 200, 1e4])
    assert np.isnan(run(in_testing(name), [[np.nan]], "float")[0]).all()


def test_the_root_has_no_slope_at_zero(backend):
    y, (dx,) = run(in_testing("sqrt"), [np.zeros((3, 5))], "float")
    assert not y.any()
    assert not dx.any()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "bound"),
    [
        *((name, 1e-7) for name in ("sigmoid", "abs", "square", "sqrt", "softshrink")),
        *[
            ("tanh", 1.8e-7),
            ("hardtanh", 1.5e-7),
            ("leaky_relu", 1.5e-7),
            ("logsigmoid", 1e-6),
            ("elu", 1e-6),
        ],
    ],
)
def test_the_backends_agree_on_a_transposed_input(rng, name, bound):
    x, dy = rng.uniform(0.1 if name == "sqrt" else -1, 1, (11, 19)), rng.uniform(-1, 1, (11, 19))
    results = []
    for pyquagga.processor_type in ("cpu", "gpu"):
        y, (dx,) = run(in_testing(name), [x], "float", lambda _: dy, transposed=True)
        results.append(np.array([y, dx]))
    assert abs(results[0] - results[1]).max() <= bound


@pytest.mark.parametrize("size", [20_000, LARGE])
def test_rrelu_draws_slopes_afresh_and_uses_them_both_ways(backend, rng, size):
    values = rng.standard_normal(size, np.float32)
    model, seen = Model([block := NonlinearityBlock(x := variable(values), "rrelu")]), []
    for _ in range(3):
        x.fprop()
        model.fprop()
        add_gradient(block.output, np.ones(size))
        model.bprop()
        slopes = gradient_of(x)
        assert_close(block.output, slopes * values)
        assert (slopes[values > 0] == 1).all()
        seen.append(slopes[values <= 0])
    assert np.float32(1 / 8) <= np.min(seen) < 0.126
    assert 0.332 < np.max(seen) <= np.float32(1 / 3)
    assert abs(np.mean(seen) - (1 / 8 + 1 / 3) / 2) < 0.002  # 5.7 standard deviations
    assert np.abs(np.corrcoef(seen) - np.eye(3)).max() < 0.05
    pyquagga.processor_type = "cpu"
    assert_close(
        seen[0], run(partial(NonlinearityBlock, nonlinearity="rrelu"), [values], "float")[1][0][values <= 0]
    )


def chain(values, name, training, **options):
    """Replayed passes of a function that is fed by a scaling: its outputs and the input's gradients."""
    scaled = NonlinearityBlock(x := variable(values), "scale", factor=2)
    model, results = Model([scaled, block := NonlinearityBlock(scaled.output, name, **options)]), []
    block.training_mode = training
    for _ in range(3):
        x.fprop()
        model.fprop()
        add_gradient(block.output, values[::-1])
        model.bprop()
        results += [host(block.output), gradient_of(x)]
    return results, np.array_equal(host(scaled.output), host(block.output))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("name", "options", "overwrites"),
    [("relu6", {}, True), ("rrelu", {}, True), ("threshold", {}, True), ("threshold", {"value": 3}, False)],
)
def test_working_in_place_gives_the_same_numbers(backend, rng, name, options, overwrites, training):
    values = 3 * rng.standard_normal((7, 9))
    in_place, overwritten = chain(values, name, training, inplace=True, **options)
    assert_same(in_place, chain(values, name, training, **options)[0])
    assert overwritten == overwrites


class ClippedCell(CompositeBlock):
    def __init__(self, W, x, prev_h):
        scores = DotBlock(W, None, AddBlock(x, prev_h).output)
        self.h = NonlinearityBlock(scores.output, "relu6", inplace=True).output


def test_an_unrolled_cell_may_work_in_place(precision):
    rig = Rig()
    block = rig.apply(ClippedCell, [rig.weights("W", 8, 8)], [rig.data("x", 8)], ["h"], {"h": 8})

    def formula(v):
        states = [0]
        for t in range(rig.T.value):
            scores = (v["x"][t] + states[-1]) @ v["W"]
            states.append(reference.relu(scores) - reference.relu(scores - 6))
        return {"h": reference.stack(states[1:])}

    rig.expect([block], formula, h=block.h)
    for T in (4, 4, 2, 4):
        rig.check(T=T)


def test_a_convolution_may_be_overwritten(backend, rng):
    class Layer(CompositeBlock):
        def __init__(self, W, x):
            clip = NonlinearityBlock(ConvolutionBlock(W, None, x).output, "relu6", inplace=True)
            assert clip.inplace
            self.output = clip.output

    W, x = rng.standard_normal((4, 3, 3, 3)), rng.standard_normal((2, 3, 6, 5))
    compare(Layer, lambda W, x: F.relu6(F.conv2d(x, W)), W, x)


def test_values_that_are_still_needed_are_never_overwritten(backend):
    x = variable([[-1, 8]])
    squashed, shared, spare = NonlinearityBlock(x, "tanh"), AddBlock(x, x), AddBlock(x, x)
    AddBlock(shared.output, x)
    for needed in (x, squashed.output, shared.output):
        assert not NonlinearityBlock(needed, "relu6", inplace=True).inplace
    assert NonlinearityBlock(spare.output, "relu6", inplace=True).inplace
    with pytest.raises(ValueError, match="inplace=True overwrites"):
        AddBlock(spare.output, x)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("elu", {"beta": 1}, "beta is not an option of 'elu', which has alpha"),
        ("elu", {"alpha": "1"}, "alpha must be a number"),
        ("elu", {"alpha": np.nan}, "alpha must be a number"),
        ("elu", {"inplace": True}, "inplace is for 'relu6', 'threshold', 'rrelu'"),
        ("hardtanh", {"min_val": 2}, "'hardtanh' needs min_val <= max_val"),
        ("rrelu", {"lower": 0.5}, "'rrelu' needs 0 <= lower <= upper"),
        ("softplus", {"beta": 0}, "'softplus' needs a beta other than 0"),
        ("softshrink", {"lambd": -1}, "'softshrink' needs a lambd of 0 or more"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(ValueError, match=f"NonlinearityBlock: {message}"):
        NonlinearityBlock(variable([[1]]), name, **options)


@pytest.mark.parametrize(("inverted", "mean"), [(False, 0.8), (True, 1)])
def test_dropouts_means_are_those_of_testing(backend, inverted, mean):
    y, (dx,) = run(partial(DropoutBlock, 0.2, inverted=inverted), [np.ones(10_000)], "float")
    assert_same(y, dx)
    assert_close(np.unique(y), [0, mean / 0.8])
    assert abs(y.mean() - mean) < 0.025  # 5 standard deviations


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *(((37,), 0), ((3, 5, 7, 4), 1), ((3, 5, 8), -3), ((1500, 3), 0), ((19, 70), 0)),
        *(((9, width), -1) for width in (4, 132, 1023, 1024, 1028)),
        *(((2, width), 1) for width in (8196, 12_289, 20_000)),
    ],
    ids=str,
)
def test_softmax_along_any_axis(backend, rng, shape, axis, log):
    oracle = partial(F.log_softmax if log else F.softmax, dim=axis)
    for transposed in (False, True):
        compare(
            partial(SoftmaxBlock, axis=axis, log=log),
            oracle,
            rng.standard_normal(shape),
            transposed=transposed,
        )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [7, 8, 9000])
def test_the_log_softmax_is_exact_far_out_and_beside_impossible_classes(backend, dtype, width):
    x, expected = np.full((2, 1, width), -np.inf)
    x[0, -2:], expected[0, -2:] = [-1e6 - 2000, -1e6], [-2000, 0]
    assert_same(run(partial(SoftmaxBlock, log=True), [x], dtype)[0], expected)
    assert_same(run(SoftmaxBlock, [x], dtype)[0], expected == 0)


def test_a_softmax_needs_its_axis():
    with pytest.raises(ValueError, match=r"SoftmaxBlock: x of shape \(1, 2\) has no axis 2"):
        SoftmaxBlock(variable([[1, 2]]), axis=2)
