import numpy as np
import pytest

from pyquagga.connector import Connector
from pyquagga.context import Context
from tests.support.helpers import NUMPY, assert_same, matrix, variable


@pytest.fixture(params=[0, 1], ids=["vertical", "horizontal"])
def axis(request, backend):
    return request.param


def join(whole, parts, axis):
    (whole.assign_hstack if axis else whole.assign_vstack)(Context(), parts)


def split(whole, parts, axis, *slices):
    (whole.hsplit if axis else whole.vsplit)(Context(), parts, *slices)


def shape(length, axis):
    return (3, length) if axis else (length, 3)


@pytest.mark.parametrize("dtype", ["float", "float64", "int"])
def test_joining_and_splitting_overwrite_and_undo_each_other(rng, axis, dtype):
    arrays = [(99 * rng.random(shape(n, axis))).astype(NUMPY[dtype]) for n in (2, 0, 5, 1)]
    whole = matrix(np.ones(shape(8, axis)), dtype)
    join(whole, (Connector(matrix(a, dtype)) for a in arrays), axis)
    assert_same(whole, np.concatenate(arrays, axis))
    parts = [matrix(np.ones_like(a), dtype) for a in arrays]
    split(whole, parts, axis)
    for part, array in zip(parts, arrays, strict=True):
        assert_same(part, array)


def test_slices_may_overlap_skip_and_come_in_any_order(rng, axis):
    values, slices = rng.standard_normal(shape(7, axis), np.float32), [(4, 7), (np.int64(1), 5)]
    parts = [matrix(np.zeros(shape(stop - start, axis))) for start, stop in slices]
    split(matrix(values), parts, axis, slices)
    for part, (start, stop) in zip(parts, slices, strict=True):
        assert_same(part, values.take(range(start, stop), axis))


@pytest.mark.parametrize(("method", "shift"), [(join, -2), (split, 2)])
def test_the_parts_may_be_views_of_the_whole(rng, axis, method, shift):
    values = rng.standard_normal(shape(5, axis), np.float32)
    whole = matrix(values)
    method(whole, [whole[:, 2:], whole[:, :2]] if axis else [whole[2:], whole[:2]], axis)
    assert_same(whole, np.roll(values, shift, axis))


def test_a_fresh_gradient_can_be_joined_into(backend):
    gradient = variable(np.ones((1, 3))).backward_matrix
    gradient.assign_hstack(Context(), [matrix([[1]]), matrix([[2, 3]])])
    assert_same(gradient, [[1, 2, 3]])


def test_what_does_not_fit_is_refused(axis):
    whole, part = matrix(np.zeros(shape(4, axis))), matrix(np.zeros(shape(2, axis)))
    for method in (join, split):
        for parts in ([], [part], [part] * 3, [part, matrix(np.zeros((2, 2)))]):
            with pytest.raises(ValueError, match="do not stack to shape"):
                method(whole, parts, axis)
        with pytest.raises(ValueError, match="must have dtype 'float', not 'int'"):
            method(whole, [part, matrix(np.zeros(part.shape), "int")], axis)
    for slices in ([(0, 3)], [(3, 5)], [(-1, 1)], [(0, 2), (2, 4)]):
        with pytest.raises(ValueError, match="do not have shapes"):
            split(whole, [part], axis, slices)
