"""Pairs of a source and a target, as people save them."""

import json

import pytest

from pyquagga._readers.errors import InputError
from pyquagga._readers.pairs import PairRequest, read_pairs, read_sources

PAIRS = [("ein Hund", "a dog"), ("ja, gut", 'yes, "good"'), ("café", "=1+1")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)
CSV = 'ein Hund,a dog\n"ja, gut","yes, ""good"""\ncafé,=1+1\n'
JSONL = "".join(json.dumps({"tgt": t, "meta": [1], "src": s}) + "\n" for s, t in PAIRS)


@pytest.fixture
def write(tmp_path):
    def save(text, name="in.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def pairs(path, targets=None, **request):
    return [each[1:] for each in read_pairs(path, targets, PairRequest(**request), pytest.fail).pairs]


def sources(path, warn=pytest.fail, **request):
    return [each.source for each in read_sources(path, PairRequest(**request), warn)]


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        ("a.txt", TSV, None),
        ("a.tsv", "\n" + TSV.replace("\n", "\t\t\r\n") + "\n\t\n", None),
        ("a.tsv", "Source\tTarget\n" + TSV.replace("\ncafé", "\nSource\tTarget\ncafe\u0301"), None),
        ("a.tsv", "target\tid\tsource\n" + "".join(f"{t}\t7\t{s}\n" for s, t in PAIRS), None),
        ("a.tsv", "en\tde\n" + "".join(f"{t}\t{s}\n" for s, t in PAIRS), ("DE", None)),
        ("a.txt", "".join(f"{t}\t{s}\tCC-BY\n" for s, t in PAIRS), ("2", "1")),
        ("a.csv", CSV, None),
        ("a.csv", 'source;target\nein Hund;a dog\nja, gut;"yes, ""good"""\ncafé;=1+1', None),
        ("a.data", JSONL, None),
        ("a.txt", '"source","target"\n' + CSV, None),
        ("a.tsv", "de,en\n" + CSV, ("de", "en")),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_form_gives_the_same_pairs(write, name, text, columns, encoding):
    path, columns = write(text, name, encoding), columns or (None, None)
    assert pairs(path, columns=columns) == pairs(path, trained=columns) == PAIRS
    for request in ({"columns": (columns[0], None), "trained": (None, columns[1])}, {"trained": columns}):
        said = []
        assert list(filter(None, sources(path, said.append, **request))) == [source for source, _ in PAIRS]
        assert ["the header, which comes again" in each for each in said] == [True] * (
            text.count("Source") > 1
        )


def test_parallel_files_keep_their_lines_together(write):
    first, second = write("a\tb\n\n\u2028c\x0cd\r\ne\n\n", "a.de"), write("1\n\n2\n3", "a.en")
    assert pairs(first, second) == [("a\tb", "1"), ("c\x0cd", "2"), ("e", "3")]


@pytest.mark.parametrize(("first", "second"), [(3, 1200), (1200, 3)])
def test_parallel_files_of_unequal_length_are_refused_with_both_counts(write, first, second):
    with pytest.raises(InputError, match=rf"a\.de has {first:,} lines, but .*a\.en has {second:,}"):
        pairs(write("a\n" * first, "a.de"), write("b\n" * second, "a.en"))


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("a b\nc d\n", (None, None), "line 1: found one column.*--target"),
        ("a\tb\tc\n", (None, None), "found 3 columns.*--source-column and --target-column"),
        (
            "a\tb\nc\td\te\n",
            (None, None),
            "line 2: the row 'c', 'd', 'e' does not have the table's 2 columns",
        ),
        ("a\tb\nc d\n", (None, None), "line 2: the row 'c d' does not have"),
        ("a\tb\n", ("de", None), "no column 'de' among 'a', 'b'"),
        ("a\tb\n", ("1", "1"), "the same column"),
        ("de\tDE\ten\n", ("de", "en"), "could each be the source"),
        ('{"de": "a", "en": "b"}\n', (None, None), "choose with --source-column and --target-column"),
        ("a,b\nc,d\n", (None, None), "found one column.*--format csv"),
        ("My words\na\tb\nc\td\n", (None, None), "line 1: the row 'My words' does not have the table's 2"),
        ("target\tgerman\na\tb\n", (None, None), "could be a header or a row; give --source-column"),
        ('{"translation": {"de": "a", "en": "b"}}', (None, None), "too few keys, 'translation'"),
        ('{"source": ["a"], "target": "b"}', (None, None), "line 1: 'source' holds a list"),
    ],
)
def test_what_is_unclear_is_refused(write, text, columns, message):
    with pytest.raises(InputError, match=message):
        pairs(write(text), columns=columns)


def test_a_header_of_other_names_than_in_training_is_not_read_by_position(write):
    with pytest.raises(InputError, match="no column 'de'"):
        pairs(write("english\tgerman\na\tb\n"), trained=("de", "en"))


def test_sources_line_up_with_their_file(write):
    assert sources(write("a, b\n\n{c}\n"), trained=("de", "en")) == ["a, b", "", "{c}"]
    assert sources(write("a\tb\n\nc\td\n")) == ["a", "", "c"]
    assert sources(write("source\na, b\n", "a.csv"), trained=("2", "1")) == ["a, b"]
    assert sources(write("de\nja\n", "a.csv"), trained=("de", "en")) == ["ja"]
    said = []
    assert sources(write("a\tb\nc\n"), said.append) == ["a\tb", "c"]
    assert "line 1: reading a tab as a space" in said[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.tsv", "Report\t\n\n\t2024\ntarget\tsource\nb\ta\n"), ("a.csv", "Report\n\n# 2024\ntgt;src\nb;a\n")],
)
def test_titles_above_a_header_are_skipped_with_a_warning(write, name, text):
    path, said = write(text, name), []
    assert [each[1:] for each in read_pairs(path, None, PairRequest(), said.append).pairs] == [("a", "b")]
    assert sources(path, said.append) == ["a"]
    assert said == [f"{path}, line 4: skipping the rows above this header, 2 in all"] * 2


def test_a_text_that_reads_like_a_header_is_kept(write):
    assert pairs(write("up\tdown\ninput\toutput\n")) == [("up", "down"), ("input", "output")]
    assert pairs(write('{"source": "source", "target": "target"}')) == [("source", "target")]
    assert sources(write("source\nriver\nsource\n", "a.csv")) == ["river", "source"]


def test_a_first_row_with_one_usual_name_needs_a_flag(write):
    path = write("id,source\n7,a\n", "a.csv")
    with pytest.raises(InputError, match="line 1: 'id', 'source' could be a header or a row"):
        sources(path)
    assert sources(path, columns=("source", None)) == ["a"]
    assert sources(path, columns=("2", None)) == ["source", "a"]


def test_the_header_of_training_is_no_pair_when_columns_are_given_by_number(write):
    assert pairs(write("de\ten\na\tb\n"), columns=("2", "1"), trained=("de", "en")) == [("b", "a")]


def test_no_other_key_stands_in_for_the_source(write):
    with pytest.raises(InputError, match="choose with --source-column"):
        sources(write('{"id": 7, "translation": {"de": "a"}}'))
    with pytest.raises(InputError, match="'source' holds a list"):
        sources(write('{"source": ["a"], "target": "b"}'))
    said = []
    assert sources(write('{"source": "a"}\n\n{"text": "b"}'), said.append) == ["a", "", ""]
    assert "line 3: no key 'source'" in said[0]
