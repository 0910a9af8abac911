import gc
import operator

import numpy as np
import pytest

from pyquagga.matrix import Matrix, ShapeElement


@pytest.mark.parametrize(
    "op", [operator.add, operator.sub, operator.mul, operator.floordiv, operator.truediv]
)
@pytest.mark.parametrize("kind", [int, np.int32, ShapeElement])
def test_integer_arithmetic_stays_current_on_either_side(op, kind):
    s, exact = ShapeElement(7), operator.floordiv if op is operator.truediv else op
    left, right = op(s, kind(3)), op(kind(30), s)
    s[:] = 4
    assert (left.value, right.value) == (exact(4, 3), exact(30, 4))


def test_arithmetic_with_floats_gives_floats():
    s = ShapeElement(4)
    assert (1.0 / s, s * 0.5, s / 8.0, np.float32(2) / s) == (0.25, 2.0, 0.5, 0.5)


def test_derived_elements_outlive_their_intermediates():
    n = ShapeElement(4)
    doubled, least = (n - 1) * 2, (n - 1 - 1).operation(n, min)
    gc.collect()
    n[:] = 3
    assert (doubled, least) == (4, 1)


def test_a_formula_never_sees_one_operand_new_and_the_other_old():
    n = ShapeElement(3)
    start, stop = n + 1, n + 2
    share = 10 // (stop - start)
    for n[:] in (4, 3):
        assert share == 10


def test_it_acts_as_an_integer():
    s = ShapeElement(np.int32(2))
    assert (int(s), float(s), str(s), f"{s:02d}", "abc"[:s], np.zeros((s, s)).shape) == (
        2,
        2.0,
        "2",
        "02",
        "ab",
        (2, 2),
    )
    assert [s < 3, s <= 2, s > ShapeElement(1), s >= 2.0, s == 2, s != 3] == [True] * 6
    assert not operator.eq(s, None)
    assert not ShapeElement(0)


def test_handlers_run_on_change_and_see_every_element_updated():
    s, seen = ShapeElement(1), []
    derived = s + 1
    s.add_modification_handler(lambda: seen.append(derived.value))
    for s[:] in (1, 5, 5, 2):
        pass
    assert seen == [6, 3]


def test_following_another_element():
    follower, first, second = ShapeElement(1), ShapeElement(2), ShapeElement(3)
    follower[:] = first
    first[:] = 5
    assert follower == 5
    follower[:] = second
    first[:] = 6
    assert follower == 3
    second[:] = follower  # A cycle is harmless.
    second[:] = 4
    assert follower == 4


def test_capacity_is_the_most_that_an_element_has_been_or_can_be():
    n = ShapeElement(6)
    n[:] = 2
    assert [each.capacity for each in (n, n - 1, 2 * n + 1, 10 - n, n * n)] == [6, 5, 13, 10, 36]


def test_a_size_that_would_overflow_a_derived_matrix_changes_nothing():
    n = ShapeElement(3)
    m, seen = Matrix.empty(2 * n, 1), []
    n.add_modification_handler(lambda: seen.append(n.value))
    with pytest.raises(ValueError, match=r"a size of 8 is outside 0\.\.6"):
        n[:] = 4
    assert (n, m.shape, seen) == (3, (6, 1), [])


def test_only_whole_numbers_are_assigned_and_only_by_a_full_slice():
    s = ShapeElement(1)
    with pytest.raises(TypeError):
        s[:] = 1.5
    with pytest.raises(IndexError, match=r"s\[:\] = value"):
        s[0] = 1


def test_elements_that_are_derived_or_dropped_between_changes():
    s, other = ShapeElement(1), ShapeElement(1)
    dropped, doubled = s + 5, s * 2
    s[:] = 2
    late = doubled + 1
    del dropped
    s[:] = 3
    assert late == 7
    other[:] = late
    s[:] = 4
    assert other == 9
    other[:] = ShapeElement(0)
    s[:] = 5
    assert (late, other) == (11, 0)
