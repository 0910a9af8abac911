import numpy as np
import pytest

from pyquagga.learning.policies import (
    ConditionalValuePolicy,
    CosineValuePolicy,
    FixedValuePolicy,
    PlateauValuePolicy,
    ScheduledValuePolicy,
)
from tests.support.helpers import assert_close
from tests.support.reporting import Log


def values(policy, count):
    seen = []
    for _ in range(count):
        seen.append(policy.value)
        policy.notify()
    return seen


def test_a_fixed_value_stays():
    assert values(FixedValuePolicy(0.5), 3) == [0.5] * 3


def test_a_cosine_falls_to_its_final_value_and_stays():
    assert_close(values(CosineValuePolicy(5, 3, final_value=1), 5), [5, 4, 2, 1, 1])


def test_warmup_rises_linearly_from_above_zero():
    assert_close(values(CosineValuePolicy(6, 5, warmup_steps=3), 6), [2, 4, 6, 6, 3, 0])


def test_a_cosine_resumes_where_it_was():
    whole, resumed = CosineValuePolicy(1, 9), CosineValuePolicy(1, 9)
    values(whole, 4)
    resumed.load_state_dict({name: np.copy(array) for name, array in whole.state_dict().items()})
    assert values(resumed, 3) == values(whole, 3)


@pytest.mark.parametrize(("steps", "warmup_steps"), [(0, 0), (3, 3), (3, -1)])
def test_the_warmup_must_end_before_the_steps_do(steps, warmup_steps):
    with pytest.raises(ValueError, match="0 <= warmup_steps < steps"):
        CosineValuePolicy(1, steps, warmup_steps=warmup_steps)


def test_fault_25_a_schedule_starts_at_its_first_value():
    log = Log()
    assert values(ScheduledValuePolicy({0: 4, 3: 1, 2: 0.5}, "rate", log), 6) == [4, 4, 4, 0.5, 1, 1]
    assert log.lines == [f"Iteration {n}: rate is now {value}" for n, value in [(0, 4), (2, 0.5), (3, 1)]]


@pytest.mark.parametrize("notified", range(6))
def test_a_schedule_resumes_where_it_was(notified):
    whole, resumed = (ScheduledValuePolicy({0: 4, 2: 0.5, 4: 1}, "rate", None) for _ in range(2))
    values(whole, notified)
    values(resumed, 3)
    resumed.load_state_dict(whole.state_dict())
    assert values(resumed, 6) == values(whole, 6)


@pytest.mark.parametrize("schedule", [{}, {5: 0.1}, [0, 1], {0: 1, "5": 2}, {0: 1, -1: 2}, {0: 1, 2.5: 2}])
def test_a_schedule_needs_a_start_and_iterations_that_come(schedule):
    with pytest.raises(ValueError, match=r"has iteration 0|never comes"):
        ScheduledValuePolicy(schedule, "rate", Log())


def halving(logger=None):
    return ConditionalValuePolicy(8, lambda value: value / 2, "rate", logger)


def values_after(policy, losses):
    return [(policy.notify(loss), policy.value)[1] for loss in losses]


def test_a_conditional_value_decays_at_each_loss_above_the_best():
    log = Log()
    assert values_after(halving(log), [3, 3, 5, 4, 2, np.nan, 2, 3]) == [8, 8, 4, 2, 2, 1, 1, 0.5]
    assert (len(log.lines), log.lines[0]) == (4, "Loss 5.0000 is not the best: rate is now 4.0")


def test_fault_25_a_best_loss_of_zero_counts():
    assert values_after(halving(), [0, 1, 0.5]) == [8, 4, 2]


def test_a_conditional_value_resumes_with_its_best_loss():
    whole, resumed = halving(), halving()
    values_after(whole, np.float32([2, 3]))
    resumed.load_state_dict(whole.state_dict())
    assert values_after(resumed, [2.5, 1]) == [2, 2]


def test_the_decay_is_a_function():
    with pytest.raises(TypeError, match="decay_func must be a function"):
        ConditionalValuePolicy(1, 0.5, "rate", Log())


def test_a_plateau_is_pytorchs_and_can_be_restored(rng):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    # PyTorch's patience is the number of losses that it lets pass.
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimizer, factor=0.7, patience=2, threshold=0, min_lr=0.1
    )
    state = PlateauValuePolicy(1, 0.7, 3, 0.1).state_dict()
    for loss in [int(rng.integers(20)) - n // 8 for n in range(80)]:
        ours = PlateauValuePolicy(1, 0.7, 3, 0.1)
        ours.load_state_dict(state)
        ours.notify(loss)
        theirs.step(loss)
        state = ours.state_dict()
        assert ours.value == pytest.approx(optimizer.param_groups[0]["lr"])
    assert ours.value == 0.1
    with pytest.raises(ValueError, match="needs 0 < factor < 1"):
        PlateauValuePolicy(1, factor=2)
