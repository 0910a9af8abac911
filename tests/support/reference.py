"""The blocks' formulas in float64 numpy, with derivatives by the chain rule. It shares no library code."""

import itertools

import numpy as np

_clock = itertools.count()


class Value:
    """An array that remembers how it was computed: (operand, pullback) pairs."""

    __array_ufunc__ = None  # So that `array * value` comes here.

    def __init__(self, array, *sources):
        self.array = np.asarray(array, np.float64)
        self.shape = self.array.shape
        self.gradient = np.zeros(self.shape)
        self._sources = sources
        self._born = next(_clock)

    def __add__(self, other):
        other = lift(other)
        return Value(self.array + other.array, (self, lambda g: g), (other, lambda g: g))

    def __mul__(self, other):
        other = lift(other)
        pullbacks = (self, lambda g: g * other.array), (other, lambda g: g * self.array)
        return Value(self.array * other.array, *pullbacks)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other):
        return self + -1 * other

    def __rsub__(self, other):
        return other + -1 * self

    def __matmul__(self, W):
        rows = list(range(self.array.ndim - 1))
        pullbacks = (self, lambda g: g @ W.array.T), (W, lambda g: np.tensordot(self.array, g, (rows, rows)))
        return Value(self.array @ W.array, *pullbacks)

    def __getitem__(self, key):
        def pullback(g):
            whole = np.zeros(self.shape)
            if isinstance(key, np.ndarray):
                np.add.at(whole, key, g)
            else:
                whole[key] = g
            return whole

        return Value(self.array[key], (self, pullback))

    def sum(self, axis=None):
        return Value(self.array.sum(axis, keepdims=True), (self, lambda g: np.broadcast_to(g, self.shape)))

    def backward(self):
        """Add the gradient of this value's sum to every value that it came from."""
        seen, unvisited = {self}, [self]
        while unvisited:
            fresh = {source for source, _ in unvisited.pop()._sources} - seen
            seen |= fresh
            unvisited += fresh
        self.gradient += 1
        for value in sorted(seen, key=lambda each: -each._born):
            for source, pullback in value._sources:
                source.gradient += _unbroadcast(pullback(value.gradient), source.shape)


def _unbroadcast(gradient, shape):
    if gradient.shape == shape:
        return gradient
    gradient = gradient.sum(tuple(range(gradient.ndim - len(shape))))
    return gradient.sum(tuple(axis for axis, n in enumerate(shape) if n == 1), keepdims=True)


def lift(x):
    return x if isinstance(x, Value) else Value(x)


def stack(values):
    return Value([v.array for v in values], *((v, lambda g, t=t: g[t]) for t, v in enumerate(values)))


def concatenate(values, axis):
    edges = np.cumsum([v.shape[axis] for v in values])[:-1]
    pullbacks = ((v, lambda g, k=k: np.split(g, edges, axis)[k]) for k, v in enumerate(values))
    return Value(np.concatenate([v.array for v in values], axis), *pullbacks)


def tanh(x):
    return Value(np.tanh(x.array), (x, lambda g: g / np.cosh(x.array) ** 2))


def sigmoid(x):
    return Value(1 / (1 + np.exp(-x.array)), (x, lambda g: g / (2 + 2 * np.cosh(x.array))))


def relu(x):
    return x * (x.array > 0)


def softplus(x):
    return Value(np.logaddexp(0, x.array), (x, lambda g: g / (1 + np.exp(-x.array))))


def exp(x):
    return Value(np.exp(x.array), (x, lambda g: g * np.exp(x.array)))


def transpose(x):
    return Value(x.array.T, (x, lambda g: g.T))


def scale_gradient(x, factor):
    return Value(x.array, (x, lambda g: factor * g))


def clamp_gradient(x, low, high):
    return Value(x.array, (x, lambda g: np.clip(g, low, high)))


def tile(x, repeats, axis):
    n = x.shape[axis]
    copies = np.tile(np.eye(n), repeats)
    if axis:
        return x @ Value(copies)
    return Value(copies.T @ x.array, (x, lambda g: copies @ g))


def log_softmax(x):
    y = x.array - np.logaddexp.reduce(x.array, -1, keepdims=True)
    return Value(y, (x, lambda g: g - np.exp(y) * g.sum(-1, keepdims=True)))


def softmax_ce(x, labels, mask=None, reduction="batchmean"):
    """`loss` and `count` as SoftmaxCeBlock reports them, and the `objective` that it differentiates."""
    y = labels.array if isinstance(labels, Value) else labels == np.arange(x.shape[-1])
    return _reduced(log_softmax(x) * (-1.0 * y), mask, reduction)


def sigmoid_ce(x, labels, mask=None, reduction="batchmean"):
    y, K = lift(labels).array, x.shape[-1]
    terms = softplus(-1 * x) * y + softplus(x) * (1 - y)
    result = _reduced(terms * (1 / K), mask, reduction)
    return result | {"objective": result["objective"] * (K if reduction == "batchmean" else 1)}


def sse(y_hat, y):
    return _reduced((y_hat - y) * (y_hat - y), None, "batchmean")


def _reduced(terms, mask, reduction):
    m = _weights(terms, mask)
    terms = terms * m
    axes = None if reduction == "mean" else (-2, -1)
    total, count = terms.array.sum(axes), m.sum(axes)
    divisor = count if reduction == "mean" else terms.shape[-2]
    loss = total / np.where(count == 0, 1, count)
    return {"loss": loss, "count": count, "objective": terms * (1 / (divisor or 1))}


def _weights(x, mask):
    return np.ones((*x.shape[:-1], 1)) if mask is None else lift(mask).array


def mean(x, axis, mask=None):
    m = np.broadcast_to(1 if mask is None else lift(mask).array, x.shape)
    total = m.sum(axis, keepdims=True)
    return (x * (m / np.where(total == 0, 1, total))).sum(axis)


def sum_pooling(x, mask=None):
    """Here and below, x is (T, B, D) and the mask (T, B, 1)."""
    return (x * _weights(x, mask)).sum(0)[0]


def mean_pooling(x, mask=None):
    return mean(x, 0, mask)[0]


def _pick(x, mask, choose):
    """For each row and column, the step that ``choose(unmasked steps, their values)`` gives, or else 0."""
    chosen = np.zeros(x.shape)
    for row, column in np.ndindex(x.shape[1:]):
        steps = np.flatnonzero(_weights(x, mask)[:, row])
        if len(steps):
            chosen[choose(steps, x.array[steps, row, column]), row, column] = 1
    return sum_pooling(x * chosen)


def max_pooling(x, mask=None):
    return _pick(x, mask, lambda steps, values: steps[values.argmax()])


def last_step(x, mask=None):
    return _pick(x, mask, lambda steps, values: steps[-1])


def attention(x, u, mask=None):
    scores = x @ u
    powers = np.exp(scores.array) * (_weights(x, mask) != 0)
    p = powers / np.where(powers.any(0), powers.sum(0), 1)
    a = Value(p, (scores, lambda g: p * (g - (p * g).sum(0))))
    return {"y": sum_pooling(x * a), "a": transpose(a[..., 0])}


def _clipped(x, bound):
    return Value(x.array, (x, lambda g: np.clip(g, -bound, bound))) if bound else x


def _split(x, parts):
    width = x.shape[-1] // parts
    return [x[:, k * width : (k + 1) * width] for k in range(parts)]


def lstm(from_x, from_h, clip, c, h):
    z, i, f, o = _split(_clipped(from_x + from_h, clip), 4)
    c = sigmoid(i) * tanh(z) + sigmoid(f) * c
    return {"c": c, "h": sigmoid(o) * tanh(c)}


def gru(from_x, from_h, clip, h):
    (x_r, x_z, x_n), (h_r, h_z, h_n) = _split(from_x, 3), _split(from_h, 3)
    r, z = sigmoid(_clipped(x_r + h_r, clip)), sigmoid(_clipped(x_z + h_z, clip))
    return {"h": (1 - z) * tanh(_clipped(x_n + r * h_n, clip)) + z * h}


def rnn(from_x, from_h, clip, h):
    return {"h": tanh(_clipped(from_x + from_h, clip))}


def minimal_gated_unit(x, h, Wf, bf, Wn, bn, mask=None, reverse=False):
    """h at every step of a (T, B, D) input."""
    steps = [None] * x.shape[0]
    for t in reversed(range(len(steps))) if reverse else range(len(steps)):
        f = sigmoid(concatenate([x[t], h], -1) @ Wf + bf)
        new = (1 - f) * h + f * tanh(concatenate([x[t], f * h], -1) @ Wn + bn)
        m = 1 if mask is None else lift(mask).array[t]
        steps[t] = h = m * new + (1 - m) * h
    return stack(steps)


def recurrent(cell, x, W, R, states, b=0, recurrent_bias=0, mask=None, clip=None, reverse=False):
    """Each state at every step of a (T, B, D) input, or after the one step of a (B, D) input."""
    if len(x.shape) == 2:
        mask = None if mask is None else mask[None]
        steps = recurrent(cell, x[None], W, R, states, b, recurrent_bias, mask, clip)
        return {name: state[0] for name, state in steps.items()}
    steps = [None] * x.shape[0]
    for t in reversed(range(len(steps))) if reverse else range(len(steps)):
        new = cell(x[t] @ W + b, states["h"] @ R + recurrent_bias, clip, **states)
        m = 1 if mask is None else lift(mask).array[t]
        steps[t] = states = {name: m * new[name] + (1 - m) * states[name] for name in new}
    return {name: stack([step[name] for step in steps]) for name in states}
