"""The ready-made language model."""

from __future__ import annotations

import itertools
import math
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pyquagga._readers.files import name_of
from pyquagga._readers.lines import Warn
from pyquagga.network import Network
from pyquagga.text._arguments import strings
from pyquagga.text._cross_entropy import loss_limit, loss_report
from pyquagga.text._flags import Flag, Flags
from pyquagga.text._lm import defaults
from pyquagga.text._lm.batches import TrainingBatches
from pyquagga.text._lm.corpus import Corpus, read_corpus, require_scorable
from pyquagga.text._lm.network import NextToken
from pyquagga.text._lm.sampling import Sampler
from pyquagga.text._lm.scoring import Scorer, score_lines
from pyquagga.text._lm.settings import CorpusReading, Sampling
from pyquagga.text._lm.subwords import Subwords
from pyquagga.text._lm.tokens import Ids, TokenizedText, read_tokens, split_prompt
from pyquagga.text._lm.vocabulary import Vocabulary
from pyquagga.text._model import File, TextModel, TrainingData
from pyquagga.text._results import Report
from pyquagga.text._settings import Reading, Settings
from pyquagga.text._tokens import NOUNS

_MAX_VALIDATIONS = 8
_MIN_STEPS_BETWEEN_VALIDATIONS = 100


class ScoredLine(NamedTuple):
    line: int
    log_probability: float
    tokens: int

    def as_text(self) -> str:
        return f"{self.log_probability:.4f}\n"

    def as_json(self) -> dict[str, Any]:
        return {"line": self.line, "log_probability": self.log_probability, "count": self.tokens}


class LanguageModel(TextModel):
    """Predicts the next character, byte, word or subword of a text: it can `sample` text and `score` lines.

    Get one from ``train("lm", ...)`` or `load`. Several threads may call its methods at once.
    """

    _noun = "language model"
    _training_file = "the text, plain or gzip"
    _reading_class = CorpusReading
    _commands: ClassVar[Mapping[str, Mapping[str, Flag]]] = {
        "sample": Sampling.flags(),
        "score": CorpusReading.file_flags(),
        "eval": CorpusReading.file_flags(),
    }
    _first_use = "sample {folder}"
    _embedding = "embedding"

    _vocabulary: Vocabulary

    def score(self, lines: Iterable[str]) -> list[float]:
        """How likely the model finds each line, on its own.

        Args:
            lines: Strings without line breaks, but for one at the end.

        Returns:
            For each line, the natural logarithm of the probability of its tokens and its end.
        """
        lines = [line.removesuffix("\n").removesuffix("\r") for line in strings("lines", lines)]
        if any("\n" in line or "\r" in line for line in lines):
            raise ValueError("a line cannot hold a line break; split it first")
        if not lines:
            return []
        tokens = split_prompt("\n".join(lines) + "\n", self._vocabulary.kind)
        return [each.log_probability for each in self._score(tokens, "the lines")]

    def sample(
        self,
        prompt: str = "",
        length: int = Sampling.length,
        *,
        temperature: float = Sampling.temperature,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> str:
        """Draw text from the model, as `pyquagga sample` does.

        Args:
            prompt: The text to go on from.
            length: How many tokens to draw.
            temperature: Divides the scores. 0 takes the likeliest token, and 1 follows the probabilities.
            top_k: Draw among so many of the likeliest tokens only. By default among all.
            seed: Makes the text repeatable. By default each call gives another.

        Returns:
            The text that follows the prompt.
        """
        text = "".join(self._draw(Sampling(prompt, length, temperature, top_k, seed)))
        return text.encode("latin-1").decode(errors="replace") if self._vocabulary.kind == "byte" else text

    def encode(self, texts: Iterable[str]) -> dict[str, Any]:
        """Turn B texts into the inputs of the model that `export_onnx` writes.

        Returns:
            `tokens`, int64 of shape (B, T), each row starting with a line end and padded with zeros,
            and `lengths`, int32 of shape (B,).
        """
        rows = [self._ids(text, f"texts[{i}]") for i, text in enumerate(strings("texts", texts))]
        lengths = np.array([len(row) for row in rows], np.int32)
        tokens = np.zeros((len(rows), lengths.max(initial=1)), np.int64)
        for padded, row in zip(tokens, rows, strict=True):
            padded[: len(row)] = row
        return {"tokens": tokens, "lengths": lengths}

    def _evaluate(self, path: Path, flags: Flags) -> Report:
        """Every token but the first is scored."""
        kind = self._vocabulary.kind
        tokens = read_tokens(path, kind, flags.get("encoding"))
        ids = require_scorable(self._vocabulary.encode(tokens, name_of(path), self._warn), path, kind)
        with self.network._state.lock:
            score = Scorer(self.network, len(ids)).score(ids)
        return loss_report(score["loss"], int(score["count"]), "token", NOUNS[kind])

    def _score_file(self, path: Path, flags: Flags) -> Iterator[ScoredLine]:
        return self._score(read_tokens(path, self._vocabulary.kind, flags.get("encoding")), name_of(path))

    def _stream_sample(self, flags: Flags) -> Iterator[str | bytes]:
        sampling = Sampling(**flags)
        tokens = self._draw(sampling)
        if self._vocabulary.kind == "byte":
            yield os.fsencode(sampling.prompt)
            yield from (token.encode("latin-1") for token in tokens)
        else:
            yield sampling.prompt
            yield from tokens

    def _draw(self, sampling: Sampling) -> Iterator[str]:
        """Each token as it arrives, with the space that goes before it."""
        seed = secrets.randbits(64) if sampling.seed is None else sampling.seed
        sampler = Sampler(seed, sampling.temperature, sampling.top_k or 0)
        ids = sampler.continuation(self.network, self._ids(sampling.prompt, "--prompt"), sampling.length)
        return self._vocabulary.spell(ids, sampling.prompt)

    def _ids(self, text: str, source: str) -> Ids:
        vocabulary = self._vocabulary
        return np.append(
            vocabulary.start, vocabulary.encode(split_prompt(text, vocabulary.kind), source, self._warn)
        )

    def _score(self, tokens: TokenizedText, source: object) -> Iterator[ScoredLine]:
        lines = self._vocabulary.encode_lines(tokens, source, self._warn)
        with self.network._state.lock:
            log_probabilities = score_lines(self.network, lines, self._vocabulary.start)
        return map(ScoredLine, itertools.count(1), log_probabilities, map(len, lines))

    @classmethod
    def _parse_vocabulary(cls, document: Any, reading: Reading) -> Vocabulary | None:
        if reading.tokens == "bpe":
            return Subwords.from_json(document)
        return Vocabulary.parse(document, reading.tokens)

    @classmethod
    def _read(
        cls, file: File, reading: Reading, warn: Warn, known: Any = None, *, extend: bool = True
    ) -> Corpus:
        return read_corpus(Path(file), reading, warn, known, extend)

    @classmethod
    def _default_settings(cls, device: str, data: Corpus, flags: Flags) -> Settings:
        return defaults.default_settings(device, data.vocabulary.kind, len(data.train), flags)

    @classmethod
    def _apply_flags(cls, base: Settings, flags: Flags, data: Corpus, warn: Warn | None = None) -> Settings:
        return defaults.apply_flags(base, flags, len(data.train), warn)

    def _review(self, score: float) -> None:
        if score > math.log(len(self._vocabulary)):
            self._warn(
                "the model does worse than guessing on the held-out text; try a lower --lr or more text"
            )

    def _schema(self) -> tuple[type[Network], dict[str, Any]]:
        sizes = {name: getattr(self._run.settings, name) for name in ("embed", "hidden", "layers", "dropout")}
        return NextToken, sizes | {"types": len(self._vocabulary)}

    def _training_data(self, data: Corpus) -> TrainingData:
        settings, types = self._run.settings, len(self._vocabulary)
        scorer, tokens_per_step = Scorer(self.network, len(data.valid)), settings.batch * settings.length
        # Scoring a token costs a third of training on it, so this keeps validation to a tenth of the run.
        affordable = math.ceil(3 * len(data.valid) / tokens_per_step)
        return TrainingData(
            batches=TrainingBatches(data.train, settings.batch, settings.length),
            validation=partial(scorer.queue, data.valid) if len(data.valid) else None,
            sanity_check=partial(scorer.queue_start, data.train),
            validation_period=max(
                math.ceil(settings.steps / _MAX_VALIDATIONS), affordable, _MIN_STEPS_BETWEEN_VALIDATIONS
            ),
            monitor="loss",
            monitor_unit="nats a token",
            keeps_best=False,
            loss_limit=loss_limit(types),
            tokens_per_step=tokens_per_step,
            description=(
                f"{len(data.train):,} {NOUNS[self._vocabulary.kind]} of {types:,} types, "
                f"{settings.steps:,} steps of {settings.batch} x {settings.length}"
            ),
        )
