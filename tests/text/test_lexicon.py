from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyquagga.text._labelling import features
from pyquagga.text._labelling.lexicon import Lexicon
from pyquagga.text._labelling.texts import Texts


def test_features_are_spelt_as_saved_models_have_them():
    prefixes, suffixes = "1<m 2<mc 3<mcq 4<mcqu 5<mcqua 6<mcquag", "1>9 2>99 3>999 4>1999"
    lexicon = Lexicon.build(["McQuagga-1999"], np.array([2]), ["name"], max_words=10)
    assert lexicon.features == ["<unk>", "=XxXxx-99", *prefixes.split(), *suffixes.split()]
    assert lexicon.look_up(["McQuagga-1999"]).tolist() == [[1, *range(1, 12)]]


def test_an_unseen_word_keeps_the_features_that_it_shares():
    lexicon = Lexicon.build(["Walked", "Talked"], np.ones(2), ["verb"], max_words=10)
    encoded = lexicon.encode(Texts.of([["WALKED", "Baked"], []]))
    np.testing.assert_array_equal(encoded["words"][0], [lexicon.words.index("walked"), 0])
    shared = {lexicon.features[number] for number in encoded["spelling"][0][1] if number}
    assert shared == {"=Xxx", "1>d", "2>ed", "3>ked"}
    assert encoded["spelling"][1].shape == (0, 11)


def named_features(word):
    """Of words so short that their shapes are not shortened."""
    shape, low = "".join("X" if c.isupper() else "x" if c.isalpha() else c for c in word), word.lower()
    while (run := next((c * 3 for c in shape if c * 3 in shape), None)) is not None:
        shape = shape.replace(run, run[:2])
    prefixes, suffixes = (f"{n}<{low[:n]}" for n in range(1, 7)), (f"{n}>{low[-n:]}" for n in range(1, 5))
    return [f"={shape}", *prefixes, *suffixes]


WORDS = st.text("aAé語\0\n<😀", max_size=8)


@given(st.dictionaries(WORDS, st.integers(1, 3), min_size=1), st.lists(WORDS), st.integers(1, 40))
def test_features_are_those_that_counting_their_names_gives(counts, others, most):
    totals = Counter(name for word, uses in counts.items() for name in named_features(word) * uses)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(features, "_MAX_FEATURES", most)
        lexicon = Lexicon.build(list(counts), np.array(list(counts.values())), ["a"], max_words=9)
    assert lexicon.features == ["<unk>", *(name for name, uses in totals.most_common(most) if uses > 1)]
    words, ids = [*counts, *others], {name: number for number, name in enumerate(lexicon.features)}
    expected = [[ids.get(name, 0) for name in named_features(word)] for word in words]
    assert lexicon.look_up(words)[:, 1:].tolist() == expected


@pytest.mark.parametrize(
    ("spellings", "word"),
    [
        (["İzmir", "izmir", "İZMİR", "i\u0307zmir"], "izmir"),
        (["Isparta", "\u0131sparta", "ISPARTA"], "\u0131sparta"),
        (["It", "it", "IT"], "it"),
        (["l\u2019", "L'"], "l'"),
    ],
)
def test_the_ways_to_write_a_word_are_one_word(spellings, word):
    lexicon = Lexicon.build(spellings, np.ones(len(spellings)), ["a"], max_words=9)
    assert lexicon.words == ["<unk>", word]
    assert set(lexicon.look_up(spellings)[:, 0]) == {1}


def test_the_dotless_i_is_a_letter_of_its_own():
    assert len(Lexicon.build(["k\u0131r", "kir"], np.ones(2), ["a"], max_words=9).words) == 3


def test_a_released_lexicon_keeps_its_rules():
    lexicon = Lexicon.parse(
        {"words": ["<unk>", "izmir", "d'", "italie"], "features": ["<unk>"], "labels": ["a"]}
    )
    assert lexicon.look_up(["izmir", "İzmir"])[:, 0].tolist() == [1, 0]
    assert lexicon.split("d'Italie😍.") == ["d'Italie😍", "."]
    assert Lexicon.parse(lexicon.as_json()) == lexicon
    assert Lexicon.parse(lexicon.as_json() | {"word_rules": 3}) is None
