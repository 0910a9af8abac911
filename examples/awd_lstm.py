"""AWD-LSTM, of Merity, Keskar and Socher (2018), "Regularizing and Optimizing LSTM Language Models".

    python -m examples.awd_lstm FOLDER

FOLDER is that of zaremba.py. The model and its regularisers are the paper's. In place of 500 epochs of
averaged SGD, it takes 80 of AdamW on a cosine. For a trial without a GPU, add
``--embed 16 --hidden 32 --epochs 1``.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

import pyquagga as pq
from examples.zaremba import Text, read_corpus
from pyquagga.learning.steps import AdamWStep

WINDOW = 70
SCORING_WINDOW = 1024
EPOCHS_BETWEEN_VALIDATIONS = 10


class AwdLstm(pq.Network):
    vocabulary, embed, hidden = pq.Option(), pq.Option(400), pq.Option(1150)

    words, next_words = pq.Tokens(vocabulary), pq.Tokens(vocabulary)
    embedded = pq.Embedding(
        words, embed, word_dropout=0.1, init=lambda rng, shape: rng.uniform(-0.1, 0.1, shape)
    )
    x = pq.Dropout(embedded, 0.4, variational=True)
    lower = pq.Lstm(x, hidden, layers=2, dropout=0.25, variational=True, weight_drop=0.5)
    top = pq.Lstm(lower, embed, weight_drop=0.5)
    dropped = pq.Dropout(top, 0.4, variational=True)
    loss = pq.SoftmaxCe(pq.Dense(dropped, vocabulary, tied=embedded), next_words)
    size_penalty = pq.ActivationPenalty(dropped, 2)
    change_penalty = pq.ActivationPenalty(top, 1, temporal=True)


def in_rows(text: Text, rows: int) -> tuple[list[Text], list[Text]]:
    """The words before and the words to predict. The text's last <eos> also stands before its first word."""
    return np.array_split(np.roll(text, 1), rows), np.array_split(text, rows)


def perplexity(network: AwdLstm, text: Text) -> float:
    """In a single row, so that every word is predicted from all the text before it."""
    return math.exp(network.evaluate(in_rows(text, 1), window=SCORING_WINDOW)["loss"])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Train AWD-LSTM on the Penn Treebank.")
    parser.add_argument("folder", type=Path, help="holds ptb.train.txt, ptb.valid.txt and ptb.test.txt")
    parser.add_argument("--epochs", type=float, default=80)
    parser.add_argument("--embed", type=int, default=400)
    parser.add_argument("--hidden", type=int, default=1150)
    parser.add_argument("--batch", type=int, default=80)
    parser.add_argument("--lr", type=float, default=4e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", type=Path, help="a folder to save to, and to resume from")
    parser.add_argument("--device", choices=("cpu", "gpu"), help="default: the GPU if it is usable")
    args = parser.parse_args(argv)
    started = time.perf_counter()
    try:
        vocabulary, (train, valid, test) = read_corpus(args.folder)
    except OSError as error:
        parser.error(str(error))

    sizes = {"vocabulary": vocabulary, "embed": args.embed, "hidden": args.hidden}
    network = AwdLstm(**sizes, seed=args.seed, device=args.device, precision="mixed")
    network.fit(
        in_rows(train, args.batch),
        in_rows(valid, args.batch),
        epochs=args.epochs,
        batch=args.batch,
        window=WINDOW,
        shuffle=False,
        lr=args.lr,
        warmup=0.05,
        optimizer=partial(AdamWStep, beta2=0.99, weight_decay=0.15, clip_norm=0.25),
        valid_every=EPOCHS_BETWEEN_VALIDATIONS * math.ceil(len(train) / (args.batch * WINDOW)),
        checkpoint=args.checkpoint,
    )
    print(f"trained in {time.perf_counter() - started:.1f} s")
    print(f"valid perplexity: {perplexity(network, valid):.2f}")
    print(f"test perplexity: {perplexity(network, test):.2f}")
    print(f"{time.perf_counter() - started:.1f} s in all")


if __name__ == "__main__":
    main()
