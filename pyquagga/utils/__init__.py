"""Sequences of Connectors, stopping gradients, and initializers for parameters."""

from pyquagga.utils import initializers
from pyquagga.utils._default_dict import CustomDefaultDict
from pyquagga.utils._list import List
from pyquagga.utils._no_gradient import NoGradientWrapper, get_non_bprobagable

__all__ = ["CustomDefaultDict", "List", "NoGradientWrapper", "get_non_bprobagable", "initializers"]
