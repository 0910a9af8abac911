"""A training run, and the files of its folder."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from pyquagga._base import settings as _settings
from pyquagga.learning._checkpoint import Checkpoint, CheckpointError, finite
from pyquagga.network import History
from pyquagga.network._core.store import Arrays
from pyquagga.network._folder import CONFIG, WEIGHTS
from pyquagga.text._settings import Reading, Settings

VOCABULARY = "vocabulary.json"
HISTORY = "history.json"
TRAINING = "training.safetensors"
FILES = (CONFIG, VOCABULARY, HISTORY, WEIGHTS, TRAINING)
JOBS = {"lm": "language model", "tagger": "tagger", "classifier": "classifier"}


@dataclass
class Run:
    """All that a folder holds. The arrays are those of the last save, and empty before the first."""

    job: str
    settings: Settings
    reading: Reading
    vocabulary: Any  # as JSON
    device: str
    digest: str
    valid_digest: str | None
    start: str | None = None  # the flag that gave the first weights: "init" or "vectors"
    history: History = field(default_factory=History)
    weights: Arrays = field(default_factory=dict)
    training_state: Arrays = field(default_factory=dict)

    def save(self, checkpoint: Checkpoint) -> None:
        config = {
            "model": self.job,
            "settings": asdict(self.settings),
            "reading": asdict(self.reading),
            "device": self.device,
            "text_sha256": self.digest,
            "valid_sha256": self.valid_digest,
            "start": self.start,
        }
        contents = (config, self.vocabulary, asdict(self.history), self.weights, self.training_state)
        checkpoint.save(dict(zip(FILES, contents, strict=True)))

    @classmethod
    def load(cls, checkpoint: Checkpoint, *, for_training: bool = False) -> Run:
        """Reads a folder. Digests catch accidents; these checks catch files that do not belong together."""
        config = checkpoint.load([CONFIG])[CONFIG]
        if isinstance(config, dict) and config.get("model") == "network":
            raise CheckpointError(
                f"{checkpoint.path} holds a network of your own; open it with its class's load()"
            )
        files = checkpoint.load(name for name in FILES if for_training or name != TRAINING)
        config = files[CONFIG]
        try:
            if config["model"] not in JOBS:
                raise ValueError(f"its model is {config['model']!r}")
            _settings.one_of("device", config["device"], _settings.PROCESSOR_TYPES)
            definition = config["model"], Settings(**config["settings"]), Reading(**config["reading"])
            origin = config["device"], config["text_sha256"], config["valid_sha256"], config.get("start")
        except (KeyError, TypeError, ValueError) as error:
            raise checkpoint.damaged(CONFIG, f"does not describe a trained model ({error})") from error
        run = cls(*definition, files[VOCABULARY], *origin)
        history = _parse_history(files[HISTORY], run.settings.steps)
        if history is None:
            raise checkpoint.damaged(HISTORY, f"is not the history of a run of {run.settings.steps} steps")
        run.history, run.weights, run.training_state = history, files[WEIGHTS], files.get(TRAINING, {})
        return run


def _parse_history(document: Any, steps: int) -> History | None:
    def curve(points: Any) -> list[tuple[int, float]]:
        return [(int(step), finite(value)) for step, value in points]

    try:
        metrics = {name: curve(points) for name, points in document["metrics"].items()}
        best = None if document["best_step"] is None else int(document["best_step"])
        history = History(
            int(document["step"]), curve(document["train"]), curve(document["valid"]), metrics, best
        )
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        return None
    is_even = all(len(points) == len(history.valid) for points in metrics.values())
    return history if 0 <= history.step <= steps and is_even else None
