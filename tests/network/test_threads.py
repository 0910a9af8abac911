"""One network, called from several threads."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.context import Context


class Tagger(pq.Network):
    words, tags = pq.Tokens(20), pq.Tokens(4)
    hidden = pq.Lstm(pq.Embedding(words, 8), 8, bidirectional=True)
    loss = pq.SoftmaxCe(pq.Dense(hidden, 4), tags)


@pytest.fixture(autouse=True)
def _frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.fixture
def data(rng):
    words = [rng.integers(20, size=rng.integers(1, 9)) for _ in range(24)]
    return {"words": words, "tags": [each % 4 for each in words]}


def in_a_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result(timeout=60)


def test_each_thread_gets_the_answer_that_it_would_get_alone(backend, data):
    def answers(network, i):
        words, tags = data["words"][i : i + 1], data["tags"][i : i + 1]
        return (
            network.predict(words=words)[0].tolist(),
            network.probabilities(words=words)[0].tolist(),
            network.evaluate(words=words, tags=tags),
        )

    alone, shared = Tagger(), Tagger()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: answers(shared, i), range(24)))
    assert found == [answers(alone, i) for i in range(24)]


def test_calls_beside_fit_see_the_weights_of_some_step_and_leave_its_bits(backend, data):
    class Watcher:
        def notify(self):
            possible.append(alone.probabilities(words=[[1, 2, 3]])[0].tolist())

    alone, shared, possible, seen = Tagger(), Tagger(), [], []
    Watcher().notify()
    alone.fit(data, data, epochs=3, batch=4, observers=[Watcher()], verbose=False)
    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(shared.fit, data, data, epochs=3, batch=4, verbose=False)
        while not fitting.done():
            seen.append(shared.probabilities(words=[[1, 2, 3]])[0].tolist())
        fitting.result()
    assert all(each in possible for each in seen)
    assert any(each in possible[1:-1] for each in seen)  # They did not have to wait for its end.
    np.testing.assert_equal(shared.state_dict(), alone.state_dict())


def test_an_observer_may_wait_for_another_threads_call(backend, data):
    class Asker:
        def notify(self):
            answers.append(in_a_new_thread(lambda: network.predict(words=[[1]])))

    network, answers = Tagger(), []
    network.fit(data, batch=12, observers=[Asker()], verbose=False)
    assert len(answers) == 2


def test_two_fits_at_once_run_one_after_the_other(backend, data):
    alone, shared = Tagger(), Tagger()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: shared.fit(data, batch=8, verbose=False), range(2)))
    for _ in range(2):
        alone.fit(data, batch=8, verbose=False)
    np.testing.assert_equal(shared.state_dict(), alone.state_dict())


def test_loading_weights_is_never_seen_halfway(backend, tmp_path):
    versions = [Tagger(seed=seed) for seed in range(2)]
    states = [each.state_dict() for each in versions]
    possible = [each.probabilities(words=[[1, 2]])[0].tolist() for each in versions]
    network, done = Tagger(), threading.Event()

    def swap():
        while not done.is_set():
            for state in states:
                network.load_state_dict(state)

    with ThreadPoolExecutor(1) as pool:
        swapping = pool.submit(swap)
        try:
            for _ in range(5):
                network.save(tmp_path)
                for each in (network, Tagger.load(tmp_path)):
                    assert each.probabilities(words=[[1, 2]])[0].tolist() in possible
        finally:
            done.set()
        swapping.result()


def test_short_lived_threads_share_the_recordings_and_leave_nothing(backend):
    class Counting(blocks.CompositeBlock):
        capturable = True

        def __init__(self, x):
            self.output = blocks.AddBlock(x, constant=1).output

        def fprop(self):
            runs.append(None)
            super().fprop()

    class Model(pq.Network):
        x = pq.Vector(2)
        y = pq.Apply(Counting, pq.Dense(x, 2, init=1.0, bias=False))

    def contexts():
        return sum(issubclass(type(each), Context) for each in gc.get_objects())

    network, runs = Model(), []
    for _ in range(3):
        network.predict(x=[[1, 2]])
    gc.collect()
    before = len(runs), contexts()
    for i in range(10):
        assert in_a_new_thread(lambda i=i: network.predict(x=[[i, 2]])).tolist() == [[i + 3, i + 3]]
    assert (len(runs), contexts()) == before


def test_an_error_in_one_thread_leaves_the_network_to_the_others(backend):
    network = Tagger()
    with pytest.raises(ValueError, match="ids in"):
        in_a_new_thread(lambda: network.predict(words=[[99]]))
    assert len(in_a_new_thread(lambda: network.predict(words=[[1]]))) == 1
