"""The commands and their flags."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import pyquagga


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pyquagga: error: {message}; see {self.prog} --help\n")


def _number(kind: type[float], wanted: str, accepts: Callable[[float], bool]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if accepts(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"needs {wanted}, not {text!r}")

    return parse


def _integer(lowest: int) -> Callable[[str], float]:
    return _number(int, f"a whole number from {lowest} to 2^63 - 1", lambda value: lowest <= value < 2**63)


_POSITIVE = _number(float, "a number above 0 and below 1e38", lambda value: 0 < value < 1e38)
_NOT_NEGATIVE = _number(float, "a number of 0 or more", lambda value: 0 <= value < math.inf)
_PROBABILITY = _number(float, "a number from 0 to below 1", lambda value: 0 <= value < 1)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pyquagga", description="Train LSTM models on text, on the GPU or the CPU.")
    parser.add_argument("--version", action="version", version=f"pyquagga {pyquagga.__version__}")
    parser.set_defaults(memory_remedy="free some, or try another --device")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="train a model on a file")
    jobs = train.add_subparsers(dest="job", required=True, metavar="MODEL")
    _add_training(
        jobs.add_parser(
            "lm",
            help="a language model",
            description="Train a language model. What is not given is chosen for the device and the text.",
        )
    )
    _add_sampling(commands.add_parser("sample", help="write text with a language model"))
    _add_evaluation(commands.add_parser("eval", help="measure a model's loss on a file"))
    commands.add_parser("info", help="show the card, the libraries and the kernels, or why there is no GPU")
    return parser


def _add_training(parser: argparse.ArgumentParser) -> None:
    # No flag has a default here, since --resume has to know which ones the user gave.
    parser.set_defaults(memory_remedy="lower --hidden, --layers, --embed, --batch or --length")
    parser.add_argument("file", type=Path, metavar="FILE", help="the text, plain or gzip")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the model")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on with the run in DIR, if it has one")
    existing.add_argument("--overwrite", action="store_true", help="start a new run though DIR is not empty")
    _add_device(parser)

    text = parser.add_argument_group("text")
    text.add_argument("--valid", metavar="FILE", help="text to validate on (default: FILE's last tenth)")
    text.add_argument("--tokens", choices=["char", "byte", "word"], help="what to predict (default: char)")
    text.add_argument("--vocabulary", type=_integer(3), metavar="N", help="most word types (default: 10000)")
    _add_encoding(text)

    model = parser.add_argument_group("model")
    model.add_argument("--hidden", type=_integer(1), metavar="N", help="units in each LSTM layer")
    model.add_argument("--layers", type=_integer(1), metavar="N", help="LSTM layers")
    model.add_argument("--embed", type=_integer(1), metavar="N", help="width of a token's embedding")

    training = parser.add_argument_group("training")
    training.add_argument("--batch", type=_integer(1), metavar="N", help="rows in a batch")
    training.add_argument("--length", type=_integer(1), metavar="N", help="tokens in a row")
    training.add_argument("--dropout", type=_PROBABILITY, metavar="P", help="share of activations dropped")
    training.add_argument("--lr", type=_POSITIVE, metavar="R", help="Adam's rate, which decays to zero")
    duration = training.add_mutually_exclusive_group()
    duration.add_argument("--steps", type=_integer(1), metavar="N", help="updates to make")
    duration.add_argument("--epochs", type=_POSITIVE, metavar="N", help="passes over the text")
    training.add_argument(
        "--seed", type=_integer(0), metavar="N", help="for weights and dropout (default: 0)"
    )
    training.add_argument(
        "--precision",
        choices=["fp32", "tf32", "mixed"],
        help="of matrix products on the GPU (default: mixed); the CPU always uses fp32",
    )


def _add_sampling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a trained model")
    parser.add_argument("--prompt", default="", metavar="TEXT", help="the text to go on from")
    parser.add_argument(
        "--length", type=_integer(0), default=500, metavar="N", help="tokens to draw (default: %(default)s)"
    )
    parser.add_argument(
        "--temperature",
        type=_NOT_NEGATIVE,
        default=0.8,
        metavar="T",
        help="0 takes the likeliest token, 1 the model's own odds (default: %(default)s)",
    )
    parser.add_argument("--top-k", type=_integer(1), metavar="K", help="draw among the K likeliest tokens")
    parser.add_argument("--seed", type=_integer(0), metavar="N", help="makes the text repeatable")
    _add_device(parser)


def _add_evaluation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a trained model")
    parser.add_argument("file", type=Path, metavar="FILE", help="the text, plain or gzip")
    parser.add_argument("--json", action="store_true", help="print loss, perplexity and count as JSON")
    _add_encoding(parser)
    _add_device(parser)


def _add_encoding(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--encoding", metavar="NAME", help="of files with no byte-order mark (default: utf-8)"
    )


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cpu", "gpu"], help="default: the GPU if there is one")
