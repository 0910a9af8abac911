import itertools

import numpy as np
import pytest

from pyquagga.context import Context
from pyquagga.matrix import ShapeElement
from tests.support.helpers import assert_same, matrix

VALUES = np.arange(20).reshape(4, 5)


def random_slice(rng):
    start, stop = (None if rng.random() < 0.5 else int(rng.integers(-6, 7)) for _ in range(2))
    return slice(start, stop, rng.choice([None, 1, 2, 3, -1, -2]))


@pytest.mark.parametrize("seed", range(4))
def test_random_views_of_views_read_and_write_as_numpys(backend, seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        values = rng.random(rng.integers(3, 7, rng.integers(1, 6)), np.float32)
        base = matrix(values)
        view, expected = base, values
        for _ in range(2):
            may_drop = expected.ndim != 2
            key = [
                int(rng.integers(-n, n)) if n and may_drop and rng.random() < 0.3 else random_slice(rng)
                for n in expected.shape
            ]
            view, expected = view[(*key, ...)], expected[(*key, ...)]
        assert_same(view, expected)
        view.scale(Context.default(), -2)
        expected *= -2
        assert_same(base, values)


@pytest.mark.parametrize("seed", range(4))
def test_random_slices_follow_their_matrix_as_it_shrinks_and_regrows(backend, seed):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        m, key = matrix(VALUES), (random_slice(rng), random_slice(rng))
        m.nrows, m.ncols = rng.integers(5), rng.integers(6)
        view = m[key]
        for rows, columns in [(rng.integers(5), rng.integers(6)), (2, 3), (3, 4), (4, 5)]:
            m.nrows, m.ncols = rows, columns
            assert_same(view, VALUES[:rows, :columns][key], f"{key} of {rows} by {columns}")


@pytest.mark.parametrize(
    ("key", "same"),
    [
        (1, np.s_[1:2]),
        (np.int64(-1), np.s_[3:]),
        (np.s_[:, 2], np.s_[:, 2:3]),
        (np.s_[1:3, 4], np.s_[1:3, 4:]),
        (np.s_[2, 3], np.s_[2:3, 3:4]),
        (np.s_[:, 0:0], np.s_[:, :0]),
        (np.s_[None, ..., 1:], np.s_[None, :, 1:]),
    ],
)
def test_an_integer_keeps_its_axis_on_a_2d_matrix(backend, key, same):
    assert_same(matrix(VALUES)[key], VALUES[same])


def test_indexes_may_be_live(backend):
    m, i = matrix(VALUES), ShapeElement(0)
    row, last, window = m[i], m[-1], m[:, i : i + 2]
    for i[:], m.nrows in [(2, 4), (1, 3), (3, 4)]:
        assert_same(row, VALUES[[int(i)]])
        assert_same(last, VALUES[[int(m.nrows) - 1]])
        assert_same(window, VALUES[: m.nrows, i : i + 2])
    i[:] = 4
    with pytest.raises(IndexError, match=r"moved to 4, outside 0\.\.3"):
        row.to_host()


def test_shrinking_keeps_the_leading_part_and_moves_nothing(backend):
    m = matrix(VALUES)
    m.nrows, m.ncols = 2, np.int32(3)
    m.fill(Context(), -1)
    m.nrows, m.ncols = 4, 5
    expected = VALUES.copy()
    expected[:2, :3] = -1
    assert_same(m, expected)
    assert [row.shape for row in m] == [(1, 5)] * 4


def test_mistakes_are_named(backend):
    m = matrix(VALUES)
    for size in (5, -1):
        with pytest.raises(ValueError, match=rf"a size of {size} is outside 0\.\.4"):
            m.nrows = size
    for key in (4, -5, (0, 0, 0)):
        with pytest.raises(IndexError, match=r"outside an axis of size 4|too many indexes"):
            m[key]
    for key in ([0, 1], np.array([0, 1]), 1.0, True, m):
        with pytest.raises(TypeError, match="indexed by integers, slices"):
            m[key]
    with pytest.raises(ValueError, match="name the axes of a 2-D matrix"):
        _ = m[None].nrows
    with pytest.raises(ValueError, match="always has length 1"):
        m[0].nrows = 2


def test_a_view_cannot_grow_past_its_matrix(backend):
    m = matrix(VALUES)
    with pytest.raises(ValueError, match=r"a size of 3 is outside 0\.\.2"):
        m[2:].nrows = 3
    for view in (m[ShapeElement(2) :], m[2 : ShapeElement(3)]):
        view.nrows = 3
        with pytest.raises(IndexError, match=r"moved to 4, outside 0\.\.3"):
            view.fill(Context(), 0)
    assert_same(m, VALUES)


def test_no_slice_stops_its_matrix_from_taking_any_size():
    bounds = [None, *range(-7, 8)]
    m = matrix(np.zeros((6, 1)))
    keys = list(itertools.starmap(slice, itertools.product(bounds, bounds, [1, 2, -1, -2])))
    views = [m[key] for key in keys]
    for m.nrows in range(7):
        assert [view.shape[0] for view in views] == [len(range(m.nrows)[key]) for key in keys]
