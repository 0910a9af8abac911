"""Wherever data enters, an array with masked elements is refused, unless it holds only targets."""

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.matrix import Matrix
from tests.support.helpers import assert_same, matrix

MASKED = np.ma.masked_equal(np.float32([[0, -9999]]), -9999)


class Net(pq.Network):
    start = pq.Option(None)
    x, y, steps, image = pq.Vector(1), pq.Vector(2), pq.Vectors(2), pq.Array(1, 2)
    scores = pq.Dense(x, 2, bias=False, init=start)
    loss = pq.SquaredError(scores, y)


ENTRIES = {
    "from_npa": Matrix.from_npa,
    "from_npa of rows": lambda a: Matrix.from_npa(list(a)),
    "from_npa of numbers": lambda a: Matrix.from_npa([list(a[0])]),
    "assign_npa": lambda a: matrix([[1, 2]]).assign_npa(None, a),
    "an operator": lambda a: matrix([[1, 2]]) + a,
    "an index": lambda a: matrix([[1, 2]]).__setitem__(..., a),
    "from_dlpack": pq.from_dlpack,
    "a container": lambda a: blocks.ParameterContainer(W={"init": lambda: a}),
    "DataBlock": lambda a: blocks.DataBlock({"x": a}, batch_size=1),
    "DataBlock's sequences": lambda a: blocks.DataBlock({"x": [a]}, batch_size=1, sequences=["x"]),
    "fit": lambda a: Net().fit({"x": a[0], "y": np.ones((2, 2))}, verbose=False),
    "evaluate": lambda a: Net().evaluate([{"x": a[0, 1:], "y": [1, 2]}]),
    "a target that is predicted": lambda a: Net().predict("y", y=a),
    "sequences": lambda a: Net().predict("steps", steps=[a]),
    "images": lambda a: Net().predict("image", image=iter([a])),
    "init": lambda a: Net(start=a),
    "load_state_dict": lambda a: Net().load_state_dict({"scores.W": a}),
}


@pytest.mark.parametrize("name", ENTRIES)
def test_masked_elements_are_refused_and_an_empty_mask_is_not(backend, name):
    with pytest.raises(ValueError, match="has masked elements"):
        ENTRIES[name](MASKED)
    ENTRIES[name](np.ma.masked_equal(MASKED.filled(1), -9999))


def test_a_refused_upload_changes_nothing(backend):
    m = matrix([[1, 2]])
    with pytest.raises(ValueError, match="masked"):
        m.assign_npa(None, MASKED)
    assert_same(m, [[1, 2]])
