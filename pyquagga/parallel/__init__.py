"""Training one model in several processes, each on a share of every batch.

`Network.fit` and the jobs do that by themselves under mpirun. These names are for programs wired by
hand. Without a launcher there is one rank, and each behaves as its plain counterpart.
"""

from pyquagga._system import ranks as _ranks
from pyquagga.parallel._data import ShardedDataBlock
from pyquagga.parallel._model import ParallelModel

__all__ = ["ParallelModel", "ShardedDataBlock", "rank", "size"]


def rank() -> int:
    """This process's number, from 0."""
    return _ranks.join().rank


def size() -> int:
    """How many processes train together."""
    return _ranks.join().size
