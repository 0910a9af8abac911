"""GaussianNoiseBlock and ScheduledSamplingBlock."""

import numpy as np
import pytest

import pyquagga
from pyquagga import Model
from pyquagga.blocks import GaussianNoiseBlock, ScheduledSamplingBlock, SequencerBlock
from pyquagga.learning.policies import FixedValuePolicy
from pyquagga.utils import List
from tests.support.helpers import add_gradient, assert_same, constant, host, subclass, variable


def test_noise_has_its_mean_and_deviation_and_is_new_in_every_pass(backend):
    model = Model([block := GaussianNoiseBlock(2, 3, variable(np.ones((100, 100))))])
    draws = []
    for block.mean, block.std in [(2, 3)] * 3 + [(-1, 0.5)] * 3:
        model.fprop()
        draws.append((host(block.output).ravel() - 1 - block.mean) / block.std)
    # Five standard errors of 10,000 draws.
    assert np.abs(np.mean(draws, 1)).max() < 0.05
    assert np.abs(np.cov(draws) - np.eye(6)).max() < 0.07


def test_noise_is_off_in_testing_and_never_changes_the_gradient(backend):
    x = variable([[1, 2]])
    model = Model([block := GaussianNoiseBlock(5, 1, x)])
    for training in [True, True, True, False, False, False, True]:
        model.set_training_mode() if training else model.set_testing_mode()
        x.fprop()
        model.fprop()
        add_gradient(block.output, [[3, 4]])
        model.bprop()
        assert_same(host(block.output) != [[1, 2]], [[training] * 2])
        assert_same(x.backward_matrix, [[3, 4]])


def test_a_seed_fixes_the_noise_but_blocks_of_one_model_differ(backend):
    def outputs(*seeds):
        noisy = [GaussianNoiseBlock(0, 1, constant([[0, 0]]), seed) for seed in seeds]
        Model(noisy).fprop()
        return [host(block.output).tolist() for block in noisy]

    first, second = outputs(1, 1)
    assert outputs(1) == [first] != outputs(2)
    assert first != second


@pytest.mark.parametrize(("mean", "std"), [(0, -1), (np.nan, 1), (0, np.inf)])
def test_impossible_noise_is_refused(backend, mean, std):
    with pytest.raises(ValueError, match="a finite mean and a std of 0 or more"):
        GaussianNoiseBlock(mean, std, constant([[0]]))


def sampler(schedule, form="step", T=6, **options):
    """A model whose truth is 1 and whose prediction is 0, and a function that tosses its coins."""
    probs, labels = constant([[0.9, 0.1]] * 3), constant([[1]] * 3, "int")
    if form == "step":
        block = ScheduledSamplingBlock(probs, labels, schedule, 7, **options)
    else:
        kind = ScheduledSamplingBlock if form == "whole" else subclass(ScheduledSamplingBlock)
        sequences = [List([probs] * T), List([labels] * T)]
        block = SequencerBlock(kind, [], sequences, ["output"], schedule=schedule, seed=7, **options)
    model = Model([block])

    def toss(times):
        outputs = np.array([model.fprop() or host(block.output)[..., 0] for _ in range(times)])
        assert_same(outputs, outputs[..., [0, 0, 0]], "the rows of a batch")
        return outputs[..., 0]

    return model, toss


@pytest.mark.parametrize("form", ["step", "whole", "unrolled"])
def test_the_coin_follows_a_changing_schedule_under_replay(backend, form):
    _, toss = sampler(schedule := FixedValuePolicy(1), form)
    for schedule.value in (1, 1, 1, 0, 1, 0, 0):
        assert np.all(toss(1) == schedule.value)
    schedule.value = 0.25
    coins = toss(300 if form == "step" else 50)
    assert abs(coins.mean() - 0.25) < 0.1  # four standard errors
    assert form == "step" or np.any(coins != coins[:, :1])


@pytest.mark.parametrize("form", ["step", "whole", "unrolled"])
@pytest.mark.parametrize(("options", "in_testing"), [({}, 1), ({"guess_in_testing": True}, 0)])
def test_testing_sees_the_labels_unless_told_to_guess(backend, form, options, in_testing):
    model, toss = sampler(FixedValuePolicy(1), form, **options)
    for _ in range(2):
        assert np.all(toss(3) == 1)
        model.set_testing_mode()
        assert np.all(toss(3) == in_testing)
        model.set_training_mode()


def test_guessing_in_testing_leaves_the_coins_of_training_alone(backend):
    (model, toss), (_, toss_unbroken) = (
        sampler(FixedValuePolicy(0.5), guess_in_testing=True) for _ in range(2)
    )
    model.set_testing_mode()
    toss(3)
    model.set_training_mode()
    assert_same(toss(20), toss_unbroken(20))


def test_a_schedule_that_changes_at_every_pass_needs_one_recording(backend):
    model, toss = sampler(schedule := FixedValuePolicy(1))
    for schedule.value in np.linspace(1, 0, 10):
        toss(1)
    assert len(model._forward.segments[0]._recordings) == 1


def test_coins_are_the_same_replayed_eager_and_resumed(backend):
    (model, toss), (resumed, toss_resumed) = (sampler(FixedValuePolicy(0.5)) for _ in range(2))
    first = toss(20)
    resumed.load_state_dict(model.state_dict())
    assert_same(toss_resumed(20), toss(20))
    pyquagga.replay = False
    assert_same(sampler(FixedValuePolicy(0.5))[1](20), first)


def test_sampling_mistakes_are_named(backend):
    probs, labels, schedule = constant([[0.9, 0.1]]), constant([[1]], "int"), FixedValuePolicy(1)
    with pytest.raises(TypeError, match=r"takes a policy, such as FixedValuePolicy\(0.5\)"):
        ScheduledSamplingBlock(probs, labels, 0.5, 1)
    with pytest.raises(ValueError, match="true_labels must have dtype 'int'"):
        ScheduledSamplingBlock(probs, constant([[1]]), schedule, 1)
    with pytest.raises(ValueError, match=r"true_labels must have shape \(1, 1\)"):
        ScheduledSamplingBlock(probs, constant([[1], [0]], "int"), schedule, 1)
    _, toss = sampler(schedule)
    toss(3)
    for schedule.value in (1.5, -0.1, np.nan):
        with pytest.raises(ValueError, match=f"a probability, so it cannot be {schedule.value}"):
            toss(1)
    schedule.value = 0
    assert_same(toss(1), [0])
