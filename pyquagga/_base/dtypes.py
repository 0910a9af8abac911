"""The element types, by the names that ``Matrix.dtype`` reports."""

from typing import Any

import numpy as np

NUMPY: dict[str, np.dtype[Any]] = {
    "float": np.dtype(np.float32),
    "int": np.dtype(np.int32),
    "float64": np.dtype(np.float64),
    "int64": np.dtype(np.int64),
    "bool": np.dtype(np.bool_),
}
# bfloat16 exists only in private copies of GEMM operands on the GPU.
ITEMSIZE = {name: dtype.itemsize for name, dtype in NUMPY.items()} | {"bfloat16": 2}
FLOATS = ("float", "float64")
INTEGERS = ("int", "int64")

_NAMES = {dtype: name for name, dtype in NUMPY.items()}


def name_of(dtype: Any) -> str:
    """The name for one of our names or for anything that numpy takes as a dtype."""
    if isinstance(dtype, str) and dtype in NUMPY:
        return dtype
    try:
        return _NAMES[np.dtype(dtype).newbyteorder("=")]
    except (KeyError, TypeError):
        raise ValueError(f"unsupported dtype {dtype!r}: use one of {', '.join(map(repr, NUMPY))}") from None
