"""Float32 products on Hopper's tensor cores (cuda_src/products/split_gemm.cu), and when they beat cuBLAS."""

from __future__ import annotations

import ctypes
import functools
import math

from pyquagga.backends.gpu.memory import DeviceArray, as_c
from pyquagga.cuda import _kernels
from pyquagga.cuda._stream import Stream

_TILE, _NARROW_TILE, _CHUNK = 128, 64, 32  # as in the kernel
_MIN_SIZE = 8  # cuBLAS has kernels for thinner products, which only memory limits.
_MIN_TERMS = 1 << 26  # Fewer take cuBLAS little longer than a launch.
_MAX_SIZE = 1 << 30  # The kernel counts rows and terms in 32 bits.
_MAX_SCRATCH_BYTES = 16 << 20

# Microseconds, as measured on an H100.
_WIDE_CHUNK_US, _NARROW_CHUNK_US, _TILE_US, _LAUNCH_US = 1.35, 1.0, 2.0, 2.0
_BYTES_PER_US = 3e6
_CUBLAS_START_US, _CUBLAS_TERMS_PER_US, _CUBLAS_TILE = 10.0, 22e6, 64


@functools.lru_cache(maxsize=4096)
def slices_for(gpu: int, m: int, n: int, k: int) -> int | None:
    """Into how many slices to cut the k terms so that all SMs have work, or None if cuBLAS is faster."""
    suits = m * n * k >= _MIN_TERMS and min(m, n, k // 2) >= _MIN_SIZE and max(m, n, k) <= _MAX_SIZE
    if not suits or not (blocks := _blocks(gpu)):
        return None
    tiles, chunks = math.ceil(m / _TILE) * math.ceil(n / _TILE), math.ceil(k / _CHUNK)
    chunk_us = _NARROW_CHUNK_US if min(m, n) <= _NARROW_TILE else _WIDE_CHUNK_US

    def microseconds(slices: int) -> float:
        rounds = math.ceil(tiles * slices / blocks)
        multiplying = _LAUNCH_US + rounds * (math.ceil(chunks / slices) * chunk_us + _TILE_US)
        adding_slices = _LAUNCH_US + 2 * 4 * slices * m * n / _BYTES_PER_US
        return multiplying if slices == 1 else multiplying + adding_slices

    most = min(chunks, blocks, max(_MAX_SCRATCH_BYTES // (4 * m * n), 1))
    # The fewest slices win a tie, so none is ever empty.
    best = min(range(1, most + 1), key=microseconds)
    cublas_terms = math.prod(max(size, _CUBLAS_TILE) for size in (m, n, k))
    return best if microseconds(best) < _CUBLAS_START_US + cublas_terms / _CUBLAS_TERMS_PER_US else None


def multiply(
    stream: Stream,
    out: DeviceArray,
    a: DeviceArray,
    b: DeviceArray,
    operations: str,
    alpha: float,
    beta: float,
) -> None:
    """As `gemm`, but `out` is (slices, m, n), and each slice takes its own share of the terms."""
    transposes = (operation == "T" for operation in operations)
    _kernels.call(
        "split_gemm", stream.target, *map(as_c, (out, a, b)), *transposes, alpha, beta, _blocks(stream.gpu)
    )


@functools.cache
def _blocks(gpu: int) -> int:
    """How many of the kernel's blocks run at once on the current GPU, or 0 if it cannot run them."""
    blocks = ctypes.c_int32()
    _kernels.call("split_gemm_blocks", blocks)
    return blocks.value
