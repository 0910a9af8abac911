import numpy as np
import pytest
from helpers import assert_close

from pyquagga.learning.policies import CosineValuePolicy, FixedValuePolicy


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
