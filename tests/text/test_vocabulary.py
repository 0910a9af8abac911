import pytest

from pyquagga.text._lm.tokens import split_prompt
from pyquagga.text._lm.vocabulary import Vocabulary


def build(text, kind, limit=100):
    return Vocabulary.build(split_prompt(text, kind), kind, limit)


def encode(vocabulary, text):
    warnings = []
    ids = vocabulary.encode(split_prompt(text, vocabulary.kind), "it", warnings.append)
    return "".join(vocabulary.spell(ids)), warnings


def test_characters_are_exactly_those_of_the_text():
    assert build("ann\nbob\n", "char").types == ["\n", "a", "b", "n", "o"]


def test_words_are_the_commonest_within_the_limit():
    assert build("c b a a b a d\n", "word", limit=4).types == ["\n", "<unk>", "a", "b"]


def test_a_text_with_its_own_unknown_token_gets_no_second_one():
    assert build("a <unk> <unk>\n", "word").types == ["\n", "<unk>", "a"]


@pytest.mark.parametrize("kind", ["char", "word", "byte"])
@pytest.mark.parametrize("text", ["", "to be\nor not\n"])
def test_known_text_is_spelled_back_without_warnings(kind, text):
    assert encode(build("not to be or\n", kind), text) == (text, [])


def test_unknown_characters_are_left_out_and_named():
    text, [warning] = encode(build("ann\nbob\n", "char"), "zaz!n")
    assert text == "an"
    assert "3 of 5 characters" in warning
    assert warning.endswith("left out: 'z', '!'")


def test_unknown_words_become_the_unknown_token_and_are_named():
    text, [warning] = encode(build("to be\n", "word"), "to see")
    assert text == "to <unk>"
    assert warning.endswith("read as <unk>: 'see'")
