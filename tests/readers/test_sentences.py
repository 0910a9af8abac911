import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyquagga._readers.columns import Choice
from pyquagga._readers.errors import InputError
from pyquagga._readers.sentences import read_tagged, read_untagged
from pyquagga.text._labelling.words import Splitter
from tests.readers.reading import request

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
    sentences = read_tagged(path, request(**options), warn)
    return [" ".join(map("/".join, zip(s.words, s.tags, strict=True))) for s in sentences]


def untagged(path, warn=pytest.fail, known_words=None, **options):
    sentences = read_untagged(path, request(**options), warn, Splitter(known=known_words))
    return [(sentence.line, "|".join(sentence.words)) for sentence in sentences]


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
        ("# sent_id = 1\n# S 1 O\na N 1 O", ["#/O a/O"]),
        ("# newdoc\n# #\n", ["#/#"]),
        ("Word\tTag\na\tO", ["a/O"]),
        ("word\tNOUN\ntag\tVERB", ["word/NOUN tag/VERB"]),
        ("1\ta\tO\n2\tb\tO\n\n1\tc\tO", ["a/O b/O", "c/O"]),
        ("1\tAnn\tB-PER\t-\tjo\n2\tleft\tO\t-\tjo", ["Ann/B-PER left/O"]),
        ("token\tlabel\tannotator\nAnn\tN\tjo\nleft\tV\tal", ["Ann/N left/V"]),
        ("Ann NNP B-NP B-PER\nleft VBD B-VP O", ["Ann/B-PER left/O"]),
        ("B-PER\tAnn\nO\tleft", ["Ann/B-PER left/O"]),
        ("Ann N _\nleft V _", ["Ann/N left/V"]),
        ("1\tGo\tgo\tVERB\tVB\tMood=Imp\t0\troot\t0:root\tSpaceAfter=No", ["Go/VERB"]),
        ("#\tsource\t[2009-10-17]\t\n1\t#\tB-LOC\tO\n2\tb\tO\tO", ["#/B-LOC b/O"]),
        ("#\tsource\t[2009]\na\tO\n\n#\tO\n\n#\nb\tO", ["a/O", "#/O", "b/O"]),
        ("甲 B-ORG\n  O\n乙 B-ORG\n O\n\u3000 O", ["甲/B-ORG  /O 乙/B-ORG  /O \u3000/O"]),
        (" \tO\n乙\tB-ORG", [" /O 乙/B-ORG"]),
        ('{"id": 7, "tokens": ["a", 1], "ner_tags": [0, 3]}\n\n{"tokens": [], "ner_tags": []}', ["a/0 1/3"]),
        ('{"text": "a b", "words": ["a", "b"], "pos": ["N", "V"], "ner": ["B-X", "O"]}', ["a/B-X b/O"]),
        ("1\tCD\tO\nb\tNN\tO", ["1/O b/O"]),
    ],
)
def test_quirks_of_corpora(save, content, expected):
    assert tagged(save(content)) == expected


def test_a_word_may_have_more_digits_than_python_converts(save):
    number = "1" * 5000
    assert tagged(save(f"{number}\tCD\nb\tNN")) == [f"{number}/CD b/NN"]


def test_columns_are_chosen_by_number_or_name(save):
    assert tagged(save("N a O\n"), text_column=2, label_column="1") == ["a/N"]
    assert tagged(save("Wort Art NE\na N O\n"), label_column=" art") == ["a/N"]
    assert tagged(save(TABBED_CONLLU), text_column="Lemma", label_column="XPOS")[1] == "go/VB"
    assert tagged(save(TABBED_CONLLU), label_column=8)[1] == "Go/root"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a\tO\nb\nc\tO", {}, r"in\.txt, line 2: 'b' does not have the 2 columns"),
        ("a\tO\n\n#fun\nc\tO", {}, "line 3: '#fun'"),
        ("a O\nNew York B-LOC\nc O", {}, "line 2: .* use tabs"),
        ("a\tO\n\tO", {}, "line 2: the word is missing"),
        ("a\t\tO\nb\tN\tO", {"label_column": 2}, "line 1: the tag is missing"),
        ("a,O\nb,O", {}, "line 1: 'a,O' would be both word and tag"),
        ("a O", {"label_column": 3}, "no column 3 among 'a', 'O'; give --label-column .* from 1 to 2"),
        ("a O", {"text_column": 0}, "no column 0"),
        (TABBED_CONLLU, {"label_column": "ner"}, "no column 'ner'.* 'upos', 'xpos'"),
        (TABBED_CONLLU, {"label_column": "misc"}, "every tag is '_'"),
        (TABBED_CONLLU[:-8], {}, "line 9: CoNLL-U has 10 columns, not 8"),
        (TABBED_CONLLU.replace("\n\n", "\n"), {}, "line 8: the id is '1', not 4"),
        ("a\tN\tO\nb\tN\t\nc\tN\tO", {}, "line 2: the tag is missing"),
        ("Ann/B-PER left/O\nwe/O too/O", {}, "line 1: .* as word/TAG"),
        ('"Ann"\t"B-PER"\n"left"\t"O"', {}, "every tag is in quotes"),
        ("Ann_NNP left_VBD ._.", {}, "line 1: .* as word/TAG"),
        ('{"tokens": ["a", "b"], "tags": ["O"]}', {}, "line 1: 2 words but 1 tags"),
        ('{"tokens": ["a"], "tags": [null]}', {}, "line 1: the tag is missing"),
        ('{"text": "a", "label": "O"}', {}, "no lists of words and tags among 'text', 'label'"),
        ("-DOCSTART- O\n", {}, "no sentences"),
        ("# text = a\n", {"format": "conllu"}, "no sentences"),
    ],
)
def test_faults_are_named(save, content, options, message):
    with pytest.raises(InputError, match=message):
        tagged(save(content), **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a B-LOC\n\nb b-loc", "line 3: the label 'b-loc' is kept apart from 'B-LOC'"),
        ("a fine film\tpos\nso dull\tneg", "most words hold spaces"),
        ("a O\n" * 501, "all 501 words are one sentence"),
        (TABBED_CONLLU.replace("VERB", "_"), "line 9: this sentence lacks a UPOS"),
        ("Ann B-PER jo\nleft O al", "taking column 2 as the tag, of 2 ('B-PER'), 3 ('jo')"),
        ("Ann N jo\nleft V al", "taking column 3 as the tag, of 2 ('N'), 3 ('jo'); --label-column"),
        ("Oslo B-ORG B-LOC\nin O O\nOslo B-LOC O", "taking column 2 as the tag, of 2 ('B-ORG'), 3 ('B-LOC')"),
        ("Wort Klasse\nAnn B-PER\nleft O", "line 1: taking this line as the header"),
        ("Ann N\n\nleft NA", "line 3: 'NA' counts as a label"),
    ],
    ids=lambda value: value[:20],
)
def test_doubts_are_warned_of(save, content, message):
    warnings = []
    tagged(save(content), warnings.append)
    assert [message in warning for warning in warnings] == [True]


def test_the_models_tags_and_then_its_column_choose_among_columns(save):
    assert tagged(save("Ann N B-PER\nleft V O"), known=["N", "V"]) == ["Ann/N left/V"]
    nested = save("Oslo B-ORG B-LOC\nin O O")
    assert tagged(nested, known=["O", "B-ORG", "B-LOC"], chosen=Choice("conll", 1, 2)) == ["Oslo/B-ORG in/O"]
    assert tagged(nested, [].append, known=["O", "B-ORG", "B-LOC"]) == ["Oslo/B-LOC in/O"]  # version 1


def test_lines_keep_their_numbers_across_chunks(save, monkeypatch):
    path = save("\n\n# c = 1\na O\n \n\n\n-DOCSTART- O\nb O\nc O\n\t\nd O\n")
    for size in range(3, 40):
        monkeypatch.setattr("pyquagga._readers.files.CHUNK_BYTES", size)
        assert untagged(path, format="conll") == [(4, "a"), (9, "b|c"), (12, "d")]


def test_json_lines_give_words_or_a_text_to_split(save):
    assert untagged(save('{"tokens": ["a."]}\n\n{"tokens": ["b"]}')) == [(1, "a."), (2, ""), (3, "b")]
    assert untagged(save('{"id": 1, "text": "a."}')) == [(1, "a|.")]


def test_a_column_is_refused_for_plain_text(save):
    with pytest.raises(InputError, match="--text-column 2 does not apply to the format text"):
        untagged(save("a b"), format="text", text_column=2)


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
        ("[\nb\n\nc", [(1, "[|b"), (4, "c")]),
        ("hello", [(1, "hello")]),
        ("type O", [(1, "type|O")]),
        ("go .\nstop .", [(1, "go|."), (2, "stop|.")]),
        ("a b\nc d\n\ne f", [(1, "a|b"), (2, "c|d"), (3, ""), (4, "e|f")]),
        ("GO ON\nGO UP", [(1, "GO|ON"), (2, "GO|UP")]),
    ],
)
def test_words_are_told_from_sentences(save, content, expected):
    assert untagged(save(content), known=["O", "B-LOC", "."]) == expected


@pytest.mark.parametrize("content", ["yes\nno", "dogs NNS\nbark VBP", "1\tgo on\n2\tgo up"])
def test_what_could_be_either_needs_a_format(save, content):
    with pytest.raises(InputError, match=r"line 1: .* --format conll .* --format text"):
        untagged(save(content), known=["O"])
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
    read = read_tagged(save("\n\n".join(blocks)), request(), pytest.fail)
    assert [list(zip(s.words, s.tags, strict=True)) for s in read] == sentences
