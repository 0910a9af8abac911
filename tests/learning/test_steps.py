from functools import partial

import numpy as np
import pytest
from helpers import FLOATS, NUMPY, add_gradient, assert_close, assert_same, constant, host, variable
from training import LanguageModel

from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.learning.steps import AdamStep, SgdStep


def sgd(gradients, rates):
    return sum(rate * g for g, rate in zip(gradients, rates, strict=True))


def adam(gradients, rates, beta1=0.9, beta2=0.999, epsilon=1e-8, epsilon_inside_root=True):
    m = v = total = 0
    for t, (g, rate) in enumerate(zip(gradients, rates, strict=True), 1):
        m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
        if epsilon_inside_root:
            total += rate * np.sqrt(1 - beta2**t) / (1 - beta1**t) * m / np.sqrt(v + epsilon)
        else:
            total += rate * m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + epsilon)
    return total


def adam_with(**options):
    return partial(AdamStep, **options), partial(adam, **options)


RULES = {  # A step, and how far it moves a parameter in all.
    "sgd": (SgdStep, sgd),
    "adam": adam_with(),
    "adam, epsilon inside": adam_with(beta1=0.5, beta2=0.75, epsilon=0.1),
    "adam, epsilon outside": adam_with(beta1=0.5, beta2=0.75, epsilon=0.1, epsilon_inside_root=False),
}
RATES = [0.5, 0.5, 0.25, 0, 0.125]


def flat(arrays):
    return np.concatenate([host(array).ravel() for array in arrays])


def check_rule(rng, rule, shapes, dtypes, clip_norm):
    make, formula = RULES[rule]
    parameters = [variable(np.ones(shape), dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    step, history = make(iter(parameters), policy := FixedValuePolicy(None), clip_norm=clip_norm), []
    for policy.value in RATES:
        gradients = [rng.standard_normal(p.shape).astype(NUMPY[p.dtype]) for p in parameters]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.fprop()
            add_gradient(parameter, gradient)
        step.notify()
        g = flat(gradients).astype(np.float64)
        history.append(g * min(1, (clip_norm or np.inf) / np.linalg.norm(g)))
    assert_close(flat(parameters), 1 - formula(history, RATES), bound="fp32" if "float" in dtypes else None)
    assert_same(flat(p.backward_matrix for p in parameters), flat(gradients), "the gradients")


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("clip_norm", [None, 50, 1e6])
def test_steps_follow_their_formulas_at_a_changing_rate(backend, rng, rule, dtype, clip_norm):
    shapes = [(1, 1), (0, 3), (7,), (3, 683), (2, 3, 5), (129, 257)]
    check_rule(rng, rule, shapes, [dtype] * len(shapes), clip_norm)


@pytest.mark.parametrize("rule", ["sgd", "adam, epsilon outside"])
@pytest.mark.parametrize("dtypes", [["float"] * 67, FLOATS * 2], ids=["many", "mixed"])
def test_the_norm_spans_more_parameters_than_one_launch_takes(backend, rng, rule, dtypes):
    check_rule(rng, rule, [(2, 3)] * len(dtypes), dtypes, clip_norm=2)


def test_adam_against_pytorch(backend, rng):
    torch = pytest.importorskip("torch")
    start, *gradients = rng.standard_normal((6, 3, 4))
    ours, theirs = variable(start, "float64"), torch.tensor(start)
    step = AdamStep([ours], FixedValuePolicy(0.1), epsilon=1e-3, epsilon_inside_root=False)
    optimizer = torch.optim.Adam([theirs], 0.1, eps=1e-3)
    for gradient in gradients:
        ours.fprop()
        add_gradient(ours, gradient)
        step.notify()
        theirs.grad = torch.tensor(gradient)
        optimizer.step()
    assert_close(ours, theirs.numpy())


@pytest.mark.parametrize("kind", [SgdStep, AdamStep])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_clipped_step_whose_norm_is_not_finite_changes_nothing(backend, kind, bad):
    parameters = [variable([[1, 2]]), variable([[3]])]
    step = kind(parameters, FixedValuePolicy(1), clip_norm=1)
    add_gradient(parameters[0], [[1, bad]])
    add_gradient(parameters[1], [[1]])
    for _ in range(3):
        step.notify()
    assert_same(flat(parameters), [1, 2, 3])
    assert not flat(step.state_dict().values()).any()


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
    with pytest.raises(ValueError, match="needs contiguous parameters"):
        SgdStep([Connector(p[:, :2], 0)], policy).notify()
