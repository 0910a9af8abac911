"""The benchmark of users' cells, shrunk."""

import pytest

from benchmarks import cell_models, cells, timing

cell_peers = pytest.importorskip("benchmarks.cell_peers")


@pytest.fixture(autouse=True)
def _shrink(monkeypatch):
    monkeypatch.setattr(cell_models, "BATCH", 3)
    monkeypatch.setattr(cell_models, "STEPS", 4)


@pytest.mark.parametrize("name", cell_models.CELLS)
@pytest.mark.parametrize("hoisted", [False, True])
def test_both_libraries_train_the_same_model(name, hoisted):
    ours = cells.Trainer(cell_models.CELLS[name], 6, "cpu", "fp32")
    theirs = cell_peers.Trainer(name, 6, "cpu", hoisted)
    for _ in range(4):
        ours.step()
        theirs.step()
        assert ours.loss() == pytest.approx(theirs.loss(), rel=1e-5)


def test_it_prints_a_row_for_each_cell(capsys, monkeypatch):
    monkeypatch.setattr(timing, "_RUNS", 1)
    assert cells.main(["--device", "cpu", "--widths", "6", "--no-peer"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line]
    assert names[2:6] == list(cell_models.CELLS)
