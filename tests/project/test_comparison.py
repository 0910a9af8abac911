"""`assert_close` sees a local mistake in a large result, and passes honest rounding."""

import numpy as np
import pytest

from tests.support.helpers import BOUNDS, assert_close


def as_bfloat16(x):
    bits = x.astype(np.float32).view(np.uint32)
    return ((bits + 0x8000) & 0xFFFF0000).view(np.float32)


def test_the_last_units_of_the_last_row_cannot_be_left_out(rng):
    expected = np.tanh(rng.standard_normal((6, 75, 1000)))
    actual = as_bfloat16(expected)
    assert_close(actual, expected, bound="mixed")
    actual[-1, -1, -8:] = 0
    assert np.linalg.norm(actual - expected) < BOUNDS["mixed"] * np.linalg.norm(expected)
    with pytest.raises(AssertionError, match=r"elements that are off .* at \(5, 74, 99\d\)"):
        assert_close(actual, expected, bound="mixed")


@pytest.mark.parametrize("bound", BOUNDS)
def test_one_element_is_bounded_in_every_precision(bound):
    expected = np.ones((300, 300))
    actual = expected.copy()
    actual[7, 9] += 20 * BOUNDS[bound]
    with pytest.raises(AssertionError, match=r"1 elements that are off .* at \(7, 9\)"):
        assert_close(actual, expected, bound=bound)


def test_a_product_of_bfloat16_passes_though_its_rows_and_columns_differ_in_size(rng):
    a = rng.standard_normal((600, 200)) * rng.lognormal(0, 2, (600, 1))
    b = rng.standard_normal((200, 600)) * rng.lognormal(0, 2, (1, 600))
    assert_close(as_bfloat16(a) @ as_bfloat16(b), a @ b, bound="mixed")


def test_nan_never_passes():
    with pytest.raises(AssertionError, match="off by nan"):
        assert_close(np.array([1, np.nan]), np.ones(2))
