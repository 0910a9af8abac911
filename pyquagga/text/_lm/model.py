"""The ready-made language model."""

from __future__ import annotations

import math
import secrets
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pyquagga._readers.files import name_of
from pyquagga._readers.lines import Warn
from pyquagga.network import Network
from pyquagga.text._arguments import not_negative, string, strings, whole
from pyquagga.text._lm import defaults
from pyquagga.text._lm.batches import TrainingBatches
from pyquagga.text._lm.corpus import Corpus, read_corpus, require_scorable
from pyquagga.text._lm.network import NextToken
from pyquagga.text._lm.sampling import Sampler
from pyquagga.text._lm.scoring import Scorer, score_lines, scoring_shape
from pyquagga.text._lm.tokens import Ids, Tokens, read_tokens, split_prompt
from pyquagga.text._lm.vocabulary import NOUNS, Vocabulary
from pyquagga.text._model import File, TextModel, TrainingData, perplexity
from pyquagga.text._settings import Flags, Reading, Settings

_MAX_VALIDATIONS = 8
_MIN_STEPS_BETWEEN_VALIDATIONS = 100


class LanguageModel(TextModel):
    """Predicts the next character, byte or word."""

    _job = "lm"
    _default_reading = Reading("char", 10_000)
    _table = "embedding"

    _vocabulary: Vocabulary

    def score(self, lines: Iterable[str]) -> list[float]:
        """The natural logarithm of each line's probability, its end included, whatever the others are."""
        lines = [line.removesuffix("\n").removesuffix("\r") for line in strings("lines", lines)]
        if any("\n" in line or "\r" in line for line in lines):
            raise ValueError("a line cannot hold a line break; split it first")
        if not lines:
            return []
        tokens = split_prompt("\n".join(lines) + "\n", self._vocabulary.kind)
        return [log_probability for log_probability, _ in self._score(tokens, "the lines")]

    def sample(
        self,
        prompt: str = "",
        length: int = 500,
        *,
        temperature: float = 0.8,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> str:
        """The text of `length` tokens that go on from `prompt`, as `pyquagga sample` draws them."""
        pieces = self._pieces(
            string("prompt", prompt),
            whole("length", length, 0),
            not_negative("temperature", temperature),
            None if top_k is None else whole("top_k", top_k),
            None if seed is None else whole("seed", seed, 0),
        )
        text = "".join(pieces)
        return text.encode("latin-1").decode(errors="replace") if self._vocabulary.kind == "byte" else text

    def encode(self, texts: Iterable[str]) -> dict[str, Any]:
        """The inputs of the exported model for a batch. A line end comes before each text."""
        rows = [self._ids(text, f"texts[{i}]") for i, text in enumerate(strings("texts", texts))]
        lengths = np.array([len(row) for row in rows], np.int32)
        tokens = np.zeros((len(rows), lengths.max(initial=1)), np.int64)
        for padded, row in zip(tokens, rows, strict=True):
            padded[: len(row)] = row
        return {"tokens": tokens, "lengths": lengths}

    def _evaluate(self, path: Path, flags: Flags) -> dict[str, Any]:
        """The mean `loss` in nats, the `perplexity`, and the `count` of tokens: all but the first."""
        kind = self._vocabulary.kind
        ids = self._vocabulary.encode(
            read_tokens(path, kind, flags.get("encoding")), name_of(path), self._warn
        )
        score = Scorer(self.network, len(require_scorable(ids, path, kind))).score(ids)
        return {"loss": score["loss"], "perplexity": perplexity(score["loss"]), "count": score["count"]}

    def _pieces(
        self, prompt: str, length: int, temperature: float, top_k: int | None, seed: int | None
    ) -> Iterator[str]:
        sampler = Sampler(secrets.randbits(64) if seed is None else seed, temperature, top_k or 0)
        return self._vocabulary.spell(
            sampler.continuation(self.network, self._ids(prompt, "--prompt"), length), prompt
        )

    def _ids(self, text: str, source: str) -> Ids:
        vocabulary = self._vocabulary
        return np.append(
            vocabulary.start, vocabulary.encode(split_prompt(text, vocabulary.kind), source, self._warn)
        )

    def _score(self, tokens: Tokens, source: object) -> list[tuple[float, int]]:
        """For each line, its log-probability and the tokens behind that."""
        lines = self._vocabulary.encode_lines(tokens, source, self._warn)
        return list(
            zip(score_lines(self.network, lines, self._vocabulary.start), map(len, lines), strict=True)
        )

    @classmethod
    def _parse_vocabulary(cls, document: Any, reading: Reading) -> Vocabulary | None:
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

    @classmethod
    def _footprint(cls, settings: Settings, data: Corpus) -> tuple[int, int]:
        types, embed, hidden, layers = len(data.vocabulary), settings.embed, settings.hidden, settings.layers
        parameters = 4 * hidden * (embed + (2 * layers - 1) * hidden + layers) + types * (embed + hidden + 1)
        tokens = settings.batch * settings.length + math.prod(scoring_shape(types, len(data.valid)))
        return parameters, tokens * (5 * embed + 22 * layers * hidden + 4 * types)

    def _schema(self) -> tuple[type[Network], dict[str, Any]]:
        sizes = {name: getattr(self._run.settings, name) for name in ("embed", "hidden", "layers", "dropout")}
        return NextToken, sizes | {"types": len(self._vocabulary)}

    def _course(self, data: Corpus) -> TrainingData:
        settings, types = self._run.settings, len(self._vocabulary)
        scorer, tokens_per_step = Scorer(self.network, len(data.valid)), settings.batch * settings.length
        # Scoring a token costs a third of training on it, so this keeps validation to a tenth of the run.
        affordable = math.ceil(3 * len(data.valid) / tokens_per_step)
        return TrainingData(
            batches=TrainingBatches(data.train, settings.batch, settings.length),
            validation=partial(scorer.queue, data.valid) if len(data.valid) else None,
            trial=partial(scorer.queue_start, data.train),
            validation_period=max(
                math.ceil(settings.steps / _MAX_VALIDATIONS), affordable, _MIN_STEPS_BETWEEN_VALIDATIONS
            ),
            monitor="loss",
            keeps_best=False,
            classes=types,
            tokens_per_step=tokens_per_step,
            description=(
                f"{len(data.train):,} {NOUNS[self._vocabulary.kind]} of {types:,} types, "
                f"{settings.steps:,} steps of {settings.batch} x {settings.length}"
            ),
        )
