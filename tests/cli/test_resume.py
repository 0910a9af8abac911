import json
import signal

import pytest
from safetensors.numpy import load_file

from pyquagga.learning import _saving
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._run import FILES, TRAINING
from tests.support.labelled import LABELLERS, content, files


def saved_step(folder):
    return json.loads((folder / "history.json").read_text())["step"]


@pytest.fixture
def unfinished(train, folder, during_step):
    during_step[4] = lambda: signal.raise_signal(signal.SIGINT)
    assert train().status == 130
    return folder


@pytest.mark.parametrize("precision", ["fp32", "mixed"])
def test_a_stopped_run_goes_on_to_the_same_bits(device, precision, cli, train, text, folder, during_step):
    unbroken = folder.with_name("unbroken")
    assert train("--precision", precision, out=unbroken).status == 0

    during_step[7] = lambda: signal.raise_signal(signal.SIGINT)
    during_step[18] = lambda: signal.raise_signal(signal.SIGTERM)
    stopped = train("--precision", precision, "--resume")
    assert (stopped.status, saved_step(folder)) == (130, 7)
    assert "saved at step 7 of 30" in stopped.err.splitlines()[-1]
    assert (train("--resume").status, saved_step(folder)) == (143, 18)
    assert cli("train", "lm", text, "--out", folder, "--resume").status == 0
    assert files(folder) == files(unbroken)


def test_periodic_saves_change_nothing_and_survive_a_crash(device, train, folder, during_step, monkeypatch):
    unbroken = folder.with_name("unbroken")
    train(out=unbroken)
    during_step[6] = lambda: 1 / 0
    with monkeypatch.context() as patch:
        patch.setattr(_saving, "SAVE_SECONDS", 0)
        patch.setattr(_saving, "_SAVING_SHARE", float("inf"))
        with pytest.raises(ZeroDivisionError):
            train()
    assert saved_step(folder) == 5
    assert train("--resume").status == 0
    assert files(folder) == files(unbroken)


def test_an_interrupted_validation_is_made_up_for(train, folder, during_step):
    unbroken = folder.with_name("unbroken")
    train(out=unbroken)
    during_step[30] = lambda: signal.raise_signal(signal.SIGINT)
    assert train().status == 130
    assert json.loads((folder / "history.json").read_text())["valid"] == []
    assert train("--resume").status == 0
    assert files(folder) == files(unbroken)


def test_only_an_unfinished_run_keeps_its_training_state(train, unfinished):
    assert "adam.m.0" in load_file(unfinished / "training.safetensors")
    assert train("--resume").status == 0
    assert load_file(unfinished / "training.safetensors") == {}


def test_an_unfinished_run_without_its_training_state_is_refused(train, unfinished):
    checkpoint = Checkpoint(unfinished)
    checkpoint.save(checkpoint.load(FILES) | {TRAINING: {}})
    assert TRAINING in train("--resume").error()


def test_resuming_a_finished_run_changes_nothing(train, model):
    before = files(model)
    assert train("--resume").status == 0
    assert files(model) == before


@pytest.mark.parametrize(
    "flags", [("--hidden", 8), ("--steps", 60), ("--tokens", "word"), ("--seed", 1), ("--precision", "tf32")]
)
def test_flags_that_contradict_the_folder_are_refused(train, unfinished, flags):
    before = files(unfinished)
    assert f"leave out {flags[0]}" in train("--resume", *flags).error()
    assert files(unfinished) == before


def test_the_text_must_be_the_same_but_its_file_need_not(train, text, unfinished):
    assert "leave out --valid" in train("--resume", "--valid", text).error()
    content = text.read_text(encoding="utf-8")
    other = text.with_name("other.txt")
    other.write_text(content.replace("zebra", "braze", 1), encoding="utf-8")
    assert "other.txt is not the text" in train("--resume", file=other).error()
    other.write_text(content, encoding="utf-16", newline="\r\n")
    assert train("--resume", file=other).status == 0


@pytest.mark.parametrize("kind", LABELLERS)
def test_a_labeller_goes_on_to_the_same_bits(device, learn, folder, interrupt, kind):
    unbroken, flags = folder.with_name("unbroken"), ("--steps", 32, "--patience", 3)
    assert learn(kind, *flags, out=unbroken).status == 0
    interrupt(3, 28, 30)  # before, at and after the first validation
    assert [learn(kind, *flags, "--resume").status for _ in range(4)] == [130, 130, 130, 0]
    assert files(folder) == files(unbroken)


@pytest.mark.parametrize("kind", ["tagger", "classifier"])
def test_examples_must_be_the_same_but_their_file_need_not(learn, trained, write, folder, interrupt, kind):
    interrupt(2)
    assert learn(kind, "--steps", 4).status == 130
    other = write(content(kind).replace("Ann", "Anne", 1).replace("dull", "dim", 1))
    assert "in.txt is not the text" in learn(kind, "--steps", 4, "--resume", file=other).error()
    moved = write(content(kind).replace("\n", "\r\n"), "moved.txt", "utf-16")
    assert learn(kind, "--steps", 4, "--resume", file=moved).status == 0
    assert files(folder) == files(trained(kind, steps=4))


def test_a_run_remembers_its_encoding_and_says_so_if_that_is_the_difference(learn, write, interrupt):
    interrupt(2)
    learn("tagger", "--encoding", "cp1252", file=write(content("tagger"), encoding="cp1252"))
    assert "read as cp1252, is not the text" in learn("tagger", "--resume").error()
    assert learn("tagger", "--resume", "--encoding", "utf-8").status == 0


@pytest.mark.parametrize(
    ("kind", "flags", "message"),
    [
        ("classifier", (), "is a tagger; resume it by `train tagger`"),
        ("crf", (), "has no --crf; leave out --crf"),
        ("tagger", ("--patience", 2), "has no --patience; leave out --patience"),
        ("tagger", ("--init", "base"), "started without --init"),
        ("tagger", ("--vectors", "glove.txt"), "started without --vectors"),
    ],
)
def test_a_run_cannot_become_another(learn, folder, interrupt, kind, flags, message):
    interrupt(2)
    learn("tagger")
    before = files(folder)
    assert message in learn(kind, "--resume", *flags).error()
    assert files(folder) == before


def test_a_signal_that_comes_too_late_to_stop_the_run_still_sets_the_status(learn, write, folder, interrupt):
    interrupt(3)
    result = learn("tagger", "--steps", 3, file=write(content("tagger", count=5)))
    assert (result.status, saved_step(folder)) == (130, 3)
    assert "finished and saved" in result.err


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "second"), [("gpu", "cpu"), ("cpu", "gpu")])
def test_a_folder_moves_between_devices(cli, train, text, folder, during_step, first, second):
    during_step[10] = lambda: signal.raise_signal(signal.SIGINT)
    assert train("--device", first).status == 130
    here, there = (
        json.loads(cli("eval", folder, text, "--json", "--device", d).out) for d in (first, second)
    )
    assert here == pytest.approx(there, rel=1e-4)
    resumed = train("--resume", "--device", second)
    assert (resumed.status, saved_step(folder)) == (0, 30)
    assert f"moves from the {first} to the {second}" in resumed.err


def test_a_real_process_saves_on_ctrl_c_even_if_its_log_reader_is_gone(spawn, text, folder):
    process = spawn("train", "lm", text, "--out", folder, "--steps", 10**9, "--hidden", 8)
    assert process.stderr.readline().startswith(b"training")
    process.stderr.close()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert saved_step(folder) < 10**9
