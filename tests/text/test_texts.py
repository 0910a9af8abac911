import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyquagga.text._labelling import texts as _texts
from pyquagga.text._labelling.texts import Texts

LISTS = st.lists(st.lists(st.sampled_from("abcdefg"), max_size=9), max_size=9)


@pytest.mark.parametrize(("types", "width"), [(256, 1), (257, 2), (65_536, 2), (65_537, 4)])
def test_ids_are_as_narrow_as_the_types_allow(types, width):
    lists = [["0", "1"], [], list(map(str, range(types)))]
    texts = Texts.of(lists)
    assert (list(texts), texts.ids.itemsize) == (lists, width)


@given(LISTS, st.sampled_from([1, 2, 5, 10**30]))
def test_pieces_are_slices_of_the_texts(lists, length):
    texts = Texts.of(lists)
    slices = [each[start : start + length] for each in lists for start in range(0, len(each), length)]
    assert list(texts.cut(length, texts.count_parts(length))) == slices
    assert list(texts.cut(length, texts.lengths.clip(max=1))) == [each[:length] for each in lists if each]


@given(LISTS, st.integers(1, 20))
def test_a_selection_counts_its_own_tokens_in_its_own_order(lists, at_once):
    chosen = np.arange(len(lists)) % 3 > 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_texts, "_IDS_AT_ONCE", at_once)
        counts = Texts.of(lists)[chosen].counts()
    expected = Counter(itertools.chain.from_iterable(itertools.compress(lists, chosen)))
    assert list(counts.items()) == list(expected.items())
