import ctypes
import inspect
import struct
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyquagga import cublas, cudart
from tests.support.cuda_helpers import DeviceArrays, require_library, require_no_driver

M, N, K = 8, 12, 16


def integers(*shape):
    """Small whole numbers, whose products are exact in every precision."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def column_major(matrices):
    """Convert to the layout that cuBLAS uses, or back."""
    return np.swapaxes(matrices, -1, -2)


def stored(matrices, operation):
    """Return what to upload so that the operation yields these matrices, and its leading dimension."""
    data = column_major(matrices) if operation in "Nn" else matrices
    return data, data.shape[-1]


def encoded(array, data_type):
    if data_type == "bfloat16":
        return (np.ascontiguousarray(array).view(np.uint32) >> 16).astype(np.uint16)
    return array.astype(data_type)


def example_arguments(function, **chosen):
    examples = {"handle": cublas.ct_cublas_handle(), "compute_type": "32f"}
    examples |= {"mode": "host" if function is cublas.set_pointer_mode else "default"}
    examples |= dict.fromkeys(["trans", "transa", "transb"], "N")
    examples |= dict.fromkeys(["a_type", "b_type", "c_type"], "float32")
    required = [p.name for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    return {name: examples.get(name, 1) for name in required} | chosen


@pytest.fixture
def library():
    require_library("cublas")


@pytest.fixture
def arrays():
    with closing(DeviceArrays()) as arrays:
        yield arrays


@pytest.fixture
def handle():
    handle = cublas.ct_cublas_handle()
    cublas.create(handle)
    yield handle
    cublas.destroy(handle)


@pytest.fixture
def stream():
    stream = cudart.ct_cuda_stream()
    cudart.cuda_stream_create_with_flags(stream, "non_blocking")
    yield stream
    cudart.cuda_stream_destroy(stream)


def test_status_becomes_an_error_with_its_name(library):
    cublas.check_status(0)
    with pytest.raises(cublas.CublasError, match="CUBLAS_STATUS_INVALID_VALUE") as caught:
        cublas.check_status(7)
    assert caught.value.status == 7


# get_version answers even for a null handle.
CALLS = sorted(set(cublas.__all__) - {"CublasError", "check_status", "ct_cublas_handle", "get_version"})


@pytest.mark.parametrize("name", CALLS)
def test_without_a_driver_every_call_reaches_the_library_and_fails(library, name):
    require_no_driver()
    function = getattr(cublas, name)
    with pytest.raises(cublas.CublasError, match="CUBLAS_STATUS"):
        function(**example_arguments(function))


def test_every_size_that_would_wrap_is_refused():
    sizes = {"m", "n", "k", "lda", "ldb", "ldc", "incx", "incy", "elem_size", "batch_count"}
    for function in (getattr(cublas, name) for name in CALLS):
        for size in sizes & set(example_arguments(function)):
            with pytest.raises(OverflowError, match="2147483648"):
                function(**example_arguments(function, **{size: 2**31}))


def test_unknown_names_list_the_choices(library):
    with pytest.raises(ValueError, match=r"unknown data type 'half'.*'float16'"):
        cublas.gemm_ex(**example_arguments(cublas.gemm_ex, a_type="half"))
    with pytest.raises(ValueError, match=r"unknown compute type 'tf32'.*'32f_fast_tf32'"):
        cublas.gemm_ex(**example_arguments(cublas.gemm_ex, compute_type="tf32"))


@pytest.mark.parametrize(
    ("alpha", "compute_type", "layout"),
    [
        (2, "32f", "f"),
        (2.0, "32f_fast_tf32", "f"),
        (np.float32(2), "64f", "d"),
        (ctypes.c_float(2), "64f", "d"),
        (ctypes.pointer(ctypes.c_float(2)), "32f", "f"),
        (2.0, "16f", "e"),
        (np.int64(2), "32i", "i"),
    ],
)
def test_alpha_arrives_in_the_compute_type(monkeypatch, alpha, compute_type, layout):
    received = []

    def gemm(*arguments):
        received.append(ctypes.string_at(arguments[6], struct.calcsize(layout)))
        return 0

    monkeypatch.setattr(cublas, "_api", SimpleNamespace(cublasGemmEx=gemm))
    cublas.gemm_ex(**example_arguments(cublas.gemm_ex, alpha=alpha, compute_type=compute_type))
    assert received == [struct.pack(layout, 2)]


@pytest.mark.gpu
class TestOnAGpu:
    def test_handle_keeps_its_settings(self, stream, handle):
        assert cublas.get_version(handle) // 10000 in (12, 13)
        assert cublas.get_pointer_mode(handle) == "host"
        cublas.set_pointer_mode(handle, "device")
        assert cublas.get_pointer_mode(handle) == "device"
        cublas.set_stream(handle, stream)
        assert cublas.get_stream(handle).value == stream.value
        cublas.get_stream(handle, in_place := cudart.ct_cuda_stream())
        assert in_place.value == stream.value

    def test_transfers_with_increments(self, arrays, stream):
        x, back = np.arange(8, dtype=np.float32), np.zeros(4, np.float32)
        y = arrays.put(back)
        cublas.set_vector(4, 4, x.ctypes.data, 2, y, 1)
        cublas.get_vector(4, 4, y, 1, back.ctypes.data, 1)
        assert_array_equal(back, x[::2])
        cublas.set_vector_async(4, 4, x[1:].ctypes.data, 2, y, 1, stream)
        cublas.get_vector_async(4, 4, y, 1, back.ctypes.data, 1, stream)
        cudart.cuda_stream_synchronize(stream)
        assert_array_equal(back, x[1::2])

    def test_vector_operations(self, arrays, handle):
        x, y = integers(2, K)
        dx, dy, result = arrays.put(x), arrays.put(y), ctypes.c_float()
        assert cublas.s_dot(handle, K, dx, 1, dy, 1) == x @ y
        cublas.s_dot(handle, K // 2, dx, 2, dy, 1, result)
        assert result.value == x[::2] @ y[: K // 2]
        cublas.s_scal(handle, K, 3, dy, 1)
        cublas.s_axpy(handle, K, ctypes.c_float(0.5), dx, 1, dy, 1)
        cublas.s_copy(handle, K, dy, 1, dx, 1)
        assert_array_equal(arrays.get(dx), 0.5 * x + 3 * y)

    def test_scalars_on_the_device(self, arrays, handle):
        x = integers(K)
        dx, square = arrays.put(x), arrays.put(np.zeros(1, np.float32))
        cublas.set_pointer_mode(handle, "device")
        cublas.s_dot(handle, K, dx, 1, dx, 1, square)
        cublas.s_scal(handle, K, square, dx, 1)
        assert_array_equal(arrays.get(dx), (x @ x) * x)

    def test_gemv(self, arrays, handle):
        a, x, y = integers(M, N), integers(M), integers(N)
        da, dx, dy = arrays.put(column_major(a)), arrays.put(x), arrays.put(y)
        cublas.s_gemv(handle, "T", M, N, 2, da, M, dx, 1, -1, dy, 1)
        assert_array_equal(arrays.get(dy), 2 * a.T @ x - y)

    def test_geam(self, arrays, handle):
        a, b = integers(M, N), integers(N, M)
        da, db, dc = (arrays.put(column_major(matrix)) for matrix in (a, b, 0 * a))
        cublas.s_geam(handle, "N", "T", M, N, 2, da, M, -1, db, N, dc, M)
        assert_array_equal(column_major(arrays.get(dc)), 2 * a - b.T)

    @pytest.mark.parametrize("operations", ["NN", "nt", "TN"])
    def test_gemm(self, arrays, handle, operations):
        a, b, c = integers(M, K), integers(K, N), integers(M, N)
        (sa, lda), (sb, ldb) = stored(a, operations[0]), stored(b, operations[1])
        dc = arrays.put(column_major(c))
        cublas.s_gemm(handle, *operations, M, N, K, 2, arrays.put(sa), lda, arrays.put(sb), ldb, -1, dc, M)
        assert_array_equal(column_major(arrays.get(dc)), 2 * a @ b - c)

    @pytest.mark.parametrize(
        ("operands", "result", "compute_type"),
        [
            ("float32", "float32", "32f"),
            ("float32", "float32", "32f_fast_tf32"),
            ("float64", "float64", "64f"),
            ("float16", "float16", "16f"),
            ("float16", "float32", "32f"),
            ("bfloat16", "float32", "32f"),
        ],
    )
    def test_gemm_ex(self, arrays, handle, operands, result, compute_type):
        major = cudart.cuda_device_get_attribute("compute_capability_major", cudart.cuda_get_device())
        if operands == "bfloat16" and major < 8:
            pytest.skip("bfloat16 needs sm_80")
        a, b, c = integers(M, K), integers(K, N), integers(M, N)
        da, db = arrays.put(encoded(a, operands)), arrays.put(encoded(column_major(b), operands))
        dc = arrays.put(encoded(column_major(c), result))
        cublas.set_math_mode(handle, "disallow_reduced_precision_reduction")
        factors = (da, operands, K, db, operands, K)
        cublas.gemm_ex(handle, "T", "N", M, N, K, 2, *factors, -1, dc, result, M, compute_type)
        assert_array_equal(column_major(arrays.get(dc)), 2 * a @ b - c)

    def test_strided_batches(self, arrays, handle):
        a, b, c = integers(3, M, K), integers(3, K, N), integers(3, M, N)
        da, db, dc, dd = (arrays.put(column_major(batch)) for batch in (a, b, c, c))
        head = (handle, "N", "N", M, N, K, 2)
        cublas.s_gemm_strided_batched(*head, da, M, M * K, db, K, K * N, -1, dc, M, M * N, 3)
        factors = (da, "float32", M, M * K, db, "float32", K, K * N)
        cublas.gemm_strided_batched_ex(*head, *factors, -1, dd, "float32", M, M * N, 3, "32f")
        assert_array_equal(column_major(arrays.get(dc)), 2 * a @ b - c)
        assert_array_equal(column_major(arrays.get(dd)), 2 * a @ b - c)

    def test_bad_leading_dimension_raises(self, arrays, handle):
        square = arrays.put(integers(M, M))
        with pytest.raises(cublas.CublasError, match="INVALID_VALUE"):
            cublas.s_gemm(handle, "N", "N", M, M, M, 1, square, M - 1, square, M, 0, square, M)

    def test_product_is_captured_and_replayed(self, arrays, stream, handle):
        a, b = integers(M, K), integers(K, N)
        da, db, dc = (arrays.put(column_major(matrix)) for matrix in (a, b, 0 * a @ b))
        cublas.set_stream(handle, stream)
        cublas.set_workspace(handle, arrays.put(np.zeros(2**22, np.uint8)), 2**22)
        product = (handle, "N", "N", M, N, K, 1, da, M, db, K, 1, dc, M)
        cublas.s_gemm(*product)  # The first call may load code, which a capture does not allow.
        graph, executable = cudart.ct_cuda_graph(), cudart.ct_cuda_graph_exec()
        cudart.cuda_stream_begin_capture(stream)
        try:
            cublas.s_gemm(*product)
        finally:
            cudart.cuda_stream_end_capture(stream, graph)
        cudart.cuda_graph_instantiate(executable, graph)
        for _ in range(2):
            cudart.cuda_graph_launch(executable, stream)
        assert_array_equal(column_major(arrays.get(dc)), 3 * a @ b)
        cudart.cuda_graph_exec_destroy(executable)
        cudart.cuda_graph_destroy(graph)
