"""Tools for testing blocks, built-in or one's own."""

from pyquagga.testing._gradients import check_backward, check_double_backward
from pyquagga.testing._tester import make_tester

__all__ = ["check_backward", "check_double_backward", "make_tester"]
