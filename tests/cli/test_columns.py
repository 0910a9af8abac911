"""`eval` and `predict` look for the columns that the model was trained on."""

import pytest

from tests.support.labelled import conll, rows, sentences, table, words_of

HEADER = ("text", "label", "Title", "stars")


def wide(labelled):
    """The usual names are on the wrong columns."""
    return table([("the", "good", text, label) for text, label in labelled], HEADER)


@pytest.fixture
def by_name(learn, write, folder):
    learn("classifier", "--text-column", "title", "--label-column", "stars", file=write(wide(rows())))
    return folder


def test_named_columns_are_found_again_unless_flags_choose_others(cli, by_name):
    test = rows(9, 1)
    result = cli("eval", by_name, "-", "--json", stdin=wide(test))
    assert (result.objects()[0]["accuracy"], result.err) == (1, "")
    for flags, texts in (((), [text for text, _ in test]), (("--text-column", 1), ["the"] * 9)):
        predicted = cli("predict", by_name, "-", "--json", *flags, stdin=wide(test)).objects()
        assert [each["text"] for each in predicted] == texts


def test_a_file_without_them_is_read_as_usual(cli, by_name):
    result = cli("eval", by_name, "-", "--json", stdin=table(rows(9, 1)))
    assert (result.objects()[0]["accuracy"], result.err) == (1, "")
    lines = ["fine, a film", "dull, the plot"]
    result = cli("predict", by_name, "-", "--json", stdin="\n".join(lines))
    assert ([each["text"] for each in result.objects()], result.err) == (lines, "")


def test_numbered_columns_serve_evaluation_openly_but_never_cut_prose(cli, learn, write, folder):
    learn("classifier", "--text-column", 3, "--label-column", 4, file=write(wide(rows())))
    result = cli("eval", folder, "-", "--json", stdin=wide(rows(9, 1)))
    assert result.objects()[0]["accuracy"] == 1
    assert ["column 3 is the text, as in training" in each for each in result.warnings()] == [True]
    lines = ["fine, fine, a film, yes", "dull, dull, the plot, no"]
    assert [
        each["text"] for each in cli("predict", folder, "-", "--json", stdin="\n".join(lines)).objects()
    ] == lines


def test_a_tagger_is_judged_on_the_field_that_it_learnt(cli, learn, write, folder):
    line = "{n}\t{word}\t_\tO\t{tag}\t_\t0\t_\t_\t_\n"
    learn("tagger", "--text-column", "form", "--label-column", "xpos", file=write(conll(sentences(), line)))
    test = sentences(9, 1)
    for examples in (conll(test, line), conll(test)):
        assert cli("eval", folder, "-", "--json", stdin=examples).objects()[0]["f1"] == 1
    prose = "".join(" ".join(words) + "\n" for words in words_of(test))
    assert [
        each["words"] for each in cli("predict", folder, "-", "--json", stdin=prose).objects()
    ] == words_of(test)
