import functools
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import load_file

import pyquagga
import pyquagga.text
from pyquagga.cli import main
from pyquagga.network._running.training import Trainer
from tests.support import labelled

WORDS = ["the", "quagga", "grazes", "near", "a", "zebra", "café"]
SMALL = "--hidden 16 --layers 2 --embed 8 --batch 4 --length 12 --dropout 0.2 --lr 0.02 --steps 30"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def error(self, status=1):
        """The one line with which the command failed."""
        assert (self.status, self.out) == (status, "")
        [line] = [line for line in self.err.splitlines() if line.startswith("pyquagga: error: ")]
        assert self.err.endswith(line + "\n")
        return line

    def objects(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    def warnings(self):
        assert self.status == 0, self.err
        return [line for line in self.err.splitlines() if line.startswith("pyquagga: warning: ")]


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process, on the CPU unless the test asks for a backend or passes --device."""

    def run(*arguments, stdin=""):
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
            # Commands set these, and must not do so for later commands and tests.
            patch.setattr(pyquagga, "processor_type", run.device)
            patch.setattr(pyquagga, "precision", "fp32")
            try:
                status = main([str(argument) for argument in arguments])
            except SystemExit as stop:
                status = stop.code
        return Result(status, *capsys.readouterr())

    run.device = "cpu"
    return run


@pytest.fixture
def device(cli, backend):
    """Makes each backend in turn the one that `cli` finds."""
    cli.device = backend
    return backend


@pytest.fixture
def text(tmp_path):
    lines = np.random.default_rng(0).choice(WORDS, (20, 5))
    path = tmp_path / "text.txt"
    path.write_text("".join(" ".join(line) + "\n" for line in lines), encoding="utf-8")
    return path


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(cli, text, folder):
    """Trains a small model. Later flags override earlier ones."""
    return lambda *flags, file=text, out=folder: cli(
        "train", "lm", file, "--out", out, *SMALL.split(), *flags
    )


@pytest.fixture
def model(train, folder):
    assert train().status == 0
    return folder


@pytest.fixture
def write(tmp_path):
    def save(content, name="in.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return save


@pytest.fixture
def learn(cli, write, folder):
    """Trains a small model of a kind in `labelled.JOBS`. Later flags override earlier ones."""

    def run(kind, *flags, file=None, out=folder, stdin=""):
        file = file or write(labelled.content(kind), f"{kind}.data")
        usual = [
            f"--{name}" + f"={value}" * (value is not True) for name, value in labelled.flags(kind).items()
        ]
        return cli("train", labelled.JOBS[kind], file, "--out", out, *usual, *flags, stdin=stdin)

    return run


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The folder of a small model of a kind. It is trained once, so tests must not change it."""

    @functools.cache
    def folder_of(kind, **flags):
        file = tmp_path_factory.mktemp(kind) / "data"
        file.write_text(labelled.content(kind), encoding="utf-8")
        flags = labelled.flags(kind) | flags | {"device": "cpu", "verbose": False}
        pyquagga.text.train(labelled.JOBS[kind], file, file.with_name("run"), **flags)
        return file.with_name("run")

    return folder_of


@pytest.fixture
def during_step(monkeypatch):
    """Schedules an action for the next time that training takes the given step, counted from 1."""
    actions = {}
    begin_step = Trainer._begin_step

    def begin_step_and_act(self):
        begin_step(self)
        actions.pop(self._history.step + 1, lambda: None)()

    monkeypatch.setattr(Trainer, "_begin_step", begin_step_and_act)
    return actions


@pytest.fixture
def interrupt(during_step):
    """Presses Ctrl-C during each of the given steps."""
    return lambda *steps: during_step.update(dict.fromkeys(steps, lambda: signal.raise_signal(signal.SIGINT)))


@pytest.fixture
def spawn():
    """Starts a command as a process of its own."""
    processes = []

    def start(*arguments, device="cpu", env=None, **options):
        root = str(Path(pyquagga.__file__).parents[1])
        path = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-m", "pyquagga", *map(str, arguments), "--device", device]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        processes.append(
            subprocess.Popen(command, env={**os.environ, "PYTHONPATH": path, **(env or {})}, **options)
        )
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


class Reference:
    """A saved model as plain float64 numpy, written from the folder's documentation."""

    def __init__(self, folder):
        self.weights = {
            name: w.astype(float) for name, w in load_file(folder / "weights.safetensors").items()
        }
        self.types = json.loads((folder / "vocabulary.json").read_text())
        self.layers = json.loads((folder / "config.json").read_text())["settings"]["layers"]

    def log_probabilities(self, tokens):
        """For the token that follows each of `tokens`."""
        xs = self.weights["embedding.W"][[self.types.index(token) for token in tokens]]
        for layer in range(self.layers):
            W, R, b = (self.weights[f"lstm.{layer}.{name}"] for name in "WRb")
            h = c = np.zeros(len(R))
            hs = []
            for projected in xs @ W + b:
                z, *gates = (projected + h @ R).reshape(4, -1)
                i, f, o = 1 / (1 + np.exp(-np.array(gates)))
                c = i * np.tanh(z) + f * c
                h = o * np.tanh(c)
                hs.append(h)
            xs = np.array(hs)
        scores = xs @ self.weights["scores.W"] + self.weights["scores.b"]
        return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))

    def losses(self, tokens):
        labels = [self.types.index(token) for token in tokens[1:]]
        return -self.log_probabilities(tokens[:-1])[np.arange(len(labels)), labels]


@pytest.fixture
def reference():
    return Reference
