"""Which GPUs there are, whether they can be used, and why not.

A *GPU* goes by its number in the CUDA runtime, and a *device* by the id that programs use. They are the same
unless ``PYQUAGGA_DEVICES`` lists a GPU for each device: ``0,0`` puts two devices on one GPU. A process
that an MPI launcher started among others has one device, which its local rank picks from those.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from pyquagga import cublas, cudart
from pyquagga._native import libraries
from pyquagga._native.cudart_api import NO_DEVICE
from pyquagga._native.libraries import LibraryError
from pyquagga._system import ranks
from pyquagga.cuda import _library

__all__ = [
    "capability",
    "count",
    "current",
    "describe",
    "gpu_of",
    "gpu_present",
    "made_current",
    "may_overlap_gemms",
    "problem",
]

_OLDEST_DRIVER = 12000
_OLDEST_ARCHITECTURE = 75
# cudaErrorInvalidDeviceFunction and cudaErrorNoKernelImageForDevice; PTX that the driver cannot compile.
_NO_CODE = (98, 209, 218, 221, 222)
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_FAILURES = (LibraryError, cudart.CudaError, cublas.CublasError, ValueError)
_ALREADY_CURRENT = nullcontext()


def problem() -> str | None:
    """Return None if the GPU can be used, or else one line with the cause and the remedy."""
    return libraries.FORK_MESSAGE if libraries.forked() else _diagnosis()


def gpu_present() -> bool:
    """Tell whether this machine seems to offer an NVIDIA GPU, usable or not. This starts no CUDA."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # Hidden on purpose.
        return False
    return libraries.driver_version() is not None or _gpu_on_bus()


def count() -> int:
    """Return the number of logical devices."""
    return len(_gpus())


def gpu_of(device_id: int) -> int:
    """Return the GPU that holds a logical device."""
    gpus = _gpus()
    if not 0 <= device_id < len(gpus):
        raise ValueError(
            f"there is no GPU device {device_id}: valid ids are 0 to {len(gpus) - 1}; "
            "to run several devices on one GPU, set PYQUAGGA_DEVICES=0,0"
        )
    return gpus[device_id]


def current() -> int:
    """Return the first logical device on the current GPU, or 0 if that GPU holds none."""
    gpus, active = _gpus(), cudart.cuda_get_device()
    return gpus.index(active) if active in gpus else 0


def made_current(gpu: int) -> AbstractContextManager[None]:
    """Like ``cudart.device(gpu)``, but with only one GPU it need not ask CUDA which is current."""
    if libraries.forked() or not _sees_one_gpu():  # In a forked child, asking raises the error that says why.
        return cudart.device(gpu)
    return _ALREADY_CURRENT


@functools.cache
def capability(device_id: int) -> tuple[int, int]:
    """Return a logical device's compute capability, such as ``(9, 0)``."""
    major = cudart.cuda_device_get_attribute("compute_capability_major", gpu_of(device_id))
    minor = cudart.cuda_device_get_attribute("compute_capability_minor", gpu_of(device_id))
    return major, minor


@functools.cache
def may_overlap_gemms(gpu: int) -> bool:
    """Tell whether two of cuBLAS's products may run on that GPU at the same time.

    On compute capability 10.x and 11.x, cuBLAS 12.8 to 13.2 can give wrong results beside another kernel that
    uses tensor memory (NVIDIA's bug 5807900). CUDA 13.2, whose cuBLAS is 13.3, has the fix.
    """
    has_tensor_memory = cudart.cuda_device_get_attribute("compute_capability_major", gpu) in (10, 11)
    return not (has_tensor_memory and (12, 8) <= cublas._library_version() < (13, 3))


def describe() -> dict[str, str]:
    """Return labelled lines on the GPUs, the driver, the libraries and the kernels. This never raises."""
    cause = problem()
    driver = libraries.driver_version()
    lines = {"GPU": "usable" if cause is None else f"not usable: {cause}"}
    try:
        for device_id in range(count() if driver else 0):
            lines[f"Device {device_id}"] = _describe_device(device_id)
    except _FAILURES:
        pass  # The first line says why there are no GPUs to list.
    lines["Driver"] = "not found" if driver is None else f"supports CUDA {_dotted(driver)}"
    lines["CUDA runtime"] = _or_why_not(lambda: libraries.location("cudart"))
    lines["cuBLAS"] = _or_why_not(_describe_cublas)
    lines["Kernels"] = _or_why_not(_describe_kernels)
    return lines


@functools.cache
def _sees_one_gpu() -> bool:
    return cudart.cuda_get_device_count() == 1


@functools.cache
def _gpus() -> tuple[int, ...]:
    gpus, launch = _listed_gpus(), ranks.launch()
    if launch is None or launch.size == 1 or not gpus:
        return gpus
    own = gpus[launch.local_rank % len(gpus)]
    cudart.cuda_set_device(own)  # Otherwise every rank would also start a context on GPU 0.
    return (own,)


def _listed_gpus() -> tuple[int, ...]:
    visible = cudart.cuda_get_device_count()
    setting = os.environ.get("PYQUAGGA_DEVICES", "").strip()
    if not setting:
        return tuple(range(visible))
    words = [word.strip() for word in setting.split(",")]
    if not all(word.isdecimal() and int(word) < visible for word in words):
        raise ValueError(
            f"PYQUAGGA_DEVICES={setting!r} must list GPUs from 0 to {visible - 1}, separated by commas"
        )
    return tuple(map(int, words))


@functools.cache
def _diagnosis() -> str | None:
    # What can be checked without starting CUDA comes first, and cuBLAS, which is slow to load, last.
    try:
        if cause := _driver_problem() or _gpu_problem():
            return cause
        libraries.load("cublas")
    except cudart.CudaError as error:
        if error.status != NO_DEVICE:
            return f"CUDA could not start: {error}; see whether `nvidia-smi` shows a working, free GPU"
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            return "no CUDA device is visible; see whether `nvidia-smi` lists one (Docker needs --gpus all)"
        return f"no CUDA device is visible with CUDA_VISIBLE_DEVICES={visible!r}; correct or unset it"
    except (LibraryError, ValueError) as error:
        return str(error)
    return None


def _driver_problem() -> str | None:
    driver = libraries.driver_version()
    if driver is None:
        return "no NVIDIA driver was found (libcuda.so.1); install one if this machine has an NVIDIA GPU"
    too_old = f"the NVIDIA driver is too old: it supports CUDA {_dotted(driver)}"
    if driver < _OLDEST_DRIVER:
        return f"{too_old}, and {_dotted(_OLDEST_DRIVER)} is needed; update the driver"
    libraries.load("cudart")
    built_with = _library.load().quagga_runtime_version()
    if driver // 1000 < built_with // 1000:  # Within one major version, any driver will do.
        return (
            f"{too_old}, but the kernels were built with CUDA {_dotted(built_with)}; "
            f"update the driver, or rebuild them with the nvcc of CUDA {driver // 1000}"
        )
    return None


def _gpu_problem() -> str | None:
    device_id = current()
    major, minor = capability(device_id)
    architecture = 10 * major + minor
    if architecture < _OLDEST_ARCHITECTURE:
        return (
            f"this GPU is sm_{architecture}, and the kernels need sm_{_OLDEST_ARCHITECTURE}; use a newer one"
        )
    with cudart.device(gpu_of(device_id)):
        status = _library.load().quagga_probe()
    if status in _NO_CODE:
        return (
            f"the kernels were built for {_architectures()} and have no code for this GPU, which is "
            f"sm_{architecture}; set ARCHS={architecture} and {_library.how_to_build()}"
        )
    if status:
        raise cudart.CudaError(status, _library.error_string(status))
    return None


def _gpu_on_bus() -> bool:
    try:
        return any(
            (slot / "vendor").read_text().strip() == _NVIDIA_VENDOR
            and (slot / "class").read_text().startswith(_DISPLAY_CLASS)
            for slot in _PCI_DEVICES.iterdir()
        )
    except OSError:
        return False


def _describe_device(device_id: int) -> str:
    major, minor = capability(device_id)
    with cudart.device(gpu_of(device_id)):
        free, total = cudart.cuda_mem_get_info()
    memory = f"{free / 2**30:.1f} of {total / 2**30:.1f} GiB free"
    return f"{_gpu_name(gpu_of(device_id))}, sm_{major}{minor}, {memory}"


def _gpu_name(number: int) -> str:
    # The runtime gives the name only inside a struct whose layout differs between CUDA 12 and 13.
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuDeviceGet.argtypes = [ctypes.POINTER(ctypes.c_int), ctypes.c_int]
    driver.cuDeviceGetName.argtypes = [ctypes.c_char_p, ctypes.c_int, ctypes.c_int]
    handle, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    failed = driver.cuDeviceGet(handle, number) or driver.cuDeviceGetName(name, len(name), handle)
    return f"GPU {number}" if failed else name.value.decode(errors="replace")


def _describe_cublas() -> str:
    path, version = libraries.location("cublas"), ".".join(map(str, cublas._library_version()))
    if problem() is None and not all(map(may_overlap_gemms, _gpus())):
        return f"{path}, version {version}; on this GPU, products run one at a time before version 13.3"
    return f"{path}, version {version}"


def _describe_kernels() -> str:
    built_with = _dotted(_library.load().quagga_runtime_version())
    return f"{_library.PATH}, built with CUDA {built_with} for {_architectures()}"


def _architectures() -> str:
    return ", ".join(f"sm_{architecture}" for architecture in _library.architectures())


def _or_why_not(text: Callable[[], str]) -> str:
    try:
        return text()
    except _FAILURES as error:
        return str(error)


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
