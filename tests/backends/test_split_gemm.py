"""Float32 products on Hopper's tensor cores, against float64 and against cuBLAS's own error."""

import numpy as np
import pytest

import pyquagga
from pyquagga.backends.gpu import split_gemm
from pyquagga.context import Context
from pyquagga.cuda import _devices, _library
from tests.support.helpers import assert_close, assert_same, host, matrix

OPERATIONS = ["NN", "NT", "TN", "TT"]
every_operation = pytest.mark.parametrize("operations", OPERATIONS)


@pytest.fixture
def multiply(_settings, monkeypatch):
    """alpha * a @ b + beta * out in so many slices, or by cuBLAS for None. NaN surrounds each matrix."""
    if _devices.capability(0) != (9, 0) or 90 not in _library.architectures():
        pytest.skip("only sm_90 has wgmma")
    pyquagga.processor_type = "gpu"

    def inset(values, margin):
        rows, columns = values.shape
        whole = matrix(np.pad(values, margin, constant_values=np.nan))
        return whole, whole[margin : margin + rows, margin : margin + columns]

    def run(a, b, operations="NN", slices=1, margin=0, out=None, alpha=1.0, beta=0.0):
        monkeypatch.setattr(split_gemm, "slices_for", lambda *_: slices)
        factors = [
            inset(x.T if op == "T" else x, margin)[1] for x, op in zip((a, b), operations, strict=True)
        ]
        whole, result = inset(np.full((len(a), b.shape[1]), np.nan) if out is None else out, margin)
        result.add_dot(Context.default(), *factors, *operations, alpha=alpha, beta=beta)
        assert np.isnan(host(whole)).sum() - np.isnan(host(result)).sum() == whole.nelems - result.nelems
        return host(result)

    return run


def factors(draw, m, n, k):
    return draw((m, k), np.float32), draw((k, n), np.float32)


def exact(a, b):
    with np.errstate(invalid="ignore"):
        return a.astype(np.float64) @ b.astype(np.float64)


@pytest.mark.gpu
@every_operation
@pytest.mark.parametrize("margin", [0, 1, 4])
@pytest.mark.parametrize(
    ("m", "n", "k", "slices"),
    [
        (1, 1, 1, 1),
        (128, 128, 96, 1),
        (130, 132, 100, 2),
        (131, 275, 650, 3),
        (20, 300, 64, 1),  # in narrow tiles, transposed
        (64, 129, 161, 6),
        (300, 17, 200, 1),
        (1700, 1500, 40, 1),  # with several tiles for a block
        (1500, 1700, 68, 3),
    ],
)
def test_any_sizes_pitches_and_beta(multiply, rng, operations, margin, m, n, k, slices):
    (a, b), before = factors(rng.standard_normal, m, n, k), rng.standard_normal((m, n), np.float32)
    product = multiply(a, b, operations, slices, margin)
    assert_close(product, exact(a, b))
    assert_same(multiply(a, b, operations, slices, margin), product)
    assert_close(multiply(a, b, operations, slices, margin, before, 0.5, -2.0), exact(a, b) / 2 - 2 * before)


@pytest.mark.gpu
@pytest.mark.parametrize("operations", OPERATIONS[:3])
@pytest.mark.parametrize("distribution", ["standard_normal", "random"])  # Positive terms show any bias.
@pytest.mark.parametrize(("m", "n", "k"), [(4096, 1024, 64), (1024, 1024, 1024), (128, 128, 100_000)])
def test_the_error_is_at_most_twice_that_of_cublas(multiply, rng, operations, distribution, m, n, k):
    slices = split_gemm.slices_for(_devices.gpu_of(0), m, n, k)
    assert slices is not None
    a, b = factors(getattr(rng, distribution), m, n, k)
    ours, theirs = (np.linalg.norm(multiply(a, b, operations, each) - exact(a, b)) for each in (slices, None))
    assert ours <= 2 * theirs


@pytest.mark.gpu
@every_operation
@pytest.mark.parametrize("scale", [1e30, 1e36, 1e-36])
def test_a_huge_or_tiny_term_takes_nothing_from_its_neighbours(multiply, rng, operations, scale):
    a, b = factors(rng.standard_normal, 140, 150, 200)
    a[:, 7] *= scale
    b[7] /= scale
    assert_close(multiply(a, b, operations), exact(a, b))


@pytest.mark.gpu
@every_operation
@pytest.mark.parametrize(("m", "slices"), [(140, 1), (140, 2), (30, 1)])
def test_extreme_rows_and_columns_behave_as_in_float32(multiply, rng, operations, m, slices):
    a, b = factors(rng.standard_normal, m, 150, 200)
    a[:4] *= np.float32([[1e30], [1e-30], [0], [1e-41]])
    b[:, :3] *= np.float32([1e5, 1e-30, 0])
    a[5, 9], a[6, 199], b[150, 77] = np.inf, np.nan, -np.inf
    product, expected = multiply(a, b, operations, slices), exact(a, b)
    finite = np.isfinite(expected)
    assert_same(product[~finite], expected[~finite])
    allowed = 1e-6 * exact(abs(a), abs(b)) + 200 * np.finfo(np.float32).smallest_subnormal
    assert np.all(abs(product[finite] - expected[finite]) <= allowed[finite])


@pytest.mark.gpu
def test_a_product_with_the_identity_changes_no_bit(multiply, rng):
    a = np.ldexp(rng.uniform(-1, 1, (200, 160)), rng.integers(-149, 128, (200, 160))).astype(np.float32)
    assert_same(multiply(a, np.eye(160, dtype=np.float32)), a)


def test_plans_leave_no_slice_empty_and_small_products_to_cublas(rng, monkeypatch):
    monkeypatch.setattr(split_gemm, "_blocks", lambda gpu: 132)
    plan = split_gemm.slices_for.__wrapped__
    assert plan(0, 16, 16, 64) is None
    assert plan(0, 8192, 8192, 8) is None
    assert plan(0, 8192, 8192, 8192) == 1
    assert plan(0, 128, 128, 100_000) > 100
    for m, n, k in (2 ** rng.uniform(0, 16, (300, 3))).astype(int).tolist():
        if slices := plan(0, m, n, k):
            assert (slices - 1) * 32 * -(-k // (32 * slices)) < k
            assert slices == 1 or 4 * slices * m * n <= split_gemm._MAX_SCRATCH_BYTES
