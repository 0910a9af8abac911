"""Multiply two arrays with nothing but the CUDA runtime and cuBLAS.

Run ``python examples/raw_cuda.py`` on a machine with an NVIDIA GPU.
"""

from __future__ import annotations

from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from pyquagga import cublas, cudart


def multiply(a: NDArray[np.float32], b: NDArray[np.float32]) -> tuple[NDArray[np.float32], float]:
    """``a @ b`` for C-contiguous arrays, and the milliseconds that the GPU spent on the product."""
    (m, k), n = a.shape, b.shape[1]
    c = np.empty((m, n), np.float32)
    with ExitStack() as cleanup:  # Every failure raises, and nothing here is freed by itself.
        stream, handle = cudart.ct_cuda_stream(), cublas.ct_cublas_handle()
        cudart.cuda_stream_create(stream)
        cleanup.callback(cudart.cuda_stream_destroy, stream)
        cublas.create(handle)
        cleanup.callback(cublas.destroy, handle)
        cublas.set_stream(handle, stream)

        start, end = cudart.ct_cuda_event(), cudart.ct_cuda_event()
        for event in (start, end):
            cudart.cuda_event_create(event)
            cleanup.callback(cudart.cuda_event_destroy, event)

        pointers = []
        for array in (a, b, c):
            pointers.append(cudart.cuda_malloc(array.nbytes))
            cleanup.callback(cudart.cuda_free, pointers[-1])
        da, db, dc = pointers

        cudart.cuda_memcpy_async(da, a.ctypes.data, a.nbytes, "host_to_device", stream)
        cudart.cuda_memcpy_async(db, b.ctypes.data, b.nbytes, "host_to_device", stream)
        for _ in range(2):  # The first call also loads cuBLAS's kernel, so the second is the one to time.
            cudart.cuda_event_record(start, stream)
            # cuBLAS is column-major and sees each array transposed, so ask it for cᵀ = bᵀ @ aᵀ.
            cublas.s_gemm(handle, "N", "N", n, m, k, 1.0, db, n, da, k, 0.0, dc, n)
            cudart.cuda_event_record(end, stream)
        cudart.cuda_memcpy_async(c.ctypes.data, dc, c.nbytes, "device_to_host", stream)
        cudart.cuda_stream_synchronize(stream)
        return c, cudart.cuda_event_elapsed_time(start, end)


def main() -> None:
    free, total = cudart.cuda_mem_get_info()
    print(f"GPU {cudart.cuda_get_device()} has {free / 2**30:.1f} of {total / 2**30:.1f} GiB free")
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((1024, 512), np.float32), rng.standard_normal((512, 768), np.float32)
    c, milliseconds = multiply(a, b)
    print(f"The product took {milliseconds:.3f} ms, and is within {np.abs(c - a @ b).max():.1e} of numpy's")


if __name__ == "__main__":
    main()
