import csv
import io
import sys

import numpy as np
import pytest

import pyquagga.text
from pyquagga.text._labelling import inference
from tests.support.labelled import LABELLED, LABELLERS, TAGGED, conll, rows, sentences, table, words_of

UNTAGGED = TAGGED | {
    "words.txt": lambda tagged: conll(tagged, "{word}\n"),
    "prose.txt": lambda tagged: "".join(" ".join(words) + "\n" for words in words_of(tagged)),
}
UNLABELLED = LABELLED | {
    "one.csv": lambda labelled: table([row[:1] for row in labelled], ["text"]),
    "prose.txt": lambda labelled: "".join(f"{text}\n" for text, _ in labelled),
}


def confidences(predictions):
    """Of one sentence or text."""
    predictions = predictions if isinstance(predictions, list) else [predictions]
    return [each.confidence for each in predictions if each.label is not None]


@pytest.mark.parametrize("name", UNTAGGED)
def test_sentences_come_in_input_order_from_a_file_or_stdin(cli, trained, write, name):
    tagged = sentences(12, 1)
    result = cli("predict", trained("tagger"), write(UNTAGGED[name](tagged), name), "--json")
    assert [list(zip(each["words"], each["labels"], strict=True)) for each in result.objects()] == tagged
    assert result.err == ""
    assert cli("predict", trained("tagger"), "-", "--json", stdin=UNTAGGED[name](tagged)) == result


@pytest.mark.parametrize("name", UNLABELLED)
def test_texts_come_in_input_order_from_a_file_or_stdin(cli, trained, write, name):
    labelled = rows(12, 1)
    result = cli("predict", trained("classifier"), write(UNLABELLED[name](labelled), name), "--json")
    assert [(each["text"], each["label"]) for each in result.objects()] == labelled
    assert len(result.err.splitlines()) == (
        name == "first.txt"
    )  # That its first words are labels is a guess.
    piped = cli("predict", trained("classifier"), "-", "--json", stdin=UNLABELLED[name](labelled))
    assert piped.out == result.out


def test_a_taggers_three_forms_agree_and_keep_blank_lines(cli, trained):
    def predict(*form):
        return cli("predict", trained("tagger"), "-", *form, stdin="Ann left.\n\nin Oslo\n")

    objects = predict("--json").objects()
    words = [(1, ["Ann", "left", "."]), (2, []), (3, ["in", "Oslo"])]
    assert [(each["line"], each["words"]) for each in objects] == words
    expected = [
        [each["line"], *row]
        for each in objects
        for row in zip(each["words"], each["labels"], each["confidences"], strict=True)
    ]
    header, *cells = csv.reader(io.StringIO(predict("--csv").out))
    assert (header, cells) == (
        ["line", "word", "label", "confidence"],
        [list(map(str, row)) for row in expected],
    )
    lines = [line.split("\t") for line in predict().out.splitlines()]
    assert [line[0] for line in lines] == ["Ann", "left", ".", "", "", "in", "Oslo", ""]
    plain = [[word, tag, pytest.approx(float(share), abs=1e-4)] for word, tag, share in filter(any, lines)]
    assert [row[1:] for row in expected] == plain


def test_a_classifiers_three_forms_agree_and_keep_blank_lines(cli, trained):
    def predict(*form):
        return cli("predict", trained("classifier"), "-", *form, stdin="\na fine film\n \ndull\n")

    objects = predict("--json").objects()
    assert objects[0] == {"line": 1, "text": "", "label": None, "confidence": None}
    assert [each["label"] for each in objects] == [None, "good", None, "bad"]
    cells = [{key: "" if value is None else str(value) for key, value in each.items()} for each in objects]
    assert list(csv.DictReader(io.StringIO(predict("--csv").out))) == cells
    lines = [line.split("\t") for line in predict().out.splitlines()]
    assert [line[0] for line in lines] == ["", "good", "", "bad"]
    assert float(lines[1][1]) == pytest.approx(objects[1]["confidence"], abs=1e-4)


def test_csv_keeps_text_from_being_run_by_a_spreadsheet(cli, learn, trained, write, folder):
    learn("classifier", file=write(table([(text, f"={label}") for text, label in rows()])))
    texts = ["=fine(1) fine", '@a "fine",\nfine film', "-1"]
    result = cli("predict", folder, write(table([[text] for text in texts], ["text"]), "in.csv"), "--csv")
    cells = list(csv.DictReader(io.StringIO(result.out)))
    assert [(row["line"], row["text"]) for row in cells] == [
        ("2", "'" + texts[0]),
        ("3", "'" + texts[1]),
        ("5", "-1"),
    ]
    assert all(row["label"].startswith("'=") for row in cells)
    assert "\n1,'=A1," in cli("predict", trained("tagger"), "-", "--csv", stdin="=A1 left").out


@pytest.mark.parametrize("kind", ["tagger", "classifier"])
def test_a_confidence_is_the_softmax_of_the_scores(device, trained, kind):
    model, text = pyquagga.text.load(trained(kind)), "Lee met a new film"
    inputs = {name: rows for name, rows in model.encode([text]).items() if name != "lengths"}
    scores = np.atleast_2d(model.network.predict("scores", **inputs)[0])
    expected = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    assert confidences(model.predict([text])[0]) == pytest.approx(expected.max(axis=1), rel=1e-5)


def test_a_crf_gives_the_best_path_and_the_share_of_all_paths_through_each_tag(device, trained):
    model, text = pyquagga.text.load(trained("crf")), "Lee Zoë Nobody"
    inputs = {name: rows for name, rows in model.encode([text]).items() if name != "lengths"}
    scores, moves = (
        model.network.predict("scores", **inputs)[0],
        model.network.state_dict()["loss.transitions"],
    )
    paths = np.array(list(np.ndindex(*[len(model.labels)] * 3)))
    weights = np.exp(
        [scores[range(3), p].sum() + moves[[-1, *p], [*p, -1]].sum() for p in paths], dtype=float
    )
    best = paths[weights.argmax()]
    [predicted] = model.predict([text])
    assert [each.label for each in predicted] == [model.labels[tag] for tag in best]
    assert confidences(predicted) == pytest.approx(weights @ (paths == best) / weights.sum(), rel=1e-4)


@pytest.mark.parametrize("kind", LABELLERS)
def test_a_prediction_does_not_depend_on_its_batch(device, trained, monkeypatch, kind):
    monkeypatch.setattr(inference, "_TOKENS_A_GROUP", 70)
    monkeypatch.setattr(inference, "PROBABILITIES_AT_ONCE", 6)
    model = pyquagga.text.load(trained(kind))
    texts = ["Lee " * 40, "a new word", "", "Oslo", "the plot met Zoë " * 3, "dull Ann ."]
    for text, together in zip(texts, model.predict(texts), strict=True):
        assert confidences(together) == pytest.approx(confidences(model.predict([text])[0]), rel=1e-4)


@pytest.mark.parametrize("kind", ["tagger", "crf"])
def test_a_long_sentence_is_tagged_whole_in_pieces(device, trained, kind):
    model = pyquagga.text.load(trained(kind, length=20))
    words = ["Ann", "met", "Oslo"] * 1001
    [long, first, last] = model.predict([words, words[:20], words[3000:]])
    assert [each.label for each in long] == ["B-PER", "O", "B-LOC"] * 1001
    assert confidences(long[:20] + long[3000:]) == pytest.approx(confidences(first + last), rel=1e-4)


def test_a_classifier_reads_the_start_of_a_long_text_and_says_so_once(cli, trained):
    start = "a fine film " * 4
    lines = [start, start + "dull " * 100_000, start + "x" * 100_000]
    result = cli("predict", trained("classifier", length=12), "-", "--json", stdin="\n".join(lines))
    first, *others = (each["confidence"] for each in result.objects())
    assert others == pytest.approx([first, first], abs=2e-6)
    assert ["first 12 tokens" in warning for warning in result.warnings()] == [True]


def test_a_pipe_gets_utf_8_in_any_locale(cli, trained, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        assert cli("predict", trained("tagger"), "-", stdin="Zoë Lee").status == 0
    assert stdout.buffer.getvalue().startswith("Zoë\tB-PER\t".encode())


@pytest.mark.parametrize(
    ("kind", "examples", "flags", "message"),
    [
        ("tagger", "", (), "stdin is empty"),
        ("tagger", "Ann\nmet\n", (), "stdin, line 1: lines such as 'Ann' could be words or sentences"),
        ("tagger", "Ann met", ("--format", "csv"), "does not suit a tagger"),
        ("classifier", "fine", ("--format", "conll"), "does not suit a classifier"),
        ("classifier", "text\nfine\n", ("--text-column", "body"), "no column 'body'"),
        ("classifier", "fine", ("--encoding", "klingon"), "--encoding klingon is unknown"),
    ],
)
def test_bad_input_gives_one_line_and_no_output(cli, trained, kind, examples, flags, message):
    assert message in cli("predict", trained(kind), "-", "--csv", *flags, stdin=examples).error()
