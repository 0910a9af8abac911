"""Training says which columns it read, and `eval` and `predict` look for those."""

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


def test_numbered_columns_are_used_again_openly_but_never_cut_prose(cli, learn, write, folder):
    learn("classifier", "--text-column", 3, "--label-column", 4, file=write(wide(rows())))
    bare = "".join(f"a\tb\t{text}\t{label}\n" for text, label in rows(9, 1))
    result = cli("eval", folder, "-", "--json", stdin=bare)
    assert result.objects()[0]["accuracy"] == 1
    assert ["column 3 is the text, as in training" in each for each in result.warnings()] == [True]
    for examples in bare, wide(rows(9, 1)):
        predicted = cli("predict", folder, "-", "--json", stdin=examples).objects()
        assert [(each["text"], each["label"]) for each in predicted] == rows(9, 1)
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


def test_an_error_is_not_answered_by_trying_another_column(cli, learn, write, folder):
    examples = conll(sentences(), "{word}\t{tag}\t{tag}\n")
    learn("tagger", "--label-column", 2, "--steps", 2, file=write(examples))
    blanked = write("Ann\t\tB-PER\n" + examples)
    assert "line 1: the tag is missing" in cli("eval", folder, blanked).error()


@pytest.mark.parametrize("separator", ["\t", " "])
def test_a_tagger_finds_its_words_in_the_column_of_training(cli, learn, write, folder, separator):
    swapped, test = "{tag}" + separator + "{word}\n", sentences(9, 1)
    learn(
        "tagger",
        "--text-column",
        2,
        "--label-column",
        1,
        "--steps",
        2,
        file=write(conll(sentences(), swapped)),
    )
    for line in swapped, "{word}\t{tag}\n", "{word}\n":
        predicted = cli("predict", folder, "-", "--json", stdin=conll(test, line)).objects()
        assert [each["words"] for each in predicted] == words_of(test)


@pytest.mark.parametrize(
    ("kind", "examples", "lines"),
    [
        (
            "tagger",
            "1\tAnn\tB-PER\t-\tjo\n2\tleft\tO\t-\tjo\n3\t.\tO\t-\tjo\n",
            [
                "read stdin as conll, the text in column 2, the label in column 3",
                "first sentence: 'Ann/B-PER left/O ./O'",
                "tags: 'O' 2, 'B-PER' 1",
            ],
        ),
        (
            "classifier",
            "id;Label;Review\n1;good;Fine!\n2;bad;dull\n",
            [
                "read stdin as csv, the text in column 3 ('Review'), the label in column 2 ('Label')",
                "first text: 'Fine !', labelled 'good'",
                "labels: 'good' 1, 'bad' 1",
            ],
        ),
    ],
)
def test_training_says_what_it_read(learn, kind, examples, lines):
    assert learn(kind, "--steps", 1, file="-", stdin=examples).err.splitlines()[1:4] == lines
