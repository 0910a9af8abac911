"""A cell's step run as it is written, in float64, with gradients from a tape.

It shares nothing with the compiler. Elementwise slopes come from complex steps, and not from formulas.
"""

import math
import types

import numpy as np

STEP = 1e-30


class Array:
    __array_ufunc__ = None

    def __init__(self, data, *parents):
        """Each of `parents` is an Array, with a function from this one's gradient to a part of its own."""
        self.data, self.parents = np.asarray(data, np.float64), parents
        self.gradient = np.zeros_like(self.data)
        self.width = self.data.shape[-1] if self.data.ndim else 1
        TAPE.append(self)

    def __getitem__(self, key):
        def back(g):
            whole = np.zeros_like(self.data)
            whole[key] = g
            return whole

        return Array(self.data[key], (self, back))

    def __matmul__(self, weights):
        W = weights.data if weights.data.ndim == 3 else weights.data[None]
        x = self.data.reshape(-1, *W.shape[:2])

        def by_head(g):
            return g.reshape(len(x), len(W), -1)

        return Array(
            np.einsum("bhi,hio->bho", x, W, optimize=True).reshape(len(x), -1),
            (
                self,
                lambda g: np.einsum("bho,hio->bhi", by_head(g), W, optimize=True).reshape(self.data.shape),
            ),
            (
                weights,
                lambda g: np.einsum("bhi,bho->hio", x, by_head(g), optimize=True).reshape(weights.data.shape),
            ),
        )


TAPE = []


def lift(x):
    return x if isinstance(x, Array) else Array(x)


def unbroadcast(g, shape):
    g = g.sum(tuple(range(g.ndim - len(shape))))
    return g.sum(tuple(axis for axis, n in enumerate(shape) if n == 1), keepdims=True)


def elementwise(function):
    def call(*operands):
        operands = [lift(each) for each in operands]
        data = [each.data for each in operands]

        def back(i):
            def part(g):
                moved = [x + 1j * STEP * (i == j) for j, x in enumerate(data)]
                slope = np.nan_to_num(np.imag(function(*moved)) / STEP)
                return unbroadcast(g * slope, data[i].shape)

            return part

        return Array(np.real(function(*data)), *((each, back(i)) for i, each in enumerate(operands)))

    return call


def larger(a, b):
    return np.where(a.real == b.real, (a + b) / 2, np.where(a.real > b.real, a, b))


def erf(z):
    """To first order in the imaginary part."""
    return np.vectorize(math.erf)(z.real) + 1j * z.imag * np.exp(-(z.real**2)) * 2 / math.sqrt(math.pi)


for name, function in {
    "add": np.add,
    "sub": np.subtract,
    "mul": lambda a, b: a * b,
    "truediv": np.divide,
    "pow": np.power,
    "lt": lambda a, b: 1.0 * (a.real < b.real),
    "le": lambda a, b: 1.0 * (a.real <= b.real),
    "gt": lambda a, b: 1.0 * (a.real > b.real),
    "ge": lambda a, b: 1.0 * (a.real >= b.real),
}.items():
    method = elementwise(function)
    setattr(Array, f"__{name}__", method)
    setattr(Array, f"__r{name}__", lambda a, b, method=method: method(b, a))
Array.__neg__ = elementwise(np.negative)


def concat(*values):
    leading = np.broadcast_shapes(*(each.data.shape[:-1] for each in values))
    parts = [np.broadcast_to(each.data, (*leading, each.width)) for each in values]
    stops = np.cumsum([each.width for each in values])
    return Array(
        np.concatenate(parts, -1),
        *(
            (
                each,
                lambda g, each=each, stop=stop: unbroadcast(
                    g[..., stop - each.width : stop], each.data.shape
                ),
            )
            for each, stop in zip(values, stops, strict=True)
        ),
    )


def total(x):
    return Array(x.data.sum(-1, keepdims=True), (x, lambda g: g + np.zeros_like(x.data)))


def mean(x):
    return total(x) / x.width


def layer_norm(x):
    centered = x - mean(x)
    return centered / (mean(centered * centered) + 1e-5) ** 0.5


FUNCTIONS = {
    "split": lambda x, n: [x[..., i * x.width // n : (i + 1) * x.width // n] for i in range(n)],
    "concat": concat,
    "sum": total,
    "mean": mean,
    "layer_norm": layer_norm,
    "stop_gradient": lambda x: Array(x.data),
} | {
    name: elementwise(function)
    for name, function in {
        "where": lambda c, a, b: np.where(c.real != 0, a, b),
        "maximum": larger,
        "minimum": lambda a, b: -larger(-a, -b),
        "clip": lambda x, low, high: np.where(x.real < low.real, low, np.where(x.real > high.real, high, x)),
        "absolute": lambda x: x * np.sign(x.real),
        "relu": lambda x: np.where(x.real > 0, x, 0),
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "softplus": lambda x: np.log(1 + np.exp(x)),
        "silu": lambda x: x / (1 + np.exp(-x)),
        "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
        **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "tanh", "sin", "cos")},
    }.items()
}


def on_arrays(function, dropout=None):
    """`function`, with this module's functions in place of pyquagga's among its globals."""
    functions = FUNCTIONS | {"dropout": dropout}
    names = function.__globals__ | {name: functions[name] for name in functions.keys() & function.__globals__}
    names["pq"] = types.SimpleNamespace(**functions)
    return types.FunctionType(function.__code__, names, closure=function.__closure__)


def backward(*seeds):
    """Each seed is an Array and its gradient."""
    for array, gradient in seeds:
        array.gradient = array.gradient + gradient
    with np.errstate(all="ignore"):
        for array in reversed(TAPE):
            if array.gradient.any():
                for parent, back in array.parents:
                    parent.gradient = parent.gradient + back(array.gradient)
    TAPE.clear()


def run_cell(step, members, x, mask, initial, reverse=False, noises=()):
    """The first state after each step, and the final states. `noises` are dropout's masks, in its order."""
    states, outputs = list(initial), {}
    for t in range(len(x.data))[:: -1 if reverse else 1]:
        masks = iter(noises)

        def dropout(value, probability, once=False, t=t, masks=masks):
            noise = next(masks)
            is_by_step = noise.ndim == 3 and value.data.ndim == 2
            return value * (noise[t % len(noise)] if is_by_step else noise)

        with np.errstate(all="ignore"):
            new = on_arrays(step, dropout)(types.SimpleNamespace(**members), x[t], *states)
            new = new if isinstance(new, (tuple, list)) else [new]
            keep = np.ones((x.data.shape[1], 1)) if mask is None else mask[t]
            states = [FUNCTIONS["where"](keep, *pair) for pair in zip(new, states, strict=True)]
        outputs[t] = states[0]
    return [outputs[t] for t in sorted(outputs)], states
