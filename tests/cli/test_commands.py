"""What all commands have in common."""

import os

import pytest

import pyquagga as pq

COMMANDS = [
    ("sample",),
    ("score", "-"),
    ("predict", "-"),
    ("eval", "-"),
    ("plot",),
    ("export", "--onnx", "a"),
]


@pytest.mark.parametrize(
    ("kind", "command", "message"),
    [
        ("lm", ("predict", "-"), "holds a language model; use sample, score or eval"),
        ("tagger", ("sample",), "holds a tagger; use predict or eval"),
        ("classifier", ("score", "-"), "holds a classifier; use predict or eval"),
        ("seq2seq", ("sample",), "holds a sequence-to-sequence model; use predict or eval"),
    ],
)
def test_a_command_for_another_job_names_the_right_ones(cli, trained, kind, command, message):
    assert message in cli(command[0], trained(kind), *command[1:]).error()


@pytest.mark.parametrize("command", COMMANDS)
def test_what_is_not_a_trained_model_is_named(cli, text, folder, command):
    class Own(pq.Network):
        x = pq.Vector(2)
        y = pq.Dense(x, 1)

    Own().save(folder)
    for path, message in (
        (folder, "a network of your own"),
        (text, "is a file"),
        (folder / "x", "does not exist"),
    ):
        assert message in cli(command[0], path, *command[1:]).error()


@pytest.mark.parametrize(
    "command", ["train lm", "train tagger", "train classifier", "train seq2seq", *(c[0] for c in COMMANDS)]
)
def test_every_command_has_help(cli, command):
    result = cli(*command.split(), "--help")
    assert (result.status, result.out.startswith(f"usage: pyquagga {command} ")) == (0, True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_under_stdout_gives_one_line(spawn, trained, write):
    with open("/dev/full", "w") as full:
        process = spawn("predict", trained("classifier"), write("a fine film"), stdout=full)
    [line] = process.stderr.read().decode().splitlines()
    assert (process.wait(), line.startswith("pyquagga: error: the output: No space")) == (1, True)
