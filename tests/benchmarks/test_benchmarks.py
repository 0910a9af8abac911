"""The benchmarks, shrunk: both libraries must train the same model, and every command must run."""

import gc
import json
import threading
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import blocks, comparison, kernels, ours, start_up, step, sweep, timing
from benchmarks.forms import CPU_FORMS, Form, gpu_forms
from benchmarks.timing import Measurement
from benchmarks.workloads import WORKLOADS, Convnet, Mlp, Problem

torch = pytest.importorskip("torch")
peer = pytest.importorskip("benchmarks.peer")


def tiny(workload):
    if isinstance(workload, Mlp):  # Without dropout, whose masks differ between the libraries.
        return Mlp(widths=(9, 8, 7, 4), dropouts=(0, 0, 0), batch=6)
    if isinstance(workload, Convnet):
        return Convnet(planes=(3, 4, 5), side=8, classes=4, batch=6)
    return replace(workload, vocabulary=11, embedding=5, hidden=6, batch=3, steps=4)


@pytest.fixture(autouse=True)
def _shrink(monkeypatch):
    for name, workload in WORKLOADS.items():
        monkeypatch.setitem(WORKLOADS, name, tiny(workload))
    for module in (ours, peer):
        monkeypatch.setattr(module, "LEARNING_RATE", 0.05)  # So that a wrong gradient shows in the loss.
    monkeypatch.setattr(comparison, "CPU_PAUSE", 0)
    yield
    gc.unfreeze()


def losses(trainer, steps=6):
    found = []
    for _ in range(steps):
        trainer.step()
        found.append(trainer.loss())
    return found


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("name", WORKLOADS)
def test_both_libraries_take_the_same_steps(backend, name, split):
    problem = Problem.draw(WORKLOADS[name])
    theirs = peer.Trainer(problem, "cpu", Form("fp32", split=split))
    # nn.LSTM has two biases where one would do, and Adam would move their sum twice as fast.
    for module in theirs.model.modules():
        for *_, second_bias in module.all_weights if isinstance(module, torch.nn.LSTM) else ():
            second_bias.requires_grad_(False)
    found = losses(ours.Trainer(problem, backend, "fp32"))
    np.testing.assert_allclose(found, losses(theirs), rtol=1e-4)
    assert found[-1] < 0.95 * found[0]


def test_step_prints_and_saves_every_form(tmp_path, capsys):
    path = tmp_path / "step.json"
    assert step.main(["gru", "--device", "cpu", "--precisions", "fp32", "mixed", "--json", str(path)]) == 0
    saved = json.loads(path.read_text())["results"]["gru"]
    assert all(saved[f"PyTorch {form}"]["ms"] > 0 for form in CPU_FORMS)
    printed = capsys.readouterr().out
    assert f"{saved['pyquagga fp32']['ms']:.3f}" in printed
    assert "over 1 of 16 recurrent workloads" in printed


def test_a_failing_form_is_reported_and_the_run_goes_on(monkeypatch, capsys):
    monkeypatch.setattr(peer.Trainer, "loss", lambda self: float("nan"))
    monkeypatch.setattr(step, "CPU_FORMS", CPU_FORMS[:1])
    assert step.main(["mlp", "gru", "--device", "cpu"]) == 1
    printed = capsys.readouterr().out
    assert printed.count("failed") == 2
    assert "mlp, PyTorch eager fp32 and 1 more\n  FloatingPointError: the loss became nan" in printed


def test_the_gpu_tables_hold_each_precision_against_its_rivals(monkeypatch, capsys):
    times = {"eager tf32": 12, "graph tf32": 6, "graph 16-bit": 4, "graph fp32": 9, "fp32": 3, "mixed": 1}

    def took(ms):
        return Measurement(ms, ms, [ms], 1, peak_bytes=ms * 2**20)

    monkeypatch.setattr(step, "prepare", lambda device, with_peer: ("gpu", {}))
    monkeypatch.setattr(ours, "measure", lambda problem, device, precision, budget: took(times[precision]))
    monkeypatch.setattr(
        peer, "measure", lambda problem, device, form, budget: took(times[form.column] + (not form.split))
    )
    assert step.main(["gru"]) == 0
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert [row for row in rows if row.startswith("gru")] == [
        "gru 12.000 9.000 6.000 4.000 3.000 1.000",
        "gru 4.00 3.00 4.00 graph fp16 split",
        "gru 12 9 6 4 3 1",
    ]
    assert (
        "fp32 vs eager tf32: geometric mean 4.00 over 1 of 16 recurrent workloads; lowest 4.00, gru" in rows
    )


def test_the_peer_gets_every_variant_that_could_win():
    names = {str(form) for form in gpu_forms(WORKLOADS["char-medium"])}
    modes = ("eager tf32", "graph fp32", "graph tf32", "graph fp16", "graph bf16")
    assert names == {mode + variant for mode in modes for variant in ("", " split")}
    assert Form("bf16", compiled=True) in gpu_forms(WORKLOADS["mlp"], all_forms=True, compiled=True)


def test_the_peer_compiles_the_cell_and_not_the_loop(monkeypatch):
    assert Form("tf32", graphed=True, compiled=True) in gpu_forms(WORKLOADS["own-cell"], compiled=True)
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda function: compiled.append(function) or function)
    trainer = peer.Trainer(Problem.draw(WORKLOADS["own-cell"]), "cpu", Form("fp32", compiled=True))
    assert compiled == [trainer.model.cell]


def test_the_peers_own_cell_learns_under_autocast():
    found = losses(peer.Trainer(Problem.draw(WORKLOADS["own-cell"]), "cpu", Form("bf16")))
    assert found[-1] < 0.95 * found[0]


def test_the_peer_can_be_kept_to_some_columns(monkeypatch):
    forms = []
    monkeypatch.setattr(step, "prepare", lambda device, with_peer: ("gpu", {}))
    monkeypatch.setattr(ours, "measure", lambda *_: Measurement(1, 1, [1], 1, 1))
    monkeypatch.setattr(peer, "measure", lambda *args: forms.append(str(args[2])) or ours.measure())
    assert step.main(["mlp", "--columns", "graph 16-bit", "graph fp32"]) == 0
    assert sorted(forms) == ["graph bf16", "graph fp16", "graph fp32"]


def test_every_measurement_of_ours_has_a_stream_of_its_own(backend, monkeypatch):
    seen, original = [], ours.Trainer.peak_bytes

    def peak_bytes(self):
        seen.append((self._context._stream, threading.current_thread()))
        return original(self)

    monkeypatch.setattr(ours.Trainer, "peak_bytes", peak_bytes)
    for _ in range(2):
        assert isinstance(ours.measure(Problem.draw(WORKLOADS["mlp"]), backend, "fp32", 0), Measurement)
    assert all(first is not second for first, second in zip(*seen, strict=True))


@pytest.mark.gpu
def test_the_peak_memory_does_not_depend_on_what_was_measured_before():
    small, large = WORKLOADS["gru"], replace(WORKLOADS["gru"], hidden=300, batch=64, steps=50)
    peaks = [ours.measure(Problem.draw(each), "gpu", "mixed", 0).peak_bytes for each in (small, large, small)]
    assert peaks[0] == peaks[2] < peaks[1]


def test_the_chart_shows_wins_losses_and_failures_and_is_the_same_twice(tmp_path):
    chart = pytest.importorskip("benchmarks.chart")

    def result(ours, *theirs, **workload):
        outcomes = [{"error": "no"} if ms is None else {"ms": ms} for ms in (ours, *theirs)]
        names = ["pyquagga mixed", "PyTorch graph fp16", "PyTorch graph bf16"]
        return {"workload": workload, **dict(zip(names, outcomes, strict=False))}

    runs = {
        "step": {"win": result(1, 3, 2.5), "doubtful": result(2, 3, None), "broken": result(None, 1)},
        "sweep": {"a": result(4, 3, hidden=96, batch=1), "b": result(4, 5, hidden=96, batch=7)},
    }
    for name, results in runs.items():
        (tmp_path / name).write_text(json.dumps({"facts": {"device": "A GPU"}, "results": results}))
    paths = [tmp_path / "first.svg", tmp_path / "second.svg"]
    for path in paths:
        assert chart.main([str(tmp_path / "step"), str(tmp_path / "sweep"), "--out", str(path)]) == 0
    assert paths[0].read_bytes() == paths[1].read_bytes()
    texts = set(ElementTree.parse(paths[0]).getroot().itertext())
    assert {"win", "2.50×", "1.50×*", "no figure", "0.75×", "1.25×"} <= texts


def test_sweep_prints_a_grid(capsys):
    assert sweep.main(["--device", "cpu", "--hidden", "5", "--batches", "1", "3"]) == 0
    hidden, *ratios = capsys.readouterr().out.splitlines()[-1].split()
    assert hidden == "5"
    assert [float(ratio) > 0 for ratio in ratios] == [True, True]


def test_kernels_are_ranked_by_their_time_a_step():
    cell = "void quagga::(anonymous namespace)::cell<float, (quagga::Kind)1>(quagga::Layer<float>, long)"
    launches = [("Memset (Device)", 3.0), (cell, 3.0), (cell, 3.0), ("sum(float*)", 1.0)] * 2
    assert kernels.summarize(launches, steps=2, max_rows=2)[1:] == [
        ["cell<float,(Kind)1>", "2", "6.0", "3.0", "60%"],
        ["Memset (Device)", "1", "3.0", "3.0", "30%"],
        ["1 others", "1", "1.0", "1.0", "10%"],
        ["total", "4", "10.0", "2.5", "100%"],
    ]


def test_every_block_is_timed_beside_pytorch(backend, capsys, monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS_A_RUN", 1e-9)
    monkeypatch.setattr(timing, "_CLOCK_RUNS", 1)
    assert blocks.main(["--device", backend, "--megabytes", "0.01"]) == 0
    rows = {name: cells for name, *cells in map(str.split, capsys.readouterr().out.strip().splitlines()[6:])}
    assert rows.keys() == pytest.importorskip("benchmarks.block_cases").CASES.keys()
    assert all(float(cells[0]) <= float(cells[1]) for cells in rows.values())


def test_start_up_is_timed_for_both_libraries(capsys, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    start_up.main(["--device", "cpu", "--runs", "1"])
    rows = [line.split() for line in capsys.readouterr().out.strip().splitlines()[-2:]]
    assert [name for name, *_ in rows] == ["pyquagga", "torch"]
    assert all(0 < float(imported) < float(stepped) for _, imported, stepped in rows)
