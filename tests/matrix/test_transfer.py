"""Making matrices, and copying to, from and between them."""

import ctypes

import numpy as np
import pytest

import pyquagga
from pyquagga import cudart
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import CpuMatrix, GpuMatrix, Matrix, ShapeElement
from tests.support.helpers import NUMPY, assert_same, host, matrix


@pytest.mark.parametrize("dtype", NUMPY)
@pytest.mark.parametrize("shape", [(), (7,), (3, 5), (0, 2), (2, 3, 1, 2, 5)])
def test_round_trip(backend, rng, dtype, shape):
    values = np.asarray(rng.integers(-2, 3, shape), NUMPY[dtype])
    m = Matrix.from_npa(values)
    assert (m.dtype, m.shape, m.nelems, m.device_id) == (dtype, shape, values.size, 0)
    assert m.to_host().dtype == values.dtype
    assert_same(m, values)
    assert dtype == "bool" or m


def test_from_npa_copies_casts_and_takes_any_order(backend):
    values = np.arange(6.0).reshape(2, 3)
    for given in (values.copy(), np.asfortranarray(values), values.astype(">f8"), values.tolist()):
        m = Matrix.from_npa(given, np.float32)
        given[0][0] = 9
        assert m.dtype == "float"
        assert_same(m, values)


@pytest.mark.parametrize("rows", [511, 512, 513, 1100])  # 512 rows are 1 MiB.
@pytest.mark.parametrize("key", [np.s_[:, :], np.s_[:, ::2]], ids=["whole", "strided"])
def test_transfers_around_the_size_of_a_staging_slot(backend, rng, rows, key):
    values = np.zeros((rows, 512 * (key[1].step or 1)), np.float32)
    m, context = matrix(values), Context()
    values[key] = given = rng.random((rows, 512), np.float32)
    m[key].assign_npa(context, given)
    given[:] = -1
    later = m[key].to_host(context)
    context.synchronize()
    assert_same(later, values[key])
    assert_same(m, values)


@pytest.mark.parametrize(("count", "width"), [(300, 3), (12, 200_000)], ids=["many", "large"])
def test_more_transfers_in_flight_than_the_ring_holds(backend, count, width):
    m, context, values = Matrix.empty(1, width), Context(), np.empty((1, width), np.float32)
    copies = []
    for i in range(count):
        values[:] = i
        m.assign_npa(context, values)
        copies.append(m.to_host(context))
    context.synchronize()
    assert [(copy.min(), copy.max()) for copy in copies] == [(i, i) for i in range(count)]


def test_empty_shares_shape_elements_and_takes_the_default_dtype(backend):
    rows = ShapeElement(3)
    m = Matrix.empty(rows, np.int64(2))
    like = Matrix.empty_like(Connector(m))
    rows[:] = 1
    assert (like.shape, like.dtype, like.same_shape(m)) == ((1, 2), "float", True)
    pyquagga.dtype = "int"
    assert Matrix.empty(1, 1).dtype == "int"


def test_assign_npa_takes_the_shape_within_the_capacity(backend):
    m, context = Matrix.empty(3, 4), Context()
    m.assign_npa(context, np.ones((2, 1), np.float32))
    for shape in [(3, 5), (4, 1), (2,)]:
        with pytest.raises(ValueError, match=r"does not fit a matrix whose capacity is \(3, 4\)"):
            m.assign_npa(context, np.ones(shape, np.float32))
    with pytest.raises(ValueError, match=r"float64 cannot be assigned .* astype\(np.float32\)"):
        m.assign_npa(context, np.ones((3, 4)))
    assert_same(m, np.ones((2, 1)))


def test_axes_that_share_a_size_refuse_different_ones(backend):
    n = ShapeElement(3)
    m = Matrix.empty(n, n)
    with pytest.raises(ValueError, match="axes share their sizes"):
        m.assign_npa(Context(), np.ones((1, 2), np.float32))
    assert m.shape == (3, 3)


def test_assign_npa_from_a_pointer(backend):
    pointer = ctypes.cast((ctypes.c_float * 4)(1, 2, 3, 4), ctypes.POINTER(ctypes.c_float))
    m = Matrix.empty(3, 3)
    m.assign_npa(Context(), pointer, 2, 2)
    assert_same(m, [[1, 2], [3, 4]])
    with pytest.raises(ValueError, match="needs nrows and ncols"):
        m.assign_npa(Context(), pointer)


def test_assign_copies_the_sizes_without_linking_them(backend):
    m, source = Matrix.empty(3, 3), matrix([[1, 2], [3, 4]])
    m.assign(Context(), source)
    source.nrows = 1
    assert_same(m, [[1, 2], [3, 4]])
    with pytest.raises(ValueError, match="must have dtype 'float', not 'int'"):
        m.assign(Context(), matrix([[1]], "int"))


@pytest.mark.parametrize("shape", [(37, 37), (2, 5)])
def test_assign_transpose_of_itself(backend, rng, shape):
    values = rng.random(shape, np.float32)
    m = Matrix.empty(40, 40)
    m.assign_npa(Context(), values)
    m.assign_transpose(Context(), m)
    assert_same(m, values.T)


def test_assign_from_a_view_of_itself(backend):
    m = matrix([[1], [2], [3]])
    m.assign(Context(), m[1:])
    assert_same(m, [[2], [3]])


def test_what_cannot_be_made_is_named(backend):
    with pytest.raises(ValueError, match=r"made with Matrix\.from_npa"):
        Matrix()
    with pytest.raises(ValueError, match="unsupported dtype"):
        Matrix.from_npa(np.ones(2, np.float16))
    with pytest.raises(ValueError, match="none negative"):
        Matrix.empty(-1, 2)


@pytest.mark.parametrize("side", [2**24, 2**40])
def test_running_out_of_memory_is_named_and_survived(backend, side):
    with pytest.raises(MemoryError, match=r"cannot hold [\d,]+ MiB more.* use a smaller model"):
        Matrix.empty(side, side)
    assert_same(Matrix.empty(1, 2), [[0, 0]])


@pytest.mark.large
@pytest.mark.parametrize("count", [2**29 + 1, 2**31 + 1])
def test_sizes_and_offsets_beyond_32_bits(backend, count):
    m = Matrix.empty(count, 1)
    m.fill(Context(), 1)
    assert_same(m[count - 2 :], [[1], [1]])


def test_npa_is_live_and_assignable():
    m = matrix([[1, 2], [3, 4]])
    m.npa[0, 0] = 5
    assert_same(m, [[5, 2], [3, 4]])
    Connector(m).npa = [[7]]
    assert_same(m, [[7]])


@pytest.mark.gpu
def test_data_is_a_row_major_device_pointer():
    m = GpuMatrix.from_npa(np.arange(6, dtype=np.float32).reshape(2, 3))
    assert (m.nbytes, m.strides, m.np_dtype, m.c_dtype) == (24, (12, 4), np.float32, ctypes.c_float)
    pyquagga.processor_type = "gpu"
    context, row = Context(), np.empty(3, np.float32)
    GpuMatrix.wait_matrices(context, m)
    cudart.cuda_memcpy_async(row.ctypes.data, m[1].data, row.nbytes, "device_to_host", context.cuda_stream)
    context.synchronize()
    assert_same(row, [3, 4, 5])


@pytest.mark.gpu
def test_matrices_keep_their_backend_and_assign_crosses_over():
    on_cpu = matrix([[1, 2]])
    pyquagga.processor_type = "gpu"
    on_gpu = Matrix.empty(1, 2)
    assert [type(m) for m in (on_cpu, Matrix.empty_like(on_cpu), on_gpu)] == [CpuMatrix, CpuMatrix, GpuMatrix]
    on_gpu.assign(Context(), on_cpu)
    on_gpu.scale(Context(), 2)
    on_cpu.assign(Context(), on_gpu)
    assert host(on_cpu).tolist() == [[2, 4]]
    with pytest.raises(ValueError, match="not on one device"):
        on_gpu.add(Context(), on_cpu)
