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

import importlib as _importlib
import typing as _typing

from pyquagga import blocks, cells, connector, context, learning, matrix, network, utils
from pyquagga import random as random  # Not in __all__, where it would hide the standard library's.
from pyquagga._array.comparing import allclose, array_equal
from pyquagga._array.dlpack_import import from_cuda_array_interface, from_dlpack
from pyquagga._array.elementwise import (
    absolute,
    add,
    ceil,
    cos,
    divide,
    equal,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    power,
    remainder,
    sign,
    sin,
    sqrt,
    square,
    subtract,
    tanh,
)
from pyquagga._array.images import convolve2d, extract_patches
from pyquagga._array.shapes import expand_dims, specify_shape
from pyquagga._array.softmax import softmax_cross_entropy
from pyquagga._base import class_modules as _class_modules
from pyquagga._base.version import VERSION as _VERSION
from pyquagga._compiler.language import (
    clip,
    concat,
    dropout,
    gelu,
    layer_norm,
    mean,
    relu,
    sigmoid,
    silu,
    softplus,
    split,
    stop_gradient,
    where,
)
from pyquagga._compiler.language import sum as sum  # Not in __all__, where it would hide Python's.
from pyquagga.context._context import choose_processor_type as _choose_processor_type
from pyquagga.matrix._numpy.matmul import matmul
from pyquagga.model import Model
from pyquagga.network import (
    ActivationPenalty,
    Apply,
    Array,
    Attention,
    Cell,
    CheckpointError,
    Columns,
    Concat,
    Conv1d,
    Crf,
    Ctc,
    Dense,
    DivergenceError,
    Dropout,
    Embedding,
    Field,
    Flatten,
    Formula,
    Gru,
    History,
    Input,
    Label,
    Lstm,
    Minimize,
    NestedTokens,
    Network,
    Option,
    Parameter,
    Part,
    Pool,
    Rnn,
    SigmoidCe,
    SoftmaxCe,
    SquaredError,
    State,
    TeacherForcing,
    Tokens,
    Vector,
    Vectors,
)

__version__ = _VERSION
__all__ = [
    "ActivationPenalty",
    "Apply",
    "Array",
    "Attention",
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
    "Input",
    "Label",
    "Lstm",
    "Minimize",
    "Model",
    "NestedTokens",
    "Network",
    "Option",
    "Parameter",
    "Part",
    "Pool",
    "Rnn",
    "SigmoidCe",
    "SoftmaxCe",
    "SquaredError",
    "State",
    "TeacherForcing",
    "Tokens",
    "Vector",
    "Vectors",
    "absolute",
    "add",
    "allclose",
    "array_equal",
    "blocks",
    "ceil",
    "cells",
    "clip",
    "concat",
    "connector",
    "context",
    "convolve2d",
    "cos",
    "divide",
    "dropout",
    "equal",
    "exp",
    "expand_dims",
    "expm1",
    "extract_patches",
    "floor",
    "floor_divide",
    "from_cuda_array_interface",
    "from_dlpack",
    "gelu",
    "greater",
    "greater_equal",
    "isnan",
    "layer_norm",
    "learning",
    "less",
    "less_equal",
    "log",
    "log1p",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "matrix",
    "maximum",
    "mean",
    "minimum",
    "multiply",
    "negative",
    "network",
    "not_equal",
    "power",
    "relu",
    "remainder",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "softmax_cross_entropy",
    "softplus",
    "specify_shape",
    "split",
    "sqrt",
    "square",
    "stop_gradient",
    "subtract",
    "tanh",
    "utils",
    "where",
]

_class_modules.add(__name__, Model)
_class_modules.register(blocks, connector, context, matrix, utils, learning)
_class_modules.register(learning.observers, learning.policies, learning.steps, learning.stopping_criteria)

processor_type: str
dtype: str = "float"
precision: str = "fp32"
replay: bool = True


def __getattr__(name: str) -> _typing.Any:
    """What is slow waits until somebody needs it: some modules, and looking for a GPU."""
    if name in ("parallel", "testing", "text", "torch"):
        return _importlib.import_module(f"{__name__}.{name}")
    if name != "processor_type":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = chosen = _choose_processor_type()
    return chosen
