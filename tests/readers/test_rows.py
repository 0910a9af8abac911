import csv
import io
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyquagga._readers.columns import Choice
from pyquagga._readers.errors import InputError
from pyquagga._readers.rows import read_labelled, read_unlabelled
from tests.readers.reading import request, warned

ROWS = [("good, café", "pos"), ("so\u2028dull", "neg"), ("fine", "pos")]
FORMS = {
    "csv": 'text,label\n"good, café",pos\nso\u2028dull,neg\nfine,pos\n',
    "semicolons": "Label ; TEXT\npos ;good, café\nneg;so\u2028dull\npos;fine\n",
    "declared": "sep=|\ntext|label\ngood, café|pos\nso\u2028dull|neg\nfine|pos\n",
    "spaced": 'id, review, sentiment\n1, "good, café", pos\n2, so\u2028dull, neg\n3, fine, pos\n',
    "quoted last": 'label,text\npos,"good, café"\nneg,"so\u2028dull"\npos,"fine"\n',
    "trailing separators": 'text,label\n"good, café",pos,\nso\u2028dull,neg,\nfine,pos,\n,,\n',
    "joined": 'text,label\n"good, café",pos\ntext,label\nso\u2028dull,neg\nfine,pos\n',
    "no header": 'pos,"good, café"\nneg,so\u2028dull\npos,fine\n',
    "tsv": "sentence\tlabel\ngood, café\tpos\nso\u2028dull\tneg\nfine\tpos\n",
    "tsv without header": "good, café\tpos\nso\u2028dull\tneg\nfine\tpos\n",
    "tsv from Excel": 'text\tlabel\n"good, café"\tpos\nso\u2028dull\tneg\nfine\tpos\n',
    "tsv from R": '"text"\t"label"\n"good, café"\t"pos"\n"so\u2028dull"\t"neg"\n"fine"\t"pos"\n',
    "jsonl": "".join(json.dumps({"Label ": b, "text": a, "meta": [1]}) + "\n" for a, b in ROWS),
    "label-first": "pos good, café\nneg  so\u2028dull\npos fine\n",
    "fasttext": "__label__pos good, café\nso\u2028dull __label__neg\n__label__pos\tfine\n",
}


def labelled(path, warn=pytest.fail, **options):
    return [(row.text, row.label) for row in read_labelled(path, request(**options), warn)]


def texts(path, warn=pytest.fail, known=("pos", "neg"), **options):
    return [row.text for row in read_unlabelled(path, request(known, **options), warn)]


@pytest.mark.parametrize("form", FORMS)
def test_every_format_is_recognised_however_saved(save_any_way, form):
    assert labelled(save_any_way(FORMS[form])) == ROWS
    warnings = []
    assert texts(save_any_way(FORMS[form]), warnings.append) == [text for text, _ in ROWS]
    assert len(warnings) == (form in ("joined", "label-first"))  # These lose a part on a guess.


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"hi\ta\nyo\tb\n', [('"hi', "a"), ("yo", "b")]),
        ('"hi"\ta\nyo\tb\n', [('"hi"', "a"), ("yo", "b")]),
        ('"x\ny",a\n', [("x\ny", "a")]),
        ('text\tlabel\n"x\n""y"""\ta\n', [('x\n"y"', "a")]),
        ('text,label\na 5" disk,a\n', [('a 5" disk', "a")]),
        ("1 good , fine\n0 bad , dull\n", [("good , fine", "1"), ("bad , dull", "0")]),
        ("good, fine;a\nbad, dull;b\n", [("good, fine", "a"), ("bad, dull", "b")]),
        (
            "see it,review\nwhy so,question\nnice,review",
            [("see it", "review"), ("why so", "question"), ("nice", "review")],
        ),
        (",text,stars\n0,hi,1.0\n1,yo,1.5\n2,ho,007\n", [("hi", "1.0"), ("yo", "1.5"), ("ho", "007")]),
        ("text,label\nhi,01.0\nyo,1.0\nho,1.5", [("hi", "01.0"), ("yo", "1.0"), ("ho", "1.5")]),
        ("text,label\nhi,250.0\nyo,250.00\nho,4.01", [("hi", "250.0"), ("yo", "250.00"), ("ho", "4.01")]),
        ("text,label\nhi,0.0\nyo,1.0", [("hi", "0"), ("yo", "1")]),
        ('text,label\n"well, yes\nand no",a\nyo,b', [("well, yes\nand no", "a"), ("yo", "b")]),
        ("text,review,class,label\nhi,x,y,a\n", [("hi", "a")]),
        ('{"text": "cut \\ud83d", "label": false}', [("cut \ufffd", "false")]),
    ],
)
def test_quirks_of_files(save, content, expected):
    assert labelled(save(content)) == expected


def test_quotes_in_tsv_that_could_enclose_a_cell_get_a_warning(save):
    path, warnings = save('"hi\ta\nyo"\tb\n'), []
    assert labelled(path, warnings.append) == [('"hi', "a"), ('yo"', "b")]
    assert ["line 1: reading quotes as text" in warning for warning in warnings] == [True]


@pytest.mark.parametrize("form", ["{text},{label}", "{label},{text}", "{n};{text};{label}"])
def test_stray_quotes_that_merge_rows_get_a_warning(save, form):
    rows = [(f"film {n}", "ab"[n % 2]) for n in range(40)]
    rows[3], rows[9] = ('"Best film', "b"), ('at 5"', "b")
    lines = [form.format(n=n or "id", text=a, label=b) for n, (a, b) in enumerate([("text", "label"), *rows])]
    for read in labelled, texts:
        found, warning = warned(read, save("\n".join(lines), "in.csv"))
        assert len(found) == 34
        assert "line 5: quotes join lines that look like rows" in warning


@pytest.mark.parametrize("missing", ["NA", "#N/A", "NULL", "NaN", "\\N", "#VALUE!"])
def test_what_stands_for_a_missing_label_gets_a_warning(save, missing):
    path = save(f"text,label\nhi,a\nyo,{missing}\n")
    assert f"line 3: {missing!r} counts as a label" in warned(labelled, path)[1]
    assert labelled(path, known=["a", missing]) == [("hi", "a"), ("yo", missing)]


def test_a_whole_number_written_in_two_ways_among_codes_gets_a_warning(save):
    assert "'1.0' is kept apart from '1'" in warned(labelled, save("text,label\na,1\nb,1.0\nc,1.5"))[1]


@pytest.mark.parametrize("form", ["text {n}\tc{label}\n", "c{label} text {n}\n"])
def test_labels_may_be_too_many_to_recur_in_the_first_lines(save, form):
    lines = (form.format(n=n, label=n * 7 % 600) for n in range(3000))
    assert labelled(save("".join(lines)))[-1] == ("text 2999", "c593")


def test_quotes_far_down_a_tsv_are_undone(save):
    path = save("text\tlabel\n" + "hi\ta\n" * 1500 + '"say ""yo"""\tb\n')
    assert labelled(path)[-1] == ('say "yo"', "b")


def test_a_number_is_one_label_however_written(save):
    path = save("".join(f'{{"text": 7, "label": {label}}}\n' for label in ("1", "1.0", '"1"', '" 1.00"')))
    assert labelled(path) == [("7", "1")] * 4


def test_labels_take_the_models_spelling(save):
    path = save("text,label\nhi,TRUE\nyo,0\nho,maybe\n")
    assert labelled(path, known=["true", "false"]) == [
        ("hi", "true"),
        ("yo", "false"),
        ("ho", "maybe"),
    ]


def test_columns_are_chosen_by_number_or_name(save):
    table = save("Id;Mein  Satz ;Klasse\n1;hi;a\n")
    assert labelled(table, text_column="mein satz", label_column=" KLASSE") == [("hi", "a")]
    assert labelled(table, text_column=2, label_column="klasse") == [("hi", "a")]
    assert labelled(save("3,title,hi\n"), text_column="3", label_column=1) == [("hi", "3")]
    assert labelled(save('{"q": "hi", "a": 1, "b": 2}'), text_column="Q", label_column=3) == [("hi", "2")]


def test_a_format_overrides_what_the_file_shows(save):
    assert labelled(save('"a, b"\tx'), format="tsv") == [('"a, b"', "x")]
    assert labelled(save('"hi"\ta\nyo\tb'), format="csv") == [("hi", "a"), ("yo", "b")]
    assert labelled(save("a hi,x", "in.csv"), format="label-first") == [("hi,x", "a")]
    assert texts(save("pos hi"), format="label-first") == ["hi"]
    assert texts(save("text,label\npos a\tb"), format="text") == ["text,label", "pos a\tb"]


def test_a_cell_may_be_a_whole_document(save):
    limit, document = csv.field_size_limit(), "word\n" * 50_000 + "end"
    assert labelled(save(f'text,label\n"{document}",a\n', "in.csv")) == [(document, "a")]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Reviews, 2024\n\ntext;label\nhi;a\nyo;b\n", "line 3: taking this line as the header"),
        ("Text,\nExported,today\ntext,label\nhi,a\nyo,b\n", "line 3: taking this line as the header"),
        ("text,label\nhi,a\n,\nho,\n,b\nyo,b\n", "line 4: no label; .* 2 in all"),
        (
            '{"text":"hi","label":"a"}\n{"text":"ho","label":NaN}\n{"text":"yo","label":"b"}',
            "line 2: no label",
        ),
        ("a hi\nb\nb yo\n", "line 2: no text"),
        (
            "Phrase,Sentiment,Comment\nx,a,hi\ny,b,yo",
            "taking 'Comment' as the text and .*, and not 'Phrase'; pass --text-c",
        ),
        (
            "Text,Target,Stance\nhi,a,for\nyo,b,against",
            "taking 'Target' as the label, and not 'Stance'; pass --label-c",
        ),
        ("Satz,label\nhi,a\nyo,b\n", "line 1: taking 'Satz' as the text"),
    ],
)
def test_what_is_skipped_or_assumed_is_warned_of(save, content, message):
    warnings = []
    assert labelled(save(content), warnings.append) == [("hi", "a"), ("yo", "b")]
    (warning,) = warnings
    assert re.search(message, warning)


@pytest.mark.parametrize("options", [{}, {"text_column": 1, "label_column": 2}])
@pytest.mark.parametrize("labels", ["01", "aabb"])
def test_a_header_of_unknown_names_is_told_by_its_label(save, labels, options):
    rows, warnings = [(f"text {at}", label) for at, label in enumerate(labels)], []
    path = save("Satz,Art\n" + "\n".join(map(",".join, rows)))
    assert labelled(path, warnings.append, **options) == rows
    assert ["line 1: taking this line as the header" in warning for warning in warnings] == [True]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("text,label\nhi,a\ngood, fine,b\n", {}, r"in\.txt, line 3: .* quote a text"),
        ("text,label,notes\nhi,a,\nyo,a,\ngood, fine,b,\n", {}, "line 4: .* 3 columns"),
        ("text,label\ntwo\nlines,a\n", {}, "line 2: 'two' does not have"),
        ('text,label\nhi,a\n"open,b\nyo,b\n', {}, "line 3: a quote opens a cell"),
        ('text,label\n"Jaws" is good,a\n', {}, "line 2: a quote opens a cell"),
        ("text,label\nhi,pos\nyo,Pos\n", {}, "line 3: the label 'Pos' is nearly 'pos' of line 2"),
        ('{"text":"a","label":1}\n{"text":"b","label":true}', {}, "line 2: the label 'true' is nearly '1'"),
        ("text,Text,label\na,b,c\n", {}, "columns 1 and 2 could both be the text"),
        ("a,b,c\nd,e,f\n", {}, "pass --text-column and --label-column"),
        ("id,text\n1,hi\n", {}, "cannot find the label among 'id', 'text'"),
        ("".join(f"{n},text {n}\n" for n in range(30)), {}, "cannot find the text and the label"),
        ("text,label\nhi,a\n", {"text_column": "body"}, "no column 'body' among 'text', 'label'"),
        ("text,label\nhi,a\n", {"label_column": 3}, "no column 3 .* from 1 to 2"),
        ("text,label\nhi,a\n", {"text_column": 2, "label_column": "label"}, "the same column"),
        ("text,label\n", {}, "no row with both"),
        (",\n,\n", {"format": "csv"}, "no row with both"),
        ("One day\nit rained\nand then\nwe left\n", {}, "line 1: found no labels"),
        ("__label__a __label__b hi", {}, "line 1: 2 labels"),
        ('{"text": "hi", "label": ["a"]}', {}, "line 1: 'label' holds a list"),
        ('{"text": "hi", "Text": "yo"}', {}, "line 1: two keys"),
        ('{"text": "hi", "label": 1}\n{"text": "cut', {}, "line 2: not JSON"),
        ('// note\n{"text": "hi", "label": 1}', {}, "line 1: not JSON"),
        ('[{"text": "hi", "label": 1}]', {}, "line 1: .* jq"),
        pytest.param('{"a":' * 100_000, {}, "line 1: .* one whole object", id="nested"),
        ("web pos good film\nweb neg bad film", {"label_column": 2}, "--label-column 2 does not apply"),
        ("__label__a hi", {"text_column": 3, "format": "fasttext"}, "--text-column 3 does not apply"),
    ],
)
def test_faults_are_named(save, content, options, message):
    with pytest.raises(InputError, match=message):
        labelled(save(content), **options)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\nhi there\n \nyo\n\n", [(1, ""), (2, "hi there"), (3, ""), (4, "yo")]),
        ("pos a\n\nneg b\npos c", [(1, "a"), (2, ""), (3, "b"), (4, "c")]),
        ('id,text\n1,"a\nb"\n\n2,\n3,c\n', [(2, "a\nb"), (4, ""), (5, ""), (6, "c")]),
        ('{"text": "a"}\n\n{"text": null}\n{"text": "b"}', [(1, "a"), (2, ""), (3, ""), (4, "b")]),
        ("text\nwell, yes\n\nno", [(2, "well, yes"), (3, ""), (4, "no")]),
    ],
)
def test_blanks_keep_their_place_in_unlabelled_input(save, content, expected):
    rows = read_unlabelled(save(content), request(["pos", "neg"]), [].append)
    assert [(row.line, row.text) for row in rows] == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["well, yes", "oh, no"],
        ["a text, message, or call", "one, two, three"],
        ['"Jaws" is good', '"open'],
        ["pos is a word here", "and so", "is this"],
        ["Pos a", "Neg b", "Pos c"],
        ["review", "this"],
        ["{sic} it says", "[1] a note"],
    ],
)
def test_prose_is_not_cut(save, lines):
    assert texts(save("\n".join(lines))) == lines


@pytest.mark.parametrize("lines", [["pos a"], ["pos a", "pos b", "pos c"], ["pos a", "neg b", "new c"]])
def test_first_words_that_may_be_labels_are_kept_with_a_warning(save, lines):
    warnings = []
    assert texts(save("\n".join(lines)), warnings.append) == lines
    assert ["line 1: reading 'pos' as a word" in warning for warning in warnings] == [True]


@pytest.mark.parametrize(
    ("content", "expected", "message"),
    [
        ("Headline\nit rains\nwell, yes\nno, no", ["it rains", "well, yes", "no, no"], "as the header"),
        ("it rains\nit pours", ["it rains", "it pours"], "line 1: reading 'it rains' as a text"),
        ("text\nhi\ntext\nyo", ["hi", "text", "yo"], "line 3: this row repeats the header, and is read"),
        ("id,text\n1,hi\nid,text\n2,yo", ["hi", "yo"], "line 3: this row repeats the header, and is skipped"),
    ],
)
def test_a_guess_at_a_header_is_announced(save, content, expected, message):
    found, warning = warned(texts, save(content, "in.csv"))
    assert (found, message in warning) == (expected, True)


@pytest.mark.parametrize("name", ["in.csv", "in.txt"])
def test_the_header_of_training_is_no_guess(save, name):
    chosen = Choice("csv", 1, 2, "Headline", "Desk")
    assert texts(save("Headline\nrain\nsun", name), chosen=chosen) == ["rain", "sun"]
    assert texts(save("Comment,Headline\nx,rain\ny,sun", name), chosen=chosen) == ["rain", "sun"]


@pytest.mark.parametrize(("format", "first"), [("csv", "5 stars from me"), ("label-first", "stars from me")])
def test_first_numbers_are_labels_only_as_in_training(save, format, first):
    path = save("5 stars from me\n1 star only\n5 of us went\n")
    found, warning = warned(texts, path, known=["1", "5"], chosen=Choice(format))
    assert (found[0], "line 1: reading '5' as a" in warning) == (first, True)


def test_a_table_without_names_or_known_labels_needs_its_text_column(save):
    path = save("7\thi\n8\tyo\n")
    with pytest.raises(InputError, match=r"--text-column .* --format text"):
        texts(path)
    assert texts(path, text_column=2) == ["hi", "yo"]


TEXTS = st.text('aé ,;"\t\n#{\u2028\x85\f', min_size=1, max_size=8).map(lambda text: f"{text}.".strip())
EXAMPLES = st.lists(st.tuples(TEXTS, st.sampled_from(["a", "b c", "1"])), min_size=1, max_size=5)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(EXAMPLES, st.sampled_from(",;\t"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_any_table_reads_back(save, rows, separator, quoting):
    rows = [(re.sub(" +\n", "\n", text), label) for text, label in rows]
    file = io.StringIO()
    csv.writer(file, delimiter=separator, quoting=quoting).writerows([("text", "label"), *rows])
    assert labelled(save(file.getvalue(), "in.csv")) == rows


@settings(derandomize=True, deadline=None, max_examples=40)
@given(EXAMPLES, st.booleans())
def test_any_json_lines_read_back(save, rows, escaped):
    lines = [json.dumps({"text": text, "label": label}, ensure_ascii=escaped) for text, label in rows]
    assert labelled(save("\n".join(lines))) == rows
