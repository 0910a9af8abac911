"""Choosing the device that a model runs on, and getting it ready."""

import contextlib
import functools
import threading

from pyquagga._base import settings
from pyquagga._readers.errors import InputError
from pyquagga.context import Context, GpuContext
from pyquagga.matrix import GpuMatrix

GPU_PRECISION = "mixed"  # unless a flag says otherwise


def usable_device(requested: str | None) -> str:
    """`requested`, or else the current processor type, once it is known to work."""
    device = settings.one_of("device", requested or settings.processor_type(), settings.PROCESSOR_TYPES)
    try:
        with settings.using(processor_type=device):
            Context.default()
    except RuntimeError as error:
        raise InputError(f"{str(error).rstrip('.')}; or pass --device cpu") from error
    return device


@functools.cache
def load_products(precision: str) -> None:
    """Have another thread make cuBLAS load its kernels, which takes 0.2 s, while this one reads the data."""
    threading.Thread(target=_multiply_once, args=(GpuContext.default().device_id, precision)).start()


def _multiply_once(device_id: int, precision: str) -> None:
    with contextlib.suppress(RuntimeError, MemoryError):  # Training will meet the same error, and report it.
        context, x = GpuContext.default(device_id), GpuMatrix._zeros((512, 512), "float", device_id)
        for dtype in {x._operand_format(precision)[0], "float"}:  # Each kind of result has its own kernels.
            x._temporary("result", dtype=dtype)._product(context, x, x, "NN", precision)
