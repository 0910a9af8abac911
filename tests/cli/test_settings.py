"""A setting is held to one rule, whether it comes as a flag, as a keyword or from a folder."""

import shutil

import pytest

import pyquagga as pq
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._flags import option
from pyquagga.text._jobs import JOBS
from pyquagga.text._run import FILES


@pytest.mark.parametrize(
    ("name", "value", "rule"),
    [
        ("lr", True, "a number above 0 and below 1e38"),
        ("lr", 10**400, "a number above 0 and below 1e38"),
        ("dropout", False, "a number from 0 to below 1"),
        ("batch", "3", "a whole number from 1"),
        ("batch", 3.0, "a whole number from 1"),
        ("seed", -1, "a whole number from 0"),
        ("vocabulary", 2, "a whole number from 3"),
        ("crf", 1, "True or False"),
        ("format", "csv", "one of 'conll'"),
        ("text_column", True, "a name, or a number from 1"),
        ("valid", "a\0b", "a path"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_python_and_a_folder_refuse_a_value_in_the_same_words(trained, folder, name, value, rule):
    with pytest.raises((TypeError, ValueError), match=f"{name} must be {rule}") as refusal:
        pq.text.train("tagger", "absent", folder, **{name: value})

    checkpoint = Checkpoint(shutil.copytree(trained("crf"), folder))
    files = checkpoint.load(FILES)
    config = files["config.json"]
    config["settings" if name in config["settings"] else "reading"][name] = value
    checkpoint.save(files)
    with pytest.raises(pq.CheckpointError) as damage:
        pq.text.load(folder)
    assert f"({refusal.value})" in str(damage.value)


@pytest.mark.parametrize("job", JOBS)
def test_every_number_has_one_rule_for_the_command_and_for_python(cli, folder, job):
    numeric = {
        name: flag for name, flag in JOBS[job]._training_flags().items() if flag.metavar in ("N", "P", "R")
    }
    assert {"lr", "batch", "epochs", "vocabulary"} <= numeric.keys()
    for name, flag in numeric.items():
        rule = f"must be {flag.values.description}"
        assert f"{option(name)}: {rule}" in cli("train", job, "-", "--out", folder, option(name), -1).error(2)
        with pytest.raises(ValueError, match=f"{name} must be") as refusal:
            pq.text.train(job, "-", folder, **{name: -1})
        assert rule in str(refusal.value)


@pytest.mark.parametrize("flags", [("--resume", "--overwrite"), ("--epochs", 1, "--steps", 1)])
def test_flags_that_exclude_each_other_are_a_usage_error(cli, folder, flags):
    assert "not allowed with" in cli("train", "lm", "-", "--out", folder, *flags).error(2)
