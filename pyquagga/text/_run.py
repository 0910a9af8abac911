"""A training run, and the files of its folder."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from pyquagga.learning._checkpoint import Checkpoint
from pyquagga.network import History
from pyquagga.network._core.store import Arrays
from pyquagga.network._folder import CONFIG, HISTORY, TRAINING, WEIGHTS

VOCABULARY = "vocabulary.json"
FILES = (CONFIG, VOCABULARY, HISTORY, WEIGHTS, TRAINING)


@dataclass
class Run:
    """All that a folder holds. The arrays are those of the last save, and empty before the first."""

    job: str
    settings: Any  # of the job's subclass of Settings
    reading: Any  # and of Reading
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
