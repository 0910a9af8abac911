"""Matrix products: by cuBLAS, or with kernels of our own where those bring in tensor cores."""

from __future__ import annotations

import math
from collections.abc import Callable

from pyquagga import cublas, cudart
from pyquagga.backends.gpu import scaled_gemm, split_gemm
from pyquagga.backends.gpu.memory import DeviceArray, temporary
from pyquagga.backends.gpu.persistent import planner
from pyquagga.backends.gpu.reduce import reduce_sum
from pyquagga.cuda import _devices, _library
from pyquagga.cuda._stream import Stream

_DATA_TYPES = {"float": "float32", "float64": "float64", "bfloat16": "bfloat16"}
_FIRST_WITH_TF32_AND_BF16 = 80
_TILE, _MIN_SLICE = 128, 1024


def operand_format(device_id: int, dtype: str, precision: str) -> tuple[str, int]:
    if dtype != "float" or precision == "fp32" or not _has_tf32_and_bf16(device_id):
        return dtype, 1
    # The fast tensor-core kernels need rows that start on 16 bytes.
    return ("bfloat16", 8) if precision == "mixed" else ("float", 4)


def gemm(
    stream: Stream,
    out: DeviceArray,
    a: DeviceArray,
    b: DeviceArray,
    operations: str,
    alpha: float,
    beta: float,
    precision: str,
) -> None:
    slices = _slices_for(stream, a, b, operations, precision)
    if precision == "mixed" and _suits_float16(stream, a, b, operations):
        scaled_gemm.multiply(stream, out, a, b, operations, alpha, beta)
    elif slices is None:
        _by_cublas(stream, out, a, b, operations, alpha, beta, precision)
    elif slices == 1:
        split_gemm.multiply(stream, _as_one_slice(out), a, b, operations, alpha, beta)
    else:
        terms = temporary(stream, "slices", (slices, *out.shape), out.dtype)
        split_gemm.multiply(stream, terms, a, b, operations, alpha, 0.0)
        reduce_sum(stream, _as_one_slice(out), terms, beta)


def sliced_gemm(
    stream: Stream, a: DeviceArray, b: DeviceArray, operations: str, precision: str, dtype: str
) -> DeviceArray:
    """A (slices, m, n) array of `dtype` whose slices add up to ``op(a) @ op(b)``, until the next product."""
    slices, (m, n, k) = _slices_for(stream, a, b, operations, precision), _sizes(a, b, operations)
    if slices is not None:
        out = temporary(stream, "slices", (slices, m, n), dtype)
        split_gemm.multiply(stream, out, a, b, operations, 1.0, 0.0)
        return out
    slices = _cublas_slices(stream, m, n, k) if a.dtype == "bfloat16" else 1
    out = temporary(stream, "slices", (slices, m, n), dtype)
    if slices == 1:
        _by_cublas(stream, out.step(0), a, b, operations, 1.0, 0.0, precision)
    else:
        a_slices = _cut(a, 1 if operations[0] == "N" else 0, slices)
        b_slices = _cut(b, 0 if operations[1] == "N" else 1, slices)
        _by_cublas(stream, out, a_slices, b_slices, operations, 1.0, 0.0, precision)
    return out


def _cublas_slices(stream: Stream, m: int, n: int, k: int) -> int:
    """A small result with long sums is faster as a batch. cuBLAS's own slices would cost a second launch."""
    processors = cudart.cuda_device_get_attribute("multiprocessor_count", stream.gpu)
    tiles = math.ceil(m / _TILE) * math.ceil(n / _TILE)
    for slices in (4, 2):
        if 2 * tiles * slices <= processors and k >= slices * _MIN_SLICE and k % (8 * slices) == 0:
            return slices
    return 1


def _cut(matrix: DeviceArray, axis: int, slices: int) -> DeviceArray:
    """A batch of equal slices along an axis."""
    shape = list(matrix.shape)
    shape[axis] //= slices
    return matrix._replace(
        shape=(slices, *shape), strides=(shape[axis] * matrix.strides[axis], *matrix.strides)
    )


def _slices_for(
    stream: Stream, a: DeviceArray, b: DeviceArray, operations: str, precision: str
) -> int | None:
    if precision != "fp32" or a.dtype != "float" or len(a.shape) != 2:
        return None
    return split_gemm.slices_for(stream.gpu, *_sizes(a, b, operations))


def _suits_float16(stream: Stream, a: DeviceArray, b: DeviceArray, operations: str) -> bool:
    if a.dtype != "float" or len(a.shape) != 2 or not scaled_gemm.repays(*_sizes(a, b, operations)):
        return False
    return planner.describe(stream.gpu).architecture < _FIRST_WITH_TF32_AND_BF16


def _sizes(a: DeviceArray, b: DeviceArray, operations: str) -> tuple[int, int, int]:
    """m, n and k, where op(a) is (m, k) and op(b) is (k, n)."""
    m, k = a.shape[-2:] if operations[0] == "N" else reversed(a.shape[-2:])
    return m, b.shape[-1 if operations[1] == "N" else -2], k


def _as_one_slice(out: DeviceArray) -> DeviceArray:
    return out._replace(shape=(1, *out.shape), strides=(0, *out.strides))


def _by_cublas(
    stream: Stream,
    out: DeviceArray,
    a: DeviceArray,
    b: DeviceArray,
    operations: str,
    alpha: float,
    beta: float,
    precision: str,
) -> None:
    single = "32f_fast_tf32" if precision == "tf32" else "32f"  # A GPU without TF32 ignores the request.
    compute_type = "64f" if out.dtype == "float64" else single
    batch, (m, n, k) = out.shape[:-2], _sizes(a, b, operations)
    # cuBLAS is column-major, so it sees every matrix transposed and computes outᵀ = op(b)ᵀ @ op(a)ᵀ.
    product: Callable[..., None] = cublas.gemm_strided_batched_ex if batch else cublas.gemm_ex
    product(
        stream.blas, operations[1], operations[0], n, m, k,
        alpha, *_described(b), *_described(a), beta, *_described(out), *batch, compute_type,
    )  # fmt: skip


def _has_tf32_and_bf16(device_id: int) -> bool:
    """A newer GPU can run kernels that were built for an older one, but those lack the instructions."""
    major, minor = _devices.capability(device_id)
    return min(10 * major + minor, max(_library.architectures())) >= _FIRST_WITH_TF32_AND_BF16


def _described(array: DeviceArray) -> tuple[int | str, ...]:
    """Its address, its type, the pitch of its rows and, in a batch, that of its matrices."""
    pitch = max(array.strides[-2], array.shape[-1])
    return array.address, _DATA_TYPES[array.dtype], pitch, *array.strides[:-2]
