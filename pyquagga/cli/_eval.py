"""`pyquagga eval`."""

from __future__ import annotations

import argparse
import json

from pyquagga._readers.errors import InputError
from pyquagga.cli._models import given_flags, model_for
from pyquagga.text._lm.vocabulary import NOUNS

_MEANINGS = {
    "f1": "of entities",
    "precision": "of entities",
    "recall": "of entities",
    "macro_f1": "the mean over labels",
}


def run(args: argparse.Namespace) -> int:
    model, flags = model_for(args), given_flags(args)
    if model._job == "lm" and flags.keys() & {"format", "text_column", "label_column"}:
        raise InputError("a language model reads plain text; leave out --format and the columns")
    scores = model._evaluate(args.file, flags)
    if args.json:
        print(json.dumps(scores))
        return 0
    unit = "text" if model._job == "classifier" else "token"
    nouns = "texts" if unit == "text" else NOUNS[model._run.reading.tokens]
    print(f"loss        {scores.pop('loss'):.4f} nats a {unit}")
    print(f"perplexity  {scores.pop('perplexity'):.3f}")
    print(f"count       {scores.pop('count'):,} {nouns}")
    for name, score in scores.items():
        if score is not None:
            print(f"{name:10}  {score:.4f} {_MEANINGS.get(name, f'of {nouns}')}")
    return 0
