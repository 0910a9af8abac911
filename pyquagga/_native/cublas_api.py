"""The C interface of cuBLAS: constants and prototypes, the same in CUDA 12 and 13.

Where a function has a ``_v2`` name, the plain name is the legacy interface, which takes no handle.
"""

from __future__ import annotations

from ctypes import POINTER, c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from pyquagga._native.ffi import Names

NOT_INITIALIZED = 1

OPERATIONS = Names("operation", {"N": 0, "T": 1, "C": 2, "n": 0, "t": 1, "c": 2})
POINTER_MODES = Names("pointer mode", {"host": 0, "device": 1})
ALGORITHMS = Names("algorithm", {"default": -1, "default_tensor_op": 99})
MATH_MODES = Names(
    "math mode",
    {"default": 0, "pedantic": 2, "tf32_tensor_op": 3, "disallow_reduced_precision_reduction": 16},
)
DATA_TYPES = Names(
    "data type", {"float32": 0, "float64": 1, "float16": 2, "int8": 3, "int32": 10, "bfloat16": 14}
)
COMPUTE_TYPES = Names(
    "compute type",
    {
        "16f": 64,
        "16f_pedantic": 65,
        "32f": 68,
        "32f_pedantic": 69,
        "64f": 70,
        "64f_pedantic": 71,
        "32i": 72,
        "32i_pedantic": 73,
        "32f_fast_16f": 74,
        "32f_fast_16bf": 75,
        "32f_fast_tf32": 77,
    },
)

_handle = _scalar = _stream = c_void_p
_vector = [c_void_p, c_int]  # data, increment
_matrix = [c_void_p, c_int]  # data, leading dimension
_typed = [c_void_p, c_int, c_int]  # data, type, leading dimension
_batch = [*_matrix, c_longlong]  # and the stride between matrices
_typed_batch = [*_typed, c_longlong]
_product = [_handle, c_int, c_int, c_int, c_int, c_int, _scalar]  # transa, transb, m, n, k, alpha
_transfer = [c_int, c_int, *_vector, *_vector]

RETURNING_TEXT = ("cublasGetStatusName", "cublasGetStatusString")
PROTOTYPES: dict[str, list[Any]] = {
    "cublasGetStatusName": [c_int],
    "cublasGetStatusString": [c_int],
    "cublasGetProperty": [c_int, POINTER(c_int)],
    "cublasCreate_v2": [POINTER(c_void_p)],
    "cublasDestroy_v2": [_handle],
    "cublasGetVersion_v2": [_handle, POINTER(c_int)],
    "cublasGetStream_v2": [_handle, POINTER(c_void_p)],
    "cublasSetStream_v2": [_handle, _stream],
    "cublasGetPointerMode_v2": [_handle, POINTER(c_int)],
    "cublasSetPointerMode_v2": [_handle, c_int],
    "cublasSetMathMode": [_handle, c_int],
    "cublasSetWorkspace_v2": [_handle, c_void_p, c_size_t],
    "cublasGetVector": _transfer,
    "cublasSetVector": _transfer,
    "cublasGetVectorAsync": [*_transfer, _stream],
    "cublasSetVectorAsync": [*_transfer, _stream],
    "cublasSscal_v2": [_handle, c_int, _scalar, *_vector],
    "cublasSaxpy_v2": [_handle, c_int, _scalar, *_vector, *_vector],
    "cublasScopy_v2": [_handle, c_int, *_vector, *_vector],
    "cublasSdot_v2": [_handle, c_int, *_vector, *_vector, _scalar],
    "cublasSgemv_v2": [_handle, c_int, c_int, c_int, _scalar, *_matrix, *_vector, _scalar, *_vector],
    "cublasSgeam": [_handle, c_int, c_int, c_int, c_int, _scalar, *_matrix, _scalar, *_matrix, *_matrix],
    "cublasSgemm_v2": [*_product, *_matrix, *_matrix, _scalar, *_matrix],
    "cublasSgemmStridedBatched": [*_product, *_batch, *_batch, _scalar, *_batch, c_int],
    "cublasGemmEx": [*_product, *_typed, *_typed, _scalar, *_typed, c_int, c_int],
    "cublasGemmStridedBatchedEx": [
        *(*_product, *_typed_batch, *_typed_batch, _scalar, *_typed_batch),
        *(c_int, c_int, c_int),  # batch count, compute type, algorithm
    ],
}
