import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import load_file

import pyquagga
from pyquagga.cli import main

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


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process, on the CPU unless the test asks for a backend or passes --device."""

    def run(*arguments):
        capsys.readouterr()
        with monkeypatch.context() as patch:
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
