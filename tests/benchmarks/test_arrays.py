"""The benchmark of array expressions, shrunk."""

import gc

import numpy as np
import pytest

import pyquagga
from benchmarks import arrays, timing
from tests.support.helpers import assert_close, matrix

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("name", arrays.CASES)
def test_both_libraries_compute_the_same(rng, name):
    case, values = arrays.CASES[name], 1 + rng.random((2, 64, 64))
    expected = (case.theirs or case.ours)(torch, *torch.tensor(values))
    assert_close(case.ours(pyquagga, *matrix(values, np.float64)), expected.numpy())


def test_it_prints_a_row_for_each_expression(capsys, monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS_A_RUN", 1e-9)
    assert arrays.main(["--device", "cpu", "--megabytes", "0.02"]) == 0
    gc.unfreeze()
    rows = [line for line in capsys.readouterr().out.splitlines() if line.count("%") == 2]
    assert [row[:14].strip() for row in rows] == list(arrays.CASES)
