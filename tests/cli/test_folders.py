"""Folders that earlier releases wrote, and folders that nobody should have written."""

import hashlib
import json
import os
import pickle
import random
import shutil
from pathlib import Path

import pytest

import pyquagga as pq
import pyquagga.text
from pyquagga.learning._checkpoint import MANIFEST, VERSION
from pyquagga.text._run import FILES
from tests.support.labelled import files, read_json
from tests.support.mutations import mutated_file

# A subfolder for each version of the format. They stand for users' folders, so they are never written again.
SAVED = Path(__file__).parents[1] / "folders"
COMMANDS = {
    "lm": ["sample {folder} --length 20 --seed 1", "score {folder} {text}"],
    "tagger": ["predict {folder} {text}"],
    "classifier": ["predict {folder} {text} --csv"],
}


class Sorter(pq.Network):
    width, activation = pq.Option(), pq.Option("tanh")
    words = pq.Tokens(4)
    label = pq.Label(2)
    encoded = pq.Gru(pq.Embedding(words, 2), width, bidirectional=True)
    hidden = pq.Dense(pq.Pool(encoded, "mean"), 3, activation)
    loss = pq.SoftmaxCe(pq.Dense(hidden, 2), label)


@pytest.fixture
def copied(folder):
    def copy(kind):
        shutil.rmtree(folder, ignore_errors=True)
        return shutil.copytree(SAVED / str(VERSION) / kind, folder)

    return copy


def forge(folder, name, data):
    """Replaces a file, and its digest to match."""
    manifest = read_json(folder / MANIFEST)
    manifest["sha256"][name] = hashlib.sha256(data).hexdigest()
    (folder / MANIFEST).write_text(json.dumps(manifest))
    (folder / name).write_bytes(data)


def test_every_version_has_its_folders():
    for version in range(1, VERSION + 1):
        for kind in (*COMMANDS, "network"):
            assert read_json(SAVED / str(version) / kind / MANIFEST)["version"] == version


def test_version_1_of_a_language_model_scores_and_resumes(device, cli, folder, reference):
    saved, lines = SAVED / "1" / "lm", ["a zebra", "café a"]
    scores = pq.text.load(saved).score(lines)
    assert scores == pytest.approx([-12.837977, -16.563878], rel=1e-5)
    assert scores == pytest.approx(
        [-reference(saved).losses(f"\n{line}\n").sum() for line in lines], rel=1e-5
    )

    shutil.copytree(saved, folder)
    resumed = cli("train", "lm", SAVED / "1" / "lm.txt", "--out", folder, "--resume", "--device", device)
    assert "resuming at step 30" in resumed.err
    assert read_json(folder / "history.json")["valid"] == [[40, pytest.approx(1.729431, rel=1e-4)]]


def test_version_1_of_a_tagger_predicts(backend):
    known, unknown = pq.text.load(SAVED / "1" / "tagger").predict(["Al is in Ås", "Bo"])
    _, labels, confidences = zip(*known, *unknown, strict=True)
    assert labels == ("B-PER", "O", "O", "B-LOC", "O")
    assert confidences == pytest.approx([0.802273, 0.902444, 0.921278, 0.843930, 0.541186], abs=1e-5)


def test_version_1_of_a_classifier_predicts(backend):
    found = pq.text.load(SAVED / "1" / "classifier").predict(["so ok", "so no", "ok new"])
    _, labels, confidences = zip(*found, strict=True)
    assert labels == ("good", "bad", "good")
    assert confidences == pytest.approx([0.973821, 0.943685, 0.896974], abs=1e-5)


def test_version_1_keeps_its_word_splitting_when_resumed_or_fine_tuned(cli, write, folder, tmp_path):
    def words(model):
        return cli("predict", model, "-", "--json", stdin="Al😍 in Ås।").objects()[0]["words"]

    shutil.copytree(SAVED / "1" / "tagger", folder)
    assert cli("train", "tagger", SAVED / "1" / "tagger.txt", "--out", folder, "--resume").status == 0
    tuning = "--init", folder, "--out", tmp_path / "tuned", "--steps", 1
    assert cli("train", "tagger", write("İs\tO\nAl\tB-PER\n"), *tuning).status == 0
    assert words(folder) == words(tmp_path / "tuned") == ["Al😍", "in", "Ås।"]
    assert read_json(tmp_path / "tuned" / "vocabulary.json")["words"][-1] == "i\u0307s"
    assert words(SAVED / "2" / "tagger") == ["Al", "😍", "in", "Ås", "।"]


def test_version_1_of_a_classifier_resumes_on_words_that_version_2_would_split(cli, folder):
    shutil.copytree(SAVED / "1" / "stopped", folder)
    resumed = cli("train", "classifier", SAVED / "1" / "stopped.txt", "--out", folder, "--resume")
    assert "resuming at step 30" in resumed.err
    [found] = pq.text.load(folder).predict(["d'İzmir😍"])
    assert (found.label, found.confidence) == ("1", pytest.approx(0.967510, abs=1e-4))


def test_version_2_of_a_tagger_and_a_classifier_predict(backend):
    [tagged] = pq.text.load(SAVED / "2" / "tagger").predict(["Al is in Ås"])
    _, labels, confidences = zip(
        *tagged, *pq.text.load(SAVED / "2" / "classifier").predict(["so😍"]), strict=True
    )
    assert labels == ("B-PER", "O", "O", "B-LOC", "good")
    assert confidences == pytest.approx([0.802273, 0.902444, 0.921278, 0.843930, 0.956877], abs=1e-5)


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_saved_network_predicts(backend, version):
    sorter = Sorter.load(SAVED / version / "network")
    assert (sorter.width, sorter.activation) == (2, "sigmoid")
    found = sorter.probabilities(words=[[0, 1], [3, 2, 2], [1, 3]])
    assert found[:, 0] == pytest.approx([0.949764, 0.078889, 0.092410], abs=1e-5)


@pytest.mark.parametrize("name", [MANIFEST, *FILES])
@pytest.mark.parametrize("impostor", ["a terabyte", "a pipe", "a folder", "a link to itself"])
def test_what_takes_the_place_of_a_file_is_refused_unread(cli, copied, name, impostor):
    file = copied("lm") / name
    if impostor == "a terabyte":
        os.truncate(file, 2**40)  # It is sparse, and takes no room.
    else:
        file.unlink()
        {"a pipe": os.mkfifo, "a folder": os.mkdir}.get(impostor, lambda path: os.symlink(path, path))(file)
    assert name in cli("train", "lm", SAVED / "1" / "lm.txt", "--out", file.parent, "--resume").error()


@pytest.mark.parametrize("name", FILES)
def test_a_pickle_is_never_run(cli, copied, tmp_path, name):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    forge(folder := copied("lm"), name, pickle.dumps(Trap()))
    assert name in cli("train", "lm", SAVED / "1" / "lm.txt", "--out", folder, "--resume").error()
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("loss", ["NaN", "-Infinity", "1e999", '"inf"'])
def test_a_number_that_could_not_be_saved_again_is_refused(cli, copied, loss):
    history = read_json((folder := copied("lm")) / "history.json") | {"train": [[1, "?"]]}
    forge(folder, "history.json", json.dumps(history).replace('"?"', loss).encode())
    assert "history.json" in cli("train", "lm", SAVED / "1" / "lm.txt", "--out", folder, "--resume").error()


@pytest.mark.parametrize("name", [".incoming", ".draft"])
def test_a_link_among_the_leftovers_of_a_save_is_not_followed(cli, copied, tmp_path, name):
    (mine := tmp_path / "mine").mkdir()
    (mine / "notes.txt").write_text("mine")
    ((folder := copied("lm")) / name).symlink_to(mine)
    assert cli("train", "lm", SAVED / "1" / "lm.txt", "--out", folder, "--resume").status == 0
    assert files(mine) == {"notes.txt": b"mine"}
    assert sorted(os.listdir(folder)) == sorted([MANIFEST, *FILES])


ROUNDS = [25, pytest.param(1000, marks=pytest.mark.large)]


def damaged_copies(copied, kind, rounds):
    """A folder for each seed, in which one file is damaged and its digest fixed."""
    for seed in range(rounds):
        rng, folder = random.Random(f"{kind} {seed}"), copied(kind)
        name = rng.choice([*sorted(os.listdir(folder)), "config.json"])
        forge(folder, name, mutated_file(rng, name, (folder / name).read_bytes()))
        yield folder


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("job", COMMANDS)
def test_a_damaged_run_works_or_is_refused_in_one_line(cli, copied, interrupt, job, rounds):
    text, statuses = SAVED / str(VERSION) / f"{job}.txt", set()
    commands = [*COMMANDS[job], "eval {folder} {text} --json", "train {job} {text} --out {folder} --resume"]
    for folder in damaged_copies(copied, job, rounds):
        for command in commands:
            interrupt(1, 2, 3, 31, 41, 61)  # An edit may have made the run endless.
            result = cli(*(word.format(job=job, folder=folder, text=text) for word in command.split()))
            statuses.add(result.status)
            if result.status not in (0, 130):
                assert str(folder) in result.error() or str(text) in result.error()
    assert {0, 1} <= statuses


@pytest.mark.parametrize("rounds", ROUNDS)
def test_a_damaged_network_works_or_is_refused_by_name(copied, rounds):
    refusals = []
    for folder in damaged_copies(copied, "network", rounds):
        try:
            sorter = Sorter.load(folder)
        except pq.CheckpointError as error:
            refusals.append(str(error).startswith(str(folder)))
        else:
            assert sorter.probabilities(words=[[0, 1]]).shape == (1, 2)
    assert set(refusals) == {True}
