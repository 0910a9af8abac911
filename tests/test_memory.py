"""Memory stays flat over many steps, many models and long texts."""

import gc
import sys

import numpy as np
import pytest

import pyquagga as pq
from benchmarks import reading
from pyquagga import _replay, cudart
from pyquagga._base import memory_tracker
from pyquagga.backends.gpu.memory import _without_address
from pyquagga.context import Context, _cpu
from pyquagga.cuda import _memory
from tests.support.training import LanguageModel


class Sorter(pq.Network):
    rows = pq.Option()
    words = pq.Tokens(rows)
    label = pq.Label(2)
    loss = pq.SoftmaxCe(pq.Dense(pq.Pool(pq.Lstm(pq.Embedding(words, 16), 4), "mean"), 2), label)


@pytest.fixture
def held(backend, monkeypatch):
    """Tells the bytes of the buffers that were made during the test, and have not been given back."""
    tracker = memory_tracker.MemoryTracker()
    monkeypatch.setattr({"cpu": _cpu, "gpu": _memory}[backend], "tracker", tracker)
    if backend == "cpu":
        return lambda: tracker.used
    # What the driver says is free would count other processes too.
    gc.collect()
    _memory.release_idle_memory()
    sizes, malloc, free = {}, cudart.cuda_malloc, cudart.cuda_free

    def counted_malloc(nbytes):
        pointer = malloc(nbytes)
        sizes[pointer.value] = nbytes
        return pointer

    monkeypatch.setattr(cudart, "cuda_malloc", counted_malloc)
    monkeypatch.setattr(cudart, "cuda_free", lambda address: (sizes.pop(address, None), free(address)))
    return lambda: sum(sizes.values())


def live_blocks():
    """Of Python's own memory. Nearly every object is one or more."""
    Context.default().synchronize()
    gc.collect()
    sys._clear_type_cache()
    return sys.getallocatedblocks()


@pytest.mark.parametrize(
    ("T", "B", "recordings", "steps"),
    [
        (3, 2, 4, 100),
        *(pytest.param(T, 16, _replay._MAX_RECORDINGS, 100_000, marks=pytest.mark.large) for T in (17, 20)),
    ],
)
def test_steps_of_more_sizes_than_there_are_recordings(held, monkeypatch, T, B, recordings, steps):
    monkeypatch.setattr(_replay, "_MAX_RECORDINGS", recordings)
    model, rng = LanguageModel(T, B), np.random.default_rng(0)
    sizes = [{"T": t + 1, "B": b + 1} for t in range(T) for b in range(B)]

    def after(count):
        for seed, choice in enumerate(rng.integers(len(sizes), size=count)):
            model.train([seed], **sizes[choice])
        for each in sizes:  # So that the same recordings are kept each time.
            model.train(range(3), **each)
        return held(), live_blocks()

    (bytes_before, blocks_before), (bytes_after, blocks_after) = after(max(steps // 10, 100)), after(steps)
    assert bytes_after == bytes_before
    assert blocks_after - blocks_before < min(steps // 2, 2000)


@pytest.mark.parametrize("models", [20, pytest.param(1000, marks=pytest.mark.large)])
def test_models_of_many_sizes_that_are_built_and_dropped(held, monkeypatch, models):
    def use(rows):
        sorter = Sorter(rows=rows)
        sorter.fit([([0, 1], 0), ([1], 1)], epochs=2, verbose=False)
        sorter.predict(words=[[1, 0]])
        return held()

    def live_without_idle():
        """The lists of idle memory vary with the last few models, and `held` bounds what is on them."""
        gc.collect()
        _memory.release_idle_memory()
        assert _without_address.cache_info().maxsize
        _without_address.cache_clear()  # Each new size adds to it, up to that limit.
        return live_blocks()

    scratch = use(2)
    one_model = use(16_000) - scratch
    for module in (memory_tracker, _memory):
        monkeypatch.setattr(module, "SLACK", 0)
    for _ in range(models // 20):  # A GPU's ring of pinned memory keeps its last 256 transfers.
        use(2)
    before, thresholds = live_without_idle(), gc.get_threshold()
    gc.set_threshold(0)  # as in a process with so many objects that Python seldom looks at them all
    try:
        most = max(map(use, np.random.default_rng(0).integers(4000, 16_000, models).tolist()))
    finally:
        gc.set_threshold(*thresholds)
    # Garbage may match what is in use, and on a GPU idle memory may match both.
    assert most < (2 if pq.processor_type == "cpu" else 5) * (scratch + 2 * one_model)
    assert live_without_idle() - before < 2000


@pytest.mark.parametrize(
    ("kind", "megabytes", "most"),
    [
        ("char", 20, 4),
        *(pytest.param(kind, 1000, 3.1, marks=pytest.mark.large) for kind in ("char", "byte")),
        pytest.param("word", 1000, 12, marks=pytest.mark.large),
    ],
)
def test_a_long_text_takes_a_few_bytes_a_token(tmp_path, kind, megabytes, most):
    cost = reading.measure(kind, megabytes, tmp_path)
    assert cost.peak_bytes < most * cost.tokens
