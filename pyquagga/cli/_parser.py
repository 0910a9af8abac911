"""The commands and their flags."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from pyquagga._base.version import VERSION
from pyquagga._readers.rows import LABELLED_FORMATS, UNLABELLED_FORMATS
from pyquagga._readers.sentences import TAGGED_FORMATS, UNTAGGED_FORMATS
from pyquagga.text._settings import KINDS

_FILES = {
    "lm": "the text, plain or gzip",
    "tagger": "sentences in CoNLL columns or CoNLL-U",
    "classifier": "CSV, TSV, JSON Lines, or lines that start with their label",
}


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
    parser.add_argument("--version", action="version", version=f"pyquagga {VERSION}")
    parser.set_defaults(memory_remedy="free some, or try another --device")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="train a model on a file")
    jobs = train.add_subparsers(dest="job", required=True, metavar="MODEL")
    for job, name in (("lm", "a language model"), ("tagger", "a tagger"), ("classifier", "a classifier")):
        description = f"Train {name}. What is not given is chosen for the device and the data."
        _add_training(jobs.add_parser(job, help=name, description=description), job)
    _add_sampling(commands.add_parser("sample", help="write text with a language model"))
    _add_scoring(commands.add_parser("score", help="give each line's log-probability under a language model"))
    _add_prediction(commands.add_parser("predict", help="label a file with a tagger or a classifier"))
    _add_evaluation(commands.add_parser("eval", help="measure a model on a file"))
    _add_plotting(commands.add_parser("plot", help="draw a run's learning curves"))
    _add_export(commands.add_parser("export", help="write a model as ONNX"))
    commands.add_parser("info", help="show the card, the libraries and the kernels, or why there is no GPU")
    return parser


def _add_training(parser: argparse.ArgumentParser, job: str) -> None:
    # No flag has a default here, since --resume has to know which ones the user gave.
    parser.set_defaults(memory_remedy="lower --hidden, --layers, --embed, --batch or --length")
    parser.add_argument("file", type=Path, metavar="FILE", help=f"{_FILES[job]}; - for stdin")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the model")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on with the run in DIR, if it has one")
    existing.add_argument("--overwrite", action="store_true", help="start a new run though DIR is not empty")
    parser.add_argument("--init", type=Path, metavar="DIR", help="a trained model to fine-tune")
    _add_device(parser)

    text = parser.add_argument_group("text")
    tokens, words = ("char", 10_000) if job == "lm" else ("word", 50_000)
    text.add_argument("--valid", metavar="FILE", help="data to validate on (default: a part of FILE)")
    kinds = ["word"] if job == "tagger" else KINDS
    text.add_argument("--tokens", choices=kinds, help=f"what is read (default: {tokens})")
    text.add_argument(
        "--vocabulary", type=_integer(3), metavar="N", help=f"most word types (default: {words})"
    )
    text.add_argument("--vectors", type=Path, metavar="FILE", help="word2vec or GloVe text to start from")
    _add_encoding(text)
    if job != "lm":
        _add_columns(text, TAGGED_FORMATS if job == "tagger" else LABELLED_FORMATS)

    model = parser.add_argument_group("model")
    model.add_argument("--hidden", type=_integer(1), metavar="N", help="units in each LSTM layer")
    model.add_argument("--layers", type=_integer(1), metavar="N", help="LSTM layers")
    model.add_argument("--embed", type=_integer(1), metavar="N", help="width of a token's embedding")
    if job == "tagger":
        model.add_argument("--crf", action="store_true", default=None, help="learn which tags follow which")

    training = parser.add_argument_group("training")
    training.add_argument("--batch", type=_integer(1), metavar="N", help="rows in a batch")
    training.add_argument("--length", type=_integer(1), metavar="N", help="most tokens in a row")
    training.add_argument("--dropout", type=_PROBABILITY, metavar="P", help="share of activations dropped")
    training.add_argument("--lr", type=_POSITIVE, metavar="R", help="Adam's rate, which decays to zero")
    duration = training.add_mutually_exclusive_group()
    duration.add_argument("--steps", type=_integer(1), metavar="N", help="updates to make")
    duration.add_argument("--epochs", type=_POSITIVE, metavar="N", help="passes over the data")
    training.add_argument(
        "--patience",
        type=_integer(1),
        metavar="N",
        help="stop after N validations without a new best, and keep that",
    )
    training.add_argument("--seed", type=_integer(0), metavar="N", help="for all that is random (default: 0)")
    training.add_argument(
        "--precision",
        choices=["fp32", "tf32", "mixed"],
        help="of matrix products on the GPU (default: mixed); the CPU always uses fp32",
    )


def _add_sampling(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser)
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


def _add_scoring(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser, "lines of text")
    parser.add_argument("--json", action="store_true", help="print an object for each line")


def _add_prediction(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser, "plain text, or a file like those of training")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print an object for each sentence or text")
    form.add_argument("--csv", action="store_true", help="print a table for a spreadsheet")
    _add_columns(parser, list(dict.fromkeys(UNTAGGED_FORMATS + UNLABELLED_FORMATS)), labelled=False)


def _add_evaluation(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser, "a file like those of training")
    parser.add_argument("--json", action="store_true", help="print the scores as one object")
    _add_columns(parser, TAGGED_FORMATS + LABELLED_FORMATS)


def _add_plotting(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="PNG, SVG or PDF (default: DIR/curves.png)")


def _add_export(parser: argparse.ArgumentParser) -> None:
    _add_folder(parser)
    parser.add_argument("--onnx", type=Path, required=True, metavar="FILE", help="the file to write")
    parser.set_defaults(device="cpu")


def _add_folder(parser: argparse.ArgumentParser, file: str | None = None) -> None:
    """And, given its description, a file to run the model on."""
    parser.add_argument("folder", type=Path, metavar="DIR", help="a trained model")
    if file is not None:
        parser.add_argument("file", type=Path, metavar="FILE", help=f"{file}; - for stdin")
        _add_encoding(parser)
        _add_device(parser)


def _add_columns(parser: argparse._ActionsContainer, formats: Sequence[str], labelled: bool = True) -> None:
    parser.add_argument("--format", choices=formats, help="default: recognised from the file")
    for role in ("text", "label")[: 1 + labelled]:
        parser.add_argument(f"--{role}-column", metavar="COLUMN", help="its name, or its number from 1")


def _add_encoding(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--encoding", metavar="NAME", help="of files with no byte-order mark (default: utf-8)"
    )


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cpu", "gpu"], help="default: the GPU if there is one")
