"""Neural networks on text as static graphs of blocks, on CUDA or numpy.

Four module attributes are the library's settings; assign to them:

``processor_type``
    ``'gpu'`` or ``'cpu'``, read whenever a Matrix or Context is made. Unless assigned, the GPU
    where one is usable.
``dtype``
    The dtype of a Matrix that is made without one.
``precision``
    ``'fp32'``, ``'tf32'`` or ``'mixed'``: the arithmetic of products, read when a block is built.
``replay``
    Whether models and steps replay recorded work. The results are the same bits either way.
"""

from pyquagga import blocks, connector, context, learning, matrix, network, utils
from pyquagga.context._context import choose_processor_type as _choose_processor_type
from pyquagga.model import Model
from pyquagga.network import (
    Apply,
    Array,
    CheckpointError,
    Concat,
    Crf,
    Dense,
    DivergenceError,
    Dropout,
    Embedding,
    Flatten,
    Gru,
    History,
    Input,
    Label,
    Lstm,
    Network,
    Option,
    Parameter,
    Part,
    Pool,
    Rnn,
    SigmoidCe,
    SoftmaxCe,
    SquaredError,
    Tokens,
    Vector,
    Vectors,
)

__version__ = "0.1.0"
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
    "Model",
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
    "blocks",
    "connector",
    "context",
    "learning",
    "matrix",
    "network",
    "utils",
]

processor_type: str
dtype: str = "float"
precision: str = "fp32"
replay: bool = True


def __getattr__(name: str) -> str:
    # Looking for a card loads NVIDIA's libraries, so it waits until somebody needs the answer.
    if name != "processor_type":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = chosen = _choose_processor_type()
    return chosen
