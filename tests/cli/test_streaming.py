"""The memory of `predict`, `eval` and `--valid` follows the batch, and not the file or its labels."""

import contextlib
import gc
import os
import tracemalloc

import pytest

import pyquagga as pq
from pyquagga._readers import files
from pyquagga.cli import main
from pyquagga.text._labelling import inference

LABELS, WORDS = 200, 10
SIZES = {"hidden": 2, "layers": 1, "embed": 2, "steps": 1, "device": "cpu", "verbose": False}


def examples(job, count):
    texts = ([f"w{(i + place) % 50}" for place in range(WORDS)] for i in range(count))
    if job == "tagger":
        return "".join(
            "".join(f"{w}\tT{i % LABELS}\n" for w in words) + "\n" for i, words in enumerate(texts)
        )
    return "text,label\n" + "".join(f"{' '.join(words)},T{i % LABELS}\n" for i, words in enumerate(texts))


@pytest.mark.parametrize(
    ("job", "command"),
    [("tagger", "predict"), ("tagger", "eval"), ("tagger", "train"), ("classifier", "predict")],
)
def test_a_longer_file_takes_no_more_memory(write, folder, monkeypatch, job, command):
    # Buffers of the usual sizes would hide what grows in such small files.
    monkeypatch.setattr(files, "CHUNK_BYTES", 4096)
    monkeypatch.setattr(inference, "_TOKENS_A_GROUP", 3600)
    data = write(examples(job, 1200), "train")
    pq.text.train(job, data, folder, valid=data, **SIZES)

    def peak(count):
        file = write(examples(job, count))
        gc.collect()  # Otherwise earlier tests decide when the collector runs, which moves the peak.
        tracemalloc.start()
        try:
            if command == "train":
                pq.text.train(job, data, folder, valid=file, overwrite=True, **SIZES)
            else:
                with open(os.devnull, "w") as output, contextlib.redirect_stdout(output):
                    assert main([command, str(folder), str(file), "--device", "cpu"]) == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Validation data is kept, as ids. A token's probabilities would be 800 bytes, and its string 50.
    # Python's table of interned strings may double during one run, but not during two in a row.
    small = peak(1200)
    assert any(peak(3200) - small < 15 * 2000 * WORDS for _ in range(2))


def test_results_before_a_bad_line_stand_and_the_command_fails(cli, trained, write, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_BYTES", 4096)
    monkeypatch.setattr(inference, "_TOKENS_A_GROUP", 1000)
    file = write("a fine film\n" * 3000 + "café\n", encoding="cp1252")
    result = cli("predict", trained("classifier"), file, "--format", "text")
    assert (result.status, "line 3001" in result.err) == (1, True)
    assert {line.split("\t")[0] for line in result.out.splitlines()} == {"good"}
