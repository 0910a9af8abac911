"""Matrix products, by cuBLAS."""

from __future__ import annotations

from pyquagga import cublas
from pyquagga.backends.gpu.memory import Array
from pyquagga.cuda import _devices
from pyquagga.cuda._stream import Stream

_DATA_TYPES = {"float": "float32", "float64": "float64", "bfloat16": "bfloat16"}
_FIRST_WITH_TF32_AND_BF16 = (8, 0)


def operand_format(device_id: int, dtype: str, precision: str) -> tuple[str, int]:
    if dtype != "float" or precision == "fp32" or _devices.capability(device_id) < _FIRST_WITH_TF32_AND_BF16:
        return dtype, 1
    # The fast tensor-core kernels need rows that start on 16 bytes.
    return ("bfloat16", 8) if precision == "mixed" else ("float", 4)


def gemm(
    stream: Stream, out: Array, a: Array, b: Array, operations: str, alpha: float, beta: float, precision: str
) -> None:
    single = "32f_fast_tf32" if precision == "tf32" else "32f"  # A card without TF32 ignores the request.
    compute_type = "64f" if out.dtype == "float64" else single
    (m, n), k = out.shape, a.shape[operations[0] == "N"]
    # cuBLAS is column-major, so it sees every matrix transposed and computes outᵀ = op(b)ᵀ @ op(a)ᵀ.
    cublas.gemm_ex(
        stream.blas, operations[1], operations[0], n, m, k,
        alpha, b.address, _DATA_TYPES[b.dtype], _pitch(b), a.address, _DATA_TYPES[a.dtype], _pitch(a),
        beta, out.address, _DATA_TYPES[out.dtype], _pitch(out), compute_type,
    )  # fmt: skip


def _pitch(array: Array) -> int:
    return max(array.strides[0], array.shape[1])
