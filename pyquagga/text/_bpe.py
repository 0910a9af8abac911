"""Subwords by byte-pair encoding over bytes, so that no text is unknown. Hugging Face's library does it."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pyquagga._base.errors import missing_extra
from pyquagga._readers.errors import InputError

_BYTES = 256
_MAX_TOKEN_BYTES = 64  # Otherwise a text without spaces could become a few huge tokens.
_MAX_SIZE = 1 << 24  # The library allocates for the size that it is asked for.
# Each merge goes through every word that has its pair, so text without spaces is learnt from in parts.
_LONG_WORD = re.compile(r"\S{128}")

# GPT-2 writes a printable byte as itself, and the others as the characters from U+0100 on.
_UNPRINTABLE = [value for value in range(_BYTES) if value == ord(" ") or not chr(value).isprintable()]
_TO_LATIN_1 = dict(enumerate(_UNPRINTABLE, _BYTES))


class Bpe:
    """`types` are the tokens by id, each byte written as one character, as GPT-2 writes them."""

    def __init__(self, types: list[str], merges: list[list[str]]) -> None:
        self.types, self._merges = types, merges
        ids = {token: number for number, token in enumerate(types)}
        self._tokenizer = _tokenizer(_library().models.BPE(ids, [tuple(pair) for pair in merges]))

    @classmethod
    def learn(cls, texts: Iterable[str], size: int) -> Bpe:
        """Up to `size` tokens: the bytes, and then the commonest pairs that recur within a line."""
        if size < _BYTES:
            raise InputError(
                f"subwords start from the {_BYTES} bytes, so give a --vocabulary of that or more"
            )
        library = _library()
        tokenizer = _tokenizer(library.models.BPE())
        trainer = library.trainers.BpeTrainer(
            vocab_size=min(size, _MAX_SIZE),
            min_frequency=2,
            initial_alphabet=library.pre_tokenizers.ByteLevel.alphabet(),
            max_token_length=_MAX_TOKEN_BYTES,
            show_progress=False,
        )
        parts = (part for text in texts for part in _LONG_WORD.sub("\\g<0>\n", _valid(text)).split("\n"))
        tokenizer.train_from_iterator(parts, trainer)
        model = json.loads(tokenizer.to_str())["model"]
        return cls(sorted(model["vocab"], key=model["vocab"].get), model["merges"])

    @classmethod
    def parse(cls, document: Any) -> Bpe | None:
        """The one whose `as_json` that is, or None."""
        try:
            types, merges = document["types"], document["merges"]
            known = set(types)
            is_sound = (
                isinstance(types, list)
                and all(isinstance(token, str) for token in types)
                and len(known) == len(types)
                and set("".join(types)) == set(_library().pre_tokenizers.ByteLevel.alphabet()) <= known
                and all({first, second, first + second} <= known for first, second in merges)
            )
        except (KeyError, TypeError, ValueError):
            return None
        return cls(types, merges) if is_sound else None

    def as_json(self) -> dict[str, Any]:
        return {"types": self.types, "merges": self._merges}

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [each.ids for each in self._tokenizer.encode_batch_fast(list(map(_valid, texts)))]

    def bytes_of(self, token: int) -> bytes:
        return self.types[token].translate(_TO_LATIN_1).encode("latin-1")

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids))

    def spell(self, ids: Iterable[int]) -> Iterator[str]:
        """The text that each token completes. A character's first bytes give nothing until its last comes."""
        return map(codecs.getincrementaldecoder("utf-8")("replace").decode, map(self.bytes_of, ids))


def _valid(text: str) -> str:
    """A lone surrogate, as an argument or JSON may have, is no UTF-8."""
    return text.encode(errors="replace").decode()


def _tokenizer(model: Any) -> Any:
    library = _library()
    tokenizer = library.Tokenizer(model)
    tokenizer.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = library.decoders.ByteLevel()
    return tokenizer


def _library() -> Any:
    try:
        import tokenizers.trainers  # Version 1 has none.
    except ImportError as error:
        raise missing_extra("--tokens bpe", "'tokenizers<1'", "bpe") from error
    return tokenizers
