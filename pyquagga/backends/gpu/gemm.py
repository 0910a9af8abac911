"""Matrix products, by cuBLAS."""

from __future__ import annotations

from collections.abc import Callable

from pyquagga import cublas
from pyquagga.backends.gpu.memory import DeviceArray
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
    single = "32f_fast_tf32" if precision == "tf32" else "32f"  # A card without TF32 ignores the request.
    compute_type = "64f" if out.dtype == "float64" else single
    (*batch, m, n), k = out.shape, a.shape[-1 if operations[0] == "N" else -2]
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
