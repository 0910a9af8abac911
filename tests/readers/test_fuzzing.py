"""Whatever a file holds, a reader gives sound examples or one line that names the file."""

import gzip
import json
import random

import numpy as np
import pytest

from pyquagga._readers import files
from pyquagga._readers.errors import InputError
from pyquagga._readers.lines import composed
from pyquagga._readers.pairs import PairRequest, read_pairs, read_sources
from pyquagga._readers.rows import read_labelled, read_unlabelled
from pyquagga._readers.sentences import read_tagged, read_untagged
from pyquagga._readers.vectors import read_vectors
from pyquagga.text._labelling.words import Splitter
from pyquagga.text._lm.tokens import read_tokens
from tests.readers.reading import request
from tests.support import labelled
from tests.support.mutations import mutated_bytes

TAGGED = {name: write(labelled.sentences(3)) for name, write in labelled.TAGGED.items()}
LABELLED = {name: write(labelled.rows(6)) for name, write in labelled.LABELLED.items()}
VECTORS = {"glove.txt": "a 1 2\nfilm -0.5 1e-3\n", "word2vec.txt": "2 2\na 1 2\nfilm\t3 4\n"}
PROSE = {"prose.txt": labelled.content("lm", 5)}
SPELLED = [*labelled.spelled_pairs(8), ('a, "b"', "A B")]
PAIRS = {
    "tabs.txt": labelled.content("seq2seq", 8),
    "titled.tsv": "Words\n" + labelled.table(SPELLED, ("target", "source"), "\t"),
    "commas.csv": labelled.table(SPELLED, ("source", "target")),
    "semicolons.csv": labelled.table(SPELLED[1:], SPELLED[0], ";"),
    "objects.jsonl": "".join(json.dumps({"src": a, "id": [1], "tgt": b}) + "\n" for a, b in SPELLED),
}


def ignore(warning):
    pass


def tagged(path):
    sentences = list(read_tagged(path, request(), ignore))
    assert sentences
    for each in sentences:
        assert len(each.words) == len(each.tags) > 0
        assert all(each.words + each.tags)


def untagged(path):
    sentences = list(read_untagged(path, request(["O", "B-PER"]), ignore, Splitter(known={"Ann", "met"})))
    assert any(each.words for each in sentences)


def with_labels(path):
    rows = list(read_labelled(path, request(), ignore))
    assert rows
    assert all(row.text.encode() and row.label.encode() for row in rows)


def without_labels(path):
    lines = [row.line for row in read_unlabelled(path, request([*labelled.CLUES, "1"]), ignore)]
    assert lines == sorted(set(lines))


def pairs(path):
    found = list(read_pairs(path, None, PairRequest(), ignore).pairs)
    assert all((each.source + each.target).encode() for each in found)
    assert [each.line for each in found] == sorted({each.line for each in found})


def parallel(path):
    targets = path.with_name("targets")
    targets.write_text("1\n2\n3\n4\n5\n")
    found = list(read_pairs(path, targets, PairRequest(), ignore).pairs)
    assert [each.target for each in found if each.target] == list("12345")
    lines = "".join(files.read_text(path)).split("\n")
    assert [each.source for each in found[:4]] == [composed(line).strip() for line in lines[:4]]


def sources(path):
    found = list(read_sources(path, PairRequest(), ignore))
    assert all(each.source.encode().strip() or not each.source for each in found)
    assert [each.line for each in found] == sorted({each.line for each in found})


def vectors(path):
    result = read_vectors(path, ["a", "film"], ignore)
    assert all(each.shape == (result.width,) and np.isfinite(each).all() for each in result.found.values())


def running_text(path):
    characters, words = (read_tokens(path, kind) for kind in ("char", "word"))
    text = "".join(characters.types[each] for each in characters.ids)
    assert text == "".join(files.read_text(path))
    assert [words.types[each] for each in words.ids if words.types[each] != "\n"] == text.split()


@pytest.mark.parametrize("rounds", [200, pytest.param(10_000, marks=pytest.mark.large)])
@pytest.mark.parametrize(
    ("check", "samples"),
    [
        (tagged, TAGGED),
        (untagged, TAGGED | PROSE),
        (with_labels, LABELLED),
        (without_labels, LABELLED | PROSE),
        (pairs, PAIRS),
        (parallel, PROSE),
        (sources, PAIRS | PROSE),
        (vectors, VECTORS),
        (running_text, PROSE),
    ],
)
def test_a_damaged_file_is_read_or_refused_by_name(save, monkeypatch, check, samples, rounds):
    refusals = []
    for seed in range(rounds):
        rng = random.Random(seed)
        monkeypatch.setattr(files, "CHUNK_BYTES", rng.choice([37, 4096]))
        name = rng.choice(list(samples))
        data = samples[name].encode(rng.choice(["utf-8"] * 9 + ["utf-16"]))
        data = gzip.compress(data, mtime=0) if rng.random() < 0.05 else data
        path = save(mutated_bytes(rng, data), rng.choice([name, "unnamed"]))
        try:
            check(path)
        except InputError as error:
            refusals.append(str(error).startswith(str(path)) and "\n" not in str(error))
    assert set(refusals) == {True}
    assert len(refusals) < 0.9 * rounds
