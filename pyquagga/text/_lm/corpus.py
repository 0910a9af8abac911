"""A run's text: what it trains on and what it holds out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pyquagga._readers.errors import InputError
from pyquagga._readers.files import name_of
from pyquagga.text._lm.subwords import Subwords
from pyquagga.text._lm.tokens import END_OF_LINE, Ids, read_tokens
from pyquagga.text._lm.vocabulary import Vocabulary
from pyquagga.text._scripts import warn_if_unspaced
from pyquagga.text._settings import Kind, Reading
from pyquagga.text._tokens import NOUNS

# One token to read and one to predict.
_MIN_TOKENS = 2
# More would slow the run down without making the validation loss much more certain.
_MAX_VALID_TOKENS = 1_000_000
_SAMPLED_TOKENS = 2000


@dataclass(frozen=True)
class Corpus:
    """`valid` is empty if nothing could be held out. The digests identify the two files' texts."""

    vocabulary: Vocabulary
    train: Ids
    valid: Ids
    digest: str
    valid_digest: str | None


def read_corpus(
    path: Path, reading: Reading, warn: Callable[[str], None], known: Vocabulary | None, extend: bool
) -> Corpus:
    """Reads `path`, and holds out its last tenth unless there is a file for validation."""
    tokens = read_tokens(path, reading.tokens, reading.encoding)
    if reading.tokens == "word":
        start = [tokens.types[each] for each in tokens.ids[:_SAMPLED_TOKENS].tolist()]
        warn_if_unspaced(name_of(path), start, start.count(END_OF_LINE), warn)
    if reading.tokens == "bpe":  # Subwords can spell any text, so they need no new ones.
        vocabulary = known or Subwords.learn(tokens, reading.vocabulary)
    else:
        vocabulary = Vocabulary.build(tokens, reading.tokens, reading.vocabulary)
        if known is not None:
            vocabulary = known.extended(vocabulary) if extend else known
    train = require_scorable(vocabulary.encode(tokens, name_of(path), warn), path, reading.tokens)
    valid, valid_digest = train[:0], None
    if reading.valid is not None:
        valid_path = Path(reading.valid)
        held_out = read_tokens(valid_path, reading.tokens, reading.encoding)
        valid = vocabulary.encode(held_out, name_of(valid_path), warn)
        require_scorable(valid, valid_path, reading.tokens)
        valid_digest = held_out.digest()
    elif (tenth := len(train) // 10) >= _MIN_TOKENS:
        train, valid = train[:-tenth], train[-tenth:]
    else:
        warn(f"{name_of(path)} is too short to hold out a tenth; training without validation")
    if len(valid) > _MAX_VALID_TOKENS:
        warn(f"validating on the first {_MAX_VALID_TOKENS:,} of the {len(valid):,} held-out tokens")
    return Corpus(vocabulary, train, valid[:_MAX_VALID_TOKENS], tokens.digest(), valid_digest)


def require_scorable(ids: Ids, path: Path, kind: Kind) -> Ids:
    if len(ids) < _MIN_TOKENS:
        raise InputError(
            f"{name_of(path)} is too short: give at least {_MIN_TOKENS} {NOUNS[kind]} that the model "
            f"knows, not {len(ids)}"
        )
    return ids
