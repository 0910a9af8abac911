"""Entities: their schemes, their spans, and a CRF that keeps to them."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest

import pyquagga as pq
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._run import FILES
from tests.support.labelled import conll, content, read_json, sentences

NAMES = [["Zoë", "Lee"], ["Ann", "de", "Vries"]]
# The tags of a name of two words and of one of three, and what a whole sentence's tags may be.
SCHEMES = {
    "IOB2": ("B-P I-P", "B-P I-P I-P", r"(O|BI*)*"),
    "IOE2": ("I-P E-P", "I-P I-P E-P", r"(O|I*E)*"),
    "BMES": ("B-P E-P", "B-P M-P E-P", r"(O|BM*E)*"),
    "BILOU": ("B_P L_P", "B_P I_P L_P", r"(O|BI*L)*"),
}
FRAGMENTS = [
    "Lee",
    "Vries",
    "de",
    "Zoë",
    "met Lee",
    "Zoë left",
    "Lee Zoë",
    "met de left",
    "Lee met Vries Ann",
]


def with_long_names(scheme):
    tagged = [list(zip(name, tags.split(), strict=True)) for name, tags in zip(NAMES, scheme, strict=False)]
    met, left = [("met", "O")], [("left", "O")]
    return [each for a in tagged for b in tagged for each in (a + met + b, met + a + left, b + left)] * 4


def letters(folder, texts):
    return ["".join(each.label[0] for each in words) for words in pq.text.load(folder).predict(texts)]


@pytest.mark.parametrize("scheme", SCHEMES.values(), ids=SCHEMES)
def test_a_crf_keeps_to_its_scheme_where_a_softmax_does_not(device, cli, learn, write, folder, scheme):
    file = write(conll(with_long_names(scheme)))
    assert learn("crf", file=file).warnings() == []
    assert all(re.fullmatch(scheme[2], each) for each in letters(folder, FRAGMENTS))
    assert cli("eval", folder, file, "--json").objects()[0]["f1"] == 1
    learn("tagger", "--overwrite", file=file)
    assert not all(re.fullmatch(scheme[2], each) for each in letters(folder, FRAGMENTS))


def test_stray_tags_and_cut_entities_do_not_loosen_the_scheme(learn, write, folder):
    strays = [[("met", "O"), ("Lee", "I-P")], [("Lee", "I-P")]]
    file = write(conll(with_long_names(SCHEMES["IOB2"]) + strays))
    [warning] = learn("crf", "--length", 4, "--valid", file, file=file).warnings()
    assert re.search(r"2 of the \d+ tags break the IOB2 scheme", warning)
    assert all(re.fullmatch(r"(O|BI*)*", each) for each in letters(folder, FRAGMENTS))
    assert max(loss for _, loss in read_json(folder / "history.json")["train"]) < 3


def test_iob1_is_not_taken_for_a_broken_iob2_even_after_a_model_of_that(learn, trained, write, folder):
    ann, second, met = ("Ann", "I-PER"), ("Bo", "B-PER"), ("met", "O")
    file = write(conll([[ann, met, ann], [met, ann, second], [ann, ("Lee", "I-PER")]] * 10))
    assert learn("crf", "--init", trained("crf"), file=file).warnings() == []
    assert letters(folder, ["Ann met Ann", "met Ann Bo"]) == ["IOI", "OIB"]
    assert not any(re.search("(^|O)B", each) for each in letters(folder, ["Bo", "met Bo"]))


def test_a_crf_of_version_1_is_not_constrained(backend):
    model = pq.text.load(Path(__file__).parents[1] / "folders" / "1" / "tagger")
    assert np.abs(model.network.state_dict()["loss.transitions"]).max() < 100


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("-", "_"),
        lambda text: text.replace("\tO\n", "\to\n"),
        lambda text: re.sub(r"(Ann|Oslo)\tB", r"\1\tS", text).replace("Lee\tI-PER", "de\tM-PER\nLee\tE-PER"),
    ],
    ids=["underscores", "a lower-case o", "BMES"],
)
def test_other_spellings_of_tags_have_an_entity_f1(cli, learn, write, folder, respell):
    file = write(respell(content("tagger")))
    assert "valid f1 of 1.0000" in learn("tagger", file=file).err
    [scores] = cli("eval", folder, file, "--json", "--by-label").objects()
    counts = {name: each["count"] for name, each in scores["labels"].items()}
    assert (scores["f1"], counts) == (
        1,
        {name: content("tagger").count(f"B-{name}") for name in ("LOC", "PER")},
    )


def test_a_tag_that_spoils_the_scheme_is_named(cli, learn, write, folder):
    file = write(content("tagger").replace("\tO\n", "\t0\n"))
    for result in (learn("tagger", "--steps", 1, file=file), cli("eval", folder, file)):
        assert ["no entity F1, since the tag '0'" in each for each in result.warnings()] == [True]


def test_a_run_that_began_without_an_entity_f1_goes_on_without(learn, folder, interrupt):
    interrupt(40)
    learn("tagger")
    files = Checkpoint(folder).load(FILES)
    history = files["history.json"]
    history["metrics"] = {"accuracy": history["metrics"]["accuracy"]}
    Checkpoint(folder).save(files)
    assert "valid accuracy of" in learn("tagger", "--resume").err
    assert list(pq.text.load(folder).history.metrics) == ["accuracy"]


def test_spans_index_the_text_as_it_was_given(device, trained):
    model, text = pq.text.load(trained("crf")), "  Zoe\u0308 \tLee met Ann in Oslo."
    spans, from_words, nothing, blank = model.spans([text, ["in", "Zoe\u0308", "Lee"], "met in", ""])
    assert [span[:4] for span in spans] == [
        (2, 11, "Zoe\u0308 \tLee", "PER"),
        (16, 19, "Ann", "PER"),
        (23, 27, "Oslo", "LOC"),
    ]
    assert spans[0].confidence == pytest.approx(min(each.confidence for each in model.predict([text])[0][:2]))
    assert ([span[:2] for span in from_words], nothing, blank) == ([(3, 11)], [], [])


def test_the_three_forms_of_spans_agree(cli, trained):
    def predict(*form):
        return cli(
            "predict", trained("tagger"), "-", "--spans", *form, stdin="\nin  Oslo Zoe\u0308 Lee left.\nmet\n"
        )

    blank, found, nothing = predict("--json").objects()
    assert (blank["spans"], nothing["spans"], found["labels"][:2]) == ([], [], ["O", "B-LOC"])
    assert [found["text"][each["start"] : each["end"]] for each in found["spans"]] == [
        "Oslo",
        "Zoe\u0308 Lee",
    ]
    rows = [{"line": "2"} | {key: str(value) for key, value in each.items()} for each in found["spans"]]
    assert list(csv.DictReader(io.StringIO(predict("--csv").out))) == rows
    assert [line.split("\t")[:5] for line in predict().out.splitlines()] == [
        [*row.values()][:5] for row in rows
    ]


def test_spans_of_a_word_a_line_index_the_joined_words(cli, trained, write):
    tagged = sentences(5, 1)
    objects = cli("predict", trained("tagger"), write(conll(tagged)), "--spans", "--json").objects()
    assert [each["text"] for each in objects] == [" ".join(word for word, _ in s) for s in tagged]
    found = [each["text"][span["start"] : span["end"]] for each in objects for span in each["spans"]]
    assert found == [name for each in objects for name in re.findall("Ann|Zoë Lee|Oslo", each["text"])] != []


def test_spans_need_a_tagger_of_entities(cli, learn, trained, write, folder):
    learn("tagger", "--steps", 1, file=write(content("tagger").replace("-", "")))
    assert "mark no entities" in cli("predict", folder, "-", "--spans", "--csv", stdin="Ann left").error()
    assert "leave out --spans" in cli("predict", trained("classifier"), "-", "--spans", stdin="fine").error()
