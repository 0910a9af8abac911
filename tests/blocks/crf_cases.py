"""The CRF blocks on a Rig, and two references that share no code with them or with each other."""

import itertools

import numpy as np

from pyquagga.blocks import CrfBlock, CrfDecodingBlock
from tests.support.block_cases import sequence
from tests.support.helpers import MASKS, below, host, loss_of


def by_enumeration(x, A):
    """For one row (T, K): log Z, the marginals, the expected moves, and the best path."""
    T, K = x.shape
    paths = [path[::-1] for path in itertools.product(range(K), repeat=T)]  # in the order that wins ties
    scores = np.array([_score(x, A, path) for path in paths])
    log_z = np.logaddexp.reduce(scores)
    probs, moves = np.zeros_like(x), np.zeros_like(A)
    for path, p in zip(paths, np.exp(scores - log_z), strict=True):
        probs[range(T), path] += p
        np.add.at(moves, ([K, *path], [*path, K]), p)
    return log_z, probs, moves, paths[scores.argmax()]


def by_recursion(x, A):
    """The same from the textbook's alphas and betas, which are never rescaled."""
    T, K = x.shape
    start, inner, end = A[K, :K], A[:K, :K], A[:K, K]
    alphas, betas, bests = [start + x[0]], [end], [start + x[0]]
    for t in range(1, T):
        alphas.append(np.logaddexp.reduce(alphas[-1][:, None] + inner, 0) + x[t])
        betas.insert(0, np.logaddexp.reduce(inner + x[T - t] + betas[0], 1))
        bests.append((bests[-1][:, None] + inner).max(0) + x[t])
    log_z = np.logaddexp.reduce(alphas[-1] + end)
    probs, moves = np.exp(np.add(alphas, betas) - log_z), np.zeros_like(A)
    moves[K, :K], moves[:K, K] = probs[0], probs[-1]
    for t in range(1, T):
        moves[:K, :K] += np.exp(alphas[t - 1][:, None] + inner + x[t] + betas[t] - log_z)
    path = [K]
    for best in reversed(bests):
        path.insert(0, (best + A[:K, path[0]]).argmax())
    return log_z, probs, moves, path[:-1]


def _score(x, A, path):
    K = x.shape[1]
    return x[range(len(x)), path].sum() + A[[K, *path], [*path, K]].sum()


def expected(x, A, labels=None, mask=None, solve=by_recursion):
    """What both blocks give for a batch, and the gradients `dx` and `dA`. Each row is solved by itself."""
    x, A = (np.asarray(host(each), np.longdouble) for each in (x, A))
    T, B, K = x.shape
    probs, dx, dA, path = np.zeros_like(x), np.zeros_like(x), np.zeros_like(A), np.zeros((T, B, 1), int)
    total = count = 0
    for b in range(B):
        steps = [t for t in range(T) if mask is None or mask[t, b, 0] != 0]
        if not steps:
            continue
        log_z, probs[steps, b], moves, path[steps, b, 0] = solve(x[steps, b], A)
        if labels is not None:
            tags = labels[steps, b, 0]
            total, count = total + log_z - _score(x[steps, b], A, tags), count + len(steps)
            dx[steps, b] = probs[steps, b] - np.eye(K)[tags]
            dA += moves
            np.subtract.at(dA, ([K, *tags], [*tags, K]), 1)
    means = {"loss": total, "dx": dx, "dA": dA}
    means = {name: np.asarray(each / (count or 1), np.float64) for name, each in means.items()}
    return means | {"count": count, "probs": probs.astype(np.float64), "path": path}


def mask_of(values):
    """The mask as (T, B, 1), whichever form the rig has it in."""
    if "table" in values:
        return host(values["table"]).T[..., None]
    return host(values["mask"]) if "mask" in values else None


def _inputs(rig, K, mask, mask_form, mask_dtype):
    x, A = sequence(rig, "x", K), rig.matrix("A", K + 1, K + 1)
    options = {"draw": MASKS.get(mask), "gradient": False, "dtype": mask_dtype}
    if mask is not None and mask_form == "matrix":
        return x, A, rig.matrix("table", rig.B, rig.T, **options)
    return x, A, mask and sequence(rig, "mask", 1, **options)


def loss(rig, K=5, mask=None, mask_form="list", mask_dtype=None, label_dtype="int", solve=by_recursion):
    x, A, mask = _inputs(rig, K, mask, mask_form, mask_dtype)
    rig.block = block = CrfBlock(x, A, sequence(rig, "y", 1, draw=below(K), dtype=label_dtype), mask)

    def formula(v):
        known = expected(v["x"], v["A"], v["y"], mask_of(v), solve)
        return known | {"objective": (v["x"] * known["dx"]).sum() + (v["A"] * known["dA"]).sum()}

    return rig.expect([block], formula, loss=lambda: loss_of(block), count=lambda: block.count)


def decoding(rig, K=5, mask=None, mask_form="list", mask_dtype=None, solve=by_recursion):
    rig.block = block = CrfDecodingBlock(*_inputs(rig, K, mask, mask_form, mask_dtype))

    def formula(v):
        return expected(v["x"], v["A"], None, mask_of(v), solve)

    return rig.expect([block], formula, path=block.output, probs=block.probs)
