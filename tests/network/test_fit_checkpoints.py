"""fit(checkpoint=...): saving, stopping and going on."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import pyquagga as pq
from pyquagga.learning import _saving
from pyquagga.learning.callbacks import CsvLogger
from pyquagga.learning.policies import FixedValuePolicy, PlateauValuePolicy
from pyquagga.learning.steps import AdamStep, SgdStep
from pyquagga.network._running import streamed_batches
from tests.network.fit_cases import RUNS, Indexed, Line, Tagger, assert_same_weights, fit, growing, sentences

ROOT = Path(__file__).parents[2]
# It saves after every step, so that most kills come in the middle of a save.
PROGRAM = """
import sys
from types import SimpleNamespace
import pyquagga
from pyquagga.learning import _saving
from pyquagga.learning.callbacks import CsvLogger
from pyquagga.network._running import streamed_batches
from tests.network.fit_cases import fit
pyquagga.processor_type, name, folder = sys.argv[1:]
_saving.SAVE_SECONDS, _saving._SAVING_SHARE, streamed_batches.BUFFER_BATCHES = 0, float("inf"), 3
each_step = SimpleNamespace(notify=lambda: print(flush=True))
length = {"epochs": 20} if name == "a list" else {"steps": 180, "valid_every": 10}
fit(name, checkpoint=folder, observers=[each_step], callbacks=[CsvLogger(folder + ".csv")], **length)
"""


@pytest.fixture(autouse=True)
def _small_buffers(monkeypatch):
    monkeypatch.setattr(streamed_batches, "BUFFER_BATCHES", 3)


@pytest.fixture
def _saving_each_step(monkeypatch):
    monkeypatch.setattr(_saving, "SAVE_SECONDS", 0)
    monkeypatch.setattr(_saving, "_SAVING_SHARE", float("inf"))


def after(steps, action=lambda: signal.raise_signal(signal.SIGINT)):
    """Observers that act once so many steps of this call are taken."""
    taken = []
    return [SimpleNamespace(notify=lambda: (taken.append(None), len(taken) == steps and action()))]


def saved_step(folder):
    return Tagger.load(folder)._state.steps_taken


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_is_stopped_again_and_again_ends_in_the_same_bits(backend, name, tmp_path):
    unbroken, expected = fit(name)
    for step in range(5, 36, 5):
        with pytest.raises(KeyboardInterrupt):
            fit(name, checkpoint=tmp_path, observers=after(5))
        assert saved_step(tmp_path) == step
    for _ in range(2):  # The second call finds it finished.
        network, history = fit(name, checkpoint=tmp_path)
        assert history == expected
        assert_same_weights(network, unbroken)
    assert_same_weights(Tagger.load(tmp_path), unbroken)


@pytest.mark.parametrize("name", ["a list", "everything"])
def test_a_run_that_is_killed_at_20_random_moments_ends_in_the_same_bits(backend, name, rng, tmp_path):
    def start(folder):
        command = [sys.executable, "-c", PROGRAM, backend, name, str(tmp_path / folder)]
        return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, stdout=subprocess.PIPE)

    def finish(folder):
        with start(folder) as process:
            steps = len(process.communicate()[0])
        assert process.returncode == 0
        return steps

    for _ in range(20):
        with start("killed") as process:
            # Counting steps, and not just time, keeps a fast machine from finishing before the last kill.
            for _ in range(rng.integers(1, 5)):
                assert process.stdout.readline()
            time.sleep(rng.uniform(0, 0.003))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert finish("killed") < finish("unbroken") - 10
    assert contents(tmp_path / "killed") == contents(tmp_path / "unbroken")
    assert (tmp_path / "killed.csv").read_text() == (tmp_path / "unbroken.csv").read_text()


def test_the_same_network_can_go_on_after_ctrl_c_and_then_be_fitted_anew(backend, tmp_path):
    unbroken, network, options = Tagger(rate=0.3), Tagger(rate=0.3), {"verbose": False, "batch": 3}
    for count in (12, 9):
        unbroken.fit(sentences(count), **options)
        options["checkpoint"] = tmp_path / str(count)
        with pytest.raises(KeyboardInterrupt):
            network.fit(sentences(count), observers=after(2), **options)
        network.fit(sentences(count), **options)
        del options["checkpoint"]
        assert_same_weights(network, unbroken)


def test_a_stop_within_a_validation_of_averaged_weights_loses_nothing(backend, tmp_path):
    def valid(stops):
        passes = []

        def read():
            passes.append(None)
            if len(passes) == stops:
                signal.raise_signal(signal.SIGINT)
            return RUNS["everything"]()["valid"]()

        return read

    unbroken, expected = fit("everything")
    with pytest.raises(KeyboardInterrupt):
        fit("everything", checkpoint=tmp_path, valid=valid(4))
    assert saved_step(tmp_path) == 12
    network, history = fit("everything", checkpoint=tmp_path)
    assert history == expected
    assert_same_weights(network, unbroken)


def test_sigterm_is_passed_on_once_the_run_is_saved(backend, tmp_path, capsys):
    seen = []
    before = signal.signal(signal.SIGTERM, lambda *_: seen.append(saved_step(tmp_path)))
    try:
        with pytest.raises(KeyboardInterrupt, match="stopped and saved at step 4"):
            fit(
                "a list", checkpoint=tmp_path, observers=after(4, lambda: signal.raise_signal(signal.SIGTERM))
            )
    finally:
        signal.signal(signal.SIGTERM, before)
    assert seen == [4]
    fit("a list", checkpoint=tmp_path, verbose=True)
    assert f"resuming the run in {tmp_path} at step 4 of 36" in capsys.readouterr().err


def test_ctrl_c_stops_a_run_whose_source_has_stalled(backend, tmp_path):
    released = threading.Event()

    def stalling():
        yield from growing(7)
        released.wait()

    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        fit("a generator", train=stalling, checkpoint=tmp_path, observers=after(3, timer.start))
    released.set()
    assert saved_step(tmp_path) == 3


@pytest.mark.usefixtures("_saving_each_step")
@pytest.mark.parametrize("culprit", ["train", "callbacks"])
def test_a_failing_source_or_callback_gives_its_own_error_and_leaves_the_last_save(
    backend, culprit, tmp_path
):
    def source():
        for i, example in enumerate(growing(80)):
            if i == 45:
                raise ConnectionError("lost")
            yield example

    def callback(step, scores):
        if step >= 20:
            raise ConnectionError("lost")

    with pytest.raises(ConnectionError, match=r"^lost$"):
        fit("a generator", checkpoint=tmp_path, **{culprit: source if culprit == "train" else [callback]})
    assert 19 <= saved_step(tmp_path) <= 21
    assert_same_weights(fit("a generator", checkpoint=tmp_path)[0], fit("a generator")[0])


@pytest.mark.usefixtures("_saving_each_step")
def test_weights_that_have_diverged_are_not_saved(backend, tmp_path):
    with pytest.raises(pq.DivergenceError):
        Line().fit(([1], [1]), steps=50, lr=FixedValuePolicy(1e9), optimizer=SgdStep, checkpoint=tmp_path)
    assert 1e9 < abs(Line.load(tmp_path).state_dict()["guess.W"]) < np.inf


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("a list", {"train": sentences(27, 5)}, "other train data"),
        ("a list", {"valid": sentences(3)}, "other valid data"),
        ("a list", {"batch": 4}, "batch 3, not 4"),
        ("a list", {"epochs": 5}, "epochs 4.0, not 5.0"),
        ("a list", {"lr": 0.1}, "lr 0.003, not 0.1"),
        ("a list", {"warmup": 2}, "warmup 7, not 2"),
        ("a list", {"weight_decay": 0}, "weight_decay 0.1, not 0.0"),
        ("a list", {"average": 0.9}, "average None, not 0.9"),
        ("indexed", {"train": Indexed(sentences(35, 5))}, "other train data"),
        ("indexed", {"optimizer": SgdStep}, "optimizer AdamStep, not SgdStep"),
        ("indexed", {"optimizer": partial(AdamStep, clip_norm=1)}, "the optimizer's clip_norm 5.0, not 1"),
        ("a generator", {"train": lambda: sentences(80)}, "other train data"),
        ("windows", {"window": 4}, "window 3, not 4"),
        (
            "everything",
            {"lr": PlateauValuePolicy(0.05)},
            r"lr Plateau.*patience=2\), not Plateau.*patience=1",
        ),
        ("everything", {"maximize": False}, "maximize True, not False"),
    ],
)
def test_other_data_or_options_are_refused_by_name(name, change, message, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(name, checkpoint=tmp_path, observers=after(5))
    before = contents(tmp_path)
    with pytest.raises(pq.CheckpointError, match=f"the run in {tmp_path} has {message}"):
        fit(name, checkpoint=tmp_path, **change)
    assert contents(tmp_path) == before


def with_equations(activation=pq.tanh, rate=0.1, scale=2.0):
    class Elman(pq.Cell):
        W, h = pq.Parameter(pq.Cell.inputs + pq.Cell.width, pq.Cell.width), pq.State()

        def step(self, x, h):
            return activation(pq.concat(x, pq.dropout(h, rate)) @ self.W)

    class Net(pq.Network):
        x = pq.Vectors(2)
        hidden = Elman(x, 3)
        terms = pq.Formula(lambda h: scale * h, hidden)
        loss = pq.Minimize(terms)

    return Net()


@pytest.mark.parametrize(
    ("change", "field"),
    [({"activation": pq.sin}, "hidden"), ({"rate": 0.2}, "hidden"), ({"scale": 3}, "terms")],
)
def test_other_equations_are_refused(change, field, tmp_path):
    run = {"train": {"x": np.ones((2, 3, 2))}, "checkpoint": tmp_path, "verbose": False}
    assert with_equations().fit(**run) == with_equations().fit(**run)
    with pytest.raises(pq.CheckpointError, match=f"has other equations for {field};"):
        with_equations(**change).fit(**run)


def test_saved_runs_keep_the_digests_of_their_equations(tmp_path):
    with_equations().fit({"x": np.ones((2, 3, 2))}, checkpoint=tmp_path, verbose=False)
    run = json.loads((tmp_path / "config.json").read_text())["fit"]["run"]
    assert [run["equations for hidden"], run["equations for terms"]] == [
        ["23d9c938f30e2790"],
        ["1392617f165da94b"],
    ]


def test_another_model_is_refused_by_name_and_keeps_its_weights(tmp_path):
    def edited(**fields):
        return type("Tagger", (Tagger,), fields)(rate=0.3, seed=3)

    fit("a list", checkpoint=tmp_path)
    others = {
        "option rate 0.3, not 0.1": Tagger(rate=0.1, seed=3),
        "seed 3, not 0": Tagger(rate=0.3),
        "precision fp32, not mixed": Tagger(rate=0.3, seed=3, precision="mixed"),
        "class Tagger, not Other": type("Other", (Tagger,), {})(rate=0.3, seed=3),
        "field hidden Lstm, not Gru": edited(hidden=pq.Gru(Tagger.embedded, 5)),
        "embedded's width 4, not 6": edited(embedded=pq.Embedding(Tagger.words, 6)),
        "scores's activation None, not tanh": edited(scores=pq.Dense(Tagger.hidden, 3, "tanh")),
    }
    for message, network in others.items():
        before = network.state_dict()
        with pytest.raises(pq.CheckpointError, match=message):
            network.fit(**RUNS["a list"](), checkpoint=tmp_path)
        np.testing.assert_equal(network.state_dict(), before)


def test_nothing_else_is_overwritten(tmp_path):
    Tagger().save(tmp_path / "saved")
    with pytest.raises(pq.CheckpointError, match="not from a checkpoint of fit"):
        fit("a list", checkpoint=tmp_path / "saved")
    (tmp_path / "history.json").write_text("mine")
    with pytest.raises(pq.CheckpointError, match=r"history\.json is not from a saved run"):
        fit("a list", checkpoint=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        fit("a list", checkpoint=tmp_path / "run", observers=after(1))
    with pytest.raises(pq.CheckpointError, match="holds an unfinished run"):
        Tagger().save(tmp_path / "run")


def test_an_optimizer_that_cannot_be_saved_is_refused_before_any_step(tmp_path):
    with pytest.raises(TypeError, match=r"with a checkpoint, optimizer needs state_dict\(\)"):
        fit("indexed", checkpoint=tmp_path / "run", optimizer=lambda *_: SimpleNamespace(notify=print))
    assert not list(tmp_path.iterdir())


def test_a_log_has_each_step_once(backend, tmp_path):
    fit("indexed", callbacks=[CsvLogger(tmp_path / "unbroken.csv")])
    log = CsvLogger(tmp_path / "stopped.csv")
    with pytest.raises(KeyboardInterrupt):
        fit("indexed", checkpoint=tmp_path / "run", callbacks=[log], observers=after(12))
    fit("indexed", checkpoint=tmp_path / "run", callbacks=[log])
    assert (tmp_path / "stopped.csv").read_text() == (tmp_path / "unbroken.csv").read_text()
