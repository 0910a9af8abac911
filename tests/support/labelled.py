"""Small tasks for a tagger and a classifier, which a few steps solve, in each of the file formats."""

import csv
import io
import json

import numpy as np

PHRASES = [
    [("Ann", "B-PER")],
    [("Zoë", "B-PER"), ("Lee", "I-PER")],
    [("Oslo", "B-LOC")],
    *([(word, "O")] for word in ("met", "in", "left", ".")),
]
CLUES = {"good": "fine", "bad": "dull", "mixed": "so-so"}
FILLERS = ["a", "film", "café", "plot,", "the"]

# By kind of model.
JOBS = {"tagger": "tagger", "crf": "tagger", "classifier": "classifier", "lm": "lm", "seq2seq": "seq2seq"}
LABELLERS = ["tagger", "crf", "classifier"]
SIZES = {"hidden": 12, "layers": 1, "embed": 8, "batch": 8, "dropout": 0.1, "lr": 0.03, "steps": 50}


def sentences(count=60, seed=0):
    """Each is a list of (word, tag)."""
    rng = np.random.default_rng(seed)
    choices = (rng.integers(len(PHRASES), size=rng.integers(2, 6)) for _ in range(count))
    return [[pair for choice in each for pair in PHRASES[choice]] for each in choices]


def rows(count=60, seed=0):
    """Each is (text, label)."""
    rng = np.random.default_rng(seed)
    return [
        (" ".join(rng.permutation([CLUES[label], *rng.choice(FILLERS, rng.integers(1, 4))])), label)
        for label in rng.choice(list(CLUES), count).tolist()
    ]


def words_of(tagged):
    return [[word for word, _ in sentence] for sentence in tagged]


def conll(tagged, line="{word}\t{tag}\n"):
    lines = ([line.format(n=n, word=word, tag=tag) for n, (word, tag) in enumerate(s, 1)] for s in tagged)
    return "\n".join(map("".join, lines))


def table(labelled, header=("text", "label"), delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *labelled])
    return text.getvalue()


# By a file's name, what writes examples in its format.
TAGGED = {
    "tabs.conll": conll,
    "spaces.txt": lambda tagged: "-DOCSTART- -X- O\n\n" + conll(tagged, "{word} NN {tag}\n"),
    "ud.conllu": lambda tagged: (
        "# sent_id = 1\n" + conll(tagged, "{n}\t{word}\t_\t{tag}\t_\t_\t0\t_\t_\t_\n")
    ),
    "universal.iob2": lambda tagged: conll(tagged, "{n}\t{word}\t{tag}\t-\tjo\n"),
    "lists.jsonl": lambda tagged: "".join(
        json.dumps(dict(zip(("tokens", "tags"), zip(*each, strict=True), strict=True))) + "\n"
        for each in tagged
    ),
}
LABELLED = {
    "commas.csv": table,
    "semicolons.csv": lambda labelled: table(labelled, (" Text", "LABEL"), ";"),
    "tabs.tsv": lambda labelled: "".join(f"{label}\t{text}\n" for text, label in labelled),
    "objects.jsonl": lambda labelled: "".join(
        json.dumps({"text": a, "label": b}) + "\n" for a, b in labelled
    ),
    "first.txt": lambda labelled: "".join(f"{label} {text}\n" for text, label in labelled),
    "fasttext.txt": lambda labelled: "".join(f"__label__{label} {text}\n" for text, label in labelled),
}


def content(kind, count=60, seed=0):
    if kind == "seq2seq":
        return "".join(f"{source}\t{target}\n" for source, target in spelled_pairs(count, seed))
    if kind == "lm":
        return "".join(f"{text}\n" for text, _ in rows(count, seed))
    return table(rows(count, seed)) if kind == "classifier" else conll(sentences(count, seed))


def flags(kind):
    """As the keywords of `train`."""
    return SIZES | {"crf": {"crf": True}, "lm": {"length": 8}, "seq2seq": {"tokens": "char"}}.get(kind, {})


def files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def read_json(file):
    return json.loads(file.read_text())


SEQ2SEQ_FLAGS = {
    "tokens": "char",
    "target_tokens": "word",
    "hidden": 24,
    "embed": 24,
    "layers": 1,
    "lr": 0.01,
}


def spelled_pairs(count, seed=0):
    """Words, each with its letters in capitals."""
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abcé"), rng.integers(1, 6))) for _ in range(count)]
    return [(word, " ".join(word.upper())) for word in words]
