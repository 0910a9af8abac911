"""A perceptron with two hidden layers that reads handwritten digits.

    python examples/mnist.py FOLDER

FOLDER holds MNIST's t10k-images-idx3-ubyte and t10k-labels-idx1-ubyte, each plain or as .gz. The last fifth
of the images is held out: 2,000 of the 10,000.
"""

from __future__ import annotations

import argparse
import gzip
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import pyquagga
from pyquagga.blocks import (
    CompositeBlock,
    DataBlock,
    DotBlock,
    DropoutBlock,
    NonlinearityBlock,
    ParameterContainer,
    SoftmaxCeBlock,
)
from pyquagga.connector import Connector
from pyquagga.learning import RunLoop
from pyquagga.learning.observers import Bproper, Fproper, TrainLossTracker, ValidAccuracyTracker, Validator
from pyquagga.learning.policies import CosineValuePolicy
from pyquagga.learning.steps import AdamStep
from pyquagga.learning.stopping_criteria import MaxIterCriterion
from pyquagga.utils.initializers import Constant, Xavier

log = logging.getLogger("mnist")


class Perceptron(CompositeBlock):
    def __init__(self, p: ParameterContainer, x: Connector) -> None:
        x = DropoutBlock(0.2, x).output
        for layer in "12":
            x = NonlinearityBlock(DotBlock(p[f"W{layer}"], p[f"b{layer}"], x).output, "relu").output
            x = DropoutBlock(0.5, x).output
        self.output = DotBlock(p["W3"], p["b3"], x).output


def read_idx(path: Path) -> NDArray[np.uint8]:
    """An IDX file of bytes. Its fourth byte is the number of axes, and their sizes follow."""
    raw = path.read_bytes() if path.exists() else gzip.decompress(path.with_suffix(".gz").read_bytes())
    shape = np.frombuffer(raw, ">i4", count=raw[3], offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def train(pixels: NDArray[Any], digits: NDArray[Any], epochs: int) -> None:
    cut = len(digits) * 4 // 5
    data = DataBlock(
        train={"pixels": pixels[:cut], "digit": digits[:cut]},
        valid={"pixels": pixels[cut:], "digit": digits[cut:]},
        batch_size=100,
    )
    p = ParameterContainer(
        W1={"init": Xavier(pixels.shape[1], 512)},
        b1={"init": Constant(1, 512)},
        W2={"init": Xavier(512, 256)},
        b2={"init": Constant(1, 256)},
        W3={"init": Xavier(256, 10)},
        b3={"init": Constant(1, 10)},
    )
    scores = Perceptron(p, data["pixels"])
    loss = SoftmaxCeBlock(scores.output, data["digit"])
    model = pyquagga.Model([p, data, scores, loss])

    loop, period = RunLoop(), data.batches_per_epoch
    accuracy = ValidAccuracyTracker(loss, log)
    accuracy.add_observer(MaxIterCriterion(loop, epochs))
    validator = Validator(model, period)
    validator.add_fprop_observer(accuracy)
    validator.add_observer(accuracy)
    learning_rate = CosineValuePolicy(2e-3, epochs * period)

    loop.add_observer(Fproper(model))
    loop.add_observer(Bproper(model))
    loop.add_observer(TrainLossTracker(loss, period, log))
    loop.add_observer(AdamStep(p.trainable_parameters, learning_rate))
    loop.add_observer(learning_rate)
    loop.add_observer(validator)
    loop.start()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train a perceptron on MNIST.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    args = parser.parse_args(argv)
    pyquagga.processor_type = args.device or pyquagga.processor_type
    images = read_idx(args.folder / "t10k-images-idx3-ubyte")
    digits = read_idx(args.folder / "t10k-labels-idx1-ubyte")
    train(images.reshape(len(images), -1).astype(np.float32) / 255, digits, args.epochs)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    main()
