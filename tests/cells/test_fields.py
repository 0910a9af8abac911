"""Cell, Formula and Minimize in a network: declaring, mistakes, saving, streaming and ONNX."""

import inspect
import math

import numpy as np
import pytest

import pyquagga as pq
from benchmarks.cell_models import Lstm, Peephole
from pyquagga._compiler import graph
from pyquagga._compiler.steps import Loop, Map, Multiply, WeightGradient
from tests.cells.checking import Rig
from tests.cells.examples import FAMILIES, NAMED, random_cell
from tests.support.helpers import assert_close, assert_same, constant, gradient_of, host, matrix, variable

LENGTHS = [3, 0, 7, 1]


def sequences(rng, width, lengths=LENGTHS):
    return [rng.standard_normal((n, width), np.float32) for n in lengths]


def network_of(cell, width=6, inputs=5, **arguments):
    class Net(pq.Network):
        x = pq.Vectors(inputs)
        hidden = cell(x, width, **arguments)
        loss = pq.Minimize(pq.Formula(pq.square, hidden))

    return Net()


def cell_with(step):
    members = {"W": pq.Parameter(pq.Cell.inputs, pq.Cell.width), "h": pq.State(), "c": pq.State()}
    return type("Mistaken", (pq.Cell,), members | {"step": step})


def test_an_lstm_written_as_a_cell_trains_as_the_built_in_one(backend, rng):
    ours, built_in = (network_of(cell, layers=2, bidirectional=True) for cell in (Lstm, pq.Lstm))
    assert list(ours.parameters)[:4] == ["hidden.0.W", "hidden.0.R", "hidden.0.b", "hidden.0.reverse.W"]
    ours.load_state_dict(built_in.state_dict())
    data = {"x": sequences(rng, 5)}
    for network in (ours, built_in):
        wiring = network.build(4, 7)
        wiring.feed(data)
        wiring.model.fprop()
        wiring.model.bprop()
    for name, parameter in ours.parameters.items():
        assert_close(gradient_of(parameter), gradient_of(built_in.parameters[name]), name)
    assert_close(*(np.concatenate(network.predict("hidden", **data)) for network in (ours, built_in)))


def test_options_ties_and_frozen_parameters(rng):
    class Scaled(pq.Cell):
        gain = pq.Option(2.0)
        W = pq.Parameter(pq.Cell.inputs, pq.Cell.width, init=1.0)
        fixed = pq.Parameter(pq.Cell.width, init=1.0, frozen=True)
        h = pq.State(init=gain)

        def step(self, x, h):
            return h + self.scaled(x @ self.W) * self.fixed

        def scaled(self, value):
            return np.float32(self.gain) * value / self.inputs

    class Net(pq.Network):
        gain = pq.Option(3.0)
        x = pq.Vectors(2)
        first = Scaled(x, 4, gain=gain)
        second = Scaled(x, first.width, tied=first)
        loss = pq.Minimize(pq.Formula(lambda a, b: a + b, first, second))

    network, x = Net(gain=5.0), [np.ones((2, 2))]
    assert list(network.parameters) == ["first.0.W", "first.0.fixed"]
    assert_same(network.predict("first", x=x)[0], [[10] * 4, [15] * 4])
    assert_same(network.predict("second", x=x)[0], [[4] * 4, [6] * 4])
    network.fit({"x": x}, epochs=2, verbose=False)
    assert_same(network.state_dict()["first.0.fixed"], np.ones(4))
    assert (network.state_dict()["first.0.W"] < 1).all()


def test_a_saved_network_holds_no_code_and_loads(tmp_path, rng):
    network, x = network_of(pq.cells.Slstm, heads=2), sequences(rng, 5)
    network.save(tmp_path / "model")
    assert not any(b"softplus" in file.read_bytes() for file in (tmp_path / "model").iterdir())
    loaded = type(network).load(tmp_path / "model")
    assert_same(*(np.concatenate(each.predict("hidden", x=x)) for each in (loaded, network)))


def test_the_summary_gives_each_layers_path(backend):
    lines = network_of(pq.cells.MinGru, bidirectional=True).summary().splitlines()
    path = "scan: its units never meet" if backend == "gpu" else "per-step: the CPU"
    assert lines[-2].startswith(f"hidden.0 runs {path}")
    assert lines[-1].startswith(f"hidden.0.reverse runs {path}")


def test_carried_state_continues_a_sequence(backend, rng):
    x = rng.standard_normal((6, 2, 3))
    weights = {name: constant(each) for name, each in pq.cells.Slstm.initial_parameters(3, 4).items()}
    whole, window = pq.cells.Slstm.block(weights, constant(x), 4), constant(x[:2])
    whole.fprop()
    carrying = pq.cells.Slstm.block(weights, window, 4, carry_state=True)
    model = pq.Model([carrying])
    for start in (0, 2, 4, 0, 2):
        if not start:
            carrying.reset_state()
        window.assign(carrying.context, matrix(x[start : start + 2]))
        model.fprop()
        assert_close(carrying.output, host(whole.output)[start : start + 2])


def test_a_block_takes_lists_an_integer_mask_and_a_shared_initial_state(backend, rng):
    x, mask, start = rng.standard_normal((4, 3, 2)), rng.integers(0, 2, (3, 4)), rng.standard_normal((1, 5))
    weights = {name: constant(each) for name, each in Peephole.initial_parameters(2, 5).items()}
    row, rows = variable(start), variable(start.repeat(3, 0))
    blocks = [
        Peephole.block(weights, [constant(t) for t in x], 5, mask=constant(mask, "int"), initial={"c": row}),
        Peephole.block(weights, constant(x), 5, mask=constant(mask.T[..., None]), initial={"c": rows}),
    ]
    for block in blocks:
        block.fprop()
        block.output.register_usage(0, 0)[1].fill(block.context, 1.0)
        block.bprop()
    assert_close(blocks[0].output, blocks[1].output)
    assert_close(gradient_of(row), gradient_of(rows).sum(0, keepdims=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"R": None}, r"needs R of shape \(4, 16\)"),
        ({"Q": 1}, "has no Parameter 'Q'"),
        ({"pi": "pf"}, "one Connector twice"),
    ],
)
def test_a_block_refuses_wrong_parameters(change, message):
    weights = {name: constant(each) for name, each in Peephole.initial_parameters(3, 4).items()}
    weights |= {name: weights.get(other) for name, other in change.items()}
    with pytest.raises(ValueError, match=message):
        Peephole.block(weights, constant(np.zeros((2, 1, 3))), 4)


MISTAKES = {
    "no truth": lambda self, x, h, c: (h if h > 0 else c, c),
    "numpy's tanh cannot be traced": lambda self, x, h, c: (np.tanh(h), c),
    "holds no numbers": lambda self, x, h, c: (np.concatenate([h, c]), math.exp(c)),
    "equal widths, or a width of 1, not 5 and 6": lambda self, x, h, c: (x + h, c),
    r"width of 6 cannot be multiplied by weights of shape \(5, 6\)": lambda self, x, h, c: (h @ self.W, c),
    "needs a Parameter": lambda self, x, h, c: (h @ c, c),
    "cannot be split into 4": lambda self, x, h, c: pq.split(h, 4),
    "only the last axis": lambda self, x, h, c: (h[:2], c),
    "cannot be unpacked": lambda self, x, h, c: [*h],
    "the new h, c: 2 in all, not 1": lambda self, x, h, c: h,
    "the new c has a width of 5, not 6": lambda self, x, h, c: (h, x),
    r"the new c must be a \(B, width\) value, not None": lambda self, x, h, c: (h, None),
    "positional argument": lambda self, x, h: h,
    "in the order declared: h, c": lambda self, x, c, h: (h, c),
    "as an argument of step": lambda self, x, h, c: (self.h, c),
    "from 0 to below 1": lambda self, x, h, c: (pq.dropout(h, 1), c),
    "floor is not among": lambda self, x, h, c: (pq.floor(h), c),
    "change from call to call": lambda self, x, h, c: (h + np.random.default_rng().random(), c),
    r"self\.total would not reach the next step": lambda self, x, h, c: setattr(self, "total", h),
    r"no \.T; it takes functions": lambda self, x, h, c: (h @ self.W.T, c),
    "with a name of its own": lambda self, x, h, c: (h @ pq.Parameter(6, 6), c),
    "not ndarray": lambda self, x, h, c: (h * np.ones(6), c),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_with_its_file_and_line(message):
    line = MISTAKES[message].__code__.co_firstlineno
    with pytest.raises(ValueError, match=rf"Net\.hidden: .*test_fields\.py, line {line}: .*{message}"):
        network_of(cell_with(MISTAKES[message]))


def test_the_line_is_the_innermost_of_the_users():
    def helper(value):
        return max(value, 0)

    def step(self, x, h, c):
        c = c + 1
        return helper(h), c

    with pytest.raises(ValueError, match=f"line {inspect.getsourcelines(helper)[1] + 1}: .*pq.where"):
        network_of(cell_with(step))


def test_wrong_declarations_are_refused():
    with pytest.raises(ValueError, match="declares no State"):
        network_of(type("Stateless", (pq.Cell,), {}))
    with pytest.raises(ValueError, match="must be a number, not nan"):
        network_of(type("Unset", (pq.Cell,), {"h": pq.State(init=math.nan)}))
    with pytest.raises(ValueError, match="needs a method step"):
        network_of(type("Idle", (pq.Cell,), {"h": pq.State()}))
    with pytest.raises(ValueError, match="no option 'head'; did you mean 'heads'"):
        network_of(pq.cells.Slstm, head=2)
    with pytest.raises(ValueError, match="4 heads do not divide"):
        network_of(pq.cells.Slstm, heads=4)
    with pytest.raises(ValueError, match="name is taken"):
        type("Clashing", (pq.Cell,), {"dropout": pq.Option(0.5)})
    with pytest.raises(TypeError, match="inside a Cell's step or a Formula, not CpuMatrix"):
        pq.sigmoid(matrix([[1.0]]))


def test_work_is_split_by_dependence():
    """The two products of x are one, before the loop, and each weight gradient is one after it."""
    plan = Rig(NAMED["mgu"][0], (3, 2, 5, 6), masked=False).block._plan
    assert [type(step) for step in plan.forward] == [Map, Multiply, Loop]
    assert (plan.forward[1].result.width, len(plan.forward[2].multiplies)) == (12, 2)
    assert sum(isinstance(step, WeightGradient) for step in plan.backward) == 3
    # Of layer normalisation's sums, the loop has only the state's, and the backward pass repeats none.
    loops = Rig(NAMED["layer-norm"][0], (3, 2, 5, 6)).block._plan.loops
    assert [sum(node.op == "sum" for node in loop.nodes) for loop in loops] == [4, 4]


def test_a_step_may_be_deeper_than_pythons_recursion():
    def step(self, x, h, c):
        drive = x @ self.W
        for _ in range(260):
            h = h + 0.001 * pq.tanh(drive - h)
        return pq.concat(h[..., 1:], h[..., :1]), c

    rig = Rig(cell_with(step), (1, 2, 3, 4))
    assert len(graph.in_order(rig.trace.results[0])) > 1000
    rig.check()


class Gaussian(pq.Network):
    x, y, offset = pq.Vectors(3), pq.Vectors(2), pq.Vector(2)
    W, log_std = pq.Parameter(3, 2), pq.Parameter(2)
    shift = pq.Dense(offset, 2)
    terms = pq.Formula(
        lambda x, W, y, shift, s, again: s + ((y - x @ W - shift * again) / pq.exp(s)) ** 2 - pq.log(y * y),
        *(x, W, y, shift, log_std, shift),
    )
    loss = pq.Minimize(terms, weight=0.5)


def gaussian_data(rng):
    return {"x": sequences(rng, 3), "y": sequences(rng, 2), "offset": rng.standard_normal((4, 2), np.float32)}


def test_a_formulas_loss_and_gradients_leave_out_the_padding(backend, rng):
    """log(y²) is infinite there."""
    pq.dtype = "float64"
    network, data = Gaussian(), gaussian_data(rng)

    def loss(p):
        shift = np.repeat(data["offset"] @ p["shift.W"] + p["shift.b"], LENGTHS, 0)
        x, y, s = *(np.concatenate(data[name], dtype=float) for name in "xy"), p["log_std.W"]
        return 0.5 * np.mean(s + ((y - x @ p["W.W"] - shift**2) / np.exp(s)) ** 2 - np.log(y * y))

    weights, wiring = network.state_dict(), network.build(4, 7)
    assert network.evaluate(data)["loss"] == pytest.approx(loss(weights), 1e-12)
    wiring.feed(data)
    wiring.model.fprop()
    wiring.model.bprop()
    for name, values in weights.items():
        steps = 1e-30j * np.eye(values.size).reshape(-1, *values.shape)
        slopes = [loss(weights | {name: values + step}).imag / 1e-30 for step in steps]
        assert_close(gradient_of(network.parameters[name]), np.reshape(slopes, values.shape), name)


def test_conditions_and_the_other_operators(backend):
    def function(x):
        a, b, c = pq.split(x, [1, 2])
        logic = [a == b, a != b, (a < b) & (b < c), (a > 2) | (c <= 0), ~(a >= b)]
        return pq.concat([*logic, 2**a, abs(-b), pq.sign(c), pq.log1p(a), pq.clip(c, None, 1), 7])

    class Net(pq.Network):
        x = pq.Vector(3)
        y = pq.Formula(function, x)

    expected = [[0, 1, 1, 0, 1, 2, 2, 1, math.log(2), 1, 7], [1, 0, 0, 1, 0, 8, 3, -1, math.log(4), -2, 7]]
    assert_close(Net().predict(x=[[1, 2, 3], [3, 3, -2]]), expected)


def in_onnxruntime(network, field, data, path):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    network.export_onnx(path, field)
    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    feeds = {"lengths": np.array(LENGTHS, np.int32)}
    for name, rows in data.items():
        padded = [np.pad(x, [(0, 7 - len(x)), (0, 0)], constant_values=np.nan) for x in rows if x.ndim == 2]
        feeds[name] = np.array(padded or rows)
    (output,) = onnxruntime.InferenceSession(str(path), options).run(None, feeds)
    return np.concatenate([row[:n] for row, n in zip(output, LENGTHS, strict=True)])


@pytest.mark.parametrize("name", [*NAMED, *range(18)])
def test_a_cells_onnx_form(tmp_path, rng, name):
    if name in NAMED:
        cell, options = NAMED[name]
        network = network_of(cell, layers=2, bidirectional=True, **options)
    else:
        network = network_of(random_cell(name, list(FAMILIES)[name % 3], 5, 6), bidirectional=name % 2)
    data = {"x": sequences(rng, 5)}
    expected = np.concatenate(network.predict("hidden", **data))
    assert_close(in_onnxruntime(network, "hidden", data, tmp_path / "model.onnx"), expected)


@pytest.mark.parametrize(
    ("function", "reference", "x"),
    [
        (pq.sigmoid, lambda x: 1 / (1 + np.exp(-x)), [-60, -20, -15, -5, 0, 20, 200]),
        (pq.log1p, np.log1p, [-1, -0.9, -1e-8, 1e-20, 1e-8, 1e-4, 0.9, 1e30]),
    ],
)
def test_the_onnx_form_keeps_the_digits_of_small_results(tmp_path, function, reference, x):
    class Net(pq.Network):
        x = pq.Vector(1)
        y = pq.Formula(function, x)

    onnxruntime, x = pytest.importorskip("onnxruntime"), np.array(x, np.float32)[:, None]
    Net().export_onnx(tmp_path / "model.onnx", "y")
    (found,) = onnxruntime.InferenceSession(str(tmp_path / "model.onnx")).run(None, {"x": x})
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(found, reference(x.astype(float)), rtol=1e-5)


def test_a_formula_that_draws_random_numbers_is_refused():
    class Net(pq.Network):
        x = pq.Vector(1)
        y = pq.Formula(lambda x: x + np.random.default_rng().random(), x)

    with pytest.raises(ValueError, match="change from call to call"):
        Net()


def test_a_formulas_onnx_form(tmp_path, rng):
    network, data = Gaussian(), gaussian_data(rng)
    expected = np.concatenate(network.predict("terms", **data))
    assert_close(in_onnxruntime(network, "terms", data, tmp_path / "model.onnx"), expected)
