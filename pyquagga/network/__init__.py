"""Declaring a model as a class. All of these names are also at the top of the package."""

from pyquagga.learning._checkpoint import CheckpointError
from pyquagga.network._core.field import Option
from pyquagga.network._fields.apply import Apply, Parameter
from pyquagga.network._fields.inputs import Array, Label, Tokens, Vector, Vectors
from pyquagga.network._fields.layers import Concat, Dense, Dropout, Embedding, Flatten, Pool
from pyquagga.network._fields.losses import Crf, SigmoidCe, SoftmaxCe, SquaredError
from pyquagga.network._fields.part import Input, Part
from pyquagga.network._fields.recurrent import Gru, Lstm, Rnn
from pyquagga.network._network import Network
from pyquagga.network._running.training import DivergenceError, History

__all__ = [
    "Apply",
    "Array",
    "CheckpointError",
    "Concat",
    "Crf",
    "Dense",
    "DivergenceError",
    "Dropout",
    "Embedding",
    "Flatten",
    "Gru",
    "History",
    "Input",
    "Label",
    "Lstm",
    "Network",
    "Option",
    "Parameter",
    "Part",
    "Pool",
    "Rnn",
    "SigmoidCe",
    "SoftmaxCe",
    "SquaredError",
    "Tokens",
    "Vector",
    "Vectors",
]
