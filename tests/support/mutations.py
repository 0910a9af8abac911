"""Seeded damage to files, for fuzzing their readers. `rng` is a `random.Random`."""

import copy
import json
import math

import numpy as np
import safetensors.numpy

ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 0.5, 10**6, 10**9, 2**31, 2**63 - 1, 2**64, 10**400, -(10**400)),
    *(1e308, math.inf, math.nan, "", "x", "two words", "\n", "\0", "\ud800", "../x", "word", "byte", "F64"),
    *("BF16", "tagger", "network", [], [[]], [0], [1, 2], [[1, 2]], [2**40, 2**40], [0, 2**62], {}, {"": 0}),
]
ODD_BYTES = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#',-.019:;=[\\]_{|}\x1a\x85\xa0\xff"),
    *(b"\n\n", b'""', b"\xef\xbb\xbf", b"\xff\xfe", b"\x1f\x8b", b"\\ud800", b"1e999", b"nan", b"9" * 5000),
    *(text.encode() for text in ("\u2028", "\u00a0", "\u0301", "²", "٣", "İ", "\U0001f993")),
    *(b"-DOCSTART-", b"__label__", b"sep=", b"text", b"label", b"[" * 5000),
]


def mutated_bytes(rng, data):
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randint(0, rng.choice([len(data), min(len(data), 24)]))
        stop = rng.choice([start, start, start + 1, start + 1, start + rng.randint(2, 30), len(data)])
        source = rng.randint(0, len(data))
        filler = rng.choice([b"", rng.randbytes(1), data[source : source + 20], *rng.sample(ODD_BYTES, 4)])
        data = data[:start] + filler + data[stop:]
    return data


def mutated_document(rng, document):
    """With one part replaced, removed or added."""
    if not isinstance(document, list | dict) or not document or rng.random() < 0.05:
        return rng.choice(ODD_VALUES)
    document = copy.copy(document)
    keys = list(document) if isinstance(document, dict) else range(len(document))
    weights = [len(part) + 1 if isinstance(part := document[key], dict) else 1 for key in keys]
    [key], draw = rng.choices(keys, weights), rng.random()
    if draw < 0.05:
        del document[key]
    elif draw < 0.1 and isinstance(document, dict):
        document[f"{key}s"] = document[key]
    elif draw < 0.1:
        document.append(document[key])
    else:
        document[key] = mutated_document(rng, document[key])
    return document


def mutated_file(rng, name, data):
    """Mostly it still parses, so that the damage reaches whatever uses it."""
    draw = rng.random()
    if draw < 0.15:
        return mutated_bytes(rng, data)
    if name.endswith(".json"):
        return json.dumps(mutated_document(rng, json.loads(data))).encode()
    if draw < 0.5 or not (arrays := safetensors.numpy.load(data)):
        end = 8 + int.from_bytes(data[:8], "little")
        header = json.dumps(mutated_document(rng, json.loads(data[8:end]))).encode()
        return len(header).to_bytes(8, "little") + header + data[end:]
    key = rng.choice(sorted(arrays))
    return safetensors.numpy.save(arrays | {key: np.array(_mutated_array(rng, arrays[key]), order="C")})


@np.errstate(all="ignore")
def _mutated_array(rng, array):
    filled = np.full(array.shape, rng.choice([-1, 0, 3e38, 1e300, 2.0**62, math.inf, math.nan]))
    cast = array.astype(rng.choice(["float16", "float64", "int64", "uint8", "bool", "complex64"]))
    return rng.choice([filled, filled.astype(array.dtype), cast, array.T, array.ravel()[1:], array[None]])
