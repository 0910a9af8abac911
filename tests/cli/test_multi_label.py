"""Classifiers whose texts have any number of labels."""

import csv
import json

import numpy as np
import pytest

from pyquagga import text
from tests.support.labelled import FILLERS, SIZES, files, read_json, table

CLUES = {"comedy": "jokes", "drama": "tears", "war": "tanks"}
LABELS = list(CLUES)


def films(count=120, seed=0):
    """Each is a text and its labels, of which it may have none."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(count):
        labels = [label for label in LABELS if rng.random() < 0.4]
        words = [*map(CLUES.get, labels), *rng.choice(FILLERS, 2)]
        found.append((" ".join(rng.permutation(words)), labels))
    return found


def as_lists(rows):
    return "".join(json.dumps({"text": film, "labels": labels}) + "\n" for film, labels in rows)


def joined(rows, separator="|"):
    return table([(film, separator.join(labels)) for film, labels in rows])


@pytest.fixture(scope="module")
def genres(tmp_path_factory):
    file = tmp_path_factory.mktemp("genres") / "films.jsonl"
    file.write_text(as_lists(films()))
    flags = SIZES | {"steps": 100, "device": "cpu", "verbose": False}
    text.train("classifier", file, file.with_name("run"), multi_label=True, **flags)
    return file.with_name("run")


def test_training_learns_and_eval_keeps_the_separator(device, cli, learn, write, folder):
    result = learn("classifier", "--label-separator", "|", "--steps", 100, file=write(joined(films())))
    assert "valid micro_f1 of 1.0000" in result.err.splitlines()[-1]
    assert set(read_json(folder / "history.json")["metrics"]) == {"accuracy", "macro_f1", "micro_f1"}
    [scores] = cli("eval", folder, write(joined(films(30, 1))), "--json").objects()
    assert (scores["accuracy"], scores["count"]) == (1, 30)
    other = write(joined(films(30, 1), ";"))
    assert cli("eval", folder, other, "--json", "--label-separator", ";").objects() == [scores]
    assert cli("eval", folder, write(as_lists(films(30, 1))), "--json").objects() == [scores]


def test_lists_and_joined_labels_give_the_same_weights(learn, write, folder, genres):
    shuffled = [(film, labels[::-1]) for film, labels in films()]
    learn("classifier", "--label-separator", ",", "--steps", 100, file=write(joined(shuffled, ",")))
    assert files(folder)["weights.safetensors"] == files(genres)["weights.safetensors"]


@pytest.mark.parametrize("threshold", [0.5, 0.001])
def test_the_scores_are_those_of_the_exported_model_by_the_textbook(
    device, cli, write, genres, tmp_path, threshold
):
    onnxruntime = pytest.importorskip("onnxruntime")
    rng, texts = np.random.default_rng(2), [film for film, _ in films(50, 2)]
    true = rng.random((50, 4)) < [0.5, 0.3, 0.1, 0.1]  # The last label is new to the model.
    names = np.array([*LABELS, "western"])
    file = write(as_lists((film, names[row].tolist()) for film, row in zip(texts, true, strict=True)))
    assert cli("export", genres, "--onnx", tmp_path / "x.onnx").status == 0
    [logits] = onnxruntime.InferenceSession(tmp_path / "x.onnx").run(None, text.load(genres).encode(texts))
    p = 1 / (1 + np.exp(-logits.astype(float)))
    said = np.pad(p >= threshold, [(0, 0), (0, 1)])
    hits = (said & true).sum(0)
    f1 = 2 * hits / (said.sum(0) + true.sum(0))

    result = cli("eval", genres, file, "--json", "--by-label", "--threshold", threshold)
    [scores], [warning] = result.objects(), result.warnings()
    assert "count as misses: 'western'" in warning
    by_label = scores.pop("labels")
    assert [by_label[name]["f1"] for name in names] == pytest.approx(f1)
    assert [by_label[name]["count"] for name in names] == true.sum(0).tolist()
    expected = {
        "loss": -np.log(np.where(true[:, :3], p, 1 - p)).mean(),
        "count": 50,
        "accuracy": (said == true).all(1).mean(),
        "micro_f1": 2 * hits.sum() / (said.sum() + true.sum()),
        "macro_f1": f1.mean(),
        "precision": hits.sum() / said.sum(),
        "recall": hits.sum() / true.sum(),
    }
    assert (scores.pop("perplexity"), scores.pop("f1")) == (None, None)
    assert scores == pytest.approx(expected, rel=1e-5)
    report = cli("eval", genres, file, "--threshold", threshold).out.splitlines()
    assert f"micro_f1    {expected['micro_f1']:.4f} of all labels together" in report
    assert [line.split()[0] for line in report[-4:]] == names.tolist()
    for found, row in zip(text.load(genres).predict(texts, threshold=0), p, strict=True):
        assert [each.confidence for each in found] == pytest.approx(sorted(row, reverse=True), abs=1e-5)
        assert [each.label for each in found] == names[np.argsort(-row)].tolist()


def test_every_text_keeps_its_place_in_each_form_of_prediction(cli, write, genres):
    file = write("a tanks film jokes\n\nthe film\nthe tears film\n")
    objects = cli("predict", genres, file, "--json").objects()
    assert [sorted(each["labels"]) for each in objects] == [["comedy", "war"], [], [], ["drama"]]
    lines = [line.split("\t") for line in cli("predict", genres, file).out.splitlines()]
    assert [cells[::2] for cells in lines] == [each["labels"] or [""] for each in objects]
    assert list(map(float, lines[0][1::2])) == pytest.approx(objects[0]["confidences"], abs=1e-4)
    rows = csv.DictReader(cli("predict", genres, file, "--csv").out.splitlines())
    expected = [(str(each["line"]), label) for each in objects for label in each["labels"] or [""]]
    assert [(row["line"], row["label"]) for row in rows] == expected
    everything = cli("predict", genres, file, "--json", "--threshold", 0).objects()
    assert [len(each["labels"]) for each in everything] == [3, 0, 3, 3]


def test_python_gives_a_list_for_each_text(genres):
    model = text.load(genres)
    assert isinstance(model, text.MultiLabelClassifier)
    [[found], blank] = model.predict(["the tears film", " "])
    assert (found.text, found.label, blank, model.predict([])) == ("the tears film", "drama", [], [])
    with pytest.raises(ValueError, match="threshold must be a number from 0 to 1"):
        model.predict(["tears"], threshold=50)


def test_a_resumed_run_ends_on_the_same_bits(device, learn, write, folder, tmp_path, interrupt):
    file, flags = write(joined(films())), ["--label-separator", "|", "--class-weights", "balanced"]
    assert learn("classifier", *flags, file=file, out=tmp_path / "unbroken").status == 0
    interrupt(11, 35)
    assert learn("classifier", *flags, file=file).status == 130
    assert learn("classifier", "--resume", file=file).status == 130
    assert "is not the text" in learn("classifier", "--resume", "--label-separator", ";", file=file).error()
    assert learn("classifier", "--resume", *flags, "--multi-label", file=file).status == 0
    assert files(folder) == files(tmp_path / "unbroken")


def test_fine_tuning_keeps_several_labels_unless_told(write, genres, tmp_path):
    flags = {"init": genres, "steps": 1, "lr": 1e-6, "verbose": False}
    file = write(as_lists([*films(), ("tanks and hats", ["war", "western"])]))
    tuned = text.train("classifier", file, tmp_path / "more", **flags)
    assert tuned.labels == [*LABELS, "western"]
    assert tuned.predict(["the tears film"])[0][0].label == "drama"
    file = write(table([(film, labels[0]) for film, labels in films() if labels]))
    with pytest.raises(text.InputError, match="give the --label-separator"):
        text.train("classifier", file, tmp_path / "one", **flags)
    one = text.train("classifier", file, tmp_path / "one", multi_label=False, **flags)
    assert one.predict(["the tears film"])[0].label == "drama"
    with pytest.raises(text.InputError, match="label_separator is for several labels"):
        text.train("classifier", file, tmp_path / "both", multi_label=False, label_separator="|", **flags)


def test_a_separator_that_separates_nothing_gets_a_warning(learn, write):
    file = write(joined(row for row in films() if row[1]))
    [warning] = learn("classifier", "--label-separator", ";", "--steps", 1, file=file).warnings()
    assert "has several labels; check --label-separator" in warning
    assert "one or more characters" in learn("classifier", "--label-separator", "", file=file).error(2)


@pytest.mark.parametrize("kind", ["classifier", "tagger"])
@pytest.mark.parametrize(
    ("command", "flag"), [("predict", "--threshold"), ("eval", "--threshold"), ("eval", "--label-separator")]
)
def test_other_models_refuse_its_flags(cli, trained, kind, command, flag):
    assert (
        f"leave out {flag}" in cli(command, trained(kind), trained(kind).with_name("data"), flag, 1).error()
    )
