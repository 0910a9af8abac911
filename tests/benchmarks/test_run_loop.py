"""The RunLoop benchmark, shrunk: it must time the bare step's model, replayed."""

import gc
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import ours, run_loop
from benchmarks.workloads import WORKLOADS, Problem
from pyquagga._base import tracing

TINY = replace(WORKLOADS["char-medium"], vocabulary=11, embedding=5, hidden=6, batch=3, steps=4)


def test_the_program_has_the_bare_steps_loss_on_each_fresh_batch(backend, monkeypatch):
    monkeypatch.setattr(run_loop, "LEARNING_RATE", 0)
    problem = Problem.draw(TINY)
    program = run_loop.Program(problem, period=1)
    expected = []
    for _ in range(5):
        program.run(1)
        inputs, labels = program.data.x.to_host(), np.hstack(program.data.y.to_host())
        np.testing.assert_array_equal(inputs[:, 1:], labels[:, :-1])
        trainer = ours.Trainer(replace(problem, inputs=inputs, labels=labels), backend, "fp32")
        trainer.step()
        expected.append(trainer.loss())
    assert len(set(expected)) == 5
    # The first report covers two steps.
    np.testing.assert_allclose(program.losses, [np.mean(expected[:2]), *expected[2:]], rtol=1e-5)


def test_the_program_is_all_replayed_after_its_warm_up(precision, monkeypatch):
    program = run_loop.Program(Problem.draw(TINY), period=2)
    program.run(run_loop._WARM_UP_STEPS)
    monkeypatch.setattr(tracing, "tracing", lambda: pytest.fail("a segment ran as Python again"))
    program.run(4)
    assert len(program.losses) == 4


def test_both_times_and_their_ratio_are_printed(monkeypatch, capsys):
    monkeypatch.setitem(WORKLOADS, "char-medium", TINY)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    assert run_loop.main(["--device", "cpu", "--precisions", "mixed", "tf32"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-2:]]
    assert [row[0] for row in rows] == ["mixed", "tf32"]
    for _, bare, looped, ratio in rows:
        assert float(ratio) == pytest.approx(float(looped) / float(bare), rel=0.02)
