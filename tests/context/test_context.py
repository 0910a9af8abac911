import gc
import itertools
import threading

import numpy as np
import pytest

from pyquagga import Model, cudart
from pyquagga.blocks import NonlinearityBlock, SoftmaxCeBlock
from pyquagga.context import Context, _callbacks, _context, _gpu
from pyquagga.cuda import _memory, _stream
from pyquagga.matrix import Matrix
from tests.support.cuda_helpers import run_python
from tests.support.helpers import assert_close, assert_same, constant, matrix, variable

# Until a download arrives, its array shows freed host memory, which must never have held the answer.
UNUSED_NUMBERS = itertools.count(7001)


@pytest.fixture
def delay(backend):
    """Queues about a tenth of a second of work on a context, so that an unordered one would overtake it.

    It is many products, since another stream's kernel may get no room on the GPU until one ends.
    """
    side = 4096 if backend == "gpu" else 2
    a = Matrix.empty(side, side)
    products = itertools.cycle([Matrix.empty(side, side) for _ in range(2)])  # One would order two delays.

    def queue(context):
        product = next(products)
        for _ in range(40):
            product.assign_dot(context, a, a)

    return queue


def test_a_read_follows_a_write_through_another_view(delay):
    m, copy, writer, reader = matrix([[1, 1]]), matrix([[0, 0]]), Context(), Context()
    delay(writer)
    m[:, 1].fill(writer, 2)
    copy.assign(reader, m)
    assert (m.last_modif_context, m.last_usage_context) == (writer, reader)
    assert_same(copy, [[1, 2]])


def test_a_write_follows_every_read(delay):
    m, copies = matrix([[1]]), [matrix([[0]]), matrix([[0]])]
    slow = Context()
    delay(slow)
    copies[0].assign(slow, m)
    copies[1].assign(Context(), m)
    m.fill(Context(), 2)
    slow.synchronize()
    assert_same([copy.to_host() for copy in copies], [[[1]], [[1]]])


def test_a_write_follows_a_write(delay):
    m, slow = matrix([[0]]), Context()
    delay(slow)
    m.fill(slow, 1)
    m.fill(Context(), 2)
    slow.synchronize()
    assert_same(m, [[2]])


def test_reused_memory_waits_for_its_last_reader(delay):
    m, copy, slow = matrix([[1]]), matrix([[0]]), Context()
    delay(slow)
    copy.assign(slow, m)
    del m
    others = [matrix([[2]]) for _ in range(3)]
    slow.synchronize()
    assert_same([each.to_host() for each in (copy, *others)], np.reshape([1, 2, 2, 2], (4, 1, 1)))


def test_a_replayed_model_is_ordered_with_other_contexts(delay):
    x, copy, writer, reader = variable([[0]]), matrix([[0]]), Context(), Context()
    model, seen = Model([block := NonlinearityBlock(x, "relu")]), []
    for value in range(1, 5):
        delay(writer)
        x.fill(writer, value)
        model.fprop()
        delay(reader)
        copy.assign(reader, block.output)
        seen.append(copy.to_host(reader))
    reader.synchronize()
    assert np.ravel(seen).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("order", [lambda a, b: b.wait(a), lambda a, b: a.block(b)], ids=["wait", "block"])
def test_waiting_for_a_context_includes_its_downloads(delay, order):
    number = next(UNUSED_NUMBERS)
    m, first, second = matrix([[0]]), Context(), Context()
    delay(first)
    m.fill(first, number)
    later = m.to_host(first)
    order(first, second)
    second.synchronize()
    assert_same(later, [[number]])


def waiting_for_a_download(delay):
    test_waiting_for_a_context_includes_its_downloads(delay, lambda a, b: b.wait(a))


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["gpu"], indirect=True)
@pytest.mark.parametrize(
    ("scenario", "orderer"),
    [
        (test_a_read_follows_a_write_through_another_view, _stream.Stream),
        (test_a_write_follows_every_read, _stream.Stream),
        (test_a_write_follows_a_write, _stream.Stream),
        (test_a_replayed_model_is_ordered_with_other_contexts, _stream.Stream),
        (waiting_for_a_download, _stream.Stream),
        (test_reused_memory_waits_for_its_last_reader, _memory),
    ],
)
def test_the_delayed_scenarios_go_wrong_without_ordering(delay, scenario, orderer, monkeypatch):
    def goes_wrong():
        try:
            scenario(delay)
        except AssertionError:
            return True
        finally:
            cudart.cuda_device_synchronize()
            _callbacks.run_all()
        return False

    # Contexts take their streams in turn. With a prime number of them, as many runs put each in every role.
    streams = 5
    monkeypatch.setattr(_context._thread, "contexts", _context.ContextSet())
    monkeypatch.setattr(_gpu, "_STREAMS_PER_DEVICE", streams)
    # These runs also do all that would synchronise by itself: allocating, starting cuBLAS, loading kernels.
    assert not any(goes_wrong() for _ in range(streams))
    gc.collect()
    monkeypatch.setattr(orderer, "follow", lambda *_: None)
    # Two streams may share a hardware queue, which orders them by accident. Not every pair can.
    assert any(goes_wrong() for _ in range(streams))


def test_callbacks_run_in_order_on_the_callers_thread(delay):
    slow, quick, log = Context(), Context(), []

    def note(position, callback):
        log.append((position, callback, threading.current_thread()))

    delay(slow)
    for position, context in enumerate([slow, quick, slow, quick]):
        context.add_callback(note, position, callback="a keyword")
    quick.synchronize()
    assert log == [(position, "a keyword", threading.current_thread()) for position in range(4)]


def test_each_callback_sees_the_loss_and_the_download_of_its_own_moment(delay):
    x, context, seen = variable([[0, 0]]), Context(), []
    model = Model([block := SoftmaxCeBlock(x, constant([[0]], "int"))])
    delay(context)
    for t in range(5):
        x[:, 1].fill(context, t)
        model.fprop()
        block.calculate_loss(context)
        context.add_callback(lambda logits: seen.append((block.loss, logits[0, 1])), x.to_host(context))
    context.synchronize()
    assert_close(seen, [(np.log(1 + np.exp(t)), t) for t in range(5)], bound="fp32")


def test_a_callback_may_use_the_library(delay):
    m, context, seen = matrix([[3]]), Context(), []
    delay(context)
    context.add_callback(lambda: seen.append(m.to_host().item()))
    context.add_callback(seen.append, "next")
    context.synchronize()
    assert seen == [3, "next"]


def test_an_error_in_a_callback_reaches_the_caller_once(backend):
    context, seen = Context(), []

    def fail_and_wait():
        context.add_callback(lambda: 1 / 0)
        context.synchronize()

    with pytest.raises(ZeroDivisionError):
        fail_and_wait()
    context.add_callback(seen.append, 1)
    context.synchronize()
    assert seen == [1]


@pytest.mark.gpu
def test_pending_callbacks_run_at_exit():
    code = """
        from pyquagga.context import Context
        from pyquagga.matrix import Matrix
        context, a, b = Context(), Matrix.empty(8192, 8192), Matrix.empty(8192, 8192)
        b.assign_dot(context, a, a)
        context.add_callback(print, "last words")
    """
    assert run_python(code) == "last words"


def test_a_context_for_every_call_is_affordable(backend):
    m = matrix([[0]])
    for _ in range(100):
        m.add(Context(), matrix([[1]]))
    assert_same(m, [[100]])


def test_device_ids(backend):
    assert (Context().device_id, Context(np.int64(0)).device_id) == (0, 0)
    assert Context.default() is Context.default(0)
    with pytest.raises(ValueError, match="-1"):
        Context(-1)


def test_memory_outlives_the_thread_that_used_it(backend):
    def work():
        a = matrix(np.ones((300, 300)))
        a.assign_dot(Context(), a, a)
        results.append(a.to_host()[0, 0])

    results = []
    for _ in range(4):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        gc.collect()
    assert results == [300] * 4
