"""Running a tagger's or a classifier's network over any amount of text, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyquagga.network import Network

T = TypeVar("T")

# A group is held as strings. A larger one repeats less of the work for each distinct word.
_TOKENS_A_GROUP = 1 << 17
_TOKENS_AN_EXAMPLE = 8  # what an example's own lists take, in tokens' worth of memory
# Of all labels at all places. It also bounds the network's buffers that have a column for each label.
PROBABILITIES_AT_ONCE = 1 << 21


class Labels(NamedTuple):
    """An element for each word or text that is labelled."""

    ids: NDArray[np.int32]
    confidences: NDArray[np.float32]
    true_probabilities: NDArray[np.float32]


def in_groups(examples: Iterable[T], tokens_of: Callable[[T], list[str]]) -> Iterator[list[T]]:
    group, size = [], 0
    for example in examples:
        group.append(example)
        size += len(tokens_of(example)) + _TOKENS_AN_EXAMPLE
        if size >= _TOKENS_A_GROUP:
            yield group
            group, size = [], 0
    if group:
        yield group


def run_network(
    network: Network, inputs: dict[str, list[NDArray[Any]]], true_ids: NDArray[Any] | None = None
) -> Labels:
    """Labels the examples in `inputs`, and gives the probability of `true_ids` at each place."""
    lengths = np.array([len(words) for words in inputs["words"]], int)
    form = network._state.inputs.forms["labels"]
    sizes = lengths if form.is_sequence else np.ones_like(lengths)
    ends, total = np.cumsum(sizes), int(sizes.sum())
    labels = Labels(np.zeros(total, np.int32), np.zeros(total, np.float32), np.zeros(total, np.float32))
    if not total:
        return labels

    loss = network._state.node("loss")
    targets = [(loss, "prediction"), (loss, "probabilities")]
    order = np.argsort(lengths, kind="stable")  # Examples of like length need little padding.
    chunks = np.cumsum(sizes[order]) * form.classes // PROBABILITIES_AT_ONCE
    for chosen in np.split(order, np.flatnonzero(np.diff(chunks)) + 1):
        found = network._inference.collect(
            targets, {name: [rows[i] for i in chosen] for name, rows in inputs.items()}
        )
        best, probabilities = np.hstack(found[0]), np.vstack(found[1])
        places = np.concatenate([np.arange(ends[i] - sizes[i], ends[i]) for i in chosen])
        rows = np.arange(len(places))
        labels.ids[places], labels.confidences[places] = best, probabilities[rows, best]
        if true_ids is not None:
            labels.true_probabilities[places] = probabilities[rows, true_ids[places]]
    return labels
