"""The benchmark of CTC, attention and convolution along time, shrunk."""

import numpy as np
import pytest

from benchmarks import sequences, timing
from pyquagga import Model
from tests.support.helpers import assert_close, loss_of, variable

torch = pytest.importorskip("torch")


def test_both_sides_compute_the_same(backend):
    place = timing.in_pytorch(backend)[0]
    ctc, attention, convolution = sequences.cases(backend, 3, 11, 16).values()
    for case, as_ours in (
        (ctc, None),
        (attention, lambda y: y.permute(2, 0, 1, 3).flatten(2)),
        (convolution, lambda y: y.permute(2, 0, 1)),
    ):
        block = case.ours(*map(variable, case.arrays))
        Model([block]).fprop()
        expected = case.theirs(
            *(torch.tensor(x.copy(), device=place).double() for x in case.their_arrays)
        ).cpu()
        if as_ours is None:
            assert_close(np.float32(loss_of(block)), expected.item())
        else:
            assert_close(block.output.to_host(), as_ours(expected))


def test_each_case_has_a_row(backend, capsys):
    assert sequences.main(["--device", backend, "--sizes", "2", "10", "16"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum(" fp32 " in line for line in lines) == 3
