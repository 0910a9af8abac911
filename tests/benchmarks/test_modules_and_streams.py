"""The benchmarks of the PyTorch modules and of streams, shrunk."""

from dataclasses import replace

import pytest

from benchmarks import streams, timing

pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS_A_RUN", 1e-9)


def test_modules_has_a_row_for_each_setting(backend, monkeypatch, capsys):
    from benchmarks import modules

    monkeypatch.setattr(modules, "_SECONDS_A_RUN", 1e-9)
    monkeypatch.setattr(modules, "LAYERS", ["tiny"])
    tiny = replace(modules.WORKLOADS["bi-tagger"], embedding=8, hidden=8, batch=3, steps=6)
    monkeypatch.setattr(modules, "WORKLOADS", {"tiny": tiny})
    assert modules.main(["--device", backend]) == 0
    assert capsys.readouterr().out.count(" = ") == (10 if backend == "gpu" else 2)


def test_streams_has_a_row_for_each_batch(backend, capsys):
    assert streams.main(["--device", backend, "--batches", "1", "3"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[-2:]] == ["1", "3"]
