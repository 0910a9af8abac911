"""Recurrent networks with initial states and resets, and what they compute, in plain numpy."""

import numpy as np

import pyquagga as pq
from benchmarks.cell_models import Peephole

KINDS = {"lstm": pq.Lstm, "gru": pq.Gru, "rnn": pq.Rnn, "peephole": Peephole}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step(kind, p, x, h, c):
    from_x, from_h = x @ p["W"] + p["b"].ravel(), h @ p["R"]
    if kind == "rnn":
        return np.tanh(from_x + from_h), c
    if kind == "gru":
        (xr, xz, xn), (hr, hz, hn) = np.split(from_x, 3), np.split(from_h + p["recurrent_bias"].ravel(), 3)
        z = sigmoid(xz + hz)
        return (1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn) + z * h, c
    z, i, f, o = np.split(from_x + from_h, 4)
    pi, pf, po = (p.get(name, 0) for name in ("pi", "pf", "po"))
    c = sigmoid(f + pf * c) * c + sigmoid(i + pi * c) * np.tanh(z)
    return sigmoid(o + po * c) * np.tanh(c), c


def run_layers(kind, weights, field, x, initial, flags=None):
    """For one example. `initial(prefix)` gives h and c. Returns the output, and both by prefix at the end."""
    flags, finals = np.zeros(len(x)) if flags is None else flags, {}
    prefixes = [
        name[len(field) + 1 : -1] for name in weights if name.startswith(field) and name.endswith(".W")
    ]
    for layer in dict.fromkeys(prefix[0] for prefix in prefixes):
        outputs = []
        for prefix in (prefix for prefix in prefixes if prefix[0] == layer):
            p = {name.removeprefix(f"{field}.{prefix}"): each.astype(float) for name, each in weights.items()}
            reverse, states, output = "reverse" in prefix, initial(prefix), np.zeros((len(x), len(p["R"])))
            for t in range(len(x))[:: -1 if reverse else 1]:
                if (t + 1 < len(x) and flags[t + 1]) if reverse else flags[t]:
                    states = initial(prefix)
                states = step(kind, p, x[t], *states)
                output[t] = states[0]
            outputs.append(output)
            finals[prefix] = states
        x = np.hstack(outputs)
    return x, finals


def learned(weights, field):
    return lambda prefix: [weights.get(f"{field}.{prefix}initial_{name}", [0.0])[0] for name in "hc"]


def disturb(network, rng, scale=0.2):
    """So that no weight is 0, as learnt states are at first."""
    network.load_state_dict(
        {name: each + scale * rng.standard_normal(each.shape) for name, each in network.state_dict().items()}
    )
    return network


def resetting(kind, width=5, **options):
    class Resetting(pq.Network):
        x, flags, y = pq.Vectors(3), pq.Tokens(2), pq.Vectors(2)
        hidden = KINDS[kind](x, width, reset=flags, **{"initial": "learned", "layers": 2} | options)
        loss = pq.SquaredError(pq.Dense(hidden, 2), y)

    return Resetting()


def examples(rng, lengths):
    return {
        "x": [rng.standard_normal((n, 3)) for n in lengths],
        "flags": [(rng.random(n) < 0.3).astype(int) for n in lengths],
        # Around 0, the terms of a bias's gradient would cancel.
        "y": [rng.normal(1, 1, (n, 2)) for n in lengths],
    }


def gradients(network, data, rows, length):
    wiring = network.build(rows, length)
    for _ in range(3):  # The last is replayed.
        wiring.feed(data)
        wiring.model.fprop()
        wiring.model.bprop()
    return {name: each.backward_matrix.to_host() for name, each in network.parameters.items()}


def slope(loss, weights, direction, h=1e-6):
    def at(distance):
        return loss({name: each + distance * direction.get(name, 0) for name, each in weights.items()})

    return (at(h) - at(-h)) / (2 * h)


def squared_error(weights, outputs, targets, dense="loss.dense"):
    return np.mean(
        (np.vstack(outputs) @ weights[f"{dense}.W"] + weights[f"{dense}.b"] - np.vstack(targets)) ** 2
    )


def variant(base, **fields):
    return type(base.__name__, (base,), fields)
