"""Starting from a saved model, or from word vectors."""

import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import pyquagga.text
from tests.support.labelled import JOBS, content, files, read_json

STANDING_STILL = ("--steps", 1, "--lr", 1e-30)


def with_news(kind):
    """The usual task, but with a new word that has a new label."""
    if kind == "seq2seq":
        return "xy\tX Y\n" * 8 + content(kind, seed=2)
    return (
        content(kind, seed=2)
        .replace("Oslo", "Acme")
        .replace("B-LOC", "B-ORG")
        .replace("so-so", "Weird")
        .replace("mixed", "odd")
    )


def weights(folder):
    return load_file(folder / "weights.safetensors")


@pytest.mark.parametrize("kind", JOBS)
def test_the_old_weights_stay_with_their_words_and_labels(learn, trained, write, folder, kind):
    assert learn(kind, "--init", trained(kind), *STANDING_STILL, file=write(with_news(kind))).status == 0
    old, new = (read_json(each / "vocabulary.json") for each in (trained(kind), folder))
    keys = ("source", "target") if kind == "seq2seq" else ("words", "labels")
    for before, after in [(old, new)] if kind == "lm" else [(old[key], new[key]) for key in keys]:
        assert after[: len(before)] == before != after
    for name, array in weights(trained(kind)).items():
        rows, columns = (list(range(size)) for size in array.shape)
        # The start and the end stay last.
        if name in ("loss.transitions", "target_vectors.W"):
            rows[-1] = -1
        if name == "loss.transitions" or (kind, name) == ("seq2seq", "scores.b"):
            columns[-1] = -1
        assert weights(folder)[name][np.ix_(rows, columns)] == pytest.approx(array, abs=1e-20)


@pytest.mark.parametrize("kind", ["crf", "classifier"])
def test_new_words_and_labels_are_learnt_on_top_of_a_model_left_as_it_was(
    device, cli, trained, write, folder, kind
):
    before, file = files(trained(kind)), write(with_news(kind))
    flags = ("--init", trained(kind), "--steps", 50, "--batch", 8, "--lr", 0.03, "--dropout", 0)
    assert cli("train", JOBS[kind], file, "--out", folder, *flags).warnings() == []
    assert cli("eval", folder, file, "--json").objects()[0]["accuracy"] == 1
    assert {name: array.shape[1] for name, array in weights(folder).items() if "lstm" in name} == {
        name: array.shape[1] for name, array in weights(trained(kind)).items() if "lstm" in name
    }
    assert ("loss.transitions" in weights(folder)) == (kind == "crf")
    assert files(trained(kind)) == before


def test_wholly_other_labels_replace_the_old(cli, learn, trained, write, folder):
    file = write(re.sub(r"\t[BI]-\w+", "\tNAME", content("crf")).replace("\tO", "\tWORD"))
    assert learn("crf", "--init", trained("crf"), file=file).status == 0
    assert pyquagga.text.load(folder).labels == ["NAME", "WORD"]
    assert cli("eval", folder, file, "--json").objects()[0]["accuracy"] == 1


def test_one_label_is_enough_only_if_the_model_has_it(learn, trained, write):
    flags = ("--init", trained("tagger"), "--steps", 1)
    assert "only the tag 'X'" in learn("tagger", *flags, file=write("a\tX\n")).error()
    assert learn("tagger", *flags, file=write("a\tO\n")).status == 0


def test_a_crf_can_be_added_or_dropped(learn, trained, write, folder):
    def confidences(folder):
        return [each.confidence for each in pyquagga.text.load(folder).predict(["Lee met Nobody"])[0]]

    # With tags that mark no entities, a new CRF forbids nothing.
    file, base = write(content("crf").replace("-", "")), folder.with_name("base")
    learn("tagger", file=file, out=base)
    assert learn("crf", "--init", base, *STANDING_STILL, file=file).status == 0
    assert "loss.transitions" in weights(folder)
    assert confidences(folder) == pytest.approx(confidences(base), rel=1e-4)
    pyquagga.text.train(
        "tagger", write(content("crf")), folder, init=folder, overwrite=True, crf=False, steps=1
    )
    assert "loss.transitions" not in weights(folder)


def test_a_language_model_keeps_its_kind_of_tokens_and_learns_more_slowly(cli, trained, write, tmp_path):
    file, base = write(with_news("lm")), trained("lm", tokens="word")
    for name, flags in (("tuned", ("--init", base)), ("new", ("--tokens", "word", "--hidden", 4))):
        assert cli("train", "lm", file, "--out", tmp_path / name, "--steps", 1, *flags).status == 0
    tuned, new = (read_json(tmp_path / name / "config.json") for name in ("tuned", "new"))
    assert "Weird" in read_json(tmp_path / "tuned" / "vocabulary.json")
    assert tuned["settings"]["lr"] == pytest.approx(new["settings"]["lr"] / 3)


@pytest.mark.parametrize(
    ("base", "flags", "message"),
    [
        ("classifier", ("--hidden", 9), "has --hidden 12, not 9; leave out --hidden"),
        ("classifier", ("--tokens", "char"), "has --tokens word, not char"),
        ("classifier", ("--vectors", "glove.txt"), "leave out one of them"),
        ("lm", (), "holds a language model; give --init a classifier"),
    ],
)
def test_contradictions_are_refused(learn, trained, folder, base, flags, message):
    assert message in learn("classifier", "--init", trained(base), *flags).error()
    assert not folder.exists()


@pytest.mark.parametrize("kind", JOBS)
def test_a_model_is_tuned_in_place_only_when_asked_and_resumes_to_the_same_bits(
    learn, trained, write, folder, interrupt, kind
):
    def tune(*flags, init=folder, out=folder):
        return learn(kind, "--init", init, "--steps", 8, *flags, file=write(with_news(kind)), out=out)

    unbroken = folder.with_name("unbroken")
    assert tune(init=trained(kind), out=unbroken).status == 0
    shutil.copytree(trained(kind), folder)
    assert "--overwrite" in tune().error()
    assert "started without --init" in tune("--resume").error()
    assert "diverged" in tune("--overwrite", "--lr", 1e37).error()
    assert files(folder) == files(trained(kind))
    interrupt(3)
    assert "with --resume in place of --overwrite" in tune("--overwrite").err
    assert tune("--resume").status == 0
    assert files(folder) == files(unbroken)


@pytest.mark.parametrize(("kind", "table"), [("classifier", "word_vectors.W"), ("lm", "embedding.W")])
def test_vectors_set_the_width_and_start_their_words(device, cli, write, folder, kind, table):
    vectors = write("3 3\nunused 9 9 9\nFILM 1 2 3\ncafé 4 0 -1\n", "glove.txt")
    file = write(content(kind), encoding="cp1252")
    flags = ("--tokens", "word", "--hidden", 4, "--encoding", "cp1252", "--vectors", vectors, *STANDING_STILL)
    assert re.search(r"glove.txt has vectors for 2 of", cli("train", kind, file, "--out", folder, *flags).err)
    words = read_json(folder / "vocabulary.json")
    words = words if kind == "lm" else words["words"]
    found = weights(folder)[table][[words.index("film"), words.index("café")]]
    assert found / found[0, 0] == pytest.approx(np.array([[1, 2, 3], [4, 0, -1]]), abs=1e-5)


def test_vectors_may_share_the_texts_encoding_and_are_not_needed_to_resume(learn, write, folder, interrupt):
    vectors = write("zoë" + " 0.5" * 8, "glove.txt", "cp1252")
    flags = ("--encoding", "cp1252", "--vectors", vectors, "--steps", 4, "--resume")
    file = write(content("tagger"), encoding="cp1252")
    interrupt(2)
    assert "has vectors for 1 of" in learn("tagger", *flags, file=file).err
    vectors.unlink()
    assert learn("tagger", *flags, file=file).status == 0


@pytest.mark.parametrize(
    ("kind", "vectors", "message"),
    [
        ("tagger", "ann 1 2", "width of 2; leave out --embed"),
        ("tagger", "hus" + " 1" * 8, "none of the words"),
        ("tagger", "a 1 2\nann 1", "line 2: fewer than 2 numbers"),
        ("lm", "a 1 2", "add --tokens word"),
    ],
)
def test_unusable_vectors_give_one_line(learn, write, folder, kind, vectors, message):
    result = learn(kind, "--vectors", write(vectors))
    assert (message in result.error(), result.err.count("\n")) == (True, 1)
    assert not folder.exists()
