"""Random chains of views, operations and reductions, against numpy in value, shape and dtype."""

import numpy as np
import pytest

import pyquagga as pq
from pyquagga.matrix import Matrix
from tests.arrays.helpers import DTYPES, assert_like, by_numpy, needs_numpy_2, small

pytestmark = needs_numpy_2

BINARY = [
    "add",
    "subtract",
    "multiply",
    "maximum",
    "minimum",
    "floor_divide",
    "remainder",
    "less",
    "not_equal",
]
UNARY = ["negative", "absolute", "sign", "floor", "logical_not"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def operand_for(rng, a):
    """A number, or an array of any dtype that broadcasts to the shape of a."""
    if rng.random() < 0.25:
        return pick(rng, [True, 2, -3, 2.0])
    shape = [n if rng.random() < 0.7 else 1 for n in a.shape[rng.integers(a.ndim + 1) :]]
    return small(rng, shape, pick(rng, [a.dtype.type, *DTYPES]))


def key_for(rng, a):
    def part(n):
        if n and a.ndim != 2 and rng.random() < 0.15:
            return int(rng.integers(-n, n))
        start, stop = (int(rng.integers(-n - 1, n + 2)) if rng.random() < 0.12 else None for _ in range(2))
        return slice(start, stop, pick(rng, [None, None, 2, -1, -2]))

    return (
        *map(part, a.shape[: rng.integers(a.ndim + 1)]),
        ...,
        *[None] * (a.ndim < 6 and rng.random() < 0.2),
    )


def placed(lib, value):
    return Matrix.from_npa(value) if lib is pq and isinstance(value, np.ndarray) else value


# Each of these draws a step, which is a function of the library and its array.


def index(rng, a):
    key = key_for(rng, a)
    return lambda lib, x: x[key]


def transpose(rng, a):
    order = tuple(rng.permutation(a.ndim) - a.ndim * rng.integers(2))
    return lambda lib, x: x.transpose(order)


def reshape(rng, a):
    shape, left = [], a.size
    for _ in range(rng.integers(4)):
        shape.append(pick(rng, [n for n in range(1, 9) if left % n == 0]))
        left //= shape[-1]
    shape.insert(rng.integers(len(shape) + 1), pick(rng, [left, -1]))
    return lambda lib, x: x.reshape(shape)


def expand_or_squeeze(rng, a):
    axis = int(rng.integers(-a.ndim - 1, a.ndim + 1))
    return lambda lib, x: x.squeeze() if 1 in x.shape or x.ndim > 5 else lib.expand_dims(x, axis)


def convert(rng, a):
    dtype = pick(rng, DTYPES)
    return lambda lib, x: x.astype(dtype)


def unary(rng, a):
    name = pick(rng, UNARY)
    return lambda lib, x: getattr(lib, name)(x)


def binary(rng, a):
    name, other, order = pick(rng, BINARY), operand_for(rng, a), pick(rng, [1, -1])
    return lambda lib, x: getattr(lib, name)(*[x, placed(lib, other)][::order])


def add_in_place(rng, a):
    backwards = (slice(None, None, -1),) * a.ndim
    return lambda lib, x: lib.add(x, x[(*backwards, ...)], out=x)


def assign(rng, a):
    key = key_for(rng, a)
    value = operand_for(rng, a[key])

    def step(lib, x):
        x[key] = placed(lib, value)
        return x

    return step


def reduce(rng, a):
    axes = tuple(int(axis) for axis in rng.permutation(a.ndim) if rng.random() < 0.4)
    name, keepdims = pick(rng, ["sum", "sum", "max", "min", "all", "any"]), rng.random() < 0.5
    axis = pick(rng, [axes, axes, axes, None])
    return lambda lib, x: getattr(x, name)(axis=axis, keepdims=keepdims)


def multiply_matrices(rng, a):
    other = small(rng, (*a.shape[-1:], 3), pick(rng, DTYPES[:2]))
    return lambda lib, x: x @ placed(lib, other)


STEPS = [index, index, transpose, reshape, expand_or_squeeze, convert, unary, binary, binary]
STEPS += [add_in_place, assign, reduce, multiply_matrices]


@pytest.mark.parametrize("seed", range(12))
def test_random_chains(backend, seed):
    rng = np.random.default_rng(seed)
    for chain in range(20):
        shape = rng.choice([0, 1, 2, 3, 4, 5, 8, 16], rng.integers(5), p=[0.04, 0.12, *[0.14] * 6])
        a = base = small(rng, shape, pick(rng, DTYPES))
        m = root = Matrix.from_npa(a)
        note = f"chain {chain} from {a.dtype} {a.shape}"
        for _ in range(7):
            make = pick(rng, STEPS)
            step, note = make(rng, a), f"{note}, {make.__name__}"
            expected = by_numpy(step, np, a)
            if expected is None:
                with pytest.raises((TypeError, ValueError)):
                    step(pq, m)
                continue
            result = step(pq, m)
            assert_like(result, expected, note)
            if expected.size and not abs(expected.astype(float)).sum() < 2**20:
                break  # Beyond here, sums would depend on their order.
            if make in (convert, unary, binary, reduce, multiply_matrices):
                expected = expected.copy()  # Results are row-major, whereas numpy's lie as their inputs do.
            a, m = expected, result
        assert_like(root, base, f"{note}: what was written through views")
