"""Sharing memory with numpy, with PyTorch on the CPU, and with ourselves as if we were a stranger."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import cudart
from pyquagga._base import tracing
from pyquagga.backends.gpu import graph
from pyquagga.context import Context
from pyquagga.matrix import CpuMatrix, GpuMatrix, Matrix
from tests.arrays.helpers import DTYPES, assert_like, needs_numpy_2, small
from tests.support.cuda_helpers import run_python
from tests.support.helpers import constant, matrix, variable

pytestmark = needs_numpy_2

KEYS = [np.s_[...], np.s_[1:, ::2], np.s_[None, :, 3:4], np.s_[:0], np.s_[1:2, 2:3, None]]


class Stranger:
    """Shows an array through DLPack alone; `old` is a producer from before DLPack had versions."""

    def __init__(self, array, old=False, **options):
        self.__dlpack_device__ = array.__dlpack_device__
        if old:
            self.__dlpack__ = lambda stream=None: array.__dlpack__(stream=stream)
        else:
            self.__dlpack__ = lambda **given: array.__dlpack__(**given | options)


def through_the_interface(m, **changes):
    exported = SimpleNamespace(__cuda_array_interface__=m.__cuda_array_interface__ | changes, owner=m)
    return pq.from_cuda_array_interface(exported)


@pytest.fixture
def gpu():
    pq.processor_type = "gpu"


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_round_trip_shares_memory(backend, rng, dtype, old):
    for key in KEYS:
        values = small(rng, (4, 5), dtype)
        m = Matrix.from_npa(values)
        other = pq.from_dlpack(Stranger(m[key].T, old))
        assert type(other) is type(m)
        assert_like(other, values[key].T)
        other[...] = values[key] = 1
        assert_like(m, values)


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_both_ways(rng, dtype):
    for key in [*KEYS, np.s_[::-1, ::-2]]:
        values = small(rng, (4, 5), dtype)
        m = pq.from_dlpack(values[key])
        assert_like(m, values[key])
        m[...] = 1
        assert values[key].all()
        assert np.shares_memory(np.asarray(m), values) == bool(m.nelems)
        assert np.shares_memory(np.from_dlpack(m), values) == (bool(m.nelems) and key != np.s_[::-1, ::-2])
        assert_like(m, np.from_dlpack(m))
    assert np.from_dlpack(pq.from_dlpack(np.ones((), dtype))).shape == ()


@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorch_on_the_cpu_both_ways(rng, dtype):
    torch = pytest.importorskip("torch")
    for key in KEYS:
        values = small(rng, (4, 5), dtype)
        m, tensor = Matrix.from_npa(values), torch.tensor(values)
        exported, imported = torch.from_dlpack(m[key]), pq.from_dlpack(tensor[key])
        assert_like(imported, exported.numpy())
        exported[...] = imported[...] = values[key] = 1
        assert_like(m, values)
        assert_like(m, tensor.numpy())
    assert_like(m[:, ::-2], torch.from_dlpack(m[:, ::-2]).numpy())
    with pytest.raises(BufferError, match="cannot have dtype bfloat16"):
        pq.from_dlpack(tensor.bfloat16())


def test_asarray_shares_host_memory_and_fetches_device_memory(backend):
    m = matrix([[1, 2, 3]])
    exported, copied, converted = np.asarray(m[:, ::-1]), np.array(m), np.asarray(m, np.int64)
    m += 1
    assert exported.tolist() == ([[4, 3, 2]] if backend == "cpu" else [[3, 2, 1]])
    assert (copied.tolist(), converted.tolist(), converted.dtype) == ([[1, 2, 3]], [[1, 2, 3]], np.int64)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(m, np.float64 if backend == "cpu" else None, copy=False)
    assert np.from_dlpack(m, device="cpu").tolist() == [[2, 3, 4]]


def test_copies_are_made_when_asked_for_or_needed_and_not_when_forbidden(backend):
    m = matrix([[1, 2, 3]])
    copies = [Stranger(m, copy=True), Stranger(m[:, ::-1])]
    copies = [
        *map(pq.from_dlpack, copies),
        pq.from_dlpack(Stranger(m), copy=True),
        pq.from_dlpack(m, copy=True),
    ]
    shared = [pq.from_dlpack(Stranger(m[::-1], copy=False)), pq.from_dlpack(m)]
    m[...] = 0
    assert [each.sum().item() for each in copies + shared] == [6, 6, 6, 6, 0, 0]
    with pytest.raises(BufferError, match="negative strides"):
        m[:, ::-1].__dlpack__(copy=False)


@pytest.mark.parametrize("take", [lambda m: pq.from_dlpack(Stranger(m)), Matrix.__dlpack__])
def test_our_memory_lasts_as_long_as_the_other_side_holds_it_and_no_longer(backend, take):
    m = matrix([1, 2, 3])
    memory, held = weakref.ref(m._storage.memory), take(m)
    del m
    gc.collect()
    assert memory() is not None
    del held
    assert memory() is None


def test_their_memory_lasts_as_long_as_any_view_of_it_and_no_longer():
    values = np.arange(4.0)
    source, m = weakref.ref(values), pq.from_dlpack(values)
    exported = np.asarray(m[1:])
    del values, m
    gc.collect()
    assert source() is not None
    assert exported.tolist() == [1, 2, 3]
    del exported
    assert source() is None


def test_capsules_may_be_dropped_during_an_exception_and_at_exit():
    printed = run_python("""
        import numpy as np, pyquagga as pq
        m = pq.matrix.CpuMatrix.from_npa([1.0])
        left = m.__dlpack__(), np.from_dlpack(m), pq.from_dlpack(np.ones(2))
        try:
            m.__dlpack__(), pq.from_dlpack(np.ones(2)), 1 / 0
        except ZeroDivisionError:
            print("caught")
    """)
    assert printed == "caught"


def test_read_only_and_broadcast_arrays_are_shared_but_never_written():
    frozen = np.ones((2, 2))
    frozen.flags.writeable = False
    for values in (frozen, np.lib.stride_tricks.as_strided(np.ones(2), (2, 2), (0, 8))):
        m = pq.from_dlpack(values)
        assert (m @ m + m).sum().item() == 12
        for write in (lambda m: m.__iadd__(1), lambda m: m[0].fill(Context(), 0), lambda m: m.__imatmul__(m)):
            with pytest.raises(ValueError, match="read-only"):
                write(m)
        for exported in (np.asarray(m), m.npa, np.from_dlpack(m)):
            assert np.shares_memory(exported, values)
            assert not exported.flags.writeable
        pq.from_dlpack(Stranger(m, old=True))[...] = 0  # It could not be told, so it got a copy.
        assert values.all()


def test_two_imports_of_one_memory_overlap_safely(backend, rng):
    values = small(rng, (70, 70))
    m = Matrix.from_npa(values)
    later, earlier, turned = (pq.from_dlpack(Stranger(each)) for each in (m[1:], m[:-1], m.T))
    later += earlier
    m.add(Context.default(), turned)
    values[1:] += values[:-1]
    assert_like(m, values + values.T)


def test_blocks_see_what_the_other_side_wrote(precision):
    W, x = variable(np.ones((3, 5))), constant(np.ones((2, 3)))
    block = pq.blocks.DotBlock(W, None, x)
    model = pq.Model([block])
    for _ in range(3):
        model.fprop()
    theirs = pq.from_dlpack(Stranger(W[...]))
    for value in (2, 3, 4):
        theirs[...] = value
        model.fprop()
        assert_like(block.output, np.full((2, 5), 3 * value, np.float32))


def test_a_gradient_that_was_just_reset_is_shown_as_zeros(backend):
    x = variable([[1, 2]])
    x.backward_matrix[...] = np.nan
    x.fprop()
    assert_like(pq.from_dlpack(Stranger(x.backward_matrix)), np.float32([[0, 0]]))


def test_blocks_run_on_imported_memory_at_any_alignment(precision, rng):
    values = small(rng, 200)
    W, x = (
        pq.connector.Connector(pq.from_dlpack(Stranger(Matrix.from_npa(values)[at : at + 64].reshape(8, 8))))
        for at in (1, 66)
    )
    block = pq.blocks.DotBlock(W, None, x)
    block.fprop()
    assert_like(block.output, values[66:130].reshape(8, 8) @ values[1:65].reshape(8, 8))


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: pq.from_dlpack([1.0]), TypeError, "list has no __dlpack__"),
        (lambda: pq.from_dlpack(np.ones(2, np.uint8)), BufferError, "cannot have dtype uint8"),
        (lambda: pq.from_dlpack(np.ones([1] * 9)), BufferError, "at most 8 axes"),
        (lambda: pq.from_dlpack(np.zeros(9, np.uint8)[1:].view(np.float32)), BufferError, "multiple of 4"),
        (lambda: pq.from_cuda_array_interface(matrix([1])), TypeError, "no __cuda_array_interface__"),
        (lambda: matrix([1]).__dlpack__(dl_device=(2, 0)), BufferError, r"DLPack device \(2, 0\)"),
        (lambda: matrix([1]).__dlpack__(stream=1), ValueError, "not a stream"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


def test_a_capsule_is_taken_only_once():
    capsule = np.ones(2).__dlpack__()
    producer = SimpleNamespace(__dlpack_device__=lambda: (1, 0), __dlpack__=lambda **_: capsule)
    assert isinstance(pq.from_dlpack(producer), CpuMatrix)
    with pytest.raises(BufferError, match="used already"):
        pq.from_dlpack(producer)
    producer.__dlpack_device__ = lambda: (10, 0)
    with pytest.raises(BufferError, match="device type 10"):
        pq.from_dlpack(producer)


@pytest.mark.gpu
def test_the_cuda_array_interface_both_ways(gpu, rng):
    for key in KEYS:
        values = small(rng, (4, 5))
        m = Matrix.from_npa(values)
        other = through_the_interface(m[key], stream=Context().cuda_stream.value)
        assert isinstance(other, GpuMatrix)
        assert_like(other, values[key])
        other[...] = values[key] = 1
        assert_like(m, values)
    assert_like(through_the_interface(m[:, ::-2]), values[:, ::-2])
    address = m.__cuda_array_interface__["data"][0]
    assert_like(through_the_interface(m, data=(address + 16, False), strides=(20, -4)), values[:, ::-1])
    assert m[:0].__cuda_array_interface__["data"] == (0, False)
    for changes in [{"typestr": "<f2"}, {"typestr": ">f4"}, {"strides": (20, 2)}, {"mask": m}]:
        with pytest.raises(BufferError, match=r"cannot have|not whole elements"):
            through_the_interface(m, **changes)


@pytest.mark.gpu
def test_exported_memory_is_reused_only_once_the_whole_gpu_is_idle(gpu, monkeypatch):
    m, waits = matrix(np.zeros(3333)), []
    address = m.__cuda_array_interface__["data"][0]
    del m
    wait = cudart.cuda_device_synchronize
    monkeypatch.setattr(cudart, "cuda_device_synchronize", lambda: waits.append(wait()))
    for _ in range(2):
        assert matrix(np.zeros(3333))._storage.memory.address == address
    assert len(waits) == 1


@pytest.mark.gpu
def test_the_branches_of_a_graph_wait_for_each_other_on_memory_that_came_back(gpu):
    m, result = matrix([1, 2]), matrix([0, 0])
    alias, context = pq.from_dlpack(Stranger(m)), Context.default()
    with tracing.tracing() as trace:
        m += 1
        with tracing.side_stream():
            result[...] = alias
    assert graph._waits(context._stream, trace.calls) == [None, 0]
