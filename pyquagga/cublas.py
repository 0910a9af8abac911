"""cuBLAS through ctypes, for CUDA 12 and 13. Usable without the rest of the package.

Arguments come in C's order, and matrices are column-major as in C. An operation is 'N' or 'T'. ``alpha``
and ``beta`` are Python numbers, ctypes scalars or pointers; an int there is a number, never an address.
Any other pointer is an int, None or a ctypes pointer. A failure raises `CublasError`.
"""

from __future__ import annotations

import ctypes
import functools
import numbers
import struct
from collections.abc import Callable
from ctypes import c_double, c_float, c_int, c_void_p
from typing import Any, TypeAlias

from pyquagga._native import cublas_api as _c
from pyquagga._native import libraries as _libraries
from pyquagga._native.cublas_api import ALGORITHMS, COMPUTE_TYPES, DATA_TYPES, OPERATIONS
from pyquagga._native.cudart_api import ct_cuda_stream
from pyquagga._native.ffi import Pointer, StatusError, check_ints, check_size

__all__ = [
    "CublasError",
    "check_status",
    "create",
    "ct_cublas_handle",
    "destroy",
    "gemm_ex",
    "gemm_strided_batched_ex",
    "get_pointer_mode",
    "get_stream",
    "get_vector",
    "get_vector_async",
    "get_version",
    "s_axpy",
    "s_copy",
    "s_dot",
    "s_geam",
    "s_gemm",
    "s_gemm_strided_batched",
    "s_gemv",
    "s_scal",
    "set_math_mode",
    "set_pointer_mode",
    "set_stream",
    "set_vector",
    "set_vector_async",
    "set_workspace",
]

_Stream: TypeAlias = c_void_p | int | None
_Scalar: TypeAlias = float | Pointer


class CublasError(StatusError):
    """A call to cuBLAS failed, or could not be made.

    `status` is the ``cublasStatus_t``, and the `message` gives its name.
    """


class ct_cublas_handle(c_void_p):
    """A ``cublasHandle_t``."""


_api = _libraries.Binding(
    "cublas",
    _c.PROTOTYPES,
    functools.partial(CublasError, _c.NOT_INITIALIZED),
    returning_text=_c.RETURNING_TEXT,
    inert=(*_c.RETURNING_TEXT, "cublasGetProperty"),
    recorded=("cublasSetStream_v2", "cublasSetWorkspace_v2", "cublasGemmEx", "cublasGemmStridedBatchedEx"),
)


def check_status(status: int) -> None:
    """Raise `CublasError` unless the status is 0."""
    if status:
        text, name = _api.cublasGetStatusString(status).decode(), _api.cublasGetStatusName(status).decode()
        raise CublasError(status, f"{text} ({name}, status {status})")


def _library_version() -> tuple[int, ...]:
    """The major, minor and patch numbers, which need no handle and no GPU."""
    parts = c_int(), c_int(), c_int()
    for property_type, part in enumerate(parts):
        check_status(_api.cublasGetProperty(property_type, part))
    return tuple(part.value for part in parts)


# Handles


def create(handle: ct_cublas_handle) -> None:
    """Create a handle for the current GPU."""
    check_status(_api.cublasCreate_v2(handle))


def destroy(handle: ct_cublas_handle) -> None:
    """Destroy a `handle` that `create` made."""
    check_status(_api.cublasDestroy_v2(handle))


def get_version(handle: ct_cublas_handle) -> int:
    """Return the version of the cuBLAS behind `handle` (120901 is 12.9.1)."""
    version = c_int()
    check_status(_api.cublasGetVersion_v2(handle, version))
    return version.value


def get_stream(handle: ct_cublas_handle, stream: ct_cuda_stream | None = None) -> ct_cuda_stream:
    """Return the stream on which `handle` queues its work. Given a `stream`, fill it in place, as C does."""
    stream = ct_cuda_stream() if stream is None else stream
    check_status(_api.cublasGetStream_v2(handle, stream))
    return stream


def set_stream(handle: ct_cublas_handle, stream: _Stream) -> None:
    """Send the later calls of `handle` to `stream`. That also undoes `set_workspace`."""
    check_status(_api.cublasSetStream_v2(handle, stream))


def get_pointer_mode(handle: ct_cublas_handle) -> str:
    """Return where `handle` expects scalars: on the 'host' or the 'device'."""
    mode = c_int()
    check_status(_api.cublasGetPointerMode_v2(handle, mode))
    return _c.POINTER_MODES.name_of(mode.value)


def set_pointer_mode(handle: ct_cublas_handle, mode: str) -> None:
    """Say where `handle` finds scalars. `mode` is 'host', or 'device', where they must be pointers."""
    check_status(_api.cublasSetPointerMode_v2(handle, _c.POINTER_MODES[mode]))


def set_math_mode(handle: ct_cublas_handle, mode: str) -> None:
    """Set the arithmetic of `handle`.

    `mode` is 'default', 'pedantic', 'tf32_tensor_op' or 'disallow_reduced_precision_reduction'.
    """
    check_status(_api.cublasSetMathMode(handle, _c.MATH_MODES[mode]))


def set_workspace(handle: ct_cublas_handle, workspace: Pointer, nbytes: int) -> None:
    """Give `handle` the `nbytes` of device memory at `workspace`, which is aligned to 256 bytes.

    Calls under graph capture then allocate nothing.
    """
    check_status(_api.cublasSetWorkspace_v2(handle, workspace, check_size(nbytes)))


# Transfers


def set_vector(n: int, elem_size: int, x: Pointer, incx: int, y: Pointer, incy: int) -> None:
    """Copy `n` elements of `elem_size` bytes from the host to the device.

    They lie `incx` elements apart in the source `x`, and `incy` apart in the destination `y`.
    """
    check_ints(n, elem_size, incx, incy)
    check_status(_api.cublasSetVector(n, elem_size, x, incx, y, incy))


def get_vector(n: int, elem_size: int, x: Pointer, incx: int, y: Pointer, incy: int) -> None:
    """Copy `n` elements of `elem_size` bytes from the device to the host.

    They lie `incx` elements apart in the source `x`, and `incy` apart in the destination `y`.
    """
    check_ints(n, elem_size, incx, incy)
    check_status(_api.cublasGetVector(n, elem_size, x, incx, y, incy))


def set_vector_async(
    n: int, elem_size: int, x: Pointer, incx: int, y: Pointer, incy: int, stream: _Stream = None
) -> None:
    """Queue on `stream` a copy of `n` elements of `elem_size` bytes from the host to the device.

    They lie `incx` elements apart in the source `x`, and `incy` apart in the destination `y`.
    """
    check_ints(n, elem_size, incx, incy)
    check_status(_api.cublasSetVectorAsync(n, elem_size, x, incx, y, incy, stream))


def get_vector_async(
    n: int, elem_size: int, x: Pointer, incx: int, y: Pointer, incy: int, stream: _Stream = None
) -> None:
    """Queue on `stream` a copy of `n` elements of `elem_size` bytes from the device to the host.

    They lie `incx` elements apart in the source `x`, and `incy` apart in the destination `y`.
    """
    check_ints(n, elem_size, incx, incy)
    check_status(_api.cublasGetVectorAsync(n, elem_size, x, incx, y, incy, stream))


# Vectors


def s_scal(handle: ct_cublas_handle, n: int, alpha: _Scalar, x: Pointer, incx: int) -> None:
    """x = alpha x

    Args:
        handle: From `create`. The work is queued on its stream.
        n: The number of elements.
        alpha: A number.
        x, incx: A float32 vector on the device, and the distance between its elements.
    """
    check_ints(n, incx)
    check_status(_api.cublasSscal_v2(handle, n, _scalar(alpha), x, incx))


def s_axpy(
    handle: ct_cublas_handle, n: int, alpha: _Scalar, x: Pointer, incx: int, y: Pointer, incy: int
) -> None:
    """y = alpha x + y

    Args:
        handle: From `create`. The work is queued on its stream.
        n: The number of elements.
        alpha: A number.
        x, incx: A float32 vector on the device, and the distance between its elements.
        y, incy: The same for y.
    """
    check_ints(n, incx, incy)
    check_status(_api.cublasSaxpy_v2(handle, n, _scalar(alpha), x, incx, y, incy))


def s_copy(handle: ct_cublas_handle, n: int, x: Pointer, incx: int, y: Pointer, incy: int) -> None:
    """y = x

    Args:
        handle: From `create`. The work is queued on its stream.
        n: The number of elements.
        x, incx: A float32 vector on the device, and the distance between its elements.
        y, incy: The same for y.
    """
    check_ints(n, incx, incy)
    check_status(_api.cublasScopy_v2(handle, n, x, incx, y, incy))


def s_dot(
    handle: ct_cublas_handle, n: int, x: Pointer, incx: int, y: Pointer, incy: int, result: Pointer = None
) -> float | None:
    """Return the dot product of x and y.

    Args:
        handle: From `create`. The work is queued on its stream.
        n: The number of elements.
        x, incx: A float32 vector on the device, and the distance between its elements.
        y, incy: The same for y.
        result: A ``c_float`` or a pointer to store it in. If that is given, None is returned.
    """
    check_ints(n, incx, incy)
    target = c_float() if result is None else result
    address = ctypes.byref(target) if isinstance(target, c_float) else target
    check_status(_api.cublasSdot_v2(handle, n, x, incx, y, incy, address))
    return target.value if result is None else None


# Matrices. Signatures and calls have a line for each operand, which the formatter would scatter.
# fmt: off


def s_gemv(
    handle: ct_cublas_handle, trans: str, m: int, n: int,
    alpha: _Scalar, a: Pointer, lda: int,
    x: Pointer, incx: int,
    beta: _Scalar, y: Pointer, incy: int,
) -> None:
    """y = alpha op(A) x + beta y

    Args:
        handle: From `create`. The work is queued on its stream.
        trans: op: 'N' for none, or 'T' to transpose.
        m, n: A is m by n.
        alpha, beta: Numbers.
        a, lda: A, column-major float32 on the device, and its leading dimension.
        x, incx: A float32 vector on the device, and the distance between its elements.
        y, incy: The same for y.
    """
    check_ints(m, n, lda, incx, incy)
    check_status(_api.cublasSgemv_v2(
        handle, OPERATIONS[trans], m, n, _scalar(alpha), a, lda, x, incx, _scalar(beta), y, incy
    ))


def s_geam(
    handle: ct_cublas_handle, transa: str, transb: str, m: int, n: int,
    alpha: _Scalar, a: Pointer, lda: int,
    beta: _Scalar, b: Pointer, ldb: int,
    c: Pointer, ldc: int,
) -> None:
    """C = alpha op(A) + beta op(B)

    Args:
        handle: From `create`. The work is queued on its stream.
        transa, transb: Each op: 'N' for none, or 'T' to transpose.
        m, n: C is m by n.
        alpha, beta: Numbers.
        a, lda, b, ldb, c, ldc: Each column-major float32 matrix on the device, and its leading dimension.
    """
    check_ints(m, n, lda, ldb, ldc)
    check_status(_api.cublasSgeam(
        handle, OPERATIONS[transa], OPERATIONS[transb], m, n,
        _scalar(alpha), a, lda, _scalar(beta), b, ldb, c, ldc,
    ))


def s_gemm(
    handle: ct_cublas_handle, transa: str, transb: str, m: int, n: int, k: int,
    alpha: _Scalar, a: Pointer, lda: int,
    b: Pointer, ldb: int,
    beta: _Scalar, c: Pointer, ldc: int,
) -> None:
    """C = alpha op(A) op(B) + beta C

    Args:
        handle: From `create`. The work is queued on its stream.
        transa, transb: Each op: 'N' for none, or 'T' to transpose.
        m, n, k: op(A) is m by k, op(B) is k by n, and C is m by n.
        alpha, beta: Numbers.
        a, lda, b, ldb, c, ldc: Each column-major float32 matrix on the device, and its leading dimension.
    """
    check_ints(m, n, k, lda, ldb, ldc)
    check_status(_api.cublasSgemm_v2(
        handle, OPERATIONS[transa], OPERATIONS[transb], m, n, k,
        _scalar(alpha), a, lda, b, ldb, _scalar(beta), c, ldc,
    ))


def s_gemm_strided_batched(
    handle: ct_cublas_handle, transa: str, transb: str, m: int, n: int, k: int,
    alpha: _Scalar, a: Pointer, lda: int, stride_a: int,
    b: Pointer, ldb: int, stride_b: int,
    beta: _Scalar, c: Pointer, ldc: int, stride_c: int,
    batch_count: int,
) -> None:
    """C = alpha op(A) op(B) + beta C, for each of a batch of equally spaced matrices.

    Args:
        handle: From `create`. The work is queued on its stream.
        transa, transb: Each op: 'N' for none, or 'T' to transpose.
        m, n, k: op(A) is m by k, op(B) is k by n, and C is m by n.
        alpha, beta: Numbers.
        a, lda, b, ldb, c, ldc: Each column-major float32 matrix on the device, and its leading dimension.
        stride_a, stride_b, stride_c: The elements from one matrix of the batch to the next.
        batch_count: The number of products.
    """
    check_ints(m, n, k, lda, ldb, ldc, batch_count)
    check_status(_api.cublasSgemmStridedBatched(
        handle, OPERATIONS[transa], OPERATIONS[transb], m, n, k,
        _scalar(alpha), a, lda, stride_a, b, ldb, stride_b, _scalar(beta), c, ldc, stride_c, batch_count,
    ))


def gemm_ex(
    handle: ct_cublas_handle, transa: str, transb: str, m: int, n: int, k: int,
    alpha: _Scalar, a: Pointer, a_type: str, lda: int,
    b: Pointer, b_type: str, ldb: int,
    beta: _Scalar, c: Pointer, c_type: str, ldc: int,
    compute_type: str, algo: str = "default",
) -> None:
    """C = alpha op(A) op(B) + beta C, with a type for each matrix and for the arithmetic.

    Args:
        handle: From `create`. The work is queued on its stream.
        transa, transb: Each op: 'N' for none, or 'T' to transpose.
        m, n, k: op(A) is m by k, op(B) is k by n, and C is m by n.
        alpha, beta: Numbers.
        a, lda, b, ldb, c, ldc: Each column-major matrix on the device, and its leading dimension.
        a_type, b_type, c_type: Their types, such as 'float32' or 'bfloat16'.
        compute_type: The arithmetic, such as '32f' or '32f_fast_tf32'.
        algo: 'default' or 'default_tensor_op'.
    """
    check_ints(m, n, k, lda, ldb, ldc)
    compute = COMPUTE_TYPES[compute_type]
    check_status(_api.cublasGemmEx(
        handle, OPERATIONS[transa], OPERATIONS[transb], m, n, k,
        _scalar(alpha, compute_type), a, DATA_TYPES[a_type], lda,
        b, DATA_TYPES[b_type], ldb,
        _scalar(beta, compute_type), c, DATA_TYPES[c_type], ldc,
        compute, ALGORITHMS[algo],
    ))


def gemm_strided_batched_ex(
    handle: ct_cublas_handle, transa: str, transb: str, m: int, n: int, k: int,
    alpha: _Scalar, a: Pointer, a_type: str, lda: int, stride_a: int,
    b: Pointer, b_type: str, ldb: int, stride_b: int,
    beta: _Scalar, c: Pointer, c_type: str, ldc: int, stride_c: int,
    batch_count: int, compute_type: str, algo: str = "default",
) -> None:
    """`gemm_ex`, C = alpha op(A) op(B) + beta C, for each of a batch of equally spaced matrices.

    Args:
        handle: From `create`. The work is queued on its stream.
        transa, transb: Each op: 'N' for none, or 'T' to transpose.
        m, n, k: op(A) is m by k, op(B) is k by n, and C is m by n.
        alpha, beta: Numbers.
        a, lda, b, ldb, c, ldc: Each column-major matrix on the device, and its leading dimension.
        a_type, b_type, c_type: Their types, such as 'float32' or 'bfloat16'.
        stride_a, stride_b, stride_c: The elements from one matrix of the batch to the next.
        batch_count: The number of products.
        compute_type: The arithmetic, such as '32f' or '32f_fast_tf32'.
        algo: 'default' or 'default_tensor_op'.
    """
    check_ints(m, n, k, lda, ldb, ldc, batch_count)
    compute = COMPUTE_TYPES[compute_type]
    check_status(_api.cublasGemmStridedBatchedEx(
        handle, OPERATIONS[transa], OPERATIONS[transb], m, n, k,
        _scalar(alpha, compute_type), a, DATA_TYPES[a_type], lda, stride_a,
        b, DATA_TYPES[b_type], ldb, stride_b,
        _scalar(beta, compute_type), c, DATA_TYPES[c_type], ldc, stride_c,
        batch_count, compute, ALGORITHMS[algo],
    ))


# fmt: on


def _half(value: float) -> ctypes.c_uint16:
    return ctypes.c_uint16.from_buffer_copy(struct.pack("e", value))


# cuBLAS reads alpha and beta in the type that the compute type's name starts with.
_SCALAR_TYPES: dict[str, Callable[[Any], Any]] = {"16f": _half, "32f": c_float, "64f": c_double, "32i": c_int}


def _scalar(value: _Scalar, compute_type: str = "32f") -> Pointer:
    """Return alpha or beta as the pointer that cuBLAS takes."""
    if isinstance(value, (c_float, c_double, c_int)):
        value = value.value  # Converted like any number, since cuBLAS would misread one of the wrong width.
    elif not isinstance(value, (float, int, numbers.Real)):  # The first two spare the slow abstract check.
        return value
    return ctypes.byref(_SCALAR_TYPES[compute_type[:3]](value))
