"""What fit tells: metrics, callbacks and the progress bar."""

import builtins
import csv
import io
import struct
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import pyquagga as pq
from pyquagga.learning.callbacks import CsvLogger, TensorBoardLogger
from pyquagga.learning.metrics import EntityF1
from pyquagga.network._running.recipe import Recipe
from tests.network.fit_cases import Line, Tagger, descent, sentences, slope

ONE = {"x": [1], "y": [1]}
TAGS = ["O", "B-PER", "I-PER"]


def arguments_of_a_metric(network, data):
    seen = []
    network.fit(data, data, metrics={"a": lambda *given: seen.append(given) or 0}, verbose=False)
    return seen[0]


def test_a_metric_gets_what_predict_gives_and_the_targets_in_that_form(backend):
    tagger, examples = Tagger(), sentences(9)
    words, tags = map(list, zip(*examples, strict=True))
    found = arguments_of_a_metric(tagger, examples)
    np.testing.assert_equal(found, (tagger.predict(words=words), tags))


def test_several_losses_come_by_name_and_without_targets_a_metric_gets_the_inputs(backend):
    class Two(Line):
        again = pq.SquaredError(Line.guess, Line.x)

    class Own(Line):
        loss = pq.Minimize(pq.Formula(lambda a, b: (a - b) ** 2, Line.guess, Line.y))

    data = {"x": [1, 2], "y": [3, 4]}
    for network, expected in ((Two(), {"loss": "y", "again": "x"}), (Own(), {"x": "x", "y": "y"})):
        predictions, targets = arguments_of_a_metric(network, data)
        np.testing.assert_equal(predictions, network.predict(x=data["x"]))
        np.testing.assert_equal(targets, {name: np.c_[data[key]] for name, key in expected.items()})


@pytest.mark.parametrize(("maximize", "best"), [(True, 2), (False, 3)])
def test_patience_goes_by_a_metric_in_the_direction_given(backend, maximize, best):
    line, scores = Line(), iter([2, 3, 1, 2, 2, 2])
    options = {"metrics": {"discount": lambda *_: next(scores)}, "monitor": "discount", "maximize": maximize}
    history = line.fit(ONE, ONE, epochs=9, patience=2, **options, **descent())
    assert (history.best_step, history.step, len(history.metrics["discount"])) == (best, best + 2, best + 2)
    assert slope(line) == pytest.approx(1 - 0.8**best)


def test_built_in_losses_and_error_rates_should_fall():
    names = ["loss", "tags.loss", "error_rate", "token_error_rate", "ctc.error_rate", "accuracy", "f1"]
    assert [Recipe(1, 1, 1, 0, monitor=name).as_loss(1) for name in names] == [1, 1, 1, 1, 1, -1, -1]


def test_entity_f1_counts_whole_entities_and_is_known_to_be_better_when_higher(backend):
    f1 = EntityF1(TAGS)
    # Of three entities found, one is among the two true ones.
    assert f1([[1, 2, 0, 1], [], [1, 0]], [[1, 2, 0, 0], [], [1, 2]]) == 2 * 1 / (3 + 2)
    assert f1([[0]], [[0]]) == 0
    options = {"metrics": {"f1": f1}, "monitor": "f1", "patience": 9, "verbose": False}
    history = Tagger().fit(sentences(60), sentences(20, 1), epochs=6, batch=8, lr=0.05, **options)
    curve = dict(history.metrics["f1"])
    assert curve[history.best_step] == max(curve.values()) > min(curve.values())


def test_a_metric_that_cannot_be_used_is_refused_by_name():
    for score in (np.nan, [1, 2], None):
        with pytest.raises(ValueError, match="the metric 'a' must give one finite number"):
            Line().fit(ONE, ONE, metrics={"a": lambda *_, score=score: score})
    for tags in (["NOUN", "VERB"], {"O": 1, "B-PER": 0}, [0, 1]):
        with pytest.raises(ValueError, match="EntityF1 needs a list of tags"):
            EntityF1(tags)
    with pytest.raises(ValueError, match="ids below 3"):
        EntityF1(TAGS)([[3]], [[0]])


def logged_run(*callbacks):
    line = Line()
    line.fit(ONE, ONE, steps=20, valid_every=10, callbacks=callbacks, **descent())


def test_callbacks_get_the_step_and_its_scores_and_may_use_the_network(backend):
    line, seen = Line(), []

    def callback(step, scores):
        if step % 10 == 0:
            seen.append((step, scores))
        if "valid_loss" in scores:
            assert line.evaluate(ONE)["loss"] == scores["valid_loss"]

    line.fit(ONE, ONE, steps=20, valid_every=10, callbacks=[callback], **descent())
    assert seen == [
        (step, pytest.approx(scores, rel=1e-4))
        for step in (10, 20)
        for scores in ({"loss": 0.64 ** (step - 1), "lr": 0.1}, {"valid_loss": 0.64**step})
    ]


def test_the_logs_hold_what_a_callback_gets(backend, tmp_path):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    seen, path = [], tmp_path / "logs" / "log.csv"
    logged_run(CsvLogger(path))  # A new run starts the file over.
    logged_run(
        CsvLogger(path),
        TensorBoardLogger(tmp_path / "board"),
        lambda step, scores: seen.extend((step, *score) for score in scores.items()),
    )
    rows = csv.DictReader(path.read_text().splitlines())
    assert [(int(row["step"]), row["name"], float(row["value"])) for row in rows] == seen
    (file,) = (tmp_path / "board").iterdir()
    records, found = io.BytesIO(file.read_bytes()), []
    while header := records.read(12):  # A record is its length and then its data, each with a checksum.
        event = events.Event.FromString(records.read(struct.unpack("<QI", header)[0] + 4)[:-4])
        found += [(event.step, each.tag, each.simple_value) for each in event.summary.value]
    assert found == [(step, name, np.float32(value)) for step, name, value in seen]


def test_a_log_replaces_no_other_file_and_names_its_missing_extra(tmp_path, monkeypatch):
    (tmp_path / "data.csv").write_text("text,label\n")
    with pytest.raises(FileExistsError, match="is not a CsvLogger's file"):
        CsvLogger(tmp_path / "data.csv")
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ImportError, match=r"\.\[tensorboard\]"):
        TensorBoardLogger(tmp_path)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("verbose", [True, False])
def test_a_terminal_gets_a_bar_and_a_pipe_keeps_what_is_printed(verbose, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    Line().fit(ONE, epochs=2, callbacks=[lambda step, _: print(step)], verbose=verbose)
    shown = [each in terminal.getvalue() for each in ("━", "step 2/2", "examples/s", "epoch 2  loss")]
    assert shown == [verbose] * 4
    assert capsys.readouterr().out == "1\n2\n"


def test_a_notebook_gets_a_bar_that_is_updated_in_place(monkeypatch):
    shown = []

    def display(thing, display_id):
        return SimpleNamespace(update=lambda new: shown.append(new._repr_mimebundle_([], [])["text/html"]))

    monkeypatch.setattr(builtins, "get_ipython", type("ZMQInteractiveShell", (), {}), raising=False)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    Line().fit(ONE, epochs=2)
    assert "━" in shown[-1]
    assert "step 2/2" in shown[-1]


def test_data_without_a_length_is_reported_by_steps(backend, capsys):
    history = Line().fit(lambda: [(1, 1)], ONE, steps=20)
    assert [step for step, _ in history.valid] == list(range(2, 21, 2))
    assert capsys.readouterr().err.splitlines()[-1].startswith("step 20/20  loss ")
