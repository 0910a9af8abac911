import json
import math
import re
import shutil

import numpy as np
import pytest

import pyquagga.text
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._lm import scoring
from pyquagga.text._run import FILES
from tests.support.labelled import LABELLERS, conll, content, rows, sentences, table, words_of


def test_the_loss_matches_a_numpy_lstm(device, cli, model, text, reference):
    losses = reference(model).losses(text.read_text(encoding="utf-8"))
    result = cli("eval", model, text, "--json")
    expected = {"loss": losses.mean(), "perplexity": math.exp(losses.mean()), "count": len(losses)}
    assert (json.loads(result.out), result.err) == (pytest.approx(expected, rel=1e-4), "")


def test_uneven_rows_score_every_token_once(device, cli, model, text, reference, monkeypatch):
    monkeypatch.setattr(scoring, "_SHORTEST_ROW", 100)
    characters = text.read_text(encoding="utf-8")[:387]
    text.write_text(characters, encoding="utf-8")
    # The first row ends with a full window, so in the last batch it is masked throughout.
    rows = characters[:129], characters[128:258], characters[257:]
    losses = np.concatenate([reference(model).losses(row) for row in rows])
    score = json.loads(cli("eval", model, text, "--json").out)
    assert (score["loss"], score["count"]) == (pytest.approx(losses.mean(), rel=1e-4), 386)


@pytest.mark.parametrize(
    ("kind", "tokens", "warning"),
    [
        ("char", "a zebra e\n", "left out: 'x', 'o'"),
        ("word", ["a", "zebra", "<unk>", "\n"], "read as <unk>: 'oxxe'"),
        ("byte", "a zebra oxxe\n", ""),
    ],
)
def test_unseen_tokens_are_handled_openly(cli, train, text, folder, reference, kind, tokens, warning):
    train("--tokens", kind)
    text.write_bytes(b"a zebra oxxe\n")
    result = cli("eval", folder, text, "--json")
    assert warning in result.err
    assert bool(warning) == bool(result.err)
    score = json.loads(result.out)
    assert score["count"] == len(tokens) - 1
    assert score["loss"] == pytest.approx(reference(folder).losses(tokens).mean(), rel=1e-4)


def test_the_plain_report_has_the_same_figures(cli, model, text):
    score = json.loads(cli("eval", model, text, "--json").out)
    report = dict(line.split()[:2] for line in cli("eval", model, text).out.splitlines())
    assert {name: float(figure) for name, figure in report.items()} == pytest.approx(score, rel=1e-3)


def test_a_text_with_nothing_to_score_is_refused(cli, model, text):
    text.write_text("!?a")
    assert "too short" in cli("eval", model, text).error()


def test_a_missing_or_cut_folder_is_named(cli, model, text, tmp_path):
    assert "absent does not exist" in cli("eval", tmp_path / "absent", text).error()
    assert "has no checkpoint.json" in cli("eval", tmp_path, text).error()
    weights = model / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    assert "weights.safetensors was cut" in cli("eval", model, text).error()


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("config.json", lambda config: config["settings"].update(layers=10**15)),
        ("config.json", lambda config: config["settings"].update(hidden="16")),
        ("config.json", lambda config: config["reading"].update(tokens="syllable")),
        ("config.json", lambda config: config.clear()),
        ("vocabulary.json", lambda types: types.pop()),
        ("vocabulary.json", lambda types: types.append([])),
        ("history.json", lambda history: history.update(step=31)),
        ("weights.safetensors", lambda weights: weights["embedding.W"].fill(np.nan)),
        ("training.safetensors", lambda state: state.update(stray=np.zeros(1))),
    ],
)
def test_files_that_do_not_belong_together_are_named_despite_good_digests(train, model, name, edit):
    files = Checkpoint(model).load(FILES)
    edit(files[name])
    Checkpoint(model).save(files)
    assert name in train("--resume").error()


def spans(tags):
    """Of IOB tags, by a regular expression over their letters."""
    line = "".join(f"{tag} " for tag in tags)
    found = re.finditer(r"[BI]-(\w+) (I-\1 )*", line)
    return {(line.count(" ", 0, each.start()), each[0].count(" "), each[1]) for each in found}


def probabilities(folder, texts):
    """By label, for each word or text, straight from the network."""
    model = pyquagga.text.load(folder, device="cpu")
    encoded = model.encode(texts)
    lengths = encoded.pop("lengths")
    inputs = {name: [row[:n] for row, n in zip(x, lengths, strict=True)] for name, x in encoded.items()}
    return [
        dict(zip(model.labels, row, strict=True)) for row in np.vstack(model.network.probabilities(**inputs))
    ]


@pytest.mark.parametrize("kind", ["tagger", "crf"])
def test_a_taggers_scores_match_counting(device, cli, trained, write, rng, kind):
    others = ["O", "B-PER", "I-PER", "I-LOC", "B-ORG"]
    gold = [
        [(w, str(rng.choice(others)) if rng.random() < 0.3 else t) for w, t in s] for s in sentences(30, 1)
    ]
    file, tags = write(conll(gold)), [[tag for _, tag in sentence] for sentence in gold]
    predicted = [each["labels"] for each in cli("predict", trained(kind), file, "--json").objects()]
    pairs = [(spans(a), spans(b)) for a, b in zip(tags, predicted, strict=True)]
    right, wanted, found = np.sum([(len(a & b), len(a), len(b)) for a, b in pairs], axis=0)
    tags, predicted = np.concatenate(tags), np.concatenate(predicted)
    of_truth = [
        row[t] for row, t in zip(probabilities(trained(kind), words_of(gold)), tags, strict=True) if t in row
    ]
    loss = -np.log(np.maximum(of_truth, 2.0**-126)).mean()  # A CRF rules out some of these tags.

    result = cli("eval", trained(kind), file, "--json")
    shares = {"f1": 2 * right / (wanted + found), "precision": right / found, "recall": right / wanted}
    shares["accuracy"] = np.mean(tags == predicted)
    expected = {"loss": loss, "perplexity": math.exp(loss), "count": len(tags), **shares}
    assert result.objects() == [pytest.approx(expected, rel=1e-4)]
    assert all(0 < share < 1 for share in shares.values())
    [warning] = result.warnings()
    assert re.search(f"{len(tags) - len(of_truth)} of {len(tags)} tags .* misses: .*'B-ORG'", warning)


def test_a_classifiers_scores_match_counting(device, cli, trained, write):
    gold = [
        ("fine", "good"),
        ("a fine film", "GOOD"),
        ("dull", "bad"),
        ("dull plot", "good"),
        ("fine", "odd"),
    ]
    found = probabilities(trained("classifier"), [text for text, _ in gold[:4]])
    loss = -np.mean([np.log(row[label.lower()]) for row, (_, label) in zip(found, gold, strict=False)])
    result = cli("eval", trained("classifier"), write(table(gold)), "--json")
    shares = {"accuracy": 3 / 5, "macro_f1": (4 / 6 + 2 / 3 + 0) / 3}
    expected = {"loss": loss, "perplexity": math.exp(loss), "count": 5, **shares}
    [scores] = result.objects()
    assert scores.pop("f1") is None
    assert scores == pytest.approx(expected, rel=1e-4)
    assert ["'odd'" in warning for warning in result.warnings()] == [True]


def test_an_unknown_tag_in_every_sentence_leaves_the_loss_of_the_other_words(cli, trained):
    result = cli("eval", trained("tagger"), "-", "--json", stdin="Ann\tO\nOslo\tB-ORG\n")
    probability = probabilities(trained("tagger"), [["Ann", "Oslo"]])[0]["O"]
    [scores] = result.objects()
    assert (scores["loss"], scores["accuracy"]) == (pytest.approx(-math.log(probability), rel=1e-4), 0)


def test_entities_and_words_are_scored_apart_and_each_is_named(cli, trained):
    report = cli("eval", trained("tagger"), "-", stdin="Zoë\tB-PER\nLee\tO\n").out
    assert re.search(r"accuracy +0.5000 of words\nf1 +0.0000 of entities", report)


def test_parts_of_speech_have_no_entity_score(cli, learn, write, folder):
    file = write(content("tagger").replace("B-", "").replace("I-", ""))
    learn("tagger", "--steps", 1, file=file)
    assert cli("eval", folder, file, "--json").objects()[0]["f1"] is None
    assert "of entities" not in cli("eval", folder, file).out


@pytest.mark.parametrize("kind", LABELLERS)
def test_a_labellers_plain_report_has_the_same_figures(cli, trained, write, kind):
    file = write(content(kind, 10, 1))
    [scores] = cli("eval", trained(kind), file, "--json").objects()
    summary, _ = cli("eval", trained(kind), file).out.split("\n\n")
    report = dict(line.split()[:2] for line in summary.splitlines())
    figures = {name: score for name, score in scores.items() if score is not None}
    assert {name: float(figure) for name, figure in report.items()} == pytest.approx(figures, abs=1e-3)


def test_a_file_with_none_of_the_labels_is_refused(cli, trained, write):
    file = write(table([(text, label + "ly") for text, label in rows(10)]))
    assert re.search(
        "none of the model's labels.*--label-column", cli("eval", trained("classifier"), file).error()
    )


def test_a_language_model_takes_no_columns(cli, trained, text):
    assert (
        "language model; leave out --label-column"
        in cli("eval", trained("lm"), text, "--label-column", 2).error()
    )


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("config.json", lambda config: config.update(model=["tagger"])),
        ("config.json", lambda config: config.update(model="classifier")),
        ("config.json", lambda config: config["settings"].update(crf=False)),
        ("config.json", lambda config: config["reading"].update(text_column=[1])),
        ("vocabulary.json", lambda lexicon: lexicon["labels"].pop()),
        ("vocabulary.json", lambda lexicon: lexicon["words"].append(lexicon["words"][0])),
        ("vocabulary.json", lambda lexicon: lexicon.pop("labels")),
        ("history.json", lambda history: history["metrics"]["f1"].pop()),
        ("weights.safetensors", lambda weights: weights.clear()),
    ],
)
def test_a_taggers_damaged_folder_is_named(cli, trained, folder, name, edit):
    checkpoint = Checkpoint(shutil.copytree(trained("crf"), folder))
    files = checkpoint.load(FILES)
    edit(files[name])
    checkpoint.save(files)
    assert name in cli("eval", folder, "-", stdin="Ann\tB-PER\n").error()


@pytest.mark.parametrize(
    ("kind", "examples", "expected"),
    [
        (
            "classifier",
            table([("fine", "good"), ("dull", "bad"), ("dull plot", "good"), ("fine film", "very odd")]),
            [
                ["label"],
                ["bad", 1 / 2, 1, 2 / 3, 1],
                ["good", 1 / 2, 1 / 2, 1 / 2, 2],
                ["very odd", 0, 0, 0, 1],
            ],
        ),
        (
            "tagger",
            "Zoë\tB-PER\nLee\tO\nmet\tO\nAnn\tB-PER\n\nOslo\tB-LOC\nin\tO\nOslo\tO\n",
            [["entity"], ["LOC", 1 / 2, 1, 2 / 3, 1], ["PER", 1 / 2, 1 / 2, 1 / 2, 2]],
        ),
    ],
    ids=["classifier", "tagger"],
)
@pytest.mark.filterwarnings("ignore:.*count as misses")
def test_each_label_has_its_precision_recall_and_f1(cli, trained, write, kind, examples, expected):
    _, printed = cli("eval", trained(kind), write(examples)).out.split("\n\n")
    header, *lines = (line.rsplit(maxsplit=4) for line in printed.splitlines())
    assert header == [*expected[0], "precision", "recall", "f1", "count"]
    labels = pyquagga.text.load(trained(kind)).evaluate(write(examples), by_label=True)["labels"]
    for (name, *figures), line, (key, scores) in zip(expected[1:], lines, labels.items(), strict=True):
        assert (line[0], list(map(float, line[1:]))) == (name, pytest.approx(figures, abs=1e-4))
        assert (key, [scores[each] for each in header[1:]]) == (name, pytest.approx(figures))
