"""The benchmark of matrix products, shrunk."""

import gc

import pytest

from benchmarks import products, timing

pytest.importorskip("torch")


def test_both_libraries_come_close_to_float64(backend, capsys, monkeypatch):
    monkeypatch.setattr(timing, "_SECONDS_A_RUN", 1e-9)
    monkeypatch.setattr(products, "PRODUCTS", [(operations, 5, 6, 70) for operations in ("NN", "NT", "TN")])
    assert products.main(["--device", backend]) == 0
    gc.unfreeze()
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [row[0] for row in rows] == ["NN", "NT", "TN"]
    assert all(0 < float(row[column]) < 1e-6 for row in rows for column in (-4, -1))
