"""Observers for a RunLoop.

Those with a `period` count their notifications from 0, and act at its multiples other than 0.
"""

from pyquagga.learning.observers._accuracy import ValidAccuracyTracker
from pyquagga.learning.observers._losses import TrainLossTracker, ValidLossTracker
from pyquagga.learning.observers._passes import Bproper, Fproper
from pyquagga.learning.observers._savers import Hdf5Saver, Hdf5ValidationSaver
from pyquagga.learning.observers._validator import Validator

__all__ = [
    "Bproper",
    "Fproper",
    "Hdf5Saver",
    "Hdf5ValidationSaver",
    "TrainLossTracker",
    "ValidAccuracyTracker",
    "ValidLossTracker",
    "Validator",
]
