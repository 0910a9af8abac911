"""The commands. The jobs define the flags for training and running their models."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from pyquagga._base.version import VERSION
from pyquagga.text._flags import SWITCH, Flag, Values, one_of, option
from pyquagga.text._jobs import JOBS
from pyquagga.text._model import TextModel
from pyquagga.text._settings import DEVICE


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"pyquagga: error: {message}; see {self.prog} --help\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pyquagga", description="Train LSTM models on text, on the GPU or the CPU.")
    parser.add_argument("--version", action="version", version=f"pyquagga {VERSION}")
    parser.set_defaults(memory_remedy="free some, or try another --device")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, help: str, file: str | None = None) -> argparse.ArgumentParser:
        """One that takes a folder and, given its description, a file to run the model on."""
        command = commands.add_parser(name, help=help)
        command.add_argument("folder", type=Path, metavar="DIR", help="a trained model")
        if file is not None:
            command.add_argument("file", type=Path, metavar="FILE", help=f"{file}; - for stdin")
        if any(name in job._commands for job in JOBS.values()):
            flags = command_flags(name) | {"device": DEVICE}
            _add_flags(command, flags)
            command.set_defaults(**{name: flag.default for name, flag in flags.items()})
        return command

    train = commands.add_parser("train", help="train a model on a file")
    jobs = train.add_subparsers(dest="job", required=True, metavar="MODEL")
    for name, job in JOBS.items():
        description = f"Train a {job._noun}. What is not given is chosen for the device and the data."
        _add_training(jobs.add_parser(name, help=f"a {job._noun}", description=description), job)

    add_command("sample", "write text with a language model")

    score = add_command("score", "give each line's log-probability under a language model", "lines of text")
    score.add_argument("--json", action="store_true", help="print an object for each line")

    predict = add_command(
        "predict",
        "run a tagger, a classifier or a seq2seq model on a file",
        "plain text, or a file like those of training",
    )
    form = predict.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print an object for each sentence or text")
    form.add_argument("--csv", action="store_true", help="print a table for a spreadsheet")

    evaluate = add_command("eval", "measure a model on a file", "a file like those of training")
    evaluate.add_argument("--json", action="store_true", help="print the scores as one object")

    plot = add_command("plot", "draw a run's learning curves")
    plot.add_argument("--out", type=Path, metavar="FILE", help="PNG, SVG or PDF (default: DIR/curves.png)")
    plot.add_argument("--overwrite", action="store_true", help="replace FILE though it is not a picture")

    export = add_command("export", "write a model as ONNX")
    export.add_argument("--onnx", type=Path, required=True, metavar="FILE", help="the file to write")
    export.add_argument("--overwrite", action="store_true", help="replace FILE though it is not ONNX")
    export.add_argument("--state", action="store_true", help="let a language model take and give its states")
    export.add_argument(
        "--decoder",
        type=Path,
        metavar="FILE",
        help="for a seq2seq model's decoder step (default: beside --onnx)",
    )

    commands.add_parser("info", help="show the GPU, the libraries and the kernels, or why there is no GPU")
    return parser


def command_flags(command: str) -> dict[str, Flag]:
    """Those of all jobs together, since only the folder will tell which job the model is of."""
    of_jobs = [job._commands[command] for job in JOBS.values() if command in job._commands]
    flags: dict[str, Flag] = {}
    for own in of_jobs:
        for name, flag in own.items():
            if name in flags and (earlier := flags[name].values.choices) and flag.values.choices:
                flag = replace(flag, values=one_of(list(dict.fromkeys(earlier + flag.values.choices))))
            is_shared = all(each.get(name) == flag for each in of_jobs)
            flags[name] = flag if is_shared else replace(flag, default=None)
    return flags


def _add_training(parser: argparse.ArgumentParser, job: type[TextModel]) -> None:
    parser.set_defaults(memory_remedy="lower --hidden, --layers, --embed, --batch or --length")
    parser.add_argument("file", type=Path, metavar="FILE", help=f"{job._training_file}; - for stdin")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the model")
    _add_flags(parser, job._training_flags())


def _add_flags(parser: argparse.ArgumentParser, flags: Mapping[str, Flag]) -> None:
    """Without their defaults, since --resume has to know which ones the user gave."""
    headings = dict.fromkeys(flag.group for flag in flags.values())
    groups = {heading: parser.add_argument_group(heading) if heading else parser for heading in headings}
    places: dict[str, Any] = {name: groups[flag.group] for name, flag in flags.items()}
    for name, flag in flags.items():
        if flag.excludes:
            places[name] = places[flag.excludes] = places[name].add_mutually_exclusive_group()
    for name, flag in flags.items():
        if flag.values is SWITCH:
            kind: dict[str, Any] = {"action": "store_true", "default": None}
        elif flag.values.choices:
            kind = {"choices": flag.values.choices}
        else:
            kind = {"type": _argument_type(flag.values), "metavar": flag.metavar}
        places[name].add_argument(option(name), help=flag.help, **kind)


def _argument_type(values: Values) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            return values.parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(error) from None

    return parse
