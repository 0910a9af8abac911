"""Matrix products: by cuBLAS, or by our own kernel where that is faster at float32's accuracy."""

from __future__ import annotations

from collections.abc import Callable

from pyquagga import cublas
from pyquagga.backends.gpu import split_gemm
from pyquagga.backends.gpu.memory import DeviceArray, temporary
from pyquagga.backends.gpu.reduce import reduce_sum
from pyquagga.cuda import _devices, _library
from pyquagga.cuda._stream import Stream

_DATA_TYPES = {"float": "float32", "float64": "float64", "bfloat16": "bfloat16"}
_FIRST_WITH_TF32_AND_BF16 = 80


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
    if slices is None:
        _by_cublas(stream, out, a, b, operations, alpha, beta, precision)
    elif slices == 1:
        split_gemm.multiply(stream, _as_one_slice(out), a, b, operations, alpha, beta)
    else:
        reduce_sum(stream, _as_one_slice(out), sliced_gemm(stream, a, b, operations, alpha, precision), beta)


def sliced_gemm(
    stream: Stream, a: DeviceArray, b: DeviceArray, operations: str, alpha: float, precision: str
) -> DeviceArray:
    """A (slices, m, n) array whose slices add up to ``alpha * op(a) @ op(b)``. It lasts until the next."""
    slices, (m, n, _) = _slices_for(stream, a, b, operations, precision), _sizes(a, b, operations)
    out = temporary(stream, "slices", (slices or 1, m, n), "float64" if a.dtype == "float64" else "float")
    if slices is None:
        _by_cublas(stream, out.step(0), a, b, operations, alpha, 0.0, precision)
    else:
        split_gemm.multiply(stream, out, a, b, operations, alpha, 0.0)
    return out


def _slices_for(
    stream: Stream, a: DeviceArray, b: DeviceArray, operations: str, precision: str
) -> int | None:
    if precision != "fp32" or a.dtype != "float" or len(a.shape) != 2:
        return None
    return split_gemm.slices_for(stream.gpu, *_sizes(a, b, operations))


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
    single = "32f_fast_tf32" if precision == "tf32" else "32f"  # A card without TF32 ignores the request.
    compute_type = "64f" if out.dtype == "float64" else single
    batch, (m, n, k) = out.shape[:-2], _sizes(a, b, operations)
    # cuBLAS is column-major, so it sees every matrix transposed and computes outᵀ = op(b)ᵀ @ op(a)ᵀ.
    product: Callable[..., None] = cublas.gemm_strided_batched_ex if batch else cublas.gemm_ex
    product(
        stream.blas, operations[1], operations[0], n, m, k,
        alpha, *_described(b), *_described(a), beta, *_described(out), *batch, compute_type,
    )  # fmt: skip


def _has_tf32_and_bf16(device_id: int) -> bool:
    """A newer card can run kernels that were built for an older one, but those lack the instructions."""
    major, minor = _devices.capability(device_id)
    return min(10 * major + minor, max(_library.architectures())) >= _FIRST_WITH_TF32_AND_BF16


def _described(array: DeviceArray) -> tuple[int | str, ...]:
    """Its address, its type, the pitch of its rows and, in a batch, that of its matrices."""
    pitch = max(array.strides[-2], array.shape[-1])
    return array.address, _DATA_TYPES[array.dtype], pitch, *array.strides[:-2]
