"""A small convolutional network that reads handwritten digits.

    python -m examples.convnet FOLDER

FOLDER is that of mnist.py, and the same last fifth of the images is held out.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import pyquagga as pq
from examples.mnist import read_idx
from pyquagga import blocks


class Stage(pq.Part):
    """Convolution, batch normalisation, 2 × 2 pooling and ReLU."""

    x = pq.Input()
    given, planes = pq.Option(), pq.Option()

    filters = pq.Parameter(planes, given, 3, 3)
    maps = pq.Apply(blocks.ConvolutionBlock, filters, None, x, padding=1)

    gain, shift = pq.Parameter(planes, init=1.0), pq.Parameter(planes, init=0.0)
    mean, variance = pq.Parameter(planes, init=0.0, frozen=True), pq.Parameter(planes, init=1.0, frozen=True)
    normal = pq.Apply(blocks.BatchNormBlock, gain, shift, maps, running_mean=mean, running_var=variance)

    pooled = pq.Apply(blocks.MaxPoolingBlock, normal, 2)
    output = pq.Apply(blocks.NonlinearityBlock, pooled, "relu")


class Reader(pq.Network):
    image, digit = pq.Array(1, 28, 28), pq.Label(10)
    first = Stage(image, given=1, planes=16)
    second = Stage(first, given=16, planes=32)
    scores = pq.Dense(pq.Dropout(pq.Flatten(second), 0.3), 10)
    loss = pq.SoftmaxCe(scores, digit)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train a convolutional network on MNIST.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    args = parser.parse_args(argv)
    pq.processor_type = args.device or pq.processor_type
    images = read_idx(args.folder / "t10k-images-idx3-ubyte")[:, None] / 255
    digits = read_idx(args.folder / "t10k-labels-idx1-ubyte")
    cut = len(digits) * 4 // 5

    reader = Reader()
    reader.fit((images[:cut], digits[:cut]), epochs=args.epochs, batch=64)
    print(f"held-out accuracy: {reader.evaluate((images[cut:], digits[cut:]))['accuracy']:.4f}")


if __name__ == "__main__":
    main()
