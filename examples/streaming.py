"""Train a detector on long signals in windows, export it with its state, and run it frame by frame.

Run ``python examples/streaming.py``; it needs onnx and onnxruntime. A signal switches between two pitches,
and the detector says which one is sounding. It gets about 99% of the frames right.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import pyquagga as pq


class Detector(pq.Network):
    samples, is_high = pq.Vectors(1), pq.Tokens(2)
    scores = pq.Dense(pq.Gru(samples, 16), 2)
    loss = pq.SoftmaxCe(scores, is_high)


def signals(count: int, length: int, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    is_high = np.cumsum(rng.random((count, length)) < 0.02, axis=1) % 2
    samples = np.sin(np.cumsum(0.4 + 0.8 * is_high, axis=1)) + 0.1 * rng.standard_normal((count, length))
    return {"samples": samples[..., None].astype(np.float32), "is_high": is_high}


def frame_by_frame(path: Path, state: dict[str, Any], samples: Any) -> list[int]:
    """This part needs only the file and the first state, and no pyquagga."""
    import onnxruntime

    session, names = onnxruntime.InferenceSession(path), ["scores", *(f"{name}.next" for name in state)]
    decisions = []
    for frame in samples:
        inputs = {"samples": frame[None, None], "lengths": np.array([1], np.int32)}
        scores, *next_state = session.run(names, inputs | state)
        state = dict(zip(state, next_state, strict=True))
        decisions.append(int(scores.argmax()))
    return decisions


def main(epochs: int = 8) -> float:
    detector, test = Detector(), signals(1, 2000, seed=1)
    detector.fit(signals(32, 1000, seed=0), window=40, epochs=epochs, lr=0.03, verbose=False)
    with tempfile.TemporaryDirectory() as folder:
        detector.export_onnx(path := Path(folder, "detector.onnx"), state=True)
        decisions = frame_by_frame(path, dict(detector.stream().state), test["samples"][0])
    return float(np.mean(decisions == test["is_high"][0]))


if __name__ == "__main__":
    print(f"accuracy {main():.3f}")
