"""Kills, full disks and rivals."""

import errno
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

import pyquagga.text
from pyquagga.learning import _saving
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._loading import load_run
from tests.support.cuda_helpers import ROOT
from tests.support.labelled import JOBS, content, files, flags, read_json

# The command, but saving after every step, so that most moments fall within a save.
EAGER_SAVER = """
import sys
from pyquagga.cli import main
from pyquagga.learning import _saving
_saving.SAVE_SECONDS, _saving._SAVING_SHARE = 0, float("inf")
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def saving_every_step(monkeypatch):
    monkeypatch.setattr(_saving, "SAVE_SECONDS", 0)
    monkeypatch.setattr(_saving, "_SAVING_SHARE", float("inf"))


def step_of(folder):
    checkpoint = Checkpoint(folder)
    return load_run(checkpoint, for_training=True).history.step if checkpoint.exists() else 0


@pytest.mark.parametrize(
    ("kind", "kills"),
    [
        ("lm", 4),
        *(pytest.param(kind, 50, marks=pytest.mark.large) for kind in ("lm", "crf", "classifier", "seq2seq")),
    ],
)
def test_a_run_killed_again_and_again_ends_on_the_bits_of_an_unbroken_one(
    device, cli, write, folder, kind, kills
):
    options = [f"--{name}" + f"={value}" * (value is not True) for name, value in flags(kind).items()]
    command = [
        "train",
        JOBS[kind],
        write(content(kind)),
        *options,
        f"--steps={40 * kills}",
        "--device",
        device,
    ]
    unbroken, rng = folder.with_name("unbroken"), random.Random(0)
    assert cli(*command, "--out", unbroken).status == 0

    for kill in range(kills):
        before = step_of(folder)
        arguments = [sys.executable, "-c", EAGER_SAVER, *command, "--out", folder, "--resume"]
        with subprocess.Popen(arguments, cwd=ROOT, stderr=subprocess.PIPE) as process:
            assert any(line.startswith((b"training", b"resuming")) for line in process.stderr)
            # Every other kill comes at once, which may be in the first save, or while it tidies up.
            while kill % 2 and step_of(folder) == before and process.poll() is None:
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.05))
            process.kill()
        assert process.returncode in (-signal.SIGKILL, 0)
        assert step_of(folder) >= before + (kill % 2 and process.returncode != 0)
        if Checkpoint(folder).exists():
            pyquagga.text.load(folder, device="cpu")
    assert cli(*command, "--out", folder, "--resume").status == 0
    assert files(folder) == files(unbroken)


def test_a_rival_is_kept_out_until_sigterm_has_saved(spawn, train, text, folder):
    process = spawn("train", "lm", text, "--out", folder, "--steps", 10**9, "--hidden", 8)
    assert process.stderr.readline().startswith(b"training")
    assert "another run is writing" in train("--overwrite").error()
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert f"saved at step {read_json(folder / 'history.json')['step']:,} ".encode() in process.stderr.read()
    assert train("--overwrite").status == 0


def test_a_run_whose_folder_is_removed_makes_it_again_and_keeps_it(
    train, folder, during_step, saving_every_step
):
    refusals = []
    during_step[3] = lambda: shutil.rmtree(folder)
    during_step[5] = lambda: refusals.append(train("--overwrite").error())
    assert train().status == 0
    assert "another run is writing" in refusals[0]
    assert step_of(folder) == 30


def test_a_run_whose_folder_another_has_taken_leaves_it_alone(train, folder, during_step):
    theirs = {}

    def start_afresh():
        folder.rename(folder.with_name("moved"))
        assert train("--seed", 1).status == 0
        theirs.update(files(folder))

    during_step[3] = start_afresh
    assert "was replaced during this run" in train().error()
    assert files(folder) == theirs


@pytest.fixture
def limit_files():
    """Sets the largest file that can be written, as a full disk or a quota does."""
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    return lambda size=soft: resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))


@pytest.mark.parametrize("room", [0, 20_000], ids=["none", "for the weights alone"])
def test_too_little_room_is_reported_before_the_first_step(
    train, folder, interrupt, during_step, limit_files, room
):
    interrupt(4)
    train()
    before, during_step[5] = files(folder), lambda: pytest.fail("it started to train")
    assert len(before["weights.safetensors"]) < 20_000 < len(before["training.safetensors"])
    limit_files(room)
    try:
        result = train("--resume")
    finally:
        limit_files()
    assert f"cannot save to {folder}: File too large; any earlier save there is intact" in result.error()
    assert files(folder) == before


def test_a_disk_that_fills_up_keeps_the_last_save(train, folder, during_step, limit_files, saving_every_step):
    unbroken = folder.with_name("unbroken")
    train(out=unbroken)
    during_step[6] = lambda: limit_files(20_000)
    try:
        result = train()
    finally:
        limit_files()
    assert "any earlier save there is intact" in result.error()
    assert (step_of(folder), files(folder).keys()) == (5, files(unbroken).keys())
    assert train("--resume").status == 0
    assert files(folder) == files(unbroken)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EDQUOT, errno.EROFS])
def test_a_disk_that_takes_nothing_is_reported_before_the_text_is_read(train, folder, monkeypatch, number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "posix_fallocate", fail, raising=False)
    assert f"cannot save to {folder}: {os.strerror(number)}" in train(file="absent.txt").error()
    assert not folder.exists()


def test_a_read_only_folder_is_reported_before_the_text_is_read_and_still_opens(
    cli, train, model, monkeypatch
):
    before = files(model)
    model.chmod(0o555)
    if os.geteuid() == 0:  # Modes do not hold root back.
        monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    assert "it is read-only" in train("--resume", file="absent.txt").error()
    assert cli("sample", model, "--length", 3).status == 0
    model.chmod(0o755)
    assert files(model) == before


def test_a_validation_file_that_has_gone_is_traced_to_the_folder(train, write, folder, interrupt):
    interrupt(2)
    train("--valid", valid := write("a zebra\n"))
    valid.unlink()
    assert f"does not exist; check the path ({folder}/config.json gives --valid)" in train("--resume").error()
    os.mkfifo(valid)
    assert "is not a regular file; give --valid again" in train("--resume").error()


@pytest.mark.parametrize("kind", ["tagger", "classifier"])
def test_examples_that_would_not_fit_in_memory_are_refused(learn, monkeypatch, kind):
    monkeypatch.setattr("pyquagga.text._labelling.dataset.available_bytes", lambda: 10_000)
    assert f"{kind}.data do not fit in the" in learn(kind).error()


def test_pairs_that_would_not_fit_in_memory_are_refused(learn, monkeypatch):
    monkeypatch.setattr("pyquagga.text._seq2seq.dataset.available_bytes", lambda: 10_000)
    assert "seq2seq.data does not fit in the" in learn("seq2seq").error()
