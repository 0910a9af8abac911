"""What the tests of matrices as arrays share."""

import numpy as np
import pytest

from tests.support.helpers import NUMPY

DTYPES = list(NUMPY.values())

needs_numpy_2 = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="the reference is the behaviour of numpy 2.1"
)


def small(rng, shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return np.asarray(rng.integers(-1 if dtype is np.bool_ else -4, 5, shape)).astype(dtype)


def assert_like(actual, expected, note="", ulps=0):
    """The same shape and dtype as numpy's, and its values to within that many units of rounding."""
    actual, expected = actual.to_host(), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), note
    if ulps and expected.dtype.kind == "f":
        limits = np.finfo(expected.dtype)
        np.testing.assert_allclose(actual, expected, ulps * limits.eps, limits.tiny, err_msg=note)
    else:
        np.testing.assert_array_equal(actual, expected, note)


def by_numpy(function, *arguments, **options):
    """numpy's answer; or None if it refuses, or answers in a dtype that a Matrix cannot have."""
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(function(*arguments, **options))
    except (TypeError, ValueError, OverflowError):
        return None
    return result if result.dtype in DTYPES else None
