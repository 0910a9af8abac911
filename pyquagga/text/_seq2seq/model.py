"""The ready-made sequence-to-sequence model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from pyquagga._readers.errors import InputError
from pyquagga._readers.files import name_of
from pyquagga._readers.lines import Warn
from pyquagga._readers.pairs import Pair, PairRequest, read_pairs, read_sources
from pyquagga.network import Network
from pyquagga.network._core.store import Arrays
from pyquagga.network._export import export_decoder
from pyquagga.network._running.batches import ShuffledBatches
from pyquagga.network._running.passes import Metrics
from pyquagga.text._arguments import strings
from pyquagga.text._cross_entropy import loss_limit
from pyquagga.text._flags import SWITCH, Flag, Flags, with_flags
from pyquagga.text._model import File, TextModel, TrainingData
from pyquagga.text._overwriting import is_onnx, require_replaceable
from pyquagga.text._results import Report
from pyquagga.text._seq2seq import defaults
from pyquagga.text._seq2seq.dataset import Dataset, complete_pairs, read_dataset, take
from pyquagga.text._seq2seq.decoding import Output, Translation
from pyquagga.text._seq2seq.network import EncoderDecoder
from pyquagga.text._seq2seq.settings import Decoding, PairReading
from pyquagga.text._seq2seq.vocabulary import Vocabularies
from pyquagga.text._settings import Settings
from pyquagga.text._tokens import NOUNS

_MAX_VALIDATIONS = 8
_MIN_STEPS_BETWEEN_VALIDATIONS = 50
_SANITY_CHECK_PAIRS = 4
_WARMUP = 0.03  # of the steps


class Seq2Seq(TextModel):
    """Turns a source text into a target: it translates, transliterates or pronounces.

    Get one from ``train("seq2seq", ...)`` or `load`. Several threads may call its methods at once. Its
    `evaluate` also takes `target`, `source_column`, `target_column`, `beam` and `length_penalty`, and adds
    `error_rate`, `token_error_rate`, `bleu` and `chrf`.
    """

    _noun = "sequence-to-sequence model"
    _training_file = "sources and targets in two columns, or with --target the sources alone"
    _reading_class = PairReading
    _commands: ClassVar[Mapping[str, Mapping[str, Flag]]] = {
        "predict": PairReading.prediction_flags(),
        "eval": PairReading.evaluation_flags(),
    }
    _first_use = "predict {folder} FILE"
    _embedding = "source_vectors"

    _vocabulary: Vocabularies

    def predict(
        self,
        texts: Iterable[str],
        *,
        beam: int = Decoding.beam,
        length_penalty: float = Decoding.length_penalty,
    ) -> list[str]:
        """The output for each of the `texts`, a list of strings. A blank one gives an empty string.

        Args:
            texts: The sources.
            beam: How many hypotheses the search keeps. 1 decodes greedily.
            length_penalty: They are ranked by ``log_probability / length ** length_penalty``.
        """
        pairs = map(Pair, itertools.count(), strings("texts", texts))
        return [each.text for each in self._outputs(pairs, Decoding(beam, length_penalty), "texts")]

    def encode(self, texts: Iterable[str]) -> dict[str, Any]:
        """Turn B texts into the inputs of the encoder that `export_onnx` writes.

        Returns:
            `source`, int64 of shape (B, T), padded with zeros, and `lengths`, int32 of shape (B,).
        """
        translation = self._translation(Decoding())
        column = translation.sources(strings("texts", texts))
        translation.report("texts", self._warn)
        lengths = np.array(column.lengths, np.int32)
        ids, _ = column.padded(np.arange(len(lengths)), lengths.max(initial=1))
        return {"source": np.ascontiguousarray(ids[..., 0].T, np.int64), "lengths": lengths}

    def decode(self, ids: ArrayLike) -> str:
        """The text of the `ids` that the exported decoder has chosen for one row, up to any end token."""
        given, end = np.asarray(ids), len(self._vocabulary.target.types)
        if (
            given.ndim != 1
            or (given.size and given.dtype.kind not in "iu")
            or ((given < 0) | (given > end)).any()
        ):
            raise ValueError(f"decode takes one sequence of ids in 0..{end}, not {ids!r}")
        return self._vocabulary.target.decode(list(itertools.takewhile(end.__ne__, given.tolist())))

    def export_onnx(
        self, path: File, *, overwrite: bool = False, state: bool = False, decoder: File | None = None
    ) -> None:
        """Write the encoder and one step of the decoder as ONNX, with the vocabulary in their metadata.

        Args:
            path: The encoder's file. `encode` gives the inputs that it takes.
            overwrite: Whether to replace a file that is not ONNX. An ONNX file is always replaced.
            state: It is refused, since the decoder's step always takes and gives its states.
            decoder: That step's file. By default `path`, with ``.decoder`` before its suffix.

        Raises:
            InputError: Some other file is there, and `overwrite` is false.
        """
        paths = list(self._onnx_paths(Path(path), None if decoder is None else Path(decoder)).values())
        if SWITCH.check("state", state):
            raise InputError("the decoder's step always takes and gives its states; leave out --state")
        if paths[0].resolve() == paths[1].resolve():
            raise InputError("the encoder and the decoder need a file each; choose another --decoder")
        if not SWITCH.check("overwrite", overwrite):
            for each in paths:
                require_replaceable(each, is_onnx, "an ONNX model")
        metadata = self._onnx_metadata() | {"target_tokens": self._vocabulary.target.kind}
        export_decoder(self.network._state, paths[0], paths[1], None, metadata)

    def _onnx_paths(self, path: Path, decoder: Path | None) -> dict[str, Path]:
        return {"path": path, "decoder": decoder or path.parent / f"{path.stem}.decoder{path.suffix}"}

    def _predict_file(self, path: Path, flags: Flags) -> Iterator[Output]:
        sources = read_sources(path, self._request(flags), self._warn)
        return self._outputs(sources, with_flags(Decoding(), flags), name_of(path))

    def _evaluate(self, path: Path, flags: Flags) -> Report:
        name, translation = name_of(path), self._translation(with_flags(Decoding(), flags))
        targets = Path(flags["target"]) if "target" in flags else None
        found = read_pairs(path, targets, self._request(flags), self._warn)
        tally = translation.tally(complete_pairs(name, found.pairs, self._warn))
        translation.report(name, self._warn)
        return tally.report(self._warn)

    def _outputs(self, pairs: Iterable[Pair], decoding: Decoding, name: str) -> Iterator[Output]:
        translation = self._translation(decoding)
        yield from translation.outputs(pairs)
        translation.report(name, self._warn)

    def _translation(self, decoding: Decoding) -> Translation:
        return Translation(self.network, self._vocabulary, self._run.settings.length, decoding)

    def _request(self, flags: Flags) -> PairRequest:
        columns, reading = (flags.get("source_column"), flags.get("target_column")), self._run.reading
        trained = reading.source_column, reading.target_column
        return PairRequest(flags.get("format"), flags.get("encoding"), columns, trained)

    @classmethod
    def _parse_vocabulary(cls, document: Any, reading: PairReading) -> Vocabularies | None:
        return Vocabularies.parse(document, reading.kinds)

    @classmethod
    def _read(
        cls, file: File, reading: PairReading, warn: Warn, known: Any = None, *, extend: bool = True
    ) -> Dataset:
        return read_dataset(Path(file), reading, warn, known, extend)

    @classmethod
    def _reading_to_save(cls, reading: PairReading, data: Dataset) -> PairReading:
        return replace(reading, target_tokens=reading.kinds[1])

    @classmethod
    def _default_settings(cls, device: str, data: Dataset, flags: Flags) -> Settings:
        return defaults.default_settings(device, data, flags)

    @classmethod
    def _apply_flags(cls, base: Settings, flags: Flags, data: Dataset, warn: Warn | None = None) -> Settings:
        return defaults.apply_flags(base, flags, data, warn)

    def _schema(self) -> tuple[type[Network], dict[str, Any]]:
        sizes = {name: getattr(self._run.settings, name) for name in ("embed", "hidden", "layers", "dropout")}
        source, target, _ = self._vocabulary
        return EncoderDecoder, sizes | {"source_types": len(source.types), "target_types": len(target.types)}

    def _training_data(self, data: Dataset) -> TrainingData:
        settings, (source, target, _) = self._run.settings, self._vocabulary
        examples = take(data.train, data.fitting(settings.length))
        batches = ShuffledBatches(self.network._state.inputs, examples, settings.batch, settings.seed)
        tokens = [int(np.sum(np.asarray(column.lengths))) for column in examples.columns.values()]

        def validate(report: Callable[[Metrics], None], between: Callable[[], None]) -> None:
            report(self._translation(Decoding(beam=1)).tally(data.valid, between).scores())

        return TrainingData(
            batches=batches,
            validation=validate if data.valid else None,
            sanity_check=partial(
                self.network._inference.evaluation.queue, take(examples, slice(_SANITY_CHECK_PAIRS))
            ),
            validation_period=max(
                math.ceil(settings.steps / _MAX_VALIDATIONS), _MIN_STEPS_BETWEEN_VALIDATIONS
            ),
            monitor="token_error_rate",
            keeps_best=True,
            loss_limit=loss_limit(len(target.types) + 1),
            tokens_per_step=sum(tokens) / batches.steps_per_epoch,
            description=(
                f"{examples.count:,} pairs, from {tokens[0]:,} {NOUNS[source.kind]} of {len(source.types):,} "
                f"types to {tokens[1]:,} {NOUNS[target.kind]} of {len(target.types):,}, "
                f"{settings.steps:,} steps of {batches.rows}"
            ),
            as_read=data.as_read,
            warmup=int(_WARMUP * settings.steps),
        )

    def _inherit(self, weights: Arrays, vocabulary: Vocabularies) -> None:
        """New target tokens go before the last id, which is the start and the end."""
        old, own = len(vocabulary.target.types), self.network.state_dict()
        table, bias = weights["target_vectors.W"], weights["scores.b"]
        moved = {
            "target_vectors.W": np.concatenate([table[:old], own["target_vectors.W"][old:-1], table[old:]]),
            "scores.b": np.concatenate([bias[:, :old], own["scores.b"][:, old:-1], bias[:, old:]], 1),
        }
        super()._inherit(weights | moved, vocabulary)
