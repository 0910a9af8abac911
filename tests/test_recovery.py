"""After an error the process goes on working, and threads leave each other alone."""

import contextlib
import gc
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import cudart
from pyquagga.backends import cpu, gpu
from pyquagga.context._cpu import HostMemory
from pyquagga.cuda._memory import DeviceMemory
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep, SgdStep
from tests.support.cuda_helpers import run_python
from tests.support.helpers import assert_same

DATA = {"words": [[1, 2, 3], [0, 2], [3]], "tags": [[0, 1, 2], [1, 1], [2]]}


class Tagger(pq.Network):
    width = pq.Option(3)
    words = pq.Tokens(4)
    tags = pq.Tokens(3)
    loss = pq.SoftmaxCe(pq.Dense(pq.Lstm(pq.Embedding(words, 2), width), 3), tags)


class Loop:
    """A user's own loop, on one batch."""

    def __init__(self, make_step=AdamStep):
        self.network = Tagger()
        self.wiring = self.network.build(batch=3, length=4)
        self.optimizer = make_step(self.network.parameters, FixedValuePolicy(0.1), clip_norm=1.0)

    def step(self):
        self.wiring.feed(DATA)
        self.wiring.model.fprop()
        self.wiring.model.bprop()
        self.optimizer.notify()

    def weights_after(self, steps):
        for _ in range(steps):
            self.step()
        return weights_of(self.network)


def weights_of(network):
    return np.concatenate([array.ravel() for array in network.state_dict().values()])


def in_new_thread(work, *arguments):
    """There it starts with no scratch memory."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *arguments).result()


@pytest.mark.parametrize("make_step", [AdamStep, SgdStep])
def test_a_step_that_runs_out_of_memory_anywhere_can_be_taken_again(backend, monkeypatch, make_step):
    expected = Loop(make_step).weights_after(3)
    kind = {"cpu": HostMemory, "gpu": DeviceMemory}[backend]
    allocate = kind.__init__

    def fails_and_recovers(victim):
        loop, numbers = Loop(make_step), itertools.count()

        def allocate_or_fail(memory, *arguments):
            allocate(memory, *arguments[:-1], 2**62 if next(numbers) == victim else arguments[-1])

        with monkeypatch.context() as patch:
            patch.setattr(kind, "__init__", allocate_or_fail)
            try:
                loop.step()
                return False
            except MemoryError:
                pass
        assert_same(loop.weights_after(3), expected, f"after allocation {victim}")
        return True

    allocations = next(n for n in itertools.count() if not in_new_thread(fails_and_recovers, n))
    assert allocations >= 2


def test_a_batch_too_large_for_memory_leaves_the_network_usable(backend):
    network, twin = Tagger(), Tagger()
    with pytest.raises(MemoryError, match="use a smaller model, batch or sequence length"):
        network.build(batch=2**24, length=2**24)
    for each in (network, twin):
        each.fit(DATA, epochs=3, verbose=False)
    assert_same(weights_of(network), weights_of(twin))


@pytest.mark.parametrize(("error", "spoils"), [(KeyboardInterrupt, False), (LookupError, True)])
def test_a_step_whose_capture_fails_can_be_taken_again(backend, monkeypatch, error, spoils):
    expected, kind = Loop().weights_after(4), {"cpu": cpu, "gpu": gpu}[backend]
    make_graph = kind.make_graph

    def fail(stream=None, *arguments):
        if spoils and stream is not None:
            with contextlib.suppress(cudart.CudaError):  # After a wait, CUDA cannot even end the capture.
                cudart.cuda_stream_synchronize(stream.target)
        raise error

    for victim in range(3):  # the forward pass, the backward pass and the update
        loop, numbers = Loop(), itertools.count()

        def make_graph_or_fail(stream, calls, numbers=numbers, victim=victim):
            if next(numbers) != victim:
                return make_graph(stream, calls)
            # The CPU has no capture to be in the middle of.
            return (
                fail()
                if backend == "cpu"
                else make_graph(stream, [*calls, calls[0]._replace(primitive=fail)])
            )

        loop.step()
        with monkeypatch.context() as patch:
            patch.setattr(kind, "make_graph", make_graph_or_fail)
            with pytest.raises(error):
                loop.step()
        assert gc.isenabled()
        assert_same(loop.weights_after(3), expected)


class Steep(pq.Network):
    """Where x is huge, its gradient overflows and its loss does not."""

    x, y = pq.Vector(1), pq.Vector(1)
    loss = pq.SquaredError(pq.Dense(x, 1, bias=False, init=0.0), y)


@pytest.mark.parametrize("epochs", [1, 25])
@pytest.mark.parametrize("optimizer", [None, SgdStep], ids=["clipped", "plain"])
def test_a_gradient_that_is_not_finite_is_an_error_and_training_can_start_again(backend, optimizer, epochs):
    network = Steep()
    start = network.state_dict()
    with pytest.raises(pq.DivergenceError, match=r"(not finite|diverged).* step \d"):
        network.fit({"x": [1e30], "y": [1e10]}, epochs=epochs, optimizer=optimizer, verbose=False)
    if optimizer is None:
        assert_same(weights_of(network), [0])
    network.load_state_dict(start)
    network.fit({"x": [1.0], "y": [2.0]}, epochs=10, lr=0.1, optimizer=optimizer, verbose=False)
    assert 0 < weights_of(network).item() < 2


def test_a_forked_child_trains_on_the_cpu_or_is_told_to_spawn_and_the_parent_goes_on(backend):
    lines = run_python(f"""
        import os
        import pyquagga as pq
        pq.processor_type = {backend!r}

        class Line(pq.Network):
            x, y = pq.Vector(1), pq.Vector(1)
            loss = pq.SquaredError(pq.Dense(x, 1), y)

        def fit(network):
            try:
                print(network().fit([(1, 2)], epochs=3, verbose=False).train[-1], flush=True)
            except RuntimeError as error:
                print(error, flush=True)

        line = Line()
        fit(lambda: line)
        if os.fork() == 0:
            fit(lambda: line)
            fit(Line)
            pq.processor_type = "cpu"
            fit(Line)
        else:
            assert os.wait()[1] == 0
            fit(Line)
    """).splitlines()
    first, inherited, new, on_the_cpu, parent = lines
    assert parent == first
    assert on_the_cpu.startswith("(3, ")
    if backend == "gpu":
        assert "'spawn') instead of fork" in inherited
        assert "'spawn') instead of fork" in new
    else:
        assert (inherited.startswith("(3, "), new) == (True, first)


def test_threads_build_train_and_drop_networks_as_each_would_alone(backend):
    def work(width):
        results = []
        for seed in range(3):
            network = Tagger(seed=seed, width=width)
            network.fit(DATA, DATA, epochs=3, batch=2, verbose=False)
            results.append(weights_of(network))
        return results

    widths, interval = [2, 3, 4], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(widths)) as pool:
            together = list(pool.map(work, widths))
    finally:
        sys.setswitchinterval(interval)
    for width, results in zip(widths, together, strict=True):
        assert_same(results, work(width))
    assert gc.isenabled()


def test_a_bad_index_is_raised_in_its_own_thread_and_stops_no_other(backend):
    expected, has_erred, other_is_done = Loop().weights_after(3), threading.Event(), threading.Event()

    def look_up(index):
        context = pq.context.Context.default()
        table, row = (pq.matrix.Matrix.from_npa(np.ones((n, 2), np.float32)) for n in (3, 1))
        try:
            table.slice_rows(context, pq.matrix.Matrix.from_npa(np.array([[index]], np.int32)), row)
        finally:
            has_erred.set()
            other_is_done.wait()
        return row.to_host()

    with ThreadPoolExecutor(1) as pool:
        bad = pool.submit(look_up, 3)
        has_erred.wait()
        try:
            assert_same(Loop().weights_after(3), expected)
        finally:
            other_is_done.set()
        with pytest.raises(IndexError, match=r"index 3 is outside the range 0\.\.2"):
            bad.result()
        assert_same(pool.submit(look_up, 2).result(), [[1, 1]])
