"""Fitting the planner's estimates."""

import numpy as np
import pytest

from benchmarks import tilings


def timings(rng, factors):
    for amounts in rng.uniform(1, 9, (40, len(factors))):
        terms, microseconds = dict(zip(factors, amounts, strict=True)), np.dot(amounts, [*factors.values()])
        yield tilings.Timing("mixed", 32, 8, True, "per-step", "", False, microseconds, terms)


def test_the_fit_finds_the_factors_and_none_is_negative(rng):
    assert tilings.fit([*timings(rng, {"a": 0.5, "b": 2.0})]) == pytest.approx({"a": 0.5, "b": 2.0})
    assert tilings.fit([*timings(rng, {"a": 5.0, "b": -0.5})])["b"] == 0


@pytest.mark.gpu
def test_it_times_each_path(capsys):
    assert tilings.main(["--hidden", "64", "--batches", "8", "--precisions", "mixed"]) == 0
    assert "PER_STEP = {'launches'" in capsys.readouterr().out
