import numpy as np
import pytest

from pyquagga.learning import RunLoop
from pyquagga.learning.stopping_criteria import EarlyStoppingCriterion, MaxIterCriterion


class Loop:
    stopped = False

    def stop(self):
        self.stopped = True


def losses_until_stop(kind, max_iter, losses):
    criterion = kind(Loop(), max_iter)
    for count, loss in enumerate(losses, 1):
        criterion.notify(loss)
        if criterion.observer_loop.stopped:
            return count
    return None


@pytest.mark.parametrize(
    ("losses", "count"),
    [
        ([9, 8, 7, 6, 5, 4], None),
        ([3, 4, 5, 6], 3),
        ([3, 5, 4, 1], 3),
        ([3, 4, 2, 4, 1, 4, 4, 4], 7),
        ([0, 0, 0, 0], 3),
        ([np.nan, 3, np.nan, np.nan, 1], 4),
    ],
)
def test_fault_25_early_stopping_counts_losses_in_a_row_that_are_no_better(losses, count):
    assert losses_until_stop(EarlyStoppingCriterion, 2, losses) == count


def test_max_iter_ignores_a_trackers_values():
    assert losses_until_stop(MaxIterCriterion, 3, [5, 4, 3, 2]) == 3


@pytest.mark.parametrize("kind", [EarlyStoppingCriterion, MaxIterCriterion])
def test_mistakes_are_named(kind):
    with pytest.raises(ValueError, match="max_iter must be a whole number from 1, not 0"):
        kind(RunLoop(), 0)
    with pytest.raises(TypeError, match=r"the loop needs a method stop\(\), which int lacks"):
        kind(3, RunLoop())
