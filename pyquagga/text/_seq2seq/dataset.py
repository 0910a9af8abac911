"""A run's pairs: what it trains on and what it holds out."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._readers.errors import InputError
from pyquagga._readers.files import name_of
from pyquagga._readers.lines import Warn, quoted
from pyquagga._readers.pairs import Pair, PairRequest, read_pairs
from pyquagga._system.memory import available_bytes, format_bytes
from pyquagga.blocks._data.examples import Examples, SpanColumn
from pyquagga.text._held_out import held_out
from pyquagga.text._scripts import warn_if_unspaced
from pyquagga.text._seq2seq.settings import PairReading
from pyquagga.text._seq2seq.vocabulary import Side, Vocabularies
from pyquagga.text._tokens import NOUNS, UNKNOWN_NAMED, describe_unknown

SIDES = ("source", "target")

_MAX_VALID_PAIRS = 5000  # Each validation decodes them all.
_SAMPLED_PAIRS = 100
_BYTES_A_PAIR = 200  # besides its text
_COPIES_OF_TEXT = 10  # It may have a token for each byte, whose id is held twice for a moment.


@dataclass(frozen=True)
class Dataset:
    vocabulary: Vocabularies
    name: str
    train: Examples
    lines: NDArray[Any]  # on which those pairs are
    valid: list[Pair]
    digest: str
    valid_digest: str | None
    as_read: list[str]

    def fitting(self, length: int) -> NDArray[Any]:
        """Whether each pair has at most `length` tokens on both sides."""
        return np.asarray(self.train.lengths <= length)


def read_dataset(
    path: Path, reading: PairReading, warn: Warn, known: Vocabularies | None, extend: bool
) -> Dataset:
    if reading.valid_target and not reading.valid:
        raise InputError("--valid-target needs the sources too; give them as --valid")
    if reading.target and reading.valid and not reading.valid_target:
        raise InputError("with --target, --valid has only sources; give their targets as --valid-target")
    name, (description, pairs) = name_of(path), _read(path, reading.target, reading, warn)
    train, valid_digest = pairs, None
    if reading.valid:
        _, valid = _read(Path(reading.valid), reading.valid_target, reading, warn)
        valid_digest = _digest(valid)
    else:
        is_held = held_out(len(pairs))
        train, valid = ([pairs[i] for i in np.flatnonzero(each)] for each in (~is_held, is_held))
        if not valid:
            warn(f"{name} is too short to hold out a tenth; training without validation")
    if len(valid) > _MAX_VALID_PAIRS:
        warn(f"validating on the first {_MAX_VALID_PAIRS:,} of the {len(valid):,} held-out pairs")
        valid = valid[:_MAX_VALID_PAIRS]
    sides, columns = [], {}
    for i, (noun, kind) in enumerate(zip(SIDES, reading.kinds, strict=True)):
        texts = [getattr(pair, noun) for pair in train]
        if kind == "word":
            _check_words(name, noun, texts[:_SAMPLED_PAIRS], warn)
        if known is None:
            side = Side.build(kind, texts, reading.vocabulary)
        else:
            side = (known.source, known.target)[i]
            side = side.extended(texts, reading.vocabulary) if extend else side
        unknown: Counter[str] = Counter()
        columns[noun] = side.encode(texts, unknown)
        warn_of_unknown(name, noun, side, unknown, len(columns[noun].rows), warn)
        if reading.valid:
            unknown.clear()
            total = len(side.encode([getattr(pair, noun) for pair in valid], unknown).rows)
            warn_of_unknown(name_of(Path(reading.valid)), noun, side, unknown, total, warn)
        sides.append(side)
    ratio = len(columns["target"].rows) / len(columns["source"].rows)
    vocabulary = Vocabularies(sides[0], sides[1], ratio if extend or known is None else known.ratio)
    as_read = [
        f"read {name} as {description}",
        f"first pair: {quoted(pairs[0].source)}, with the target {quoted(pairs[0].target)}",
    ]
    lines = np.array([pair.line for pair in train])
    return Dataset(
        vocabulary, name, Examples(columns, ()), lines, valid, _digest(pairs), valid_digest, as_read
    )


def take(examples: Examples, chosen: Any) -> Examples:
    """Those of these SpanColumns, without a copy of their tokens."""
    columns = {
        name: SpanColumn(column.rows, column._starts[chosen], np.asarray(column.lengths)[chosen])
        for name, column in examples.columns.items()
    }
    return Examples(columns, ())


def complete_pairs(name: str, pairs: Iterable[Pair], warn: Warn) -> Iterator[Pair]:
    """At least one. Those that lack a side are counted, and reported at the end."""
    first, skipped, kept = None, 0, 0
    for pair in pairs:
        if pair.source and pair.target:
            kept += 1
            yield pair
        else:
            first, skipped = first or pair, skipped + 1
    if not kept:
        raise InputError(f"{name} has no pair with both a source and a target; check it and its columns")
    if first is not None:
        side = "target" if first.source else "source"
        warn(f"{name}, line {first.line}: no {side}; skipping such incomplete pairs, {skipped:,} in all")


def warn_of_unknown(name: str, noun: str, side: Side, unknown: Counter[str], total: int, warn: Warn) -> None:
    if not unknown:
        return
    named = [quoted(token) for token, _ in unknown.most_common(UNKNOWN_NAMED)]
    report = describe_unknown(unknown.total(), total, f"{noun} {NOUNS[side.kind]}", named, len(unknown))
    warn(f"{name}: {report}")


def _read(path: Path, targets: str | None, reading: PairReading, warn: Warn) -> tuple[str, list[Pair]]:
    request = PairRequest(reading.format, reading.encoding, (reading.source_column, reading.target_column))
    if targets and not reading.target:  # The format and the columns are those of the training file's table.
        request = PairRequest(encoding=reading.encoding)
    found = read_pairs(path, None if targets is None else Path(targets), request, warn)
    pairs, room, needed = [], available_bytes(), 0
    for pair in complete_pairs(name_of(path), found.pairs, warn):
        pairs.append(pair)
        needed += _BYTES_A_PAIR + _COPIES_OF_TEXT * (len(pair.source) + len(pair.target))
        if needed > room:
            raise InputError(
                f"{name_of(path)} does not fit in the {format_bytes(room)} of free memory; use a part"
            )
    if all(pair.source == pair.target for pair in pairs):
        warn(f"{name_of(path)}: every target is the same as its source; check the files and the columns")
    return found.description, pairs


def _check_words(name: str, noun: str, texts: list[str], warn: Warn) -> None:
    """A text that is one word, and never recurs, leaves nothing to learn."""
    flag = "--tokens" if noun == "source" else "--target-tokens"
    if len(set(texts)) > _SAMPLED_PAIRS / 2 and all(len(text.split()) == 1 for text in texts):
        warn(f"{name}: each {noun} is one word, and so one token; pass {flag} char to read its letters")
    else:
        warn_if_unspaced(name, texts, len(texts), lambda message: warn(message.replace("--tokens", flag)))


def _digest(pairs: list[Pair]) -> str:
    digest = hashlib.sha256()
    for pair in pairs:
        digest.update(json.dumps(pair[1:]).encode())
    return digest.hexdigest()
