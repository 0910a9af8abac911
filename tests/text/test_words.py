import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyquagga.text._labelling.lexicon import Lexicon
from pyquagga.text._labelling.words import Splitter, word_offsets
from pyquagga.text._scripts import warn_if_unspaced


def split_words(text, known=None, version=2):
    return Splitter(version, known)(text)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('"Hello, world!"', '" Hello , world ! "'),
        ("I don't know John's (old) dog...", "I do n't know John 's ( old ) dog ..."),
        ("It isn\u2019t $3.50, or 1,000%?!", "It is n\u2019t $ 3.50 , or 1,000 % ?!"),
        ("The U.S. e-mail", "The U.S. e-mail"),
        ("@ann #fun http://a.org/b?c=1, a@b.org.", "@ann #fun http://a.org/b?c=1 , a@b.org ."),
        ("great:) :) -- ?", "great :) :) -- ?"),
        ("do n't 's\u00a0split", "do n't 's split"),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_punctuation_and_clitics_stand_alone(line, words, version):
    assert split_words(line, version=version) == words.split()


FAMILY = "👨\u200d👩\u200d👧"
OF_ANY_SCRIPT = [
    "दिल्ली ।",
    "مرحبا ، كيف ؟",
    "ሰላም ።",
    "「 南京 」 \uff0c 北京 。",
    "well — no",
    "5 €",
    "₹ 500",
    "d' Italie",
    "l\u2019 Italie .",
    "Ankara 'da",
    "lunch 😍 😍 !",
    "hi ! 😍 ( yes )",
    f"we {FAMILY} {FAMILY} 👍🏽 ❤\ufe0f",
    "go 🇳🇴 🇸🇪 1\ufe0f\u20e3",
    "col·lecció",
    "צה\u05f4ל",
    "\u0663\u066b\u0665",
    "می\u200cروم",
]


@pytest.mark.parametrize("words", OF_ANY_SCRIPT)
def test_marks_and_emoji_of_any_script_stand_alone(words):
    line, words = words.replace(" ", ""), words.split()
    lexicon = Lexicon.build(words, np.ones(len(words)), ["a"], max_words=99)
    assert lexicon.split(line) == split_words(line) == words


@pytest.mark.parametrize(
    ("known", "line", "words"),
    [
        ("O' d'", "d'Artagnan O'Brien aujourd'hui", "d' Artagnan O' Brien aujourd'hui"),
        ("d' d'abord 😍😍 n°", "d'abord 😍😍 n°,", "d'abord 😍😍 n° ,"),
        ("我 在 南 京", "我住在南京。 5G", "我 住 在 南 京 。 5 G"),
        ("我 住在 南 南京 。", "我住在南京市区。用iPhone了", "我 住在 南京 市区 。 用 iPhone 了"),
        ("อาหาร ดี มาก ด", "อาหารดีมาก", "อาหาร ดี มาก"),
        ("ด ี ม า ก", "ดีมาก", "ด ี ม า ก"),
        ("서 울 에", "서울에 산다", "서 울 에 산 다"),
        ("a b", "Ann met\u200b南京", "Ann met 南京"),
    ],
)
def test_a_taggers_words_show_how_its_corpus_was_split(known, line, words):
    lexicon = Lexicon.build(known.split(), np.ones(len(known.split())), ["a"], max_words=99)
    assert lexicon.split(line) == words.split()


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("อาหารอร่อยมาก บริการดีเยี่ยม", True),
        ("很好吃", True),
        ("这部电影很好看 \uff0c 值得推荐", True),
        ("อาหาร อร่อย มาก", False),
        ("这 部 电影 很 好看", False),
        ("we went to 南京", False),
        ("맛있어요", False),
    ],
)
def test_text_without_spaces_is_told_from_text_that_was_split(text, warns):
    warnings = []
    warn_if_unspaced("in.txt", text.split(), 1, warnings.append)
    assert ["--tokens char" in warning for warning in warnings] == [True] * warns


def test_the_models_words_decide():
    assert split_words("(Mr. Li) can't.", {"Mr.", "n't"}) == ["(", "Mr.", "Li", ")", "ca", "n't", "."]
    assert split_words("Yahoo! can't, won't", {"Yahoo!", "can't", "n't"}) == [
        "Yahoo!",
        "can't",
        ",",
        "wo",
        "n't",
    ]
    assert split_words("Li's", {"Li"}) == ["Li's"]
    assert split_words("isn\u2019t", {"n't"}) == ["is", "n\u2019t"]


@settings(derandomize=True, deadline=None)
@given(st.text("ntsd'\".:)( 。南ดี😍\u200d\u2019…"), st.sampled_from([None, {"d'", "南", "n't", "ด"}]))
def test_no_character_is_lost(line, known):
    words = split_words(line, known)
    assert all(words)
    assert "".join(words) == line.replace(" ", "")


def test_offsets_point_into_the_text_as_it_was_typed():
    text = " Zoe\u0308's  cafe\u0301, a cafe\u0301"
    offsets = word_offsets(text, ["Zoë", "'s", "café", ",", "a", "café"])
    assert offsets == [(1, 5), (5, 7), (9, 14), (14, 15), (16, 17), (18, 23)]
