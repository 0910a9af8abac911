"""The examples with two lengths, on data whose right answers are known."""

import re
import tarfile
import wave

import numpy as np
import pytest

from examples import encoder_decoder, spoken_digits


def test_dates_are_rewritten(backend):
    assert encoder_decoder.main() > 0.95


def write_clips(folder, rng, count, rate=spoken_digits.RATE):
    """Each digit is a short tone of its own pitch, between silences."""
    folder.mkdir()
    for number in range(count):
        digit, times = number % 10, np.arange(rng.integers(500, 900))
        tone = np.pad(9000 * np.sin(times * 0.25 * (digit + 1)), 300)
        with wave.open(str(folder / f"{digit}_tone_{number}.wav"), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((tone + rng.normal(0, 50, len(tone))).astype("<i2").tobytes())
    return str(folder)


def test_strings_of_tones_are_recognised(backend, rng, tmp_path, capsys):
    with tarfile.open(tmp_path / "test.tar.gz", "w:gz") as archive:
        archive.add(write_clips(tmp_path / "test", rng, 40), "recordings")
    files = [write_clips(tmp_path / "train", rng, 60), str(tmp_path / "test.tar.gz")]
    spoken_digits.main([*files, "--steps", "600", "--hidden", "32", "--device", backend])
    assert float(re.search(r"digits wrong: (.*)%", capsys.readouterr().out)[1]) < 10


def test_another_sampling_rate_is_refused(rng, tmp_path, capsys):
    with pytest.raises(SystemExit):
        spoken_digits.main([write_clips(tmp_path / "clips", rng, 1, rate=16_000)] * 2)
    assert "0_tone_0.wav must start with its digit, and be 16-bit mono at 8000 Hz" in capsys.readouterr().err
