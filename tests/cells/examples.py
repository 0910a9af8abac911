"""Cells to test: some by name, and any number drawn from the whole language."""
# ruff: noqa: B023

import numpy as np

import pyquagga as pq
from benchmarks.cell_models import Lstm, Mgu, Peephole

D, H = pq.Cell.inputs, pq.Cell.width


class Regularised(pq.Cell):
    """Variational dropout, weight drop and zoneout."""

    W, R = pq.Parameter(D, H), pq.Parameter(H, H)
    p = pq.Option(0.3)
    h = pq.State()

    def step(self, x, h):
        new = pq.tanh(pq.dropout(x, self.p, once=True) @ self.W + h @ pq.dropout(self.R, self.p))
        return h + (1 - self.p) * pq.dropout(new - h, self.p)


class Offset(pq.Cell):
    """It normalises values whose mean is far larger than their spread."""

    W, R = pq.Parameter(D, 2 * H), pq.Parameter(H, 2 * H)
    h = pq.State()

    def step(self, x, h):
        a, b = pq.split(pq.layer_norm(x @ self.W + h @ self.R + 300), 2)
        return pq.tanh(a) * pq.sigmoid(b)


class Leaky(pq.Cell):
    """One learnt rate for all units, and values far beyond ±1."""

    W, R, rate = pq.Parameter(D, H), pq.Parameter(H, H), pq.Parameter(1)
    h = pq.State(init=1e6)

    def step(self, x, h):
        return h + pq.sigmoid(self.rate) * (1e6 * (x @ self.W) + h @ self.R - h)


class Rotating(pq.Cell):
    """Affine in two states that meet: a complex number that turns and decays slowly."""

    W, angle = pq.Parameter(D, H), pq.Parameter(H)
    real, imaginary = pq.State(), pq.State(init=1.0)

    def step(self, x, real, imaginary):
        c, s = 0.99 * pq.cos(self.angle), pq.sin(self.angle) / 1.01
        return c * real - s * imaginary + x @ self.W, s * real + c * imaginary


NAMED = {
    "rotating": (Rotating, {}),
    "lstm": (Lstm, {}),
    "peephole": (Peephole, {}),
    "mgu": (Mgu, {}),
    "regularised": (Regularised, {}),
    "leaky": (Leaky, {}),
    "layer-norm": (pq.cells.LayerNormLstm, {}),
    "projected": (pq.cells.ProjectedLstm, {"projection": 5}),
    "slstm": (pq.cells.Slstm, {}),
    "slstm with heads": (pq.cells.Slstm, {"heads": 2}),
    "min-gru": (pq.cells.MinGru, {}),
}

SMOOTH = ["add", "subtract", "multiply", "divide", "power", "square", "exp", "log", "sqrt", "sigmoid", "tanh"]
SMOOTH += ["softplus", "silu", "gelu", "sin", "stop_gradient", "gain", "scalar", "dropout", "x"]
KINKED = ["where", "maximum", "minimum", "clip", "absolute", "relu"]
ACROSS = ["product", "product", "gates", "concat", "heads", "computed weights", "mean", "sum", "layer_norm"]
UNALIGNED = ["shift", "narrow", "one column", "wide"]
# With what each may do to a state. A cell of each family takes the path of its name where it can.
FAMILIES = {"scan": [], "persistent": ACROSS, "per-step": ACROSS + 2 * UNALIGNED}


def random_cell(seed, family, inputs, width, smooth=False):
    """Its step is a list of moves, each of which makes a value of the cell's width from earlier ones."""
    rng = np.random.default_rng(seed)
    names = [f"s{i}" for i in range(rng.integers(1, 4))]
    body = {name: pq.State(init=float(rng.normal() / 4)) for name in names}
    kinds = SMOOTH + ([] if smooth else KINKED) + 2 * FAMILIES[family]
    heads = next(n for n in (3, 2, 1) if width % n == 0)
    shapes = {
        "x": [(inputs, width), (inputs, 1)],
        "gain": [(width,)],
        "scalar": [(1,)],
        "product": [(width, width)],
        "gates": [(width, 2 * width)],
        "concat": [(inputs + 2 * width, width)],
        "heads": [(heads, width // heads, width // heads)] * 2,
        "computed weights": [(width, 2 * width), (width,)],
        "narrow": [(width, 3), (3, width)],
        "one column": [(width, 1)],
        "wide": [(2 * width, 2 * width + 1)],
    }
    moves = []
    for i, kind in enumerate(["x", *rng.choice(kinds, rng.integers(6, 14))]):
        own = [f"p{i}_{j}" for j in range(len(shapes.get(kind, [])))]
        body |= {name: pq.Parameter(*shape) for name, shape in zip(own, shapes.get(kind, []), strict=True)}
        moves.append((kind, own, rng.integers(len(names) + i, size=2), int(rng.integers(3))))

    def step(self, x, *states):
        values = list(states)
        for kind, own, (first, second), choice in moves:
            a, b, c = values[-1], values[first], values[second]
            p, q, *_ = *(getattr(self, name) for name in own), None, None
            cut = (choice + 1) % width
            normalised = (
                pq.layer_norm if width > 1 else pq.tanh
            )  # One unit's gradient would be only rounding.
            move = {
                "add": lambda: a + b,
                "subtract": lambda: b - a,
                "multiply": lambda: a * pq.tanh(b),
                "divide": lambda: a / (1 + b * b),
                "power": lambda: (0.5 + pq.sigmoid(a)) ** (pq.tanh(b) if choice else -1.5),
                "square": lambda: pq.tanh(a) ** 2 - b,
                "exp": lambda: pq.exp(-a * a) - b,
                "log": lambda: pq.log(1 + a * a) - b,
                "sqrt": lambda: pq.sqrt(0.5 + a * a) - b,
                "sigmoid": lambda: pq.sigmoid(a) * b,
                "tanh": lambda: pq.tanh(a),
                "softplus": lambda: pq.softplus(a) - b,
                "silu": lambda: pq.silu(a) + b,
                "gelu": lambda: pq.gelu(a) + b,
                "sin": lambda: pq.sin(a) * pq.cos(b),
                "stop_gradient": lambda: a + pq.stop_gradient(pq.tanh(b)) * pq.tanh(c),
                "gain": lambda: a * pq.exp(p) + p,
                "scalar": lambda: a * pq.sigmoid(p) + p * b,
                "dropout": lambda: pq.dropout(a, 0.25, once=bool(choice)) + b,
                "x": lambda: b + [x @ p, normalised(x @ p), pq.sigmoid(x @ q) * (x @ p)][choice],
                "where": lambda: pq.where([b < 0.1, b >= -0.2, b > 0.3][choice], a, -c),
                "maximum": lambda: pq.maximum(a, 0.7 * b + 0.01),
                "minimum": lambda: pq.minimum(a, b if choice else 0.2),
                "clip": lambda: pq.clip(a, -0.4, 0.5 + pq.sigmoid(b)),
                "absolute": lambda: pq.absolute(a) - b,
                "relu": lambda: pq.relu(a) - b,
                "product": lambda: a + b @ p,
                "gates": lambda: pq.sigmoid(pq.split(a @ p, 2)[0]) * pq.split(a @ p, 2)[1] + b,
                "concat": lambda: pq.concat(a, x, b) @ p,
                "heads": lambda: pq.tanh(a @ p) + a @ q + b,
                "computed weights": lambda: a @ (pq.tanh(pq.split(p, 2)[choice % 2]) * q) + b,
                "mean": lambda: a - pq.mean(a * pq.tanh(b)),
                "sum": lambda: a * pq.tanh(pq.sum(pq.concat(b, c)) / width),
                "layer_norm": lambda: pq.layer_norm(pq.concat(a, 1 + 0 * b))[..., :width],
                "shift": lambda: a + pq.concat(b[..., cut:], c[..., :cut]) if cut else a,
                "narrow": lambda: pq.tanh(a @ p) @ q + b,
                "one column": lambda: pq.sigmoid(a @ p) * b + c[..., -1:],
                "wide": lambda: pq.tanh(pq.concat(a, b) @ p)[..., 1 : width + 1],
            }
            values.append(move[kind]())
        return tuple(0.5 * state + pq.tanh(values[-1 - i]) for i, state in enumerate(states))

    return type(f"Random{seed}", (pq.Cell,), body | {"step": step})
