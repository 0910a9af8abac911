"""What the three ready-made models have in common, and what each tells the training command."""

from __future__ import annotations

import json
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from pyquagga._readers.lines import Warn
from pyquagga.network import History, Network
from pyquagga.network._core.store import Arrays
from pyquagga.network._running.batches import Batches
from pyquagga.network._running.training import Scoring
from pyquagga.text._arguments import checked_flags
from pyquagga.text._run import JOBS, Run
from pyquagga.text._settings import Flags, Reading, Settings

File = str | os.PathLike[str]

_LARGEST_EXPONENT = 709.0  # Beyond it the perplexity would overflow, and JSON has no infinity.


class Data(Protocol):
    """A run's files, as read. The digests identify what they say, however it was saved."""

    @property
    def vocabulary(self) -> Any: ...
    @property
    def digest(self) -> str: ...
    @property
    def valid_digest(self) -> str | None: ...


@dataclass(frozen=True)
class TrainingData:
    """The data in the form that a Trainer takes."""

    batches: Batches
    validation: Scoring | None
    trial: Scoring
    validation_period: int
    monitor: str
    keeps_best: bool
    classes: int
    tokens_per_step: float
    description: str


class TextModel:
    """A trained model, from `train` or `load`. It has its `network`, and the `history` of its training."""

    _job: ClassVar[str]
    _default_reading: ClassVar[Reading]
    _reading_flags: ClassVar[tuple[str, ...]] = ("encoding",)
    _own_flags: ClassVar[tuple[str, ...]] = ()  # for training, beyond those that every job takes
    _table: ClassVar[str]  # the Embedding of the words

    network: Network

    def __init__(self, run: Run, vocabulary: Any, warn: Warn = warnings.warn) -> None:
        self._run, self._vocabulary, self._warn = run, vocabulary, warn
        schema, options = self._schema()
        seed = run.settings.seed
        self.network = (
            schema._restored(options, run.weights, seed) if run.weights else schema(seed=seed, **options)
        )

    @property
    def history(self) -> History:
        return self._run.history

    def evaluate(self, file: File, **flags: Any) -> dict[str, Any]:
        """What `pyquagga eval --json` prints, with that command's flags for reading as keywords."""
        action = f"evaluating a {JOBS[self._job]}"
        return self._evaluate(Path(file), checked_flags(flags, self._reading_flags, action))

    def export_onnx(self, path: File) -> None:
        """Write the network that computes the scores, with the vocabulary in its metadata."""
        from pyquagga.network._export import export

        metadata = {
            "model": self._job,
            "tokens": self._run.reading.tokens,
            "vocabulary": json.dumps(self._run.vocabulary),
        }
        export(self.network._state, path, [], metadata)

    def _evaluate(self, path: Path, flags: Flags) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _parse_vocabulary(cls, document: Any, reading: Reading) -> Any:
        """The vocabulary whose `as_json` that is, or None."""
        raise NotImplementedError

    @classmethod
    def _read(
        cls, file: File, reading: Reading, warn: Warn, known: Any = None, *, extend: bool = True
    ) -> Data:
        """With a `known` vocabulary, its ids stay, and if `extend` the file's other tokens follow them."""
        raise NotImplementedError

    @classmethod
    def _knows_labels(cls, data: Any) -> bool:
        """Whether the vocabulary has an id for everything that is to be predicted in training."""
        return True

    @classmethod
    def _default_settings(cls, device: str, data: Any, flags: Flags) -> Settings:
        raise NotImplementedError

    @classmethod
    def _apply_flags(cls, base: Settings, flags: Flags, data: Any, warn: Warn | None = None) -> Settings:
        raise NotImplementedError

    @classmethod
    def _footprint(cls, settings: Settings, data: Any) -> tuple[int, int]:
        """Roughly: the parameters, and the floats that training keeps of a batch."""
        raise NotImplementedError

    def _schema(self) -> tuple[type[Network], dict[str, Any]]:
        raise NotImplementedError

    def _course(self, data: Any) -> TrainingData:
        raise NotImplementedError

    def _adopt(self, vectors: Mapping[str, NDArray[np.float32]]) -> int:
        """Start from pretrained word vectors, at the scale of those that they replace. Returns how many."""
        state, words = self.network.state_dict(), self._vocabulary.words
        table = state[f"{self._table}.W"]
        matches = ([each for each in spellings(word) if each in vectors] for word in words)
        found = {number: vectors[each[0]] for number, each in enumerate(matches) if each}
        values = np.array(list(found.values()), np.float64)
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


def spellings(word: str) -> tuple[str, ...]:
    """Under which a pretrained vector may stand for `word`, the best first."""
    return word, word.lower(), word.capitalize(), word.upper()


def perplexity(loss: float) -> float:
    return math.exp(min(loss, _LARGEST_EXPONENT))
