import pickle

import pytest

from pyquagga.utils import CustomDefaultDict


def test_the_factory_gets_each_missing_key_once():
    made = CustomDefaultDict(lambda key: [key], {1: "given"})
    assert made[2] is made[2]
    assert made.get(3) is None
    assert made == {1: "given", 2: [2]}


def test_copies_keep_the_factory():
    made = CustomDefaultDict(str, one=1)
    for copy in (made.copy(), pickle.loads(pickle.dumps(made))):
        assert (copy["one"], copy[2]) == (1, "2")
    assert made == {"one": 1}


def test_without_a_factory_a_missing_key_raises():
    with pytest.raises(KeyError, match="absent"):
        CustomDefaultDict()["absent"]
