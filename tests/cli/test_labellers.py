"""Training taggers and classifiers."""

import json
import re

import pytest

from tests.support.labelled import (
    LABELLED,
    LABELLERS,
    TAGGED,
    conll,
    content,
    files,
    read_json,
    rows,
    sentences,
    table,
)


@pytest.mark.parametrize("kind", LABELLERS)
def test_training_learns_and_reports(device, cli, learn, write, folder, kind):
    result = learn(kind)
    assert (result.out, result.warnings()) == ("", [])
    assert f"training on the {device}" in result.err
    monitor = "accuracy" if kind == "classifier" else "f1"
    assert f"valid {monitor} of 1.0000; try: pyquagga predict" in result.err.splitlines()[-1]
    assert cli("eval", folder, write(content(kind, 20, 1)), "--json").objects()[0][monitor] == 1


@pytest.mark.parametrize("name", [*TAGGED, *LABELLED])
def test_every_format_gives_the_same_model(learn, trained, write, folder, name):
    kind = "tagger" if name in TAGGED else "classifier"
    file = write(TAGGED[name](sentences()) if name in TAGGED else LABELLED[name](rows()), name)
    assert learn(kind, "--steps", 2, file=file).warnings() == []
    found, expected = files(folder), files(trained(kind, steps=2))
    for each in found, expected:  # Only the record of the format and the columns differs.
        each["config.json"] = json.loads(each["config.json"])
        del each["config.json"]["reading"]["chosen"], each["checkpoint.json"]
    assert found == expected


@pytest.mark.parametrize("kind", ["tagger", "classifier", "lm"])
def test_stdin_serves_for_training_and_for_validation(learn, folder, kind):
    assert learn(kind, "--steps", 2, file="-", stdin=content(kind)).warnings() == []
    assert learn(kind, "--steps", 2, "--overwrite", "--valid", "-", stdin=content(kind, 5)).warnings() == []
    assert len(read_json(folder / "history.json")["valid"]) == 1


@pytest.mark.parametrize("tokens", ["char", "byte"])
def test_a_classifier_reads_text_that_has_no_spaces(cli, learn, write, folder, tokens):
    labelled = [(text.replace(" ", ""), label) for text, label in rows(80)]
    assert learn("classifier", "--tokens", tokens, file=write(table(labelled[:60]))).status == 0
    assert cli("eval", folder, write(table(labelled[60:])), "--json").objects()[0]["accuracy"] == 1


@pytest.mark.parametrize("kind", ["classifier", "lm"])
def test_words_without_spaces_between_them_get_a_warning(learn, write, kind):
    file = write("".join(f"{label}\tอาหาร{word}มาก\n" for word, label in [("อร่อย", "1"), ("แย่", "0")] * 20))
    [warning] = learn(kind, "--tokens", "word", "--steps", 1, file=file).warnings()
    assert "--tokens char" in warning


def test_a_tagger_of_characters_tags_each(learn, write, folder, cli):
    learn("tagger", "--steps", 1, file=write("我 O\n在 O\n南 B-LOC\n京 I-LOC\n\n" * 20))
    assert cli("predict", folder, "-", "--json", stdin="我住在南京。").objects()[0]["words"] == list(
        "我住在南京。"
    )


def test_a_tagger_knows_new_words_by_their_spelling(cli, learn, write, folder, rng):
    stems = ["".join(letters) for letters in rng.choice(list("bdkmoau"), (320, 5))]
    words = [(stem + "ing", "VERB") if rng.random() < 0.5 else (stem.title(), "NAME") for stem in stems]
    tagged = [words[start : start + 4] for start in range(0, len(words), 4)]
    learn("tagger", file=write(conll(tagged[:70])))
    assert cli("eval", folder, write(conll(tagged[70:])), "--json").objects()[0]["accuracy"] == 1


@pytest.mark.parametrize(
    ("job", "examples"), [("tagger", "a\tX\nb\tY\n"), ("classifier", "text,label\nfine,good\ndull,bad\n")]
)
def test_a_tiny_file_and_a_folder_are_enough(device, cli, write, folder, job, examples):
    [warning] = cli("train", job, write(examples), "--out", folder, "--hidden", 8).warnings()
    assert "without validation" in warning
    assert (
        read_json(folder / "config.json")["settings"]["precision"] == {"cpu": "fp32", "gpu": "mixed"}[device]
    )
    assert cli("eval", folder, write(examples), "--json").objects()[0]["accuracy"] == 1


def test_an_epoch_counts_the_pieces_of_long_sentences(cli, write, folder):
    file = write("a\tX\nb\tY\n" * 20)
    assert (
        cli("train", "tagger", file, "--out", folder, "--length", 4, "--batch", 2, "--epochs", 2).status == 0
    )
    assert read_json(folder / "history.json")["step"] == 10


def test_labels_that_only_the_validation_file_has_are_misses(learn, write, folder):
    valid = write("Ann\tB-PER\nOslo\tB-ORG\n")
    assert ["'B-ORG'" in warning for warning in learn("tagger", "--valid", valid).warnings()] == [True]
    assert read_json(folder / "history.json")["metrics"]["accuracy"][-1] == [50, 0.5]


def test_a_column_of_ids_taken_for_labels_gets_a_warning(learn, write):
    file = write(table([(text, i) for i, (text, _) in enumerate(rows())]))
    [warning] = learn("classifier", "--steps", 1, file=file).warnings()
    assert "60 labels that hardly recur; check --label-column" in warning


@pytest.mark.parametrize(
    ("kind", "examples", "flags", "message"),
    [
        ("tagger", "a\tX\nb\tX\n", (), "only the tag 'X'; check --label-column"),
        ("tagger", "a\tX\nb\n", (), "line 2: .*one word a line"),
        ("tagger", "a\tX\nb\tY\n", ("--label-column", 3), "no column '3' .*; give --label-column"),
        ("tagger", "a\tX\nb\tY\n", ("--patience", 1), "--patience needs .*--valid"),
        ("tagger", "a\tX\nb\tY\n", ("--valid", "absent"), "absent does not exist"),
        ("tagger", "\n\n", (), "is empty"),
        ("classifier", "text,label\na,x\nb,x\n", (), "only the label 'x'; check --label-column"),
        ("classifier", "text,label\n", (), "no row with both"),
        ("classifier", "text,label\na,x\nb,y\n", ("--text-column", "body"), "no column 'body' among 'text'"),
        ("classifier", "text,label\na,x\nb,y\n", ("--tokens", "char", "--vocabulary", 9), "words only"),
        ("classifier", "PK\x03\x04\x14\0", (), "a NUL .*save it as text or CSV"),
        *((kind, content(kind), ("--lr", 1e37), "diverged.*nothing was saved.*--lr") for kind in LABELLERS),
        *((kind, content(kind), ("--hidden", 10**9), "out of memory.*lower --hidden") for kind in LABELLERS),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gives_one_line_and_leaves_no_folder(learn, write, folder, kind, examples, flags, message):
    assert re.search(message, learn(kind, *flags, file=write(examples)).error())
    assert not folder.exists()


@pytest.mark.parametrize(
    ("kind", "flags"),
    [("classifier", ["--crf"]), ("tagger", ["--tokens", "char"]), ("tagger", ["--format", "csv"])],
)
def test_another_jobs_flag_is_a_usage_error(learn, kind, flags):
    assert flags[0] in learn(kind, *flags).error(status=2)
