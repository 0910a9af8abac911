"""Training: a loop that notifies observers, and the observers that make up a training step."""

from pyquagga.learning import callbacks, metrics, observers, policies, steps, stopping_criteria
from pyquagga.learning._run_loop import RunLoop

__all__ = ["RunLoop", "callbacks", "metrics", "observers", "policies", "steps", "stopping_criteria"]
