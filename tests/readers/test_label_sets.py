import json
import re

import pytest

from pyquagga._readers.columns import Request
from pyquagga._readers.errors import InputError
from pyquagga._readers.label_sets import read_label_sets
from pyquagga._readers.labels import KnownLabels
from pyquagga._readers.rows import read_labelled, read_unlabelled

ROWS = [("jokes and tears", ["comédie", "drama"]), ("tears", ["drama"]), ("jokes", ["comédie"])]
FORMS = {
    "csv": ("|", "text,labels\njokes and tears, drama | comédie\ntears,drama|drama\njokes,comédie|\n"),
    "quoted commas": (",", 'text,labels\njokes and tears,"comédie, drama"\ntears,drama\njokes,comédie\n'),
    "semicolons": (",", "text;labels\njokes and tears;comédie,drama\ntears;drama\njokes;comédie\n"),
    "spaces": (" ", "labels\ttext\ncomédie  drama\tjokes and tears\ndrama\ttears\ncomédie\tjokes\n"),
    "lists": (None, "".join(json.dumps({"text": text, "labels": labels}) + "\n" for text, labels in ROWS)),
    "strings": ("::", "".join(json.dumps({"text": a, "label": "::".join(b)}) + "\n" for a, b in ROWS)),
    "fasttext": (
        None,
        "__label__drama __label__comédie jokes and tears\n__label__drama tears\njokes __label__comédie\n",
    ),
}


def read(path, separator=None, warn=pytest.fail, known=(), **flags):
    request = Request(
        multi_label=True, label_separator=separator, known=KnownLabels(known, separator), **flags
    )
    return [(row.text, row.labels) for row in read_label_sets(path, request, warn)]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(save_any_way, form):
    separator, content = FORMS[form]
    assert read(save_any_way(content), separator) == ROWS


def test_first_words_that_join_known_labels_are_labels(save):
    path = save("drama+comédie jokes and tears\ncomédie+drama tears\ndrama+drama jokes\n")
    assert read(path, "+", known=["drama", "comédie"])[0] == ROWS[0]
    request, warnings = Request(known=KnownLabels(["drama", "comédie"], "+")), []
    assert [row.text for row in read_unlabelled(path, request, warnings.append)] == [text for text, _ in ROWS]
    assert "as a label" in warnings[0]


def test_an_empty_list_is_no_labels_and_null_is_missing(save):
    objects = [{"labels": [3, 1.0, "1"]}, {"labels": []}, {"labels": None}, {}]
    path, warnings = save("".join(json.dumps({"text": "x"} | each) + "\n" for each in objects)), []
    assert read(path, warn=warnings.append) == [("x", ["1", "3"]), ("x", [])]
    assert warnings == [f"{path}, line 3: no label; skipping such incomplete rows, 2 in all"]


def test_an_empty_cell_is_no_labels_and_says_so(save):
    path, warnings = save("text,labels\nx,a|b\ny,\n\nz,\n"), []
    assert read(path, "|", warnings.append) == [("x", ["a", "b"]), ("y", []), ("z", [])]
    assert len(warnings) == 1
    assert "line 3: no labels; such a text counts as having none" in warnings[0]


def test_a_separator_does_not_cut_the_labels_of_a_list(save):
    assert read(save('{"text": "x", "labels": ["a,b", "c"]}'), ",") == [("x", ["a,b", "c"])]


def test_each_label_is_spelt_as_the_model_has_it(save):
    assert read(save("text,labels\nx,DRAMA|2.0\n"), "|", known=["drama", "2"]) == [("x", ["2", "drama"])]


@pytest.mark.parametrize(
    ("content", "separator", "cause"),
    [
        (
            "text,labels\nx,a|b\n",
            None,
            "line 2: 'a|b' may be one label or several, as a text can have any number; "
            "give the --label-separator",
        ),
        ("text,labels\nx,a\n", None, "any number; give the --label-separator"),
        ('{"text": "x", "labels": "a|b"}', None, "line 1: 'a|b' may be one label or several"),
        ("text,labels\nx,\"['a', 'b']\"\n", ",", "are a list written as text"),
        ("text,labels\nx,a\ny,a,b\nz,b\n", ",", "line 3: 'y,a,b' does not have the table's 2 columns"),
        ("text,labels\nx,a,b\ny,b,c\n", ",", "line 2: 'x,a,b' does not have the table's 2 columns"),
        ("text,labels\nx,drama|Drama\n", "|", "'Drama' is nearly 'drama'"),
        ('{"text": "x", "labels": [0, 1, 0]}', None, "a 0 or a 1 for each class"),
        ('{"text": "x", "labels": [true, false]}', None, "must be a list of the names"),
        ('{"text": "x", "labels": [["a"]]}', None, "must be a list of the names"),
        ('{"text": "x", "labels": ["a", null]}', None, "must be a list of the names"),
        ('{"text": "x", "labels": {"a": 1}}', None, "must be a list of the names"),
        ('{"text": "x", "labels": []}', None, "has no row with both a text and a label"),
    ],
)
def test_what_could_be_misread_is_refused(save, content, separator, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(save(content), separator)


@pytest.mark.parametrize("form", ["lists", "fasttext"])
def test_several_labels_are_never_guessed(save, form):
    with pytest.raises(InputError, match=r"line 1: .* train with --multi-label"):
        list(read_labelled(save(FORMS[form][1]), Request(), pytest.fail))
