"""Batch, layer and local response normalisation, against PyTorch."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import pyquagga
from pyquagga import Model, blocks
from pyquagga.context import Context
from pyquagga.utils import List
from tests.blocks.torch_twin import F, compare, torch
from tests.blocks.window_cases import standardized
from tests.support.helpers import (
    FLOATS,
    Rig,
    add_gradient,
    assert_close,
    assert_same,
    constant,
    gradient_of,
    host,
    matrix,
    variable,
)
from tests.support.reference import concatenate, stack, tanh

# With and without packs of four, and with one block to a channel or several.
BATCHES = [
    (7, 5),
    (300, 8),
    (1100, 132),
    (5, 3, 7),
    (9, 4, 6, 6),
    (40, 2, 24, 20),
    (33, 2, 21, 7),
    (3, 5, 2, 3, 4),
]
# With several rows to a warp, a block to a row, and rows too long to keep in registers.
ROWS = [(6,), (7, 3), (130, 16), (3, 4, 37), (2, 3, 2, 128), (300, 520), (3, 1030), (2, 2051), (2, 8200)]


@pytest.fixture(params=FLOATS)
def dtype(request, backend):
    return request.param


def affine(rng, shape, axis):
    return [*rng.standard_normal((2, shape[axis])), 1 + 2 * rng.standard_normal(shape)]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", BATCHES, ids=str)
def test_batch_norm(dtype, rng, shape, training):
    starts = rng.random((2, shape[1]), np.float32) + 0.5
    mean, var = (matrix(each, dtype) for each in starts)
    their_mean, their_var = torch.tensor(starts, dtype=torch.float64).clone().unbind()

    def ours(W, b, x):
        block = blocks.BatchNormBlock(W, b, x, running_mean=mean, running_var=var, momentum=0.3, eps=1e-3)
        block.training_mode = training
        return block

    def theirs(W, b, x):
        return F.batch_norm(x, their_mean, their_var, W, b, training, 0.3, 1e-3)

    compare(ours, theirs, *affine(rng, shape, 1), dtypes=[dtype])
    assert_close(mean, their_mean.numpy())
    assert_close(var, their_var.numpy())


@pytest.mark.parametrize("shape", ROWS, ids=str)
def test_layer_norm(dtype, rng, shape):
    compare(
        partial(blocks.LayerNormBlock, eps=1e-3),
        lambda W, b, x: F.layer_norm(x, shape[-1:], W, b, 1e-3),
        *affine(rng, shape, -1),
        dtypes=[dtype],
    )


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(8, 12), (4, 8, 5), (4, 8, 3, 4)], ids=str)
def test_without_weights_and_in_any_layout(dtype, rng, shape, transposed):
    check, x = partial(compare, dtypes=[dtype], transposed=transposed), rng.standard_normal(shape)
    check(partial(blocks.BatchNormBlock, None, None), lambda x: F.batch_norm(x, None, None, training=True), x)
    check(partial(blocks.LayerNormBlock, None, None), lambda x: F.layer_norm(x, shape[-1:]), x)
    check(
        partial(blocks.LocalResponseNormBlock, size=3, alpha=1),
        lambda x: F.local_response_norm(x[..., None], 3, 1)[..., 0],
        x,
    )


@pytest.mark.parametrize(
    ("size", "beta"), [(3, 0.75), (5, 0.5), (7, 1.3), (4, 0.75), (1, 1), (31, 0.75), (3, 0)]
)
def test_local_response_norm(dtype, rng, size, beta):
    options = {"size": size, "alpha": 0.7, "beta": beta, "k": 1.5}
    ours, theirs = (
        partial(blocks.LocalResponseNormBlock, **options),
        partial(F.local_response_norm, **options),
    )
    for shape in [(2, 9, 4, 6), (3, 2, 7), (2, *rng.integers(1, 7, 4))]:
        compare(ours, theirs, rng.standard_normal(shape), dtypes=[dtype])


def test_the_defaults_are_pytorchs(backend, rng):
    x = 30 * rng.standard_normal((2, 6, 3, 3))
    compare(partial(blocks.LocalResponseNormBlock, size=5), partial(F.local_response_norm, size=5), x)


def test_a_large_mean_costs_the_variance_no_digits(backend):
    x = 30_000 + np.resize([-1.0, 1.0], (1, 1, 4096))
    for block_class in (blocks.BatchNormBlock, blocks.LayerNormBlock):
        block = block_class(None, None, constant(x), eps=0)
        block.fprop()
        assert_close(block.output, x - 30_000)


@pytest.mark.parametrize("frozen", [False, True])
def test_running_statistics_follow_replayed_batches_and_modes_and_are_saved(backend, rng, frozen):
    def build():
        starts = {"running_mean": np.zeros, "running_var": np.ones} if frozen else {}
        p = blocks.ParameterContainer(
            **{n: {"init": partial(f, 3), "trainable": False} for n, f in starts.items()}
        )
        x = variable(np.zeros((6, 3, 4)))
        block = blocks.BatchNormBlock(None, None, x, **p.parameters)
        return Model([p, block]), block, x

    (model, block, x), theirs = build(), torch.nn.BatchNorm1d(3, affine=False, dtype=torch.float64)
    for turn, (B, training) in enumerate(
        [(6, True)] * 3 + [(2, True), (1, False), (6, False), (6, True)] * 3
    ):
        block.momentum = theirs.momentum = 0.1 if turn < 11 else 0.5
        (model.set_training_mode if training else model.set_testing_mode)()
        batch = 2 + rng.standard_normal((B, 3, 4), np.float32)
        x.assign_npa(Context.default(), batch)
        model.fprop()
        assert_close(block.output, theirs.train(training)(torch.tensor(batch).double()).numpy())
    state, prefix = model.state_dict(), "" if frozen else "blocks.1."
    assert state.keys() == {f"{prefix}running_mean", f"{prefix}running_var"}
    model, block, _ = build()
    model.load_state_dict(state)
    assert_close(block.running_mean, theirs.running_mean.numpy())
    assert_close(block.running_var, theirs.running_var.numpy())


def test_the_gradient_is_that_of_the_latest_forward_pass_whatever_the_mode_is_now(backend):
    block = blocks.BatchNormBlock(None, None, x := variable([[1], [3]]), running_var=matrix([4]), eps=0)
    block.set_testing_mode()
    block.fprop()
    block.set_training_mode()
    add_gradient(block.output, [[2], [6]])
    block.bprop()
    assert_same(gradient_of(x), [[1], [3]])


@pytest.mark.parametrize("rows", [0, 1])
def test_a_batch_without_a_variance_leaves_the_running_statistics(backend, rows):
    block = blocks.BatchNormBlock(None, matrix([7, 8]), x := variable([[1, 2], [3, 4]]))
    x.nrows = rows
    with (
        pytest.raises(ValueError, match=r"\(1, 2\) has one value in each channel") if rows else nullcontext()
    ):
        block.fprop()
    assert_same(block.running_mean, [0, 0])
    assert_same(block.running_var, [1, 1])
    block.set_testing_mode()
    block.fprop()
    assert_close(block.output, np.tile([7 + 0.999995, 8 + 2 * 0.999995], (rows, 1)))


def test_each_step_of_a_sequence_saves_its_own_running_statistics(backend):
    steps = List([constant([[t], [t + 2]]) for t in range(2)])
    layer = blocks.SequencerBlock(blocks.BatchNormBlock, [None, None], [steps], ["output"], momentum=1)
    layer.fprop()
    state = {name: array.item() for name, array in layer.state_dict().items()}
    assert state == {
        f"blocks.{t}.running_{name}": value for t in range(2) for name, value in [("mean", t + 1), ("var", 2)]
    }


class NormalizedCell(blocks.CompositeBlock):
    def __init__(self, W, gain, b, x, prev_h):
        scores = blocks.DotBlock(W, None, blocks.HorizontalStackBlock(x, prev_h).output).output
        self.h = blocks.NonlinearityBlock(blocks.LayerNormBlock(gain, b, scores).output, "tanh").output


def normalized_layer(dtype):
    def formula(v):
        states = [v["h"]]
        for t in range(v["x"].shape[0]):
            scores = concatenate([v["x"][t], states[-1]], -1) @ v["W"]
            states.append(tanh(v["gain"] * standardized(scores, (1,), 1e-5) + v["b"]))
        return {"y": stack(states[1:])}

    rig = Rig(dtype=dtype)
    params = [rig.weights("W", 5 + 8, 8), rig.matrix("gain", 8), rig.matrix("b", 8)]
    layer = rig.apply(NormalizedCell, params, [rig.data("x", 5)], ["h"], {"h": rig.matrix("h", rig.B, 8)})
    return rig.expect([layer], formula, y=layer.h)


def test_layer_norm_in_a_recurrent_cell_replays_the_bits_that_it_computes_eagerly(dtype):
    def results(replay):
        pyquagga.replay, rig = replay, normalized_layer(dtype)
        return [rig.check(T=T, B=B) for T, B in [(4, 3), (2, 2)] * 3]

    for replayed, eager in zip(results(True), results(False), strict=True):
        for name in eager:
            assert_same(replayed[name], eager[name], name)


def test_one_vector_may_be_both_weights(backend, rng):
    compare(
        lambda W, x: blocks.BatchNormBlock(W, W, x),
        lambda W, x: F.batch_norm(x, None, None, W, W, True),
        *affine(rng, (5, 3), 1)[1:],
    )
    compare(lambda x: blocks.LayerNormBlock(x, x, x), lambda x: F.layer_norm(x, (5,), x, x), rng.random(5))


def test_impossible_options_are_refused_at_construction(backend):
    x, three = variable(np.ones((2, 3, 4))), matrix(np.ones(3))
    batch_norm = partial(blocks.BatchNormBlock, None, None, x)
    for build, message in [
        (partial(blocks.BatchNormBlock, None, None, three), r"x must have 2 or more axes, not shape \(3,\)"),
        (partial(blocks.LayerNormBlock, three, None, x), r"W must have shape \(4,\) .* not \(3,\)"),
        (partial(blocks.LayerNormBlock, None, matrix([1] * 4, "float64"), x), "b must have dtype 'float'"),
        (partial(batch_norm, running_mean=matrix([0])), r"running_mean must have shape \(3,\)"),
        (partial(batch_norm, running_var=variable([1, 1, 1])), "running_var is updated in place"),
        (partial(batch_norm, running_mean=three, running_var=three), ".* two matrices"),
        (partial(batch_norm, momentum=None), r"momentum must be a finite number in \[0, 1\], not None"),
        (partial(batch_norm, eps=-1), "eps must be a finite number"),
        (partial(blocks.LocalResponseNormBlock, x, 0), "size must be a whole number"),
        (partial(blocks.LocalResponseNormBlock, x, 3, alpha=np.nan), "alpha must be a finite number"),
    ]:
        with pytest.raises(ValueError, match=f"^{build.func.__name__}: {message}"):
            build()


@pytest.mark.large
@pytest.mark.parametrize("shape", [(256, 64, 32, 32), (16_384, 1024)], ids=str)
def test_long_sums_keep_their_digits(backend, rng, shape):
    check = partial(compare, dtypes=["float"])
    check(
        blocks.BatchNormBlock, lambda W, b, x: F.batch_norm(x, None, None, W, b, True), *affine(rng, shape, 1)
    )
    check(blocks.LayerNormBlock, lambda W, b, x: F.layer_norm(x, shape[-1:], W, b), *affine(rng, shape, -1))


def test_a_network_trains_through_batch_norm_and_saves_its_statistics(backend, rng, tmp_path):
    class Normalized(pyquagga.Network):
        image, label = pyquagga.Array(2, 4, 4), pyquagga.Label(2)
        gain, shift = pyquagga.Parameter(2, init=1.0), pyquagga.Parameter(2, init=0.0)
        mean, var = (pyquagga.Parameter(2, init=start, frozen=True) for start in (0.0, 1.0))
        maps = pyquagga.Apply(blocks.BatchNormBlock, gain, shift, image, running_mean=mean, running_var=var)
        pooled = pyquagga.Apply(blocks.MaxPoolingBlock, maps, 2)
        means = pyquagga.Apply(blocks.MeanPoolingBlock, pooled, kernel_size=2)
        loss = pyquagga.SoftmaxCe(pyquagga.Dense(pyquagga.Flatten(means), 2), label)

    labels = np.arange(96) % 2
    images = 50 + rng.standard_normal((96, 2, 4, 4)) + 4 * labels[:, None, None, None]
    network = Normalized()
    network.fit((images, labels), epochs=20, batch=20, lr=0.05, verbose=False)
    network.save(tmp_path)
    loaded = Normalized.load(tmp_path)
    assert abs(host(loaded.parameters["mean.W"]) - 52).max() < 0.5
    assert loaded.evaluate((images, labels))["accuracy"] == 1
