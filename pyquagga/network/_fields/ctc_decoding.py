"""Reading labels from CTC's frames, on the host. The last class is the blank."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.int32]


def collapse(path: Labels, blank: int) -> Labels:
    """Merges repeats, and then removes the blanks."""
    labels: Labels = path[(np.diff(path, prepend=blank) != 0) & (path != blank)]
    return labels


def prefix_beam_search(log_probs: NDArray[Any], beam: int) -> list[tuple[Labels, float]]:
    """The likeliest labels for (T, K + 1) frames, best first, each with the ln p of the paths that were kept.

    For each prefix it sums the paths that end in a blank apart from those that end in its last label, since
    only the former can go on to repeat that label (Hannun et al., 2014).
    """
    labels = log_probs.shape[1] - 1
    prefixes: list[tuple[int, ...]] = [()]
    in_blank, in_label = np.zeros(1), np.full(1, -np.inf)
    for frame in log_probs.astype(np.float64):
        count, totals = len(prefixes), np.logaddexp(in_blank, in_label)
        last = np.array([prefix[-1] if prefix else labels for prefix in prefixes])
        longer = totals[:, None] + frame
        longer[np.arange(count), last] = in_blank + frame[last]
        longer = longer[:, :labels]
        in_blank, in_label = totals + frame[labels], in_label + frame[last]
        places = {prefix: i for i, prefix in enumerate(prefixes)}
        for i, prefix in enumerate(prefixes):
            if prefix and (parent := places.get(prefix[:-1])) is not None:
                in_label[i] = np.logaddexp(in_label[i], longer[parent, prefix[-1]])
                longer[parent, prefix[-1]] = -np.inf
        in_blank = np.concatenate([in_blank, np.full(longer.size, -np.inf)])
        in_label = np.concatenate([in_label, longer.ravel()])
        totals = np.logaddexp(in_blank, in_label)
        best = np.argsort(-totals, kind="stable")[:beam]
        if not len(best := best[totals[best] > -np.inf]):
            raise ValueError("the scores are not finite, so nothing can be decoded")
        parents, added = np.divmod(best - count, labels)
        prefixes = [
            prefixes[i] if i < count else (*prefixes[parent], label)
            for i, parent, label in zip(best.tolist(), parents.tolist(), added.tolist(), strict=True)
        ]
        in_blank, in_label = in_blank[best], in_label[best]
    totals = np.logaddexp(in_blank, in_label)
    return [(np.array(each, np.int32), float(total)) for each, total in zip(prefixes, totals, strict=True)]
