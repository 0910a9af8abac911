"""Round trips with PyTorch, CuPy and JAX on the GPU, while one side's stream is still busy."""

import os

import numpy as np
import pytest

import pyquagga as pq
from pyquagga.context import Context
from pyquagga.matrix import GpuMatrix, Matrix
from tests.arrays.helpers import DTYPES, assert_like, small
from tests.support.helpers import matrix

pytestmark = pytest.mark.gpu

SIZE = 50_000
BUSY_CYCLES = 60_000_000  # some tens of milliseconds
# A kernel's first launch may wait for the whole GPU, and so hide a missing wait. Later rounds do not.
ROUNDS = (1, 2, 3)


@pytest.fixture(autouse=True)
def _on_the_gpu(_settings):
    pq.processor_type = "gpu"


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no GPU")
    return torch


@pytest.fixture(scope="module")
def jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or it would take most of the GPU
    jax = pytest.importorskip("jax")
    pytest.importorskip("jax.dlpack")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    return jax


@pytest.fixture
def occupy(torch):
    """Keeps the stream with that handle busy for a while."""

    def sleep_on(handle):
        with torch.cuda.stream(torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()):
            torch.cuda._sleep(BUSY_CYCLES)

    return sleep_on


class PyTorch:
    def __init__(self, torch, own_stream):
        stream = torch.cuda.Stream() if own_stream else torch.cuda.default_stream()
        self.handle, self.current = stream.cuda_stream, torch.cuda.stream(stream)
        self.from_dlpack = torch.from_dlpack
        self.from_interface = lambda m: torch.as_tensor(m, device="cuda")
        self.upload = lambda values: torch.from_numpy(values).cuda()
        self.download = lambda tensor: tensor.cpu().numpy()
        self.address = lambda tensor: tensor.data_ptr()
        self.fill = lambda tensor, value: tensor.fill_(value)
        self.copy = lambda tensor: tensor.clone()


class CuPy:
    def __init__(self, cupy, own_stream):
        self.current = cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null
        self.handle = self.current.ptr
        self.from_dlpack, self.from_interface = cupy.from_dlpack, cupy.asarray
        self.upload, self.download = cupy.array, cupy.asnumpy
        self.address = lambda array: array.data.ptr
        self.fill = lambda array, value: array.fill(value)
        self.copy = lambda array: array.copy()


@pytest.fixture(params=["torch", "torch on a stream", "cupy", "cupy on a stream"])
def other(request, torch):
    """The other library, with its stream current."""
    name, own_stream = request.param.split()[0], "stream" in request.param
    library = PyTorch(torch, own_stream) if name == "torch" else CuPy(pytest.importorskip("cupy"), own_stream)
    with library.current:
        yield library
    torch.cuda.synchronize()


@pytest.fixture(params=["dlpack", "interface"])
def protocol(request):
    return request.param


def export_to(m, other, protocol):
    return other.from_dlpack(m) if protocol == "dlpack" else other.from_interface(m)


def import_from(array, protocol):
    return pq.from_dlpack(array) if protocol == "dlpack" else pq.from_cuda_array_interface(array)


def address_of(m):
    return m._array().address


def full(value):
    return np.full(SIZE, value, np.float32)


def test_both_ways_share_memory(other, protocol, rng):
    for dtype in DTYPES:
        values = small(rng, (6, 10), dtype)
        m, array = Matrix.from_npa(values), other.upload(values)
        exported, imported = export_to(m, other, protocol), import_from(array, protocol)
        assert isinstance(imported, GpuMatrix)
        assert (other.address(exported), address_of(imported)) == (address_of(m), other.address(array))
        assert_like(imported, values)
        assert_like(m, other.download(exported))


def test_views_both_ways(other, protocol, rng):
    values = small(rng, (6, 10))
    m, array = Matrix.from_npa(values), other.upload(values)
    exported, imported = export_to(m[1:, ::2].T, other, protocol), import_from(array[1:, ::2].T, protocol)
    assert (other.address(exported), address_of(imported)) == (address_of(m) + 40, other.address(array) + 40)
    assert_like(imported, values[1:, ::2].T)
    assert_like(imported, other.download(exported))
    assert_like(m[:, ::-2], other.download(export_to(m[:, ::-2], other, protocol)))


def test_cupys_negative_strides_are_shared(rng):
    values = small(rng, (6, 10))
    array = pytest.importorskip("cupy").array(values)
    imported = pq.from_cuda_array_interface(array[:, ::-2])
    assert address_of(imported) == array.data.ptr + 36
    assert_like(imported, values[:, ::-2])


def test_they_wait_for_our_busy_stream(other, protocol, occupy):
    m, context = matrix(full(0)), Context()
    for value in ROUNDS:
        occupy(context.cuda_stream.value)
        m.fill(context, value)
        np.testing.assert_array_equal(other.download(other.copy(export_to(m, other, protocol))), full(value))


def test_their_writes_wait_for_our_busy_reader(other, protocol, occupy, torch):
    m, kept, context = matrix(full(0)), matrix(full(-1)), Context()
    for value in ROUNDS:
        occupy(context.cuda_stream.value)
        kept.assign(context, m)
        other.fill(export_to(m, other, protocol), value)
        torch.cuda.synchronize()
        assert_like(kept, full(value - 1))
        assert_like(m, full(value))


def test_we_wait_for_their_busy_stream(other, protocol, occupy):
    array = other.upload(full(0))
    for value in ROUNDS:
        occupy(other.handle)
        other.fill(array, value)
        assert_like(import_from(array, protocol) * 2, full(2 * value))


def test_our_memory_outlasts_their_queued_work(other, protocol, occupy):
    for value in ROUNDS:
        exported = export_to(matrix(full(value)), other, protocol)
        occupy(other.handle)
        copied = other.copy(exported)
        del exported
        successor = matrix(full(-1))
        np.testing.assert_array_equal(other.download(copied), full(value))
        assert_like(successor, full(-1))


def test_their_memory_outlasts_our_queued_work(other, protocol, occupy):
    for value in ROUNDS:
        imported = import_from(other.upload(full(value)), protocol)
        occupy(Context.default().cuda_stream.value)
        copied = imported.copy()
        del imported
        successor = other.upload(full(-1))
        assert_like(copied, full(value))
        np.testing.assert_array_equal(other.download(successor), full(-1))


def test_jax_shares_memory_both_ways(jax, rng):
    for dtype in (np.float32, np.int32, np.bool_):
        values = small(rng, (6, 10), dtype)
        m, array = Matrix.from_npa(values), jax.device_put(values)
        exported, imported = jax.dlpack.from_dlpack(m), pq.from_dlpack(array)
        assert exported.unsafe_buffer_pointer() == address_of(m)
        assert address_of(imported) == array.unsafe_buffer_pointer()
        assert_like(m[:, ::-2], jax.dlpack.from_dlpack(m[:, ::-2]))
        assert_like(pq.from_cuda_array_interface(array.block_until_ready()), values)
        del m, array
        successors = Matrix.from_npa(values[::-1]), jax.device_put(values[::-1].copy())
        assert_like(imported, values)
        assert_like(imported, exported)
        assert_like(*successors)


def test_jax_waits_for_our_busy_stream(jax, occupy):
    double = jax.jit(lambda x: 2 * x)
    for value in ROUNDS:
        m, context = matrix(full(0)), Context()
        occupy(context.cuda_stream.value)
        m.fill(context, value)
        np.testing.assert_array_equal(double(jax.dlpack.from_dlpack(m)), full(2 * value))


def test_we_wait_for_jaxs_busy_stream(jax):
    count_up = jax.jit(lambda x: jax.lax.fori_loop(0, 300, lambda _, y: y + 1, x))
    array = jax.device_put(np.zeros(1 << 24, np.float32))
    for value in ROUNDS:
        array = count_up(array)
        assert (pq.from_dlpack(array) == 300 * value).all()
