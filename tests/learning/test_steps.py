import inspect
import math
from typing import NamedTuple

import numpy as np
import pytest

import pyquagga
from pyquagga import Model
from pyquagga._base import tracing
from pyquagga.blocks import ColSlicingBlock, RowSlicingBlock
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning import steps
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep, SgdStep
from tests.support.helpers import (
    FLOATS,
    NUMPY,
    add_gradient,
    assert_close,
    assert_same,
    constant,
    host,
    matrix,
    variable,
)
from tests.support.training import LanguageModel


class State:
    """A parameter and its moments, which each formula advances by gradient g, rate r and momentum u."""

    def __init__(self, p):
        self.p, self.v, self.s, self.t = p.astype(np.float64), 0, 0, 0

    def sgd(self, g, r, u):
        self.p -= r * g

    def momentum(self, g, r, u):
        self.v = u * self.v - r * g
        self.p += self.v

    def nag(self, g, r, u):
        self.v = u * self.v - r * g
        self.p += u * self.v - r * g

    def rmsprop(self, g, r, u, ema_decay=0.9, epsilon=1e-6, then=sgd):
        self.s = ema_decay * self.s + (1 - ema_decay) * g * g
        then(self, g / np.sqrt(self.s + epsilon), r, u)

    def rmsprop_nag(self, g, r, u, **options):
        self.rmsprop(g, r, u, **options, then=State.nag)

    def adam(self, g, r, u, beta1=0.9, beta2=0.999, epsilon=1e-8, epsilon_inside_root=True):
        self.t = t = self.t + 1
        self.v, self.s = beta1 * self.v + (1 - beta1) * g, beta2 * self.s + (1 - beta2) * g * g
        if epsilon_inside_root:
            self.p -= r * np.sqrt(1 - beta2**t) / (1 - beta1**t) * self.v / np.sqrt(self.s + epsilon)
        else:
            self.p -= r * self.v / (1 - beta1**t) / (np.sqrt(self.s / (1 - beta2**t)) + epsilon)

    def adamw(self, g, r, u, weight_decay=0.01, **options):
        self.p *= 1 - r * weight_decay
        self.adam(g, r, u, **options, epsilon_inside_root=False)


class Rule(NamedTuple):
    kind: type
    formula: object
    options: dict

    def make(self, parameters, rate, momentum, clip_norm=None):
        has_momentum = "momentum_policy" in inspect.signature(self.kind).parameters
        return self.kind(parameters, rate, *[momentum] * has_momentum, **self.options, clip_norm=clip_norm)


BLUNT_RMSPROP, BLUNT_ADAM = {"ema_decay": 0.5, "epsilon": 0.1}, {"beta1": 0.5, "beta2": 0.75, "epsilon": 0.1}
DEFAULT_RULES = {
    "sgd": Rule(SgdStep, State.sgd, {}),
    "sparse sgd": Rule(steps.SparseSgdStep, State.sgd, {}),
    "momentum": Rule(steps.MomentumStep, State.momentum, {}),
    "nag": Rule(steps.NagStep, State.nag, {}),
    "rmsprop": Rule(steps.RmspropStep, State.rmsprop, {}),
    "rmsprop nag": Rule(steps.RmspropNagStep, State.rmsprop_nag, {}),
    "adam": Rule(AdamStep, State.adam, {}),
    "adamw": Rule(steps.AdamWStep, State.adamw, {}),
}
RULES = DEFAULT_RULES | {
    "rmsprop, blunt": Rule(steps.RmspropStep, State.rmsprop, BLUNT_RMSPROP),
    "rmsprop nag, blunt": Rule(steps.RmspropNagStep, State.rmsprop_nag, BLUNT_RMSPROP),
    "adam, epsilon inside": Rule(AdamStep, State.adam, BLUNT_ADAM),
    "adam, epsilon outside": Rule(AdamStep, State.adam, BLUNT_ADAM | {"epsilon_inside_root": False}),
    "adamw, blunt": Rule(steps.AdamWStep, State.adamw, BLUNT_ADAM | {"weight_decay": 0.5}),
}
SCHEDULE = [(0.5, 0.5), (0.5, 0.9), (0.25, 0.9), (0, 0.75), (0.125, 0), (0.25, 0.5)]  # rate, momentum


def flat(arrays):
    return np.concatenate([host(array).ravel() for array in arrays])


def follow(rule, parameters, make_gradients, clip_norm):
    """Hold a step to its formula. `make_gradients` gives the parameters theirs, and returns them."""
    rate, momentum = FixedValuePolicy(None), FixedValuePolicy(None)
    step, state = rule.make(iter(parameters), rate, momentum, clip_norm), State(flat(parameters))
    for rate.value, momentum.value in SCHEDULE:
        g = flat(make_gradients()).astype(np.float64)
        step.notify()
        clipped = g * min(1, (clip_norm or np.inf) / np.linalg.norm(g))
        rule.formula(state, clipped, rate.value, momentum.value, **rule.options)
    assert_close(
        flat(parameters), state.p, bound="fp32" if any(p.dtype == "float" for p in parameters) else None
    )
    assert_same(flat(map(dense_gradient, parameters)), g, "the gradients")


def dense_gradient(parameter):
    total = matrix(np.zeros(parameter.shape), parameter.dtype, parameter.backward_matrix.device_id)
    total.add(Context.default(), parameter.backward_matrix)
    return total


def check_rule(rng, rule, shapes, dtypes, clip_norm):
    def make_gradients():
        gradients = [rng.standard_normal(p.shape).astype(NUMPY[p.dtype]) for p in parameters]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.fprop()
            add_gradient(parameter, gradient)
        return gradients

    parameters = [variable(np.ones(shape), dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    follow(RULES[rule], parameters, make_gradients, clip_norm)


class Lookups:
    """Tables whose rows, columns or both are looked up, one that has a dense consumer too, and a bias."""

    def __init__(self, dtype="float", height=9):
        self._rng = rng = np.random.default_rng(3)
        self.parameters = [
            variable(rng.standard_normal(shape), dtype)
            for shape in [(height, 5), (5, height), (height, height), (height, 5), (1, 5)]
        ]
        rows, columns, both, mixed, _ = self.parameters
        self.ids = matrix(np.zeros((6, 3)), "int")
        self.column, self.row = constant(np.zeros((6, 1)), "int"), constant(np.zeros((1, 6)), "int")
        self.blocks = [
            RowSlicingBlock(rows, Connector(self.ids), dense=False),
            RowSlicingBlock(rows, self.column, dense=False),
            ColSlicingBlock(columns, self.row),
            RowSlicingBlock(both, self.column, dense=False),
            ColSlicingBlock(both, self.row),
            RowSlicingBlock(mixed, self.column, dense=False),
        ]
        self.model = Model(self.blocks)

    def gradients(self, batch_sizes=(6,)):
        """Reset them, and add up those of some batches. They are multiples of 1/4, so sums are exact."""
        totals = [np.zeros(p.shape) for p in self.parameters]
        for parameter in self.parameters:
            parameter.fprop()
        for B in batch_sizes:
            ids, column, row = (self._rng.integers(4, size=x, dtype=np.int32) for x in [(B, 3), (B,), (B,)])
            for target, values in [(self.ids, ids), (self.column, column[:, None]), (self.row, row[None])]:
                target.assign_npa(Context.default(), values)
            self.model.fprop()
            rows, columns, both, mixed, _ = totals
            places = [(rows, ids.T), (rows, column), (columns, np.s_[:, row])]
            places += [(both, column), (both, np.s_[:, row]), (mixed, column)]
            for block, (total, key) in zip(self.blocks, places, strict=True):
                np.add.at(total, key, self._consume(block.output, total[key].shape))
            self.model.bprop()
        for parameter, total in zip(self.parameters[3:], totals[3:], strict=True):
            total += self._consume(parameter, total.shape)
        return totals

    def _consume(self, output, shape):
        add_gradient(output, gradient := self._rng.integers(-8, 9, shape) / 4)
        return gradient


def test_every_step_has_a_formula():
    assert {rule.kind.__name__ for rule in DEFAULT_RULES.values()} == set(steps.__all__)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (steps.SparseSgdStep, ""),
        (steps.MomentumStep, "momentum_policy"),
        (steps.NagStep, "momentum_policy"),
        (steps.RmspropStep, "ema_decay epsilon"),
        (steps.RmspropNagStep, "momentum_policy ema_decay epsilon"),
        (steps.AdamStep, "beta1 beta2 epsilon"),
    ],
)
def test_arguments_come_in_quaggas_order(kind, names):
    positional = [p.name for p in inspect.signature(kind).parameters.values() if p.kind != p.KEYWORD_ONLY]
    assert positional == ["parameters", "learning_rate_policy", *names.split()]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("clip_norm", [None, 50, 1e6])
def test_steps_follow_their_formulas_as_rate_and_momentum_change(backend, rng, rule, dtype, clip_norm):
    shapes = [(1, 1), (0, 3), (7,), (3, 683), (2, 3, 5), (129, 257)]
    check_rule(rng, rule, shapes, [dtype] * len(shapes), clip_norm)


@pytest.mark.parametrize("rule", ["sgd", "adam, epsilon outside"])
@pytest.mark.parametrize("dtypes", [["float"] * 67, FLOATS * 2], ids=["many", "mixed"])
def test_the_norm_spans_more_parameters_than_one_launch_takes(backend, rng, rule, dtypes):
    check_rule(rng, rule, [(2, 3)] * len(dtypes), dtypes, clip_norm=2)


@pytest.mark.parametrize("rule", DEFAULT_RULES)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("clip_norm", [None, 5])
def test_sparse_and_mixed_gradients_give_what_dense_ones_would(backend, rule, dtype, clip_norm):
    net = Lookups(dtype)
    follow(RULES[rule], net.parameters, net.gradients, clip_norm)


@pytest.mark.parametrize("rule", ["sgd", "adam"])
@pytest.mark.parametrize("clip_norm", [None, 5])
def test_sparse_gradients_add_up_over_different_batches(backend, rule, clip_norm):
    net, batches = Lookups(), iter([(6, 4), (6, 4), (6, 4), (2,), (6, 6, 6), (0, 6)])
    follow(RULES[rule], net.parameters, lambda: net.gradients(next(batches)), clip_norm)


def sizes_in(argument):
    if hasattr(argument, "shape"):
        return [math.prod(argument.shape)]
    return [n for part in argument for n in sizes_in(part)] if isinstance(argument, (tuple, list)) else []


@pytest.mark.parametrize("clip_norm", [None, 5])
def test_sparse_sgd_reaches_its_tables_only_through_indexes(backend, clip_norm):
    net = Lookups(height=200)
    tables, primitives = net.parameters[:2], net.ids._backend
    by_index = {primitives.gather_rows, primitives.scatter_add_rows, primitives.clear_rows}
    step = SgdStep(tables, FixedValuePolicy(0.5), clip_norm=clip_norm)
    for table in (tables[0][4:], tables[1][:, 4:]):
        table.fill(Context.default(), np.nan)
    for _ in range(2):
        before = flat(tables)
        with tracing.tracing() as trace:
            for table in tables:
                table.fprop()
        net.gradients()
        with tracing.tracing() as update:
            step.notify()
        assert_same(np.isnan(flat(tables)), np.isnan(before))
        assert np.nanmax(abs(flat(tables) - before)) > 0
    calls = [call for call in trace.calls + update.calls if call.primitive not in by_index]
    assert max(sizes_in([call.arguments for call in calls])) == 3 * 6 * 5  # One lookup's gradient.


def trained(rule, net, schedule, state=None):
    rate, momentum = FixedValuePolicy(None), FixedValuePolicy(None)
    step = RULES[rule].make(net.parameters, rate, momentum, clip_norm=5)
    if state is not None:
        step.load_state_dict(state)
    for rate.value, momentum.value in schedule:
        net.gradients()
        step.notify()
    return step


@pytest.mark.parametrize("rule", DEFAULT_RULES)
def test_replayed_eager_and_resumed_runs_give_the_same_bits(backend, rule):
    replayed, resumed, eager = Lookups(), Lookups(), Lookups()
    step = trained(rule, replayed, SCHEDULE)
    assert step._replayed_update._recordings[0]._launch is not None
    trained(rule, resumed, SCHEDULE[3:], trained(rule, resumed, SCHEDULE[:3]).state_dict())
    pyquagga.replay = False
    assert_same(flat(step.state_dict().values()), flat(trained(rule, eager, SCHEDULE).state_dict().values()))
    assert_same(flat(replayed.parameters), flat(eager.parameters))
    assert_same(flat(resumed.parameters), flat(eager.parameters))


@pytest.mark.parametrize(
    ("kind", "ours", "name", "theirs"),
    [
        (AdamStep, {"epsilon": 1e-3, "epsilon_inside_root": False}, "Adam", {"eps": 1e-3}),
        (steps.AdamWStep, {}, "AdamW", {}),
        (steps.AdamWStep, {"epsilon": 0.1, "weight_decay": 0.5}, "AdamW", {"eps": 0.1, "weight_decay": 0.5}),
        # These agree only without epsilon, and those with momentum only at a constant rate.
        (steps.RmspropStep, {"epsilon": 0}, "RMSprop", {"alpha": 0.9, "eps": 0}),
        (steps.MomentumStep, {"momentum_policy": FixedValuePolicy(0.9)}, "SGD", {"momentum": 0.9}),
        (
            steps.NagStep,
            {"momentum_policy": FixedValuePolicy(0.9)},
            "SGD",
            {"momentum": 0.9, "nesterov": True},
        ),
    ],
)
def test_against_pytorch(backend, rng, kind, ours, name, theirs):
    torch = pytest.importorskip("torch")
    start, *gradients = rng.standard_normal((6, 3, 4))
    parameter, tensor = variable(start, "float64"), torch.tensor(start)
    step = kind([parameter], FixedValuePolicy(0.1), **ours)
    optimizer = getattr(torch.optim, name)([tensor], 0.1, **theirs)
    for gradient in gradients:
        parameter.fprop()
        add_gradient(parameter, gradient)
        step.notify()
        tensor.grad = torch.tensor(gradient)
        optimizer.step()
    assert_close(parameter, tensor.numpy())


@pytest.mark.parametrize("rule", DEFAULT_RULES)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("spoiled", ["dense", "sparse"])
def test_a_clipped_step_whose_norm_is_not_finite_changes_nothing(backend, rule, bad, spoiled):
    net, unspoiled = Lookups(), Lookups()
    step, _ = (trained(rule, each, SCHEDULE[:2]) for each in (net, unspoiled))
    before, state = flat(net.parameters), step.state_dict()
    gradient = (net.parameters[-1] if spoiled == "dense" else net.blocks[1].output).backward_matrix
    gradient[0, 0].fill(Context.default(), bad)
    for _ in range(2):
        step.notify()
    assert_same(flat(net.parameters), before)
    assert_same(flat(step.state_dict().values()), flat(state.values()))
    net.gradients()
    step.notify()
    trained(rule, unspoiled, SCHEDULE[1:2], state)
    assert_same(flat(net.parameters), flat(unspoiled.parameters), "the parameters after the next step")


@pytest.mark.parametrize("rule", DEFAULT_RULES)
@pytest.mark.parametrize("form", ["dense", "sparse", "in two dtypes"])
@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float", 1.5e19), ("float", 1e20), ("float", 1e34), ("float64", 1e154), ("float64", 1e300)],
)
def test_a_finite_gradient_is_clipped_though_its_squares_overflow(backend, rule, form, dtype, size):
    table, other = (
        variable(np.zeros((3, 2)), dtype),
        variable([[0]], "float" if form == "in two dtypes" else dtype),
    )
    lookup = RowSlicingBlock(table, constant([[1], [1]], "int"), dense=form != "sparse")
    step = RULES[rule].make([table, other], FixedValuePolicy(1), FixedValuePolicy(0.5), clip_norm=1)
    expected = State(np.zeros(7))
    for _ in range(3):  # The third is replayed.
        for each in (table, other, lookup):
            each.fprop()
        add_gradient(lookup.output, [[1.5 * size, size], [-0.5 * size, 0]])
        add_gradient(other, [[0]])
        lookup.bprop()
        step.notify()
        RULES[rule].formula(expected, np.array([0, 0, 1, 1, 0, 0, 0]) / math.sqrt(2), 1, 0.5)
        assert_close(flat([table, other]), expected.p, bound="fp32")


def test_a_gradient_may_be_consumed_on_another_device():
    parameter = Connector(matrix([[1, 2]], device_id=1), 0)

    def make_gradients():
        parameter.fprop()
        add_gradient(parameter, [[3, 4]])
        return [[3, 4]]

    follow(RULES["adam"], [parameter], make_gradients, clip_norm=1)


def test_a_subclass_of_connector_is_asked_for_its_gradient_every_time(backend):
    class Changing(Connector):
        def bprop(self):
            return gradients.pop()

    gradients, parameter = [matrix([[g]]) for g in (1, 2, 4, 8)], Changing(matrix([[0]]), 0)
    step = SgdStep([parameter], FixedValuePolicy(1))
    for _ in range(4):
        step.notify()
    assert_same(parameter, [[-15]])
    for wrong, message in [
        (matrix([[1, 2]]), r"shape \(1, 1\)"),
        (matrix([[1]], "float64"), "dtype 'float'"),
    ]:
        gradients.append(wrong)
        with pytest.raises(ValueError, match=f"a parameter's gradient must have {message}"):
            step.notify()


@pytest.mark.parametrize("spoiled", ["ids", "labels"])
def test_a_bad_index_in_a_replayed_step_changes_no_parameter(backend, spoiled):
    net = LanguageModel()
    net.train(range(4))
    before = net.weights()

    def bad_step():
        getattr(net, spoiled).fill(Context.default(), 11)
        net.step()
        Context.default().synchronize()

    with pytest.raises(IndexError, match=r"index 11 is outside the range 0\.\.10"):
        bad_step()
    assert_same(net.weights(), before)
    assert np.isfinite(net.train([4])).all()
    assert (net.weights() != before).any()


def test_a_parameter_is_updated_once_and_one_without_consumers_stays(backend):
    used, unused = variable([[1]]), variable([[1]])
    step = SgdStep({"a": used, "b": used, "c": unused}, FixedValuePolicy(0.5))
    add_gradient(used, [[1]])
    step.notify()
    assert_same(flat([used, unused]), [0.5, 1])
    assert step.blocking_contexts == []


def test_mistakes_are_named(backend):
    p, policy = variable(np.ones((2, 3))), FixedValuePolicy(1)
    for parameters in ([], [constant([[1]])], ["W"]):
        with pytest.raises(ValueError, match="SgdStep needs Connectors with gradients"):
            SgdStep(parameters, policy)
    with pytest.raises(TypeError, match=r"such as FixedValuePolicy\(0\.1\)"):
        SgdStep([p], 0.1)
    with pytest.raises(ValueError, match="clip_norm must be a positive number"):
        SgdStep([p], policy, clip_norm=0)
    with pytest.raises(ValueError, match=r"betas in \[0, 1\)"):
        AdamStep([p], policy, beta2=1)
    with pytest.raises(TypeError, match=r"its momentum from a policy, such as FixedValuePolicy\(0\.9\)"):
        steps.NagStep([p], policy, 0.9)
    with pytest.raises(ValueError, match=r"ema_decay in \[0, 1\)"):
        steps.RmspropStep([p], policy, 1)
    with pytest.raises(ValueError, match="a weight_decay of 0 or more"):
        steps.AdamWStep([p], policy, weight_decay=-1)
    with pytest.raises(ValueError, match="needs contiguous parameters"):
        SgdStep([Connector(p[:, :2], 0)], policy).notify()
