import json
import math
import os
import pty
import re

import numpy as np
import pytest

from pyquagga.learning import _saving
from pyquagga.learning.policies import CosineValuePolicy


def read(file):
    return json.loads(file.read_text())


def test_training_learns_and_reports(device, train, text, folder, reference):
    result = train("--steps", 150)
    assert (result.status, result.out) == (0, "")
    assert "warning" not in result.err
    assert f"training on the {device}" in result.err
    [path] = re.findall(r"^recurrent path: (\S+) \(.+\)$", result.err, re.MULTILINE)
    assert path in {"cpu": ["per-step"], "gpu": ["persistent", "pipelined", "per-step"]}[device]
    assert re.search(r"step 150/150  loss \d\.\d+  [\d,]+ tokens/s  0:00:00 left", result.err)
    assert re.match(r"finished 150 steps \([\d.]+ s, [\d,]+ tokens/s overall\)", result.err.splitlines()[-1])

    history = read(folder / "history.json")
    assert history["step"] == history["train"][-1][0] == 150
    assert [step for step, _ in history["valid"]] == [100, 150]
    characters = text.read_text(encoding="utf-8")
    last_tenth = characters[-(len(characters) // 10) :]
    assert history["valid"][-1][1] == pytest.approx(reference(folder).losses(last_tenth).mean(), abs=0.02)
    assert history["valid"][-1][1] < math.log(len(set(characters))) / 2


def test_a_file_and_a_folder_are_enough(device, cli, tmp_path, folder):
    (tmp_path / "names.txt").write_text("ann\nbob\n")
    result = cli("train", "lm", tmp_path / "names.txt", "--out", folder)
    assert result.status == 0
    assert "without validation" in result.err
    assert read(folder / "config.json")["settings"]["precision"] == {"cpu": "fp32", "gpu": "mixed"}[device]
    assert set(cli("sample", folder, "--length", 16, "--temperature", 0).out.split()[:-1]) == {"ann", "bob"}


def test_a_small_text_shrinks_the_batch_and_says_so(train, text):
    text.write_text("hello world")
    result = train("--batch", 50, "--length", 50)
    assert result.status == 0
    assert "using --batch 1 --length 10" in result.err
    assert train("--batch", 50, "--length", 50, "--resume").status == 0


def test_two_tokens_are_the_least(device, train, text, folder):
    text.write_text("a")
    assert "at least 2 characters" in train().error()
    assert not folder.exists()
    text.write_text("ab")
    assert train().status == 0


def test_a_validation_file_is_scored_and_its_new_characters_named(train, tmp_path, folder, reference):
    (tmp_path / "valid.txt").write_text("a zebra! grazes\n")
    assert re.search(r"warning: .*valid\.txt: 1 of 16 .*'!'", train("--valid", tmp_path / "valid.txt").err)
    expected = reference(folder).losses("a zebra grazes\n").mean()
    assert read(folder / "history.json")["valid"] == [[30, pytest.approx(expected, rel=1e-4)]]


def test_the_seed_decides_the_weights(train, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train("--seed", seed, "--steps", 3, out=tmp_path / name)
    a, b, c = ((tmp_path / name / "weights.safetensors").read_bytes() for name in "abc")
    assert a == b != c


def test_a_run_is_replaced_only_when_asked(train, model):
    (model / "notes.txt").write_text("mine")
    weights = (model / "weights.safetensors").read_bytes()
    assert re.search("--resume.*--overwrite", train("--seed", 1).error())
    assert (model / "weights.safetensors").read_bytes() == weights
    assert train("--seed", 1, "--overwrite").status == 0
    assert (model / "weights.safetensors").read_bytes() != weights
    assert (model / "notes.txt").read_text() == "mine"


def test_other_peoples_files_are_never_replaced(train, text, folder):
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    assert "is not empty" in train().error()
    (folder / "config.json").write_text("mine")
    for flag in ("--resume", "--overwrite"):
        assert "config.json is not from a saved run" in train(flag).error()
    assert {file.read_text() for file in folder.iterdir()} == {"mine"}
    assert "it is a file" in train(out=text).error()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("flags", [("--lr", 1e4), ("--lr", 1e37), ("--lr", 1e4, "--steps", 1)])
def test_a_diverging_run_stops_and_saves_nothing_bad(device, train, folder, flags):
    assert re.search("diverged.*nothing was saved.*--lr", train(*flags).error())
    assert not folder.exists()


def test_a_diverging_run_keeps_its_last_good_save(device, cli, train, text, folder, monkeypatch):
    class Exploding(CosineValuePolicy):
        calls = 0

        @property
        def value(self):
            return 0.01 if self.calls < 5 else 1e4

        def notify(self):
            self.calls += 1

    monkeypatch.setattr("pyquagga.network._running.training.CosineValuePolicy", Exploding)
    monkeypatch.setattr(_saving, "SAVE_SECONDS", 0)
    monkeypatch.setattr(_saving, "_SAVING_SHARE", np.inf)
    assert "keeps step 5;" in train().error()
    assert read(folder / "history.json")["step"] == 5
    assert json.loads(cli("eval", folder, text, "--json").out)["loss"] < 4


def test_a_model_worse_than_guessing_gets_a_warning(train, text):
    text.write_text("ab" * 45 + "cd" * 5)
    result = train()
    assert result.status == 0
    assert "worse than guessing" in result.err


@pytest.mark.parametrize("flag", ["--hidden", "--layers", "--embed"])
def test_a_model_too_large_for_memory_is_refused(device, train, folder, flag):
    assert re.search(f"out of memory.*GiB.*lower .*{flag}", train(flag, 10**12).error())
    assert not folder.exists()


def test_batches_too_large_for_memory_are_refused_by_their_real_size(train, text, folder, monkeypatch):
    monkeypatch.setattr("pyquagga.text._memory.available_bytes", lambda: 10_000_000)
    text.write_text("abc" * 100_000)
    assert re.search("out of memory: the buffers take .*--batch", train("--batch", 20_000).error())
    assert not folder.exists()
    assert train("--steps", 1).status == 0


@pytest.mark.parametrize(
    "flags",
    [("--hidden", 0), ("--dropout", 1), ("--lr", "nan"), ("--seed", -1), ("--epochs", 2), ("--batch", "x")],
)
def test_a_bad_flag_is_a_usage_error(train, flags):
    assert flags[0] in train(*flags).error(status=2)


def test_unreadable_text_gives_one_line_and_leaves_no_folder(train, text, folder):
    text.write_bytes(b"fine\nit\x92s not\n")
    result = train()
    assert result.err == result.error() + "\n"
    assert "text.txt, line 2" in result.err
    assert not folder.exists()
    assert train("--encoding", "cp1252").status == 0
    assert "\u2019" in read(folder / "vocabulary.json")


def test_a_terminal_gets_a_bar(spawn, text, folder):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal:
        environment = {"TERM": "xterm", "COLUMNS": "120", "PYTHONIOENCODING": "utf-8"}
        process = spawn("train", "lm", text, "--out", folder, "--steps", 2, stderr=theirs, env=environment)
        os.close(theirs)
        shown = b""
        while b"finished" not in shown:
            shown += terminal.read(4096)
        assert process.wait() == 0
    assert re.search("━.*step 2/2", shown.decode())
