"""Models: order, modes, replay and saved state."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyquagga
from pyquagga import Model, _replay
from pyquagga._base import tracing
from pyquagga.blocks import DotBlock, NonlinearityBlock
from pyquagga.connector import Connector
from pyquagga.context import Context, _cpu
from pyquagga.cuda import _memory
from pyquagga.matrix import Matrix
from tests.support.helpers import add_gradient, assert_close, assert_same, host, loss_of, subclass, variable
from tests.support.training import LanguageModel


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


class Doubler:
    """A user's block."""

    def __init__(self, x):
        self.context, self.passes = Context(), 0
        self.x, self.dL_dx = x.register_usage(self.context, self.context)
        self.output = Connector(Matrix.empty_like(x), 0)

    def fprop(self):
        self.passes += 1
        self.x.scale(self.context, 2, self.output)
        self.output.fprop()

    def bprop(self):
        self.dL_dx.add_scaled(self.context, 2, self.output.backward_matrix)


class CapturableDoubler(Doubler):
    capturable = True


class TalkativeDoubler(Doubler):
    capturable = True

    def fprop(self):
        super().fprop()
        self.seen = self.output.to_host()


def test_blocks_run_in_order_and_those_without_a_method_are_skipped():
    log = []

    class Logger:
        def __init__(self, name, methods):
            for method in methods:
                setattr(self, method, lambda method=method: log.append(f"{name}.{method}"))

    everything = ["fprop", "bprop", "set_testing_mode", "set_training_mode"]
    model = Model(iter([Logger("a", everything), Logger("b", []), Logger("c", everything[:2])]))
    for method in everything:
        getattr(model, method)()
    assert log == ["a.fprop", "c.fprop", "c.bprop", "a.bprop", "a.set_testing_mode", "a.set_training_mode"]


def test_blocks_cannot_be_added_later_only_to_be_ignored():
    with pytest.raises(AttributeError, match="append"):
        Model([]).blocks.append(None)


def test_a_language_model_learns(precision):
    losses = LanguageModel().train(range(60))
    assert losses[0] > 2
    assert np.mean(losses[-5:]) < 0.7


def eventful_run(unrolled):
    net, losses = LanguageModel(unrolled=unrolled), []
    for turn, (T, B) in enumerate([(5, 4), (3, 4), (5, 2), (5, 4), (3, 4)]):
        losses += net.train(range(3 * turn, 3 * turn + 3), T=T, B=B)
        net.model.set_testing_mode()
        for _ in range(2):
            net.model.fprop()
            losses.append(loss_of(net.loss))
        net.model.set_training_mode()
        if turn % 2:
            net.lstm.reset_state()
    return losses, net.weights()


@pytest.mark.parametrize("unrolled", [False, True])
def test_replayed_and_eager_runs_give_the_same_bits(precision, unrolled, monkeypatch):
    replays = count_calls(monkeypatch, _replay._Recording, "replay")
    pyquagga.replay = False
    eager = eventful_run(unrolled)
    assert not replays
    pyquagga.replay = True
    replayed = eventful_run(unrolled)
    assert len(replays) > 20
    assert_same(replayed[0], eager[0], "the losses")
    assert_same(replayed[1], eager[1], "the weights")


def test_a_warm_step_is_three_graphs_and_allocates_nothing(precision, monkeypatch):
    net = LanguageModel()
    net.train(range(5))
    replays = count_calls(monkeypatch, _replay._Recording, "replay")
    allocations = [
        count_calls(monkeypatch, kind, "__init__") for kind in (_cpu.HostMemory, _memory.DeviceMemory)
    ]
    net.train(range(2))
    assert sum(bool(recording._calls) for (recording,) in replays) == 2 * 3
    assert allocations == [[], []]


@pytest.mark.gpu
def test_a_warm_step_never_waits_for_the_device(monkeypatch):
    pyquagga.processor_type = "gpu"
    net = LanguageModel()
    net.train(range(5))
    waits = [
        count_calls(monkeypatch, pyquagga.cudart, f"cuda_{kind}_synchronize") for kind in ("stream", "device")
    ]
    net.feed(5)
    net.step()
    net.loss.calculate_loss(Context.default())
    assert waits == [[], []]


@pytest.mark.parametrize("replay", [False, True])
def test_the_cost_in_python_does_not_grow_with_the_length(backend, replay, monkeypatch):
    stream = type(Context.default()._stream)

    def answer_without_computing(self, primitive, arguments, run=stream.run):
        return run(self, primitive, arguments) if primitive.__name__ == "recurrence_path" else None

    def calls_in_a_step(T):
        net, calls = LanguageModel(T), []
        net.train(range(5), T=T)
        with monkeypatch.context() as patch:
            if backend == "cpu" or not replay:  # A primitive may loop over the steps; a graph does not.
                patch.setattr(stream, "run", answer_without_computing)
            sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
            try:
                net.step()
            finally:
                sys.setprofile(None)
        return len(calls)

    pyquagga.replay = replay
    assert calls_in_a_step(40) < calls_in_a_step(4) + 36  # less than one call for each step more


@pytest.mark.parametrize(
    ("block_class", "replayed"),
    [
        (Doubler, False),
        (CapturableDoubler, True),
        (subclass(CapturableDoubler), False),
        (TalkativeDoubler, False),
    ],
    ids=["plain", "capturable", "subclass", "capturable but downloading"],
)
def test_a_users_block_is_replayed_only_if_it_may_be(backend, rng, block_class, replayed):
    x = variable(np.zeros((2, 3)))
    before = NonlinearityBlock(x, "tanh")
    middle = block_class(before.output)
    after = NonlinearityBlock(middle.output, "relu")
    model = Model([before, middle, after])
    for _ in range(8):
        values = rng.standard_normal((2, 3), np.float32)
        x.assign_npa(Context(), values)
        x.fprop()
        model.fprop()
        add_gradient(after.output, np.ones((2, 3)))
        model.bprop()
        assert_close(after.output, 2 * np.tanh(values).clip(0))
        assert_close(x.backward_matrix, 2 * (values > 0) / np.cosh(values) ** 2)
    assert middle.passes < 4 if replayed else middle.passes == 8


def test_a_subclass_or_a_patched_built_in_block_keeps_its_side_effects(backend):
    seen = []

    class Spy(NonlinearityBlock):
        def fprop(self):
            seen.append("subclass")
            super().fprop()

    patched = NonlinearityBlock(variable([[1]]), "relu")
    patched.fprop = lambda: seen.append("patched")
    model = Model([Spy(variable([[1]]), "relu"), patched])
    for _ in range(4):
        model.fprop()
    assert seen == ["subclass", "patched"] * 4


def test_a_consumer_that_registers_late_has_its_gradient_reset(backend):
    x = variable([[1, 2]])
    model = Model([block := NonlinearityBlock(x, "relu")])
    for _ in range(3):
        model.fprop()
    for _ in range(4):
        x.fprop()
        model.fprop()
        add_gradient(block.output, [[3, 4]])
        model.bprop()
        assert_same(x.backward_matrix, [[3, 4]])


def test_a_model_may_be_a_block_of_another(backend):
    x = variable([[1, 2]])
    first = DotBlock(variable([[1], [1]]), None, x)
    second = NonlinearityBlock(first.output, "relu")
    outer = Model([Model([first]), second])
    for value in range(4):
        x.fill(Context(), value)
        outer.fprop()
        assert_same(second.output, [[2 * value]])


def test_the_oldest_recordings_make_way(backend, monkeypatch):
    monkeypatch.setattr(_replay, "_MAX_RECORDINGS", 2)
    x = variable(np.ones((3, 1)))
    model = Model([block := CapturableDoubler(x)])
    for x.nrows in (1, 2, 1, 3, 1, 2):
        model.fprop()
        assert_same(block.output, 2 * host(x))
    assert block.passes == 4


def test_two_threads_train_as_each_would_alone(backend):
    def train(net):
        net.train(range(6))
        return net.weights()

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(train, [LanguageModel(), LanguageModel()]))
    assert_same(results, [train(LanguageModel())] * 2)


def test_a_resumed_run_gives_the_same_bits(precision):
    whole, resumed = LanguageModel(), LanguageModel()
    whole.train(range(4))
    resumed.train(range(10, 15))
    for source, target in zip(whole.stateful, resumed.stateful, strict=True):
        target.load_state_dict(source.state_dict())
    assert resumed.train(range(4, 8)) == whole.train(range(4, 8))
    assert_same(resumed.weights(), whole.weights())


def test_a_run_resumed_after_a_short_batch_gives_the_same_bits(backend):
    whole, resumed = LanguageModel(), LanguageModel()
    whole.train(range(2))
    whole.train(range(2), B=2)
    for source, target in zip(whole.stateful, resumed.stateful, strict=True):
        target.load_state_dict(source.state_dict())
    assert resumed.train(range(3)) == whole.train(range(3))


@pytest.mark.gpu
def test_state_moves_from_the_gpu_to_the_cpu():
    on_cpu = LanguageModel()
    pyquagga.processor_type = "gpu"
    on_gpu = LanguageModel()
    on_gpu.train(range(3))
    on_cpu.model.load_state_dict(on_gpu.model.state_dict())
    expected = on_gpu.train([3])
    pyquagga.processor_type = "cpu"
    assert_close(on_cpu.train([3]), expected, bound="fp32")


def test_a_state_that_does_not_fit_is_named_and_changes_nothing(backend):
    net = LanguageModel()
    before, state = net.weights(), {name: np.zeros_like(a) for name, a in net.model.state_dict().items()}
    for wrong, message in [
        ({name: a for name, a in state.items() if name != "V"}, "lacks 'V'"),
        (state | {"extra": 0}, "has no place for 'extra'"),
        (state | {"V": state["V"].T}, r"'V' .* float32 of shape \(10, 11\), not float32 of shape \(11, 10\)"),
        (state | {"V": state["V"].astype(np.float64)}, "not float64"),
    ]:
        with pytest.raises(ValueError, match=message):
            net.model.load_state_dict(wrong)
    assert_same(net.weights(), before)


def test_a_recording_depends_only_on_what_its_own_run_read(backend, monkeypatch):
    x, flag, other = variable([[1.0]]), tracing.Tracked(True), tracing.Tracked(0)
    replayer = _replay.Replayer(lambda: x.fill(Context.default(), other._get() if flag._get() else 7))
    replayer()
    flag._set(False)
    replays = count_calls(monkeypatch, _replay._Recording, "replay")
    for value in range(5):
        other._set(value)
        replayer()
    assert len(replays) == 4
    assert_same(x, [[7]])


def test_taking_the_address_of_an_unrelated_matrix_keeps_the_recordings(backend):
    model = Model([block := CapturableDoubler(variable([[1.0]]))])
    for _ in range(5):
        getattr(Matrix.empty(1, 1), "npa" if backend == "cpu" else "data")
        model.fprop()
    assert block.passes == 1


def test_a_list_among_the_blocks_is_not_skipped(backend):
    block = NonlinearityBlock(variable([[1]]), "tanh")
    with pytest.raises(TypeError, match="position 1 holds a list, not a block"):
        Model([block, [NonlinearityBlock(block.output, "tanh")]])


def test_a_deep_copy_that_would_lose_its_wiring_is_refused(backend):
    block = NonlinearityBlock(variable([[1]]), "tanh")
    for whole in (block, Model([block])):
        with pytest.raises(TypeError, match="a NonlinearityBlock cannot be copied; build another"):
            copy.deepcopy(whole)


def test_a_block_in_place_of_its_output_is_named(backend):
    with pytest.raises(TypeError, match=r"not NonlinearityBlock: pass the block's result, such as \.output"):
        NonlinearityBlock(NonlinearityBlock(variable([[1]]), "tanh"), "tanh")


def test_a_replay_orders_its_storages_again_only_after_another_context_has_used_one(backend, monkeypatch):
    x = variable(np.ones((2, 3)))
    block, other = NonlinearityBlock(x, "relu"), Context()
    model = Model([block])
    for _ in range(4):
        model.fprop()
    orderings = count_calls(monkeypatch, _replay._Recording, "_order")
    model.fprop()
    assert not orderings
    for value in (2.0, 3.0):
        x.fill(other, value)
        model.fprop()
        assert x.last_usage_context is block.output.last_modif_context is Context.default()
        seen = block.output.to_host(other)
        other.synchronize()
        assert_close(seen, np.full((2, 3), value))
