"""Products on float16 tensor cores, as a GPU without bfloat16 takes them, against float64."""

import numpy as np
import pytest

import pyquagga
from pyquagga import cublas
from pyquagga.backends import cpu, gpu
from pyquagga.backends.gpu import scaled_gemm
from pyquagga.backends.gpu.memory import DeviceArray
from pyquagga.backends.gpu.persistent import planner
from pyquagga.context import Context
from tests.emulator import running
from tests.support.helpers import assert_close, host, matrix


def column_major(address, dtype, pitch, operation, rows, columns):
    shape, strides = (rows, columns), (1, pitch) if operation == "N" else (pitch, 1)
    if dtype == "float32":
        return running.as_host(DeviceArray(address, "float", shape, strides, None))
    return running.as_host(DeviceArray(address, "bfloat16", shape, strides, None)).view(np.float16)


def gemm_ex(_, op_a, op_b, m, n, k, alpha, *rest):
    a, b, beta, out, compute_type = rest[:3], rest[3:6], rest[6], rest[7:10], rest[10]
    assert (alpha, beta, compute_type) == (1, 0, "32f")
    a, b = column_major(*a, op_a, m, k), column_major(*b, op_b, k, n)
    column_major(*out, "N", m, n)[...] = a.astype(np.float32) @ b.astype(np.float32)


@pytest.fixture
def multiply(backend, monkeypatch):
    if backend == "cpu":
        source = '#define THREADS_COOPERATE true\n#include "products/scaled_float16.cu"\n'
        running.emulate_gpu(monkeypatch, None, [], has_bfloat16=False)
        running.use_kernels(monkeypatch, source)
        monkeypatch.setattr(running.Stream, "blas", None, raising=False)
        monkeypatch.setattr(cublas, "gemm_ex", gemm_ex)
        monkeypatch.setattr(cpu, "gemm", running.emulated(gpu.gemm))
    else:
        monkeypatch.setattr(gpu, "operand_format", lambda _, dtype, __: (dtype, 1))
    monkeypatch.setattr(planner, "describe", lambda _: planner.Gpu(40, 64 << 10, 75))
    monkeypatch.setattr(scaled_gemm, "repays", lambda *_: True)
    pyquagga.precision = "mixed"

    def run(a, b, operations, out, **scalars):
        factors = [matrix(x.T if op == "T" else x) for x, op in zip((a, b), operations, strict=True)]
        result = matrix(out)
        with np.errstate(invalid="ignore"):
            result.add_dot(Context.default(), *factors, *operations, precision="mixed", **scalars)
        return host(result)

    return run


@pytest.mark.parametrize("operations", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (19, 261, 35), (258, 9, 270)])
def test_each_row_and_column_keeps_its_digits_at_any_size(multiply, rng, operations, m, n, k):
    a, b, before = (rng.standard_normal(shape) for shape in [(m, k), (k, n), (m, n)])
    rows, columns = 2.0 ** rng.integers(-55, 55, (m, 1)), 2.0 ** rng.integers(-55, 55, n)
    found = multiply(a * rows, b * columns, operations, before * rows * columns, alpha=0.5, beta=2.0)
    error = np.linalg.norm(found / rows / columns - (0.5 * a @ b + 2 * before)) / np.linalg.norm(a @ b)
    assert 1e-6 < error < 1e-3  # float16's, and not float32's


def test_a_row_of_padding_may_hold_anything(multiply, rng):
    a, b = rng.standard_normal((20, 30)), rng.standard_normal((30, 10))
    a[:4] = np.array([[np.nan], [np.inf], [3e38], [0]])
    found = multiply(a, b, "NN", np.full((20, 10), np.nan), beta=0.0)
    assert_close(found[3:], a[3:] @ b, bound="tf32")
    assert not np.isfinite(found[:2]).any()


def test_only_large_products_repay_scaling():
    assert scaled_gemm.repays(8192, 2048, 512)
    assert scaled_gemm.repays(512, 2048, 8192)
    assert not scaled_gemm.repays(64, 8192, 2048)
    assert not scaled_gemm.repays(8192, 2048, 8)
