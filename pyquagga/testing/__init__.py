"""Tools for testing blocks, built-in or one's own."""

from pyquagga.testing._gradients import check_backward

__all__ = ["check_backward"]
