"""The benchmark of fit, shrunk."""

import gc
from dataclasses import replace

import pytest

from benchmarks import fitting
from benchmarks.workloads import WORKLOADS


def test_both_times_and_the_share_are_printed(backend, monkeypatch, capsys):
    tiny = replace(WORKLOADS["bi-tagger"], vocabulary=11, embedding=5, hidden=6, batch=3, tags=4)
    monkeypatch.setitem(WORKLOADS, "bi-tagger", tiny)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    assert fitting.main(["--device", backend, "--sentences", "4", "--epochs", "1", "2"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-2:]]
    assert [row[0] for row in rows] == ["1", "2"]
    for _, fit, bare, share in rows:
        assert float(share.rstrip("%")) == pytest.approx(100 * float(bare) / float(fit), rel=0.02, abs=1)
