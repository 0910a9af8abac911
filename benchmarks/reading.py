"""What a corpus costs before training can start: the time and host memory of a run of one tiny step."""

from __future__ import annotations

import argparse
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.report import print_table

KINDS = {
    "char": ("lm", "--tokens", "char"),
    "byte": ("lm", "--tokens", "byte"),
    "word": ("lm", "--tokens", "word"),
    "tagger": ("tagger",),
    "classifier": ("classifier",),
}
_ONE_TINY_STEP = "--steps 1 --hidden 4 --embed 4 --layers 1 --batch 2 --length 32 --device cpu --overwrite"
_WORDS_A_LINE = 20
_TYPES = 1_000_000
# The peak in `ru_maxrss` would include the parent's, from before the exec.
_MEASURED_COMMAND = """
import re, sys, time
from pyquagga.cli import main
status = main(sys.argv[1:])
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


class Cost(NamedTuple):
    """Beyond that of a file of a few lines."""

    tokens: int
    seconds: float  # of the processor
    peak_bytes: int


def measure(kind: str, megabytes: float, folder: Path) -> Cost:
    """The files are made in `folder`."""
    small, large = folder / "small.txt", folder / "large.txt"
    _write(small, kind, 5_000)
    tokens = _write(large, kind, int(megabytes * 1e6))
    (idle_seconds, idle_peak), (seconds, peak) = (_train(kind, file, small) for file in (small, large))
    return Cost(tokens, seconds - idle_seconds, peak - idle_peak)


def _train(kind: str, file: Path, valid: Path) -> tuple[float, int]:
    job, *flags = KINDS[kind]
    flags += ["--valid", str(valid), "--out", str(file.with_name("run")), *_ONE_TINY_STEP.split()]
    command = [sys.executable, "-c", _MEASURED_COMMAND, "train", job, str(file), *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(result.stderr)
    seconds, kibibytes = result.stdout.split()
    return float(seconds), 1024 * int(kibibytes)


def _write(file: Path, kind: str, size: int) -> int:
    """Returns the number of tokens."""
    tokens = 0
    with file.open("wb") as stream:
        for words in itertools.takewhile(lambda _: stream.tell() < size, _lines()):
            if kind == "tagger":
                line = "".join(f"{word}\t{'OX'[len(word) % 2]}\n" for word in words)
            else:
                line = " ".join(words) + (f"\t{'OX'[len(words[0]) % 2]}" if kind == "classifier" else "")
            stream.write(f"{line}\n".encode())
            tokens += len(line) + 1 if kind in ("char", "byte") else len(words) + (kind == "word")
    return tokens


def _lines() -> Iterator[list[str]]:
    """Words whose frequencies follow Zipf's law, so that new ones keep turning up."""
    rng, letters = np.random.default_rng(0), str.maketrans("0123456789", "etaoinshrd")
    while True:
        ranks = (_TYPES ** rng.random(100 * _WORDS_A_LINE)).astype(int)
        words = " ".join(map(str, (97 * ranks).tolist())).translate(letters).split()
        yield from (words[start : start + _WORDS_A_LINE] for start in range(0, len(words), _WORDS_A_LINE))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=["char", "byte", "word"])
    parser.add_argument("--megabytes", nargs="+", type=float, default=[100, 1000])
    args = parser.parse_args(argv)
    rows = [["kind", "MB", "tokens", "seconds", "peak MB", "bytes a token"]]
    for kind, megabytes in itertools.product(args.kinds, args.megabytes):
        with tempfile.TemporaryDirectory() as folder:
            tokens, seconds, peak = measure(kind, megabytes, Path(folder))
        figures = f"{tokens:,}", f"{seconds:.1f}", f"{peak / 1e6:,.0f}", f"{peak / tokens:.1f}"
        rows.append([kind, f"{megabytes:g}", *figures])
    print_table("Reading a corpus", rows)


if __name__ == "__main__":
    main()
