"""Cells as machine code on the CPU."""

import functools

import numpy as np
import pytest

import pyquagga as pq
from pyquagga.backends.cpu import native
from tests.cells.checking import Rig
from tests.cells.examples import NAMED
from tests.cells.test_gradients import check_a_well_conditioned_cell


@pytest.fixture(autouse=True)
def _always_compiled(monkeypatch):
    monkeypatch.setattr(native, "MIN_ELEMENTS", 0)


@pytest.mark.parametrize("name", NAMED)
def test_named_cells(name):
    cell, options = NAMED[name]
    rig = Rig(cell, (4, 5, 9, 38), options, "float", reverse=len(name) % 2 == 0)
    assert "compiled code" in rig.block.path.reason
    rig.check()
    rig.check(steps=3, rows=2)


@pytest.mark.parametrize("seed", range(200, 212))
def test_random_cells(seed):
    check_a_well_conditioned_cell(seed, "fp32", [(5, 6), (33, 70), (3, 1), (9, 35)])


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (pq.exp, np.exp),
        (pq.tanh, np.tanh),
        (pq.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (pq.softplus, lambda x: np.logaddexp(x, 0)),
    ],
    ids=["exp", "tanh", "sigmoid", "softplus"],
)
def test_functions_are_within_a_few_units_in_the_last_place_over_the_whole_range(function, exact):
    class Net(pq.Network):
        x = pq.Vector(2003)
        y = pq.Formula(lambda x: function(x / (x != 7) * (x != 9) / (x != 9)), x)  # 7 is inf, and 9 NaN.

    sizes = np.concatenate([np.linspace(0, 110, 1000), np.geomspace(1e-30, 3e38, 1000), [0.6, 7, 9]])
    x = np.array([sizes, -sizes], np.float32)
    with np.errstate(all="ignore"):
        expected = exact(np.select([x == 7, x == 9], [np.inf, np.nan], x.astype(float))).astype(np.float32)
    np.testing.assert_allclose(Net().predict(x=x), expected, rtol=4e-7, atol=np.finfo(np.float32).tiny)


def test_without_a_compiler_a_cell_runs_on_numpy_and_warns_once(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(native, "target", functools.cache(native.target.__wrapped__))
    rig = Rig(NAMED["peephole"][0], (4, 3, 5, 6), dtype="float")
    with pytest.warns(RuntimeWarning, match="C\\+\\+ compiler.*no-such-compiler") as caught:
        rig.check()
    assert len(caught) == 1
    assert "numpy" in rig.block.path.reason
