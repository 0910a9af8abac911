import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyquagga._readers.words import split_words, word_offsets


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
def test_punctuation_and_clitics_stand_alone(line, words):
    assert split_words(line) == words.split()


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
@given(st.text("nts'\".:)( "))
def test_no_character_is_lost(line):
    words = split_words(line)
    assert all(words)
    assert "".join(words) == line.replace(" ", "")


def test_offsets_point_into_the_text_as_it_was_typed():
    text = " Zoe\u0308's  cafe\u0301, a cafe\u0301"
    offsets = word_offsets(text, ["Zoë", "'s", "café", ",", "a", "café"])
    assert offsets == [(1, 5), (5, 7), (9, 14), (14, 15), (16, 17), (18, 23)]
