"""PyTorch modules that run on pyquagga's kernels. Importing pyquagga itself does not import PyTorch."""

from pyquagga._base.errors import missing_extra as _missing_extra

try:
    import torch as _torch  # noqa: F401
except ImportError as _error:
    raise _missing_extra("pyquagga.torch", "torch", "torch") from _error

from pyquagga.torch._layer import Layer
from pyquagga.torch._modules import GRU, LSTM, RNN, convert

__all__ = ["GRU", "LSTM", "RNN", "Layer", "convert"]
