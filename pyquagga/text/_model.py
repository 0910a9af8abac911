"""The base of the ready-made models, which lists what a job has to define."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import Warn
from pyquagga.network import History, Network
from pyquagga.network._core.store import Arrays
from pyquagga.network._running.batches import Batches
from pyquagga.network._running.training import Scoring
from pyquagga.text._flags import SWITCH, Flag, Flags, checked_flags
from pyquagga.text._overwriting import is_onnx, require_replaceable
from pyquagga.text._results import Report, Result, TabularResult
from pyquagga.text._run import Run
from pyquagga.text._settings import RUN_FLAGS, Reading, Settings

File = str | os.PathLike[str]


class RunFiles(Protocol):
    """A run's files, as read. The digests identify what they say, however it was saved."""

    @property
    def vocabulary(self) -> Any: ...
    @property
    def digest(self) -> str: ...
    @property
    def valid_digest(self) -> str | None: ...


@dataclass(frozen=True)
class TrainingData:
    """A run's data in the form that a Trainer takes, and how the job wants training judged."""

    batches: Batches
    validation: Scoring | None
    sanity_check: Scoring | None  # Scores a little of the training data before each save.
    validation_period: int
    monitor: str  # The validation score to go by. A loss or an error rate should fall, and others rise.
    keeps_best: bool  # even without --patience
    loss_limit: float  # A training loss above it counts as divergence.
    tokens_per_step: float
    description: str
    monitor_unit: str = ""
    as_read: Sequence[str] = ()  # Lines that let the user check how the file was understood.
    warmup: int = 0  # steps


class TextModel:
    """A trained model, from `train` or `load`. Several threads may call its methods at once.

    Attributes:
        network: The `pyquagga.Network` that computes its scores.
    """

    # A job is a subclass that sets these, defines the methods that raise NotImplementedError, and is in JOBS.
    _noun: ClassVar[str]  # as in "a language model"
    _training_file: ClassVar[str]  # what FILE holds, for --help
    _settings_class: ClassVar[type[Settings]] = Settings
    _reading_class: ClassVar[type[Reading]] = Reading
    _commands: ClassVar[Mapping[str, Mapping[str, Flag]]]  # those that run the model, with their flags
    _first_use: ClassVar[str]  # a command to try after training, with "{folder}" in it
    _embedding: ClassVar[str]  # the field of the network that --vectors fills

    network: Network

    def __init__(self, run: Run, vocabulary: Any, warn: Warn = warnings.warn) -> None:
        self._run, self._vocabulary, self._warn = run, vocabulary, warn
        schema, options = self._schema()
        seed = run.settings.seed
        if run.weights:
            self.network = schema._restored(options, run.weights, seed)
        else:
            self.network = schema(seed=seed, **options)

    @property
    def history(self) -> History:
        """The losses and validation scores of the run that trained it, as a `pyquagga.History`."""
        return self._run.history

    def evaluate(self, file: File, **flags: Any) -> dict[str, Any]:
        """Measure the model on a file like those of training.

        Args:
            file: The file's path.
            **flags: Those of `pyquagga eval`, such as ``encoding="cp1252"``. A tagger or a classifier also
                takes `format`, `text_column`, `label_column`, and ``by_label=True`` for each label's scores.

        Returns:
            The scores by name, as `pyquagga eval --json` prints them: the `loss`, the `count` of what was
            scored, and the job's own, such as `perplexity`, `accuracy` and `f1`.

        Raises:
            InputError: The file cannot be used.
        """
        flags = checked_flags(flags, self._commands["eval"], f"evaluating a {self._noun}")
        return self._evaluate(Path(file), flags).scores

    def export_onnx(self, path: File, *, overwrite: bool = False, state: bool = False) -> None:
        """Write the network that computes the scores as ONNX, with the vocabulary in its metadata.

        Args:
            path: The file to write. `encode` gives the inputs that it takes.
            overwrite: Whether to replace a file that is not ONNX. An ONNX file is always replaced.
            state: For a language model: whether it takes the recurrent states and gives the next ones, so
                that it can go on token by token.

        Raises:
            InputError: Some other file is there, and `overwrite` is false.
        """
        from pyquagga.network._export import export

        if not SWITCH.check("overwrite", overwrite):
            require_replaceable(Path(path), is_onnx, "an ONNX model")
        export(self.network._state, path, [], self._onnx_metadata(), with_state=SWITCH.check("state", state))

    def _onnx_metadata(self) -> dict[str, str]:
        return {
            "model": self._run.job,
            "tokens": self._run.reading.tokens,
            "vocabulary": json.dumps(self._run.vocabulary),
        }

    def _onnx_paths(self, path: Path, decoder: Path | None) -> dict[str, Path]:
        """The files that `export_onnx` writes, by its arguments' names."""
        if decoder is not None:
            raise InputError(f"a {self._noun} has no decoder; leave out --decoder")
        return {"path": path}

    # Reading and training.

    @classmethod
    def _training_flags(cls) -> dict[str, Flag]:
        return cls._reading_class.flags() | cls._settings_class.flags() | RUN_FLAGS

    @classmethod
    def _class_for(cls, run: Run) -> type[TextModel]:
        """That of the run's model, where the job has several."""
        return cls

    @classmethod
    def _parse_vocabulary(cls, document: Any, reading: Any) -> Any:
        """The vocabulary whose `as_json` that is, or None."""
        raise NotImplementedError

    @classmethod
    def _read(
        cls, file: File, reading: Any, warn: Warn, known: Any = None, *, extend: bool = True
    ) -> RunFiles:
        """With a `known` vocabulary, its ids stay, and if `extend` the file's other tokens follow them."""
        raise NotImplementedError

    @classmethod
    def _reading_to_save(cls, reading: Any, data: Any) -> Any:
        """With whatever the files settled that the flags left open."""
        return reading

    @classmethod
    def _knows_targets(cls, data: Any) -> bool:
        """Whether the vocabulary has an id for everything that is to be predicted in training."""
        return True

    @classmethod
    def _default_settings(cls, device: str, data: Any, flags: Flags) -> Settings:
        raise NotImplementedError

    @classmethod
    def _apply_flags(cls, base: Settings, flags: Flags, data: Any, warn: Warn | None = None) -> Settings:
        """`base` with the `flags` in place. Only the job knows how many steps `epochs` make."""
        raise NotImplementedError

    def _schema(self) -> tuple[type[Network], dict[str, Any]]:
        """The network's class and options."""
        raise NotImplementedError

    def _training_data(self, data: Any) -> TrainingData:
        raise NotImplementedError

    def _review(self, score: float) -> None:
        """May warn about the monitored validation `score` with which a run has ended."""

    def _adopt(self, vectors: Mapping[str, NDArray[np.float32]]) -> int:
        """Start from pretrained word vectors, at the scale of those that they replace. Returns how many."""
        found = {}
        for number, word in enumerate(self._vocabulary.words):
            if spelling := next(filter(vectors.__contains__, spellings(word)), None):
                found[number] = vectors[spelling]
        state, values = self.network.state_dict(), np.array(list(found.values()), np.float64)
        table = state[f"{self._embedding}.W"]
        table[list(found)] = values * (table.std() / (values.std() or 1))
        self.network.load_state_dict(state)
        return len(found)

    def _inherit(self, weights: Arrays, vocabulary: Any) -> None:
        """Start from the weights of a model whose `vocabulary` is the beginning of this one's."""
        state = self.network.state_dict()
        for name in weights.keys() & state.keys():
            rows, columns = weights[name].shape
            state[name][:rows, :columns] = weights[name]
        self.network.load_state_dict(state)

    # One for each of the `_commands` that the job has.

    def _evaluate(self, path: Path, flags: Flags) -> Report:
        raise NotImplementedError

    def _predict_file(self, path: Path, flags: Flags) -> Iterator[TabularResult]:
        raise NotImplementedError

    def _score_file(self, path: Path, flags: Flags) -> Iterator[Result]:
        raise NotImplementedError

    def _stream_sample(self, flags: Flags) -> Iterator[str | bytes]:
        raise NotImplementedError


def spellings(word: str) -> tuple[str, ...]:
    """Under which a pretrained vector may stand for `word`, the best first."""
    return word, word.lower(), word.capitalize(), word.upper()
