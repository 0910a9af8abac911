"""Sequences of Connectors, and initializers for parameters."""

from pyquagga.utils import initializers
from pyquagga.utils._list import List

__all__ = ["List", "initializers"]
