"""Recognise strings of spoken digits with CTC, from WAV files whose names start with their digit.

Run ``python examples/spoken_digits.py TRAIN TEST``, where each is a folder or a tar archive of 16-bit mono
clips at 8 kHz, such as the Free Spoken Digit Dataset's ``7_jackson_12.wav``. Training joins one to five clips
at random, and never says where one ends. The test clips are joined in shuffled fives.
"""

from __future__ import annotations

import argparse
import io
import tarfile
import time
import wave
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import pyquagga as pq

RATE = 8000
WINDOW, HOP = 200, 160  # 25 ms, every 20 ms
MAX_JOINED = 5

Clips = list[tuple[Any, int]]  # the frames of each, and its digit


class Recogniser(pq.Network):
    hidden = pq.Option(128)
    frames, digits = pq.Vectors(WINDOW // 2 + 1), pq.Tokens(10)
    convolved = pq.Conv1d(frames, hidden, kernel=5, stride=2, activation="relu")
    read = pq.Lstm(pq.Dropout(convolved, 0.2), hidden, layers=2, bidirectional=True, dropout=0.3)
    loss = pq.Ctc(pq.Dense(read, 11), digits)


def wav_files(path: Path) -> dict[str, bytes]:
    if path.is_dir():
        return {each.name: each.read_bytes() for each in path.rglob("*.wav")}
    with tarfile.open(path) as archive:
        members = (each for each in archive if each.name.endswith(".wav"))
        return {Path(each.name).name: file.read() for each in members if (file := archive.extractfile(each))}


def read_clips(path: Path) -> Clips:
    clips = []
    for name, contents in sorted(wav_files(path).items()):
        try:
            with wave.open(io.BytesIO(contents)) as file:
                form, samples = file.getparams()[:3], file.readframes(file.getnframes())
        except (EOFError, wave.Error) as error:
            raise ValueError(f"{name} is not a WAV file of plain samples ({error})") from error
        if form != (1, 2, RATE) or name[0] not in "0123456789":
            raise ValueError(f"{name} must start with its digit, and be 16-bit mono at {RATE} Hz")
        clips.append((spectrogram(np.frombuffer(samples, "<i2")), int(name[0])))
    if not clips:
        raise ValueError(f"{path} has no WAV files")
    return clips


def spectrogram(samples: Any) -> Any:
    """The logarithm of each frame's power, standardised over the clip."""
    windows = sliding_window_view(np.pad(samples, WINDOW // 2), WINDOW)[::HOP] * np.hanning(WINDOW)
    power = np.log(np.abs(np.fft.rfft(windows)) ** 2 + 1)
    return ((power - power.mean()) / (power.std() or 1)).astype(np.float32)


def joined(clips: Clips, chosen: Any) -> tuple[Any, list[int]]:
    return np.concatenate([clips[i][0] for i in chosen]), [clips[i][1] for i in chosen]


def endless_strings(clips: Clips, rng: np.random.Generator) -> Iterator[tuple[Any, list[int]]]:
    while True:
        yield joined(clips, rng.integers(len(clips), size=rng.integers(1, MAX_JOINED + 1)))


def main(argv: Sequence[str] | None = None) -> None:
    started = time.perf_counter()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=("cpu", "gpu"))
    args = parser.parse_args(argv)
    try:
        train, test = read_clips(args.train), read_clips(args.test)
    except (OSError, ValueError, tarfile.TarError) as error:
        parser.error(str(error))

    rng = np.random.default_rng(args.seed)
    order = rng.permutation(len(test))
    strings = [joined(test, order[start : start + MAX_JOINED]) for start in range(0, len(test), MAX_JOINED)]
    network = Recogniser(hidden=args.hidden, seed=args.seed, device=args.device, precision="mixed")
    network.fit(endless_strings(train, rng), steps=args.steps)
    frames, digits = strings[0]
    print(f"heard {network.predict(frames=[frames])[0].tolist()} for {digits}")
    print(f"digits wrong: {network.evaluate(strings)['token_error_rate']:.2%}")
    print(f"{time.perf_counter() - started:.1f} s in all")


if __name__ == "__main__":
    main()
