import numpy as np
import pytest

from pyquagga.matrix import ShapeElement
from pyquagga.utils import List
from tests.support.helpers import assert_same, variable


def test_only_the_first_length_elements_are_seen():
    letters = List("abcd", np.int64(3))
    assert (len(letters), list(letters), letters[-1], letters[1:]) == (3, ["a", "b", "c"], "c", ["b", "c"])
    assert letters.upper() == ["A", "B", "C"]
    assert letters.elements == list("abcd")
    with pytest.raises(IndexError):
        letters[3]


def test_a_shape_element_is_shared_and_an_integer_is_not():
    first = List("abc")
    shared, apart, copied = List("def", first.length), List("ghi", len(first)), List(first)
    first.set_length(2)
    assert (len(shared), len(apart), len(copied)) == (2, 3, 2)
    shared.length = np.int32(3)
    assert (list(first), first[ShapeElement(1)]) == (["a", "b", "c"], "b")


def test_a_length_beyond_the_elements_is_refused():
    letters = List("abc")
    for length in (4, -1):
        with pytest.raises(ValueError, match=rf"{length} is outside 0\.\.3"):
            letters.length = length
        with pytest.raises(ValueError, match=rf"{length} is outside 0\.\.3"):
            List("abc", length)


def test_a_tail_made_while_shrunk_is_whole_only_if_made_from_the_elements():
    letters = List("abcd", 2)
    tail = List(letters.elements[1:], letters.length - 1)
    letters.length = 4
    assert list(tail) == ["b", "c", "d"]
    letters.length = 2
    short = List(letters[1:], letters.length - 1)
    with pytest.raises(ValueError, match=r"3 is outside 0\.\.1"):
        letters.length = 4
    assert list(short) == ["b"]


def test_methods_and_attributes_of_connectors_are_mapped(backend):
    xs = List([variable([[t]]) for t in range(3)], 2)
    assert_same(xs.to_host(), [[[0]], [[1]]])
    assert xs.register_usage(0, 0) == [x.register_usage(0, 0) for x in xs]
    assert xs.bpropagable == [True, True]
    xs.length = 0
    assert xs.fprop() == []
