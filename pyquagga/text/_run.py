"""A language model's training run, and the files of its folder."""

from __future__ import annotations

import itertools
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from pyquagga.blocks import ParameterContainer
from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.text._corpus import Reading
from pyquagga.text._language_model import Architecture, Arrays
from pyquagga.text._settings import Settings
from pyquagga.text._tokens import BYTES
from pyquagga.text._vocabulary import NOUNS, Vocabulary

CONFIG = "config.json"
VOCABULARY = "vocabulary.json"
HISTORY = "history.json"
WEIGHTS = "weights.safetensors"
TRAINING = "training.safetensors"
FILES = (CONFIG, VOCABULARY, HISTORY, WEIGHTS, TRAINING)


@dataclass
class History:
    """The steps taken, and the losses on the way as [step, loss] pairs."""

    step: int = 0
    train: list[tuple[int, float]] = field(default_factory=list)
    valid: list[tuple[int, float]] = field(default_factory=list)


@dataclass
class Run:
    """All that a folder holds. The arrays are those of the last save, and empty before the first."""

    settings: Settings
    reading: Reading
    vocabulary: Vocabulary
    device: str
    digest: str
    valid_digest: str | None
    history: History = field(default_factory=History)
    weights: Arrays = field(default_factory=dict)
    training_state: Arrays = field(default_factory=dict)

    @property
    def architecture(self) -> Architecture:
        return Architecture(
            len(self.vocabulary), self.settings.embed, self.settings.hidden, self.settings.layers
        )

    def frozen_parameters(self) -> ParameterContainer:
        """The saved weights on the current device, for scoring and sampling."""
        parameters = self.architecture.allocate(trainable=False)
        parameters.load_state_dict(self.weights)
        return parameters

    def save(self, checkpoint: Checkpoint) -> None:
        config = {
            "model": "lm",
            "settings": asdict(self.settings),
            "reading": asdict(self.reading),
            "device": self.device,
            "text_sha256": self.digest,
            "valid_sha256": self.valid_digest,
        }
        contents = (config, self.vocabulary.types, asdict(self.history), self.weights, self.training_state)
        checkpoint.save(dict(zip(FILES, contents, strict=True)))

    @classmethod
    def load(cls, checkpoint: Checkpoint, *, for_training: bool = False) -> Run:
        """Reads a folder. Digests catch accidents; these checks catch files that do not belong together."""
        files = checkpoint.load(name for name in FILES if for_training or name != TRAINING)
        config = files[CONFIG]
        try:
            if config["model"] != "lm":
                raise ValueError(f"its model is {config['model']!r}")
            settings, reading = Settings(**config["settings"]), _parse_reading(config["reading"])
            origin = config["device"], config["text_sha256"], config["valid_sha256"]
        except (KeyError, TypeError, ValueError) as error:
            raise checkpoint.damaged(CONFIG, f"does not describe a language model ({error})") from error
        if not _is_vocabulary(files[VOCABULARY], reading):
            raise checkpoint.damaged(VOCABULARY, f"is not a list of distinct {NOUNS[reading.tokens]}")
        history = _parse_history(files[HISTORY], settings.steps)
        if history is None:
            raise checkpoint.damaged(HISTORY, f"is not the history of a run of {settings.steps} steps")
        run = cls(settings, reading, Vocabulary(reading.tokens, files[VOCABULARY]), *origin, history)
        run.weights, run.training_state = files[WEIGHTS], files.get(TRAINING, {})
        if not _fits(run.weights, run.architecture):
            raise checkpoint.damaged(
                WEIGHTS, f"lacks finite weights of the sizes in {CONFIG} and {VOCABULARY}"
            )
        return run


def _parse_reading(document: Any) -> Reading:
    match document:
        case {
            "tokens": "char" | "byte" | "word",
            "vocabulary": int(),
            "encoding": str() | None,
            "valid": str() | None,
        }:
            return Reading(**document)
    raise ValueError("its reading options are malformed")


def _is_vocabulary(types: Any, reading: Reading) -> bool:
    if reading.tokens == "byte":
        return bool(types == BYTES)
    is_text = isinstance(types, list) and all(isinstance(token, str) for token in types)
    return is_text and 0 < len(types) == len(set(types))


def _parse_history(document: Any, steps: int) -> History | None:
    try:
        train, valid = ([(int(s), float(loss)) for s, loss in document[part]] for part in ("train", "valid"))
        step = int(document["step"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    return History(step, train, valid) if 0 <= step <= steps else None


def _fits(weights: Arrays, architecture: Architecture) -> bool:
    # One shape more than the file has is enough to tell, however many layers the configuration claims.
    expected = dict(itertools.islice(architecture.shapes(), len(weights) + 1))
    return expected == {name: array.shape for name, array in weights.items()} and all(
        array.dtype == np.float32 and np.isfinite(array).all() for array in weights.values()
    )
