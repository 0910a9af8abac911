"""Declaring a model as a class. These names are also at the top of the package, but for Builder,
OnnxBuilder and Value, which only a Field of one's own needs, and Stream and Hypothesis, which
a network makes.
"""

from pyquagga.learning._checkpoint import CheckpointError
from pyquagga.network._core.builder import Builder, Value
from pyquagga.network._core.field import Field, Option
from pyquagga.network._fields.apply import Apply, Parameter
from pyquagga.network._fields.attention import Attention
from pyquagga.network._fields.cell import Cell, State
from pyquagga.network._fields.convolution import Conv1d
from pyquagga.network._fields.ctc import Ctc
from pyquagga.network._fields.embedding import Embedding
from pyquagga.network._fields.formula import Formula, Minimize
from pyquagga.network._fields.inputs import Array, Label, NestedTokens, Tokens, Vector, Vectors
from pyquagga.network._fields.layers import Columns, Concat, Dense, Dropout, Flatten, Pool
from pyquagga.network._fields.losses import Crf, SigmoidCe, SoftmaxCe, SquaredError
from pyquagga.network._fields.part import Input, Part
from pyquagga.network._fields.penalty import ActivationPenalty
from pyquagga.network._fields.recurrent import Gru, Lstm, Rnn
from pyquagga.network._fields.teacher_forcing import TeacherForcing
from pyquagga.network._generating.generation import Hypothesis
from pyquagga.network._network import Network
from pyquagga.network._onnx.builder import OnnxBuilder
from pyquagga.network._running.history import History
from pyquagga.network._running.stream import Stream
from pyquagga.network._running.training import DivergenceError

__all__ = [
    "ActivationPenalty",
    "Apply",
    "Array",
    "Attention",
    "Builder",
    "Cell",
    "CheckpointError",
    "Columns",
    "Concat",
    "Conv1d",
    "Crf",
    "Ctc",
    "Dense",
    "DivergenceError",
    "Dropout",
    "Embedding",
    "Field",
    "Flatten",
    "Formula",
    "Gru",
    "History",
    "Hypothesis",
    "Input",
    "Label",
    "Lstm",
    "Minimize",
    "NestedTokens",
    "Network",
    "OnnxBuilder",
    "Option",
    "Parameter",
    "Part",
    "Pool",
    "Rnn",
    "SigmoidCe",
    "SoftmaxCe",
    "SquaredError",
    "State",
    "Stream",
    "TeacherForcing",
    "Tokens",
    "Value",
    "Vector",
    "Vectors",
]
