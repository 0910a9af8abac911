"""Equality tests, patches, convolution, cross-entropy and random numbers."""

import itertools

import numpy as np
import pytest

import pyquagga as pq
from pyquagga.matrix import Matrix
from tests.arrays.helpers import DTYPES, assert_like, small
from tests.support.helpers import FLOATS, NUMPY, assert_close, host, matrix


@pytest.mark.parametrize("same", [pq.array_equal, pq.allclose])
@pytest.mark.parametrize("dtype", DTYPES)
def test_equality_needs_the_same_shape_dtype_and_values(backend, rng, same, dtype):
    values = small(rng, (4, 5), dtype)
    values[2, 3] = 1
    m = Matrix.from_npa(values)
    assert same(m, Matrix.from_npa(values.T).T) is True
    assert same(m[:0], m[4:])
    assert not same(m, m[None])
    assert not same(m, m.astype("int" if m.dtype == "int64" else "int64"))
    for wrong in [0] if dtype is np.bool_ else [2, -1]:
        other = m.copy()
        other[2, 3] = wrong
        assert same(m, other) is False


def test_nan_equals_nan_but_is_close_to_nothing(backend):
    special = [np.nan, np.inf, -np.inf, 1]
    for (i, a), (j, b) in itertools.product(enumerate(special), repeat=2):
        assert pq.array_equal(matrix([a]), matrix([b])) == (i == j)
        assert pq.allclose(matrix([a]), matrix([b])) == np.allclose(a, b)


@pytest.mark.parametrize(
    ("a", "b", "dtype", "options", "expected"),
    [
        (9e-6, 0, "float", {}, True),
        (2e-5, 0, "float", {}, False),
        (9e-9, 0, "float64", {}, True),
        (2e-8, 0, "float64", {}, False),
        (1000.009, 1000, "float64", {}, True),
        (1000.011, 1000, "float64", {}, False),
        (1, 2, "float", {"rtol": 0.5, "atol": 0}, True),
        (2, 1, "float", {"rtol": 0.5, "atol": 0}, False),
        (10**9, 10**9 + 1, "int", {"atol": 5}, False),
    ],
)
def test_the_bounds_of_allclose(backend, a, b, dtype, options, expected):
    assert pq.allclose(matrix([a], dtype), matrix([b], dtype), **options) is expected


@pytest.mark.parametrize(
    ("size", "step", "mode", "rows", "columns"),
    [
        ((2, 4), None, "valid", [0, 2, 4], [0, 4]),
        (2, (1, 3), "valid", range(5), [0, 3, 6]),
        ((4, 3), None, "ignore_borders", [0], [0, 3]),
        (7, 1, "ignore_borders", [], [0, 1]),
        (3, (4, 3), "wrap_centered", [-1, 3], [-1, 2, 5]),
        ((15, 1), (5, 8), "wrap_centered", [-7, -2], [0]),
    ],
)
def test_patches(backend, size, step, mode, rows, columns):
    """`rows` and `columns` are where the windows start."""
    values = np.arange(2 * 3 * 6 * 8, dtype=np.int32).reshape(2, 3, 6, 8)
    height, width = np.broadcast_to(size, 2)
    expected = [
        [plane[(i + u) % 6, (j + v) % 8] for u in range(height) for v in range(width)]
        for plane in values[..., ::-1].reshape(-1, 6, 8)
        for i, j in itertools.product(rows, columns)
    ]
    patches = pq.extract_patches(Matrix.from_npa(values)[..., ::-1], size, step, mode)
    assert_like(patches, np.array(expected, np.int32).reshape(-1, height * width))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", ["valid", "full"])
@pytest.mark.parametrize(
    ("image", "kernel", "stride"),
    [
        ((2, 3, 7, 6), (4, 3, 3, 2), 1),
        ((1, 1, 5, 5), (1, 1, 5, 5), 1),
        ((3, 4, 9, 8), (2, 4, 2, 3), (2, 3)),
        ((2, 8, 4, 3), (5, 8, 1, 1), 1),
        ((2, 2, 16, 15), (3, 2, 3, 3), 1),
        ((0, 2, 4, 4), (3, 2, 3, 3), 2),
    ],
)
def test_convolution_flips_its_kernel(backend, rng, dtype, mode, image, kernel, stride):
    torch = pytest.importorskip("torch")
    img, kern = (rng.standard_normal(shape).astype(NUMPY[dtype]) for shape in (image, kernel))
    x, W = torch.tensor(img).double(), torch.tensor(kern).double()
    padding = [k - 1 if mode == "full" else 0 for k in kernel[2:]]
    expected = torch.nn.functional.conv2d(x, W.flip(2, 3), None, stride, padding).numpy()
    result = pq.convolve2d(Matrix.from_npa(img[..., ::-1])[..., ::-1], Matrix.from_npa(kern), mode, stride)
    assert result.dtype == dtype
    assert_close(result, expected)


@pytest.mark.parametrize(("dtype", "label_dtype"), [("float", "int"), ("float64", "int64")])
@pytest.mark.parametrize(
    ("N", "K", "bias_shape"), [(5, 7, (7,)), (3, 1500, (1, 1500)), (4, 1, None), (0, 3, None)]
)
def test_softmax_cross_entropy(backend, rng, dtype, label_dtype, N, K, bias_shape):
    x, labels = matrix(200 + 3 * rng.standard_normal((K, N)), dtype).T, rng.integers(K, size=N)
    bias = bias_shape and matrix(rng.standard_normal(bias_shape), dtype)
    before = host(x)
    logits = (before if bias is None else before + host(bias)).astype(np.float64)
    logs = logits - 200 - np.log(np.exp(logits - 200).sum(1, keepdims=True))
    loss, probabilities, best = pq.softmax_cross_entropy(x, matrix(labels, label_dtype), bias)
    np.testing.assert_allclose(host(loss), -logs[np.arange(N), labels], 1e-5, 1e-12)
    assert_close(probabilities, np.exp(logs))
    assert_like(best, logits.argmax(1).astype(NUMPY[label_dtype]))
    assert_like(x, before)


def test_the_answer_is_the_first_of_the_highest_logits_or_nans(backend):
    x = np.zeros((3, 70))
    x[0, [40, 9]], x[1, [69, 35]], x[2, :5] = 1, np.nan, -np.inf
    loss, _, best = pq.softmax_cross_entropy(matrix(x), matrix([0, 0, 5], "int"))
    assert_like(best, np.int32([9, 35, 5]))
    np.testing.assert_allclose(host(loss), np.log([68 + 2 * np.e, np.nan, 65]), 1e-6)


def test_a_label_outside_the_classes_is_reported(backend):
    with pytest.raises(IndexError, match="3"):
        pq.softmax_cross_entropy(matrix(np.ones((2, 3))), matrix([0, 3], "int"))[0].to_host()


def test_random_matrices_repeat_with_their_seed_and_never_within_a_stream(backend):
    first, second, other = map(pq.random.default_rng, (7, 7, 8))
    draws = [first.uniform(size=(3, 4)) for _ in range(2)]
    assert all(pq.array_equal(each, second.uniform(size=(3, 4))) for each in draws)
    assert (draws[0] != draws[1]).all()
    assert (draws[0] != other.uniform(size=(3, 4))).all()
    assert not pq.array_equal(*(pq.random.default_rng().uniform(size=9) for _ in range(2)))
    for size, shape in [(None, ()), (5, (5,)), ((2, 0, 3), (2, 0, 3)), ([2] * 6, (2,) * 6)]:
        drawn = first.uniform(size=size)
        assert (drawn.shape, drawn.dtype, type(drawn)) == (shape, "float", type(matrix([1])))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_matrices_have_their_distribution(backend, dtype):
    rng = pq.random.default_rng(0)
    flat, bell = host(rng.uniform(-2, 6, 40_000, dtype)), host(rng.normal(3, 2, 40_000, dtype))
    assert flat.dtype == bell.dtype == dtype
    assert -2 <= flat.min() < flat.max() < 6
    np.testing.assert_allclose(np.histogram(flat, 8, (-2, 6))[0], 5000, atol=300)
    np.testing.assert_allclose(
        [bell.mean(), bell.std(), np.mean(abs(bell - 3) < 2)], [3, 2, 0.683], atol=0.04
    )


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda m: pq.extract_patches(m[0], 2), ValueError, "four axes"),
        (lambda m: pq.extract_patches(m, 2.0), TypeError, "integer"),
        (lambda m: pq.extract_patches(m, 2, 0), ValueError, "step must be a positive integer"),
        (lambda m: pq.extract_patches(m, 3), ValueError, r"do not tile images of \(4, 4\)"),
        (lambda m: pq.extract_patches(m, 2, mode="wrap_centered"), ValueError, "odd size"),
        (lambda m: pq.extract_patches(m, 2, mode="same"), ValueError, "mode must be one of"),
        (lambda m: pq.convolve2d(m, m[:, :1]), ValueError, r"with kern of shape \(2, 1, 4, 4\)"),
        (lambda m: pq.convolve2d(m[..., :3], m), ValueError, "has no 'valid' convolution"),
        (lambda m: pq.convolve2d(m, m.astype("float64")), ValueError, "kern must have dtype 'float'"),
        (lambda m: pq.convolve2d(m > 0, m > 0), ValueError, "img must have dtype"),
        (lambda m: pq.softmax_cross_entropy(m, matrix([0, 0], "int")), ValueError, r"shape \(N, K\)"),
        (lambda m: pq.softmax_cross_entropy(m[0, 0], m[0, 0, 0]), ValueError, "labels must have dtype"),
        (
            lambda m: pq.softmax_cross_entropy(m[0, 0], matrix([0], "int")),
            ValueError,
            r"labels of shape \(4,\)",
        ),
        (
            lambda m: pq.softmax_cross_entropy(m[0, 0], matrix([0] * 4, "int"), m[0, 0]),
            ValueError,
            "a bias of",
        ),
        (lambda m: pq.allclose(m, m, rtol=-1), ValueError, "0 or more"),
        (lambda m: pq.array_equal(m, m.to_host()), TypeError, "must be a Matrix"),
        (lambda m: pq.random.default_rng(0).uniform(1, 0), ValueError, "low <= high"),
        (lambda m: pq.random.default_rng(0).uniform(size=-1), ValueError, "none negative"),
        (lambda m: pq.random.default_rng(0).normal(dtype="int"), ValueError, "must have dtype"),
    ],
)
def test_mistakes_are_named(backend, mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(matrix(np.ones((2, 3, 4, 4))))
