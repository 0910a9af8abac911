import numpy as np
import pytest
from helpers import FLOATS, assert_same, host, matrix

import pyquagga
from pyquagga.context import Context
from pyquagga.matrix import Matrix


def dropped(values, seed=5, dtype="float", key=np.s_[:], draws=2):
    generator, m, results = Matrix.get_random_generator(seed), matrix(values, dtype)[key], []
    for _ in range(draws):
        out = Matrix.empty_like(m)
        m.dropout(Context(), generator, 0.25, out)
        results.append(host(out))
    return np.array(results)


def test_dropout_zeroes_without_rescaling(backend):
    first, second = dropped(np.full((100, 201), 3))
    assert set(first.ravel()) == {0, 3}
    assert abs((first == 0).mean() - 0.25) < 0.015
    assert abs(((first == 0) & (second == 0)).mean() - 0.25**2) < 0.008


def test_dropout_selects_nan_away(backend):
    assert_same(np.isnan(dropped(np.full((9, 9), np.nan))), dropped(np.ones((9, 9))) == 1)


def test_the_mask_depends_on_position_and_not_on_strides_or_dtype(backend):
    assert_same(dropped(np.ones((9, 14)), dtype="float64", key=np.s_[2:, ::2]), dropped(np.ones((7, 7))))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(1, 3), (33, 65), (3, 4, 5, 6)])
def test_both_backends_draw_the_same_masks(dtype, shape):
    on_cpu = dropped(np.ones(shape), dtype=dtype)
    pyquagga.processor_type = "gpu"
    assert_same(dropped(np.ones(shape), dtype=dtype), on_cpu)
