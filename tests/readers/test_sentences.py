import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyquagga._readers.errors import InputError
from pyquagga._readers.sentences import read_tagged, read_untagged

CONLLU = """\
# sent_id = 1
# text = Café's #
1-2 Café's _ _ _ _ _ _ _ _
1 Café café NOUN NN _ 0 root _ _
2 's be AUX VBZ _ 1 cop _ _
2.1 is be AUX VBZ _ _ _ _ _
3 # # SYM NFP _ 1 punct _ _

1 Go go VERB VB _ 0 root _ _
"""
TABBED_CONLLU = "".join(
    line if line.startswith("#") else line.replace(" ", "\t") for line in CONLLU.splitlines(keepends=True)
)


def tagged(path, warn=pytest.fail, **options):
    """Each sentence as "word/tag word/tag"."""
    sentences = read_tagged(path, warn, **options)
    return [" ".join(map("/".join, zip(s.words, s.tags, strict=True))) for s in sentences]


def untagged(path, **options):
    return [
        (sentence.line, "|".join(sentence.words)) for sentence in read_untagged(path, pytest.fail, **options)
    ]


@pytest.mark.parametrize("separator", ["\t", " ", "   ", "\t\t", " \t"])
def test_columns_read_the_same_however_saved(save_any_way, separator):
    path = save_any_way("Café N B-LOC\nopens V O\n\n\n# S O\n#fun N O\n".replace(" ", separator))
    assert tagged(path) == ["Café/B-LOC opens/O", "#/O #fun/O"]


@pytest.mark.parametrize("content", [CONLLU, TABBED_CONLLU], ids=["spaces", "tabs"])
def test_conllu_gives_its_syntactic_words(save_any_way, content):
    assert tagged(save_any_way(content)) == ["Café/NOUN 's/AUX #/SYM", "Go/VERB"]
    assert untagged(save_any_way(content)) == [(4, "Café|'s|#"), (9, "Go")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("-DOCSTART- -X- O\nDat Pron O\n", ["Dat/O"]),
        ("-DOCSTART- -X- O\n\nDat Pron O\n-DOCSTART-\nis V O", ["Dat/O", "is/O"]),
        ("a\tO\n\t\nb\tO", ["a/O", "b/O"]),
        ("a\tO\nlonger\t\tO\nb O", ["a/O longer/O b/O"]),
        ("a\t\tO\nb\tN\tO", ["a/O b/O"]),
        ("New York\tB-LOC\n\u00a0\tO\na\u2028b\tO\u00a0", ["New York/B-LOC \u00a0/O a\u2028b/O"]),
        ('"\tO\na\tO\n"\tO', ['"/O a/O "/O']),
        ("# a comment\n\n# id 7\tdomain=en\n#\tO\na\tO", ["#/O a/O"]),
        ("# sent_id = 1\n# S I O\na N I O", ["#/O a/O"]),
        ("# newdoc\n# #\n", ["#/#"]),
        ("Word\tTag\na\tO", ["a/O"]),
        ("word\tNOUN\ntag\tVERB", ["word/NOUN tag/VERB"]),
        ("1\ta\tO\n2\tb\tO\n\n1\tc\tO", ["a/O b/O", "c/O"]),
        ("1\tCD\tO\nb\tNN\tO", ["1/O b/O"]),
    ],
)
def test_quirks_of_corpora(save, content, expected):
    assert tagged(save(content)) == expected


def test_columns_are_chosen_by_number_or_name(save):
    assert tagged(save("N a O\n"), word_column=2, tag_column="1") == ["a/N"]
    assert tagged(save("Wort Art NE\na N O\n"), tag_column=" art") == ["a/N"]
    assert tagged(save(TABBED_CONLLU), word_column="Lemma", tag_column="XPOS")[1] == "go/VB"
    assert tagged(save(TABBED_CONLLU), tag_column=8)[1] == "Go/root"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a\tO\nb\nc\tO", {}, r"in\.txt, line 2: 'b' does not have the 2 columns"),
        ("a\tO\n\n#fun\nc\tO", {}, "line 3: '#fun'"),
        ("a O\nNew York B-LOC\nc O", {}, "line 2: .* use tabs"),
        ("a\tO\n\tO", {}, "line 2: the word is missing"),
        ("a\t\tO\nb\tN\tO", {"tag_column": 2}, "line 1: the tag is missing"),
        ("a,O\nb,O", {}, "line 1: 'a,O' would be both word and tag"),
        ("a O", {"tag_column": 3}, "no column 3; give --label-column a number from 1 to 2"),
        ("a O", {"word_column": 0}, "no column 0"),
        (TABBED_CONLLU, {"tag_column": "ner"}, "no column 'ner'.* upos, xpos"),
        (TABBED_CONLLU, {"tag_column": "misc"}, "every tag is '_'"),
        (TABBED_CONLLU[:-8], {}, "line 9: CoNLL-U has 10 columns, not 8"),
        (TABBED_CONLLU.replace("\n\n", "\n"), {}, "line 8: the id is '1', not 4"),
        ("-DOCSTART- O\n", {}, "no sentences"),
        ("# text = a\n", {"format": "conllu"}, "no sentences"),
        ("a O", {"format": "text"}, "use one of conll, conllu$"),
    ],
)
def test_faults_are_named(save, content, options, message):
    with pytest.raises(InputError, match=message):
        tagged(save(content), **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a B-LOC\n\nb b-loc", "line 3: this sentence has 'b-loc'"),
        ("a fine film\tpos\nso dull\tneg", "most words hold spaces"),
        ("a O\n" * 501, "all 501 words are one sentence"),
        (TABBED_CONLLU.replace("VERB", "_"), "line 9: this sentence lacks a UPOS"),
    ],
    ids=["case", "texts", "no blank lines", "unset"],
)
def test_doubts_are_warned_of(save, content, message):
    warnings = []
    tagged(save(content), warnings.append)
    assert [message in warning for warning in warnings] == [True]


def test_plain_text_keeps_its_lines(save_any_way):
    path = save_any_way("\nThe café isn't open.\n\n# 1 again\n")
    assert untagged(path) == [(1, ""), (2, "The|café|is|n't|open|."), (3, ""), (4, "#|1|again")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a\tX\nb\tX", [(1, "a|b")]),
        ("a O\nb B-LOC", [(1, "a|b")]),
        ("a\nb\n\n#c", [(1, "a|b"), (4, "#c")]),
        ("-DOCSTART- -X-\n\na NN\nb NN", [(3, "a|b")]),
        ("hello", [(1, "hello")]),
        ("type O", [(1, "type|O")]),
        ("go .\nstop .", [(1, "go|."), (2, "stop|.")]),
        ("a b\nc d\n\ne f", [(1, "a|b"), (2, "c|d"), (3, ""), (4, "e|f")]),
        ("GO ON\nGO UP", [(1, "GO|ON"), (2, "GO|UP")]),
    ],
)
def test_words_are_told_from_sentences(save, content, expected):
    assert untagged(save(content), known_tags=["O", "B-LOC", "."]) == expected


@pytest.mark.parametrize("content", ["yes\nno", "dogs NNS\nbark VBP", "1\tgo on\n2\tgo up"])
def test_what_could_be_either_needs_a_format(save, content):
    with pytest.raises(InputError, match=r"line 1: .* --format conll .* --format text"):
        untagged(save(content), known_tags=["O"])
    assert len(untagged(save(content), format="conll")) == len(untagged(save(content, "in.conll"))) == 1
    assert len(untagged(save(content), format="text")) == 2


def test_words_that_are_split_already_can_be_kept(save):
    assert untagged(save("Mr. Li's dog"), format="words") == [(1, "Mr.|Li's|dog")]
    assert untagged(save("Mr. Li's dog"), known_words={"Mr.", "'s"}) == [(1, "Mr.|Li|'s|dog")]


TOKENS = st.tuples(st.text('aé#=_"\u00a0\u2028', min_size=1, max_size=3), st.sampled_from(["O", "B-X", "#"]))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.lists(TOKENS, min_size=1, max_size=4), min_size=1, max_size=4),
    st.sampled_from(["{1}\t{2}", "{1} NN {2}", "{0}\t{1}\t_\t{2}\t_\t_\t0\t_\t_\t_"]),
)
def test_any_sentences_read_back(save, sentences, form):
    blocks = ["\n".join(form.format(at, *token) for at, token in enumerate(s, 1)) for s in sentences]
    read = read_tagged(save("\n\n".join(blocks)), pytest.fail)
    assert [list(zip(s.words, s.tags, strict=True)) for s in read] == sentences
