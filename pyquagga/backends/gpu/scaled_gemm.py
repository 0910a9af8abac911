"""Float32 products on float16 tensor cores (cuda_src/products/scaled_float16.cu), for sm_75."""

from __future__ import annotations

from pyquagga import cublas
from pyquagga._base.layout import round_up
from pyquagga.backends.gpu.memory import DeviceArray, as_c, temporary
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream

_ALIGNMENT = 8  # Tensor cores want rows that start on 16 bytes.
# Estimated for a T4 at 60% of its peak rates: 2.4e12 terms a second in float32, eight times as many in
# float16, and 300 GB/s. Scaling moves 10 bytes for each element of a factor, and 8 for each of the result.
_TERMS_A_BYTE = 9
_MIN_TERMS = 1 << 26  # Fewer take little longer than its eight launches.


def repays(m: int, n: int, k: int) -> bool:
    return m * n * k >= _MIN_TERMS + _TERMS_A_BYTE * (10 * k * (m + n) + 8 * m * n)


def multiply(
    stream: Stream,
    out: DeviceArray,
    a: DeviceArray,
    b: DeviceArray,
    operations: str,
    alpha: float,
    beta: float,
) -> None:
    """As `gemm`, for single matrices."""
    (m, n), k = out.shape, a.shape[operations[0] == "N"]
    of_rows, left = _scaled(stream, "left", a, by_rows=operations[0] == "N")
    of_columns, right = _scaled(stream, "right", b, by_rows=operations[1] == "T")
    product = temporary(stream, "scaled product", (m, n), "float") if beta else out
    result = product.address, "float32", max(product.strides[0], n)
    cublas.gemm_ex(
        stream.blas, operations[1], operations[0], n, m, k, 1.0, *right, *left, 0.0, *result, "32f"
    )
    _kernels.call("unscale", stream.target, as_c(out), as_c(product), of_rows, of_columns, alpha, beta)


def _scaled(stream: Stream, slot: str, x: DeviceArray, *, by_rows: bool) -> tuple[int, tuple[int, str, int]]:
    """The address of its largest magnitudes, and its copy's address, type and pitch."""
    rows, pitch = x.shape[0], round_up(x.shape[1], _ALIGNMENT)
    copy = stream.scratch(f"scaled {slot}", 2 * rows * pitch + 4 * x.shape[not by_rows]).address
    largest = copy + 2 * rows * pitch
    _kernels.call("scale_to_float16", stream.target, copy, pitch, largest, as_c(x), by_rows)
    return largest, (copy, "float16", pitch)
