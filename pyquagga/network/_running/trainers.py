"""Choosing between the training loop for one process and that for several."""

from pyquagga._system import ranks
from pyquagga.network._running.training import Trainer


def trainer_kind() -> type[Trainer]:
    """The Trainer for this process: under a launcher, one that works with the other ranks."""
    if not ranks.join().is_launched:
        return Trainer
    # Late, so that a lone process does not load the parallel package.
    from pyquagga.network._running.parallel_training import ParallelTrainer

    return ParallelTrainer
