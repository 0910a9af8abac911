"""PReLU, scaling, distances, the sparse layer, the lookup's options and flattened parameters."""

from functools import partial

import numpy as np
import pytest

from pyquagga import Model, blocks
from pyquagga.context import Context
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import SgdStep
from tests.blocks.torch_twin import F, compare, run, torch
from tests.support.helpers import (
    add_gradient,
    assert_close,
    assert_same,
    constant,
    gradient_of,
    host,
    variable,
)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("rank", "axis"), [(1, 0), (2, 1), (3, 0), (4, 1), (3, -1)])
def test_prelu(backend, rng, rank, axis, shared):
    def oracle(W, x):
        return F.prelu(x.movedim(axis, 0)[None], W)[0].movedim(0, axis)

    x = rng.standard_normal(rng.integers(5, 14, rank)).round(1)
    compare(
        partial(blocks.PReluBlock, axis=axis), oracle, rng.standard_normal(1 if shared else x.shape[axis]), x
    )


@pytest.mark.parametrize(("shape", "slopes"), [((7, 3, 13_000), 3), ((1, 5, 53_004), 5), ((270_004,), 1)])
def test_prelu_of_an_array_large_enough_for_the_plain_kernel(backend, rng, shape, slopes):
    compare(
        blocks.PReluBlock,
        lambda W, x: F.prelu(x, W),
        *map(rng.standard_normal, (slopes, shape)),
        dtypes=["float"],
    )


@pytest.mark.parametrize("shape", [(6, 7, 9), (6, 1, 1), (1, 7, 1), (9,), (5, 6, 7, 9)], ids=str)
def test_scale(backend, rng, shape):
    compare(blocks.ScaleBlock, torch.mul, rng.standard_normal(shape), rng.standard_normal((5, 6, 7, 9)))


@pytest.mark.parametrize(("N", "D", "K"), [(1, 1, 1), (7, 45, 11), (1, 70, 3), (140, 3, 130), (2, 130, 140)])
def test_distances(backend, rng, N, D, K):
    (W, scale), x = rng.standard_normal((2, D, K)), rng.standard_normal((N, D))
    exactly = "donot_use_mm_for_euclid_dist"
    compare(blocks.EuclideanBlock, lambda W, x: torch.cdist(x, W.T, compute_mode=exactly), W, x)
    compare(
        lambda W, x, scale: blocks.EuclideanBlock(W, x, scale=scale),
        lambda W, x, scale: (scale * (x[..., None] - W)).norm(dim=-2),
        *(W, x[0] if N == 1 else x, scale),
    )


def test_a_distance_of_zero_has_no_gradient_and_a_short_one_is_exact(backend):
    y, (dW, dx) = run(blocks.EuclideanBlock, [[[4096.0, 4096], [1, 1.25]], [[4096.0, 1]]], "float")
    assert_same(y, [[0, 0.25]])
    assert_same(dW, [[0, 0], [0, 1]])
    assert_same(dx, [[0, -1]])


def ragged(rng, N=9, K=6, D=40):
    return rng.integers(D, size=(N, K)), rng.standard_normal((N, K)) * (np.arange(K) < np.arange(N)[:, None])


@pytest.mark.parametrize("bias", [False, True])
def test_the_sparse_layer(backend, rng, bias):
    compare(
        lambda W, ids, values, b=None: blocks.SparseDotBlock(W, b, ids, values),
        lambda W, ids, values, b=0: F.embedding_bag(ids, W, mode="sum", per_sample_weights=values) + b,
        *[rng.standard_normal((40, 13)), *ragged(rng), rng.standard_normal(13)][: 3 + bias],
        constants=[2],
    )


def trained(container, layers, target, steps=4):
    model = Model([container, *layers, blocks.SseBlock(layers[-1].output, constant(target))])
    step = SgdStep(list(container.trainable_parameters.values()), FixedValuePolicy(0.05))
    for _ in range(steps):
        model.fprop()
        model.bprop()
        step.notify()
    return np.concatenate([host(each).ravel() for each in container.parameters.values()])


def holding(**arrays):
    return blocks.ParameterContainer(**{name: {"init": lambda a=a: a} for name, a in arrays.items()})


def test_the_sparse_layer_learns_as_the_dense_one_does(backend, rng):
    (ids, values), x, target = ragged(rng), np.zeros((9, 40)), rng.standard_normal((9, 5))
    np.add.at(x, (np.arange(9)[:, None], ids), values)
    start = {"W": rng.standard_normal((40, 5), np.float32), "b": np.ones((1, 5), np.float32)}
    p, q = holding(**start), holding(**start)
    sparse = blocks.SparseDotBlock(p["W"], p["b"], constant(ids, "int"), constant(values))
    assert_close(
        trained(p, [sparse], target), trained(q, [blocks.DotBlock(q["W"], q["b"], constant(x))], target)
    )


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize(("padding_idx", "scaled"), [(None, False), (2, False), (None, True), (-1, True)])
@pytest.mark.parametrize(("shape", "width"), [((10,), 97), ((33, 1), 255), ((7, 41), 97)], ids=str)
def test_lookup_options(backend, rng, shape, width, padding_idx, scaled, dense):
    options = {"padding_idx": padding_idx, "scale_grad_by_freq": scaled}
    compare(
        partial(blocks.RowSlicingBlock, dense=dense, stack=True, **options),
        lambda W, ids: F.embedding(ids, W, **options),
        *(rng.standard_normal((5, width)), rng.integers(5, size=shape)),
    )


@pytest.mark.large
def test_fifty_thousand_lookups(backend, rng):
    options = {"padding_idx": 7, "scale_grad_by_freq": True}
    compare(
        partial(blocks.RowSlicingBlock, stack=True, **options),
        lambda W, ids: F.embedding(ids, W, **options),
        *(rng.standard_normal((1000, 255)), rng.integers(1000, size=(5, 10_007))),
    )


def test_frequencies_are_those_of_each_batch_over_all_its_steps(backend, rng):
    W, ids = variable(np.zeros((4, 1))), constant(np.zeros((3, 2)), "int")
    model = Model([block := blocks.RowSlicingBlock(W, ids, scale_grad_by_freq=True)])
    for rows in (3, 3, 3, 1, 2, 3):
        ids.assign_npa(Context(), batch := rng.integers(4, size=(rows, 2), dtype=np.int32))
        W.fprop()
        model.fprop()
        add_gradient(block.output, np.ones((2, rows, 1)))
        model.bprop()
        assert_close(gradient_of(W), np.isin(range(4), batch)[:, None] * 1.0)


def test_flattened_parameters_keep_their_values_and_are_views(backend, rng):
    a, b = rng.standard_normal((2, 10, 10), np.float32)
    container = holding(W=a.T, b=b[3:4])
    flat = container.flatten()
    assert container.flatten() is flat
    assert_same(flat, np.r_[a.T.ravel(), b[3]])
    flat.scale(Context(), 2)
    assert_same(container["W"], 2 * a.T)
    container["b"].fill(Context(), 7)
    assert_same(flat, np.r_[2 * a.T.ravel(), [7] * 10])


def test_flattened_parameters_learn_as_others_do(precision, rng):
    """Their odd sizes leave most of them unaligned, with a neighbour where a product might want a margin."""
    shapes = {"b": (1, 67), "W": (69, 67), "V": (67, 8), "U": (8, 3)}
    start = {name: 0.1 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    x, target, results = rng.standard_normal((70, 69)), rng.standard_normal((70, 3)), []
    for flattened in (False, True):
        p = holding(**start)
        flat = p.flatten() if flattened else None
        layers = [blocks.DotBlock(p["W"], p["b"], constant(x))]
        for name in "VU":
            layers.append(blocks.DotBlock(p[name], None, layers[-1].output))
        results.append(trained(p, layers, target))
    assert_close(*results, bound=precision)
    assert_same(flat, results[1])


def test_a_flattened_recurrent_model_learns_as_another_does(precision, rng):
    shapes = {"odd": (1, 3), "table": (7, 32), "W": (32, 128), "R": (32, 128), "b": (1, 128)}
    start = {name: 0.3 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    ids, target, results = rng.integers(7, size=(8, 5)), rng.standard_normal((8, 32)), []
    for flattened in (False, True):
        p = holding(**start)
        if flattened:
            p.flatten()
        lookup = blocks.RowSlicingBlock(p["table"], constant(ids, "int"), dense=False)
        weights = [p["W"], p["R"], p["b"], None]
        lstm = blocks.SequencerBlock(blocks.LstmBlock, weights, [lookup.output, None], "h", "ch")
        layers = [lookup, lstm, blocks.LastSelectorBlock(lstm.h)]
        results.append(trained(p, layers, target) - np.concatenate([a.ravel() for a in start.values()]))
    assert_close(*results, bound=precision)


def test_mistakes_are_named(backend):
    W, x, ids = variable(np.zeros((4, 2))), variable(np.zeros((2, 3))), constant(np.zeros((2, 3)), "int")
    used = holding(W=np.zeros((3, 1), np.float32))
    blocks.DotBlock(used["W"], None, x)
    mixed = blocks.ParameterContainer(
        **{t: {"init": lambda: np.ones((1, 1)), "dtype": t} for t in ("float", "float64")}
    )
    for build, message in [
        (lambda: blocks.PReluBlock(W, x), r"PReluBlock: W must have shape \(3,\)"),
        (lambda: blocks.PReluBlock(W, x, axis=2), r"PReluBlock: x of shape \(2, 3\) has no axis 2"),
        (lambda: blocks.ScaleBlock(W, x), r"ScaleBlock: W of shape \(4, 2\) does not broadcast"),
        (lambda: blocks.EuclideanBlock(W, x), r"EuclideanBlock: .* \(2, 3\) .* \(4, 2\)"),
        (lambda: blocks.EuclideanBlock(x, W, scale=W), r"EuclideanBlock: scale must have shape \(2, 3\)"),
        (lambda: blocks.SparseDotBlock(W, None, ids, W), r"SparseDotBlock: values must have shape \(2, 3\)"),
        (lambda: blocks.SparseDotBlock(W, None, x, x), "SparseDotBlock: indices must have dtype"),
        (lambda: blocks.SparseDotBlock(W, x, ids, x), r"SparseDotBlock: b must have shape \(2,\)"),
        (
            lambda: blocks.RowSlicingBlock(W, ids, padding_idx=4),
            "RowSlicingBlock: padding_idx 4 is not a row",
        ),
        (used.flatten, r"a block uses W; call flatten\(\) before"),
        (mixed.flatten, "needs one dtype and one device"),
    ]:
        with pytest.raises(ValueError, match=message):
            build()
