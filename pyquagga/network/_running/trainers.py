"""Choosing between the training loop for one process and that for several, and running it with saves."""

from collections.abc import Callable, Iterable
from typing import Any

from pyquagga._system import ranks
from pyquagga.learning._saving import TimedSaver
from pyquagga.network._running.training import Progress, Trainer


def trainer_kind() -> type[Trainer]:
    """The Trainer for this process: under a launcher, one that works with the other ranks."""
    if not ranks.join().is_launched:
        return Trainer
    # Late, so that a lone process does not load the parallel package.
    from pyquagga.network._running.parallel_training import ParallelTrainer

    return ParallelTrainer


def train_and_save(
    trainer: Trainer,
    progress: Progress,
    save: Callable[[], None],
    signals: list[int],
    observers: Iterable[Any] = (),
) -> bool:
    """Calls `save` now and then, and at the end. Returns whether the run is finished.

    It stops once there is something in `signals`, which in the end has those of all ranks.
    """
    saver = TimedSaver(save, lambda: trainer.is_finished)
    is_finished = trainer.train(progress, [*observers, saver], should_stop=lambda: bool(signals))
    save()
    # This also keeps the other ranks from going on before rank 0 has saved.
    for theirs in ranks.current().gather("ending", list(signals)):
        signals.extend(theirs)
    return is_finished
