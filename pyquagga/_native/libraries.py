"""Finding and loading NVIDIA's shared libraries, at first use and never at import."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pyquagga._native.recording import note_call

__all__ = ["FORK_MESSAGE", "Binding", "LibraryError", "driver_version", "forked", "load", "location"]

FORK_MESSAGE = (
    "CUDA cannot be used in a process forked after CUDA had started; "
    "start workers with multiprocessing.get_context('spawn') instead of fork"
)

_MAJORS = (12, 13)
# Library -> its folder under nvidia/ in the CUDA 12 wheels, and the package that ships it.
_CU12_WHEELS = {
    "cudart": ("cuda_runtime", "nvidia-cuda-runtime-cu12"),
    "cublas": ("cublas", "nvidia-cublas-cu12"),
    "nvrtc": ("cuda_nvrtc", "nvidia-cuda-nvrtc-cu12"),
}
_DRIVER = "libcuda.so.1"
_MAPS = Path("/proc/self/maps")
_DEFAULT_TOOLKIT = "/usr/local/cuda"

_loaded: dict[str, ctypes.CDLL] = {}
_bindings: list[Binding] = []
_started = False
_forked = False


class LibraryError(OSError):
    """A shared library is missing or unfit. The message is one line, with the cause and the remedy."""


def load(name: str) -> ctypes.CDLL:
    """Return ``'cudart'``, ``'cublas'`` or ``'nvrtc'``, the first copy that works, or ``'cuda'``."""
    if name not in _loaded:
        _loaded[name] = ctypes.CDLL(_DRIVER) if name == "cuda" else _search(name)
    return _loaded[name]


def location(name: str) -> str:
    """Return the file that `load` uses for this library."""
    opened = load(name)._name
    if os.path.isabs(opened):
        return opened
    return next((path for path in _mapped(name) if Path(path).name.startswith(opened)), opened)


def driver_version() -> int | None:
    """Return the newest CUDA that the driver supports (12040 is 12.4), or None if there is no driver.

    This does not start CUDA.
    """
    try:
        query = ctypes.CDLL(_DRIVER).cuDriverGetVersion
    except OSError:
        return None
    query.argtypes = [ctypes.POINTER(ctypes.c_int)]
    version = ctypes.c_int()
    # The toolkit's link-time stub loads like a driver, but fails every call.
    return None if query(version) else version.value


def forked() -> bool:
    """Tell whether this process was forked from one that had started CUDA."""
    return _forked


class Binding:
    """The functions of one library as attributes, each loaded and given its prototype at first use.

    Args:
        library: A name that `load` takes.
        prototypes: The argument types of each function.
        unavailable: Makes the exception to raise, from a message, when no call can be made.
        returning_text: The functions that return a C string. All others return an int status.
        inert: The functions that do not start CUDA, and so leave a later fork harmless.
        recorded: The functions whose calls a `Recording` can hold.
    """

    def __init__(
        self,
        library: str,
        prototypes: Mapping[str, Sequence[Any]],
        unavailable: Callable[[str], Exception],
        returning_text: Collection[str] = (),
        inert: Collection[str] = (),
        recorded: Collection[str] = (),
    ) -> None:
        self._library = library
        self._prototypes = prototypes
        self._unavailable = unavailable
        self._returning_text = returning_text
        self._inert = inert
        self._recorded = recorded
        _bindings.append(self)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        # Runs once for each function: afterwards it is an ordinary attribute, so calls pay for no check.
        global _started
        if name not in self._prototypes:
            raise AttributeError(name)
        if _forked:
            raise self._unavailable(FORK_MESSAGE)
        try:
            function = load(self._library)[name]
        except LibraryError as error:
            raise self._unavailable(str(error)) from None
        function.argtypes = self._prototypes[name]
        function.restype = ctypes.c_char_p if name in self._returning_text else ctypes.c_int
        if name in self._recorded:
            function.errcheck = note_call
        if not _started and name not in self._inert:
            _started = driver_version() is not None
        setattr(self, name, function)
        return function

    def _forget(self) -> None:
        for name in self._prototypes:
            vars(self).pop(name, None)


def _after_fork() -> None:
    global _forked
    if _started:
        _forked = True
        for binding in _bindings:
            binding._forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _search(name: str) -> ctypes.CDLL:
    refusals = []
    for candidate in dict.fromkeys(_candidates(name)):
        try:
            return _open(candidate)
        except OSError as error:
            if os.path.isabs(candidate):
                refusals.append(f"; {candidate} would not load ({error})")
    if _is_jetson():
        wheels, remedy = "", "NVIDIA's CUDA 12 wheels do not run on a Jetson, so install JetPack's CUDA"
    else:
        wheels, remedy = "in NVIDIA's wheels on sys.path, ", f"run `pip install {_CU12_WHEELS[name][1]}`"
    raise LibraryError(
        f"lib{name} for CUDA 12 or 13 was not found in this process, {wheels}"
        f"under {', '.join(map(str, _toolkits()))} or on the loader's path{''.join(refusals)}; "
        f"{remedy}, or set CUDA_HOME to a toolkit"
    )


def _is_jetson() -> bool:
    """The CUDA 12 wheels for aarch64 are built for servers, and a Jetson needs builds of its own."""
    return "tegra" in platform.release()


def _candidates(name: str) -> Iterator[str]:
    """Yield existing files, best first, then bare names for the system's loader to look up."""
    # Sharing PyTorch's copy saves hundreds of megabytes and keeps two versions from meeting.
    yield from _mapped(name)
    sonames = [f"lib{name}.so.{major}" for major in _MAJORS]
    wheels = () if _is_jetson() else (_CU12_WHEELS[name][0], "cu13")
    folders = [Path(entry, "nvidia", wheel, "lib") for wheel in wheels for entry in sys.path]
    folders += [toolkit / lib for toolkit in _toolkits() for lib in ("lib64", "lib")]
    for folder in folders:
        yield from (os.path.abspath(folder / soname) for soname in sonames if os.path.isfile(folder / soname))
    yield from sonames


def _mapped(name: str) -> list[str]:
    """Return the copies of a library that this process has loaded already."""
    try:
        maps = _MAPS.read_text(errors="surrogateescape")
    except OSError:
        return []
    # Wheels that bundle a library add a hash to its name: libcudart-1a2b3c4d.so.12.
    majors = "|".join(map(str, _MAJORS))
    pattern = rf" (/(?:.*/)?lib{name}(?:-[0-9a-f]+)?\.so\.(?:{majors})(?:\.\d+)*)$"
    return list(dict.fromkeys(re.findall(pattern, maps, re.MULTILINE)))


def _toolkits() -> list[Path]:
    roots = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), _DEFAULT_TOOLKIT)
    return [Path(root) for root in dict.fromkeys(roots) if root]


def _open(candidate: str) -> ctypes.CDLL:
    folder, file = os.path.split(candidate)
    # cuBLAS needs the cuBLASLt of its own release, but LD_LIBRARY_PATH could supply another's.
    if folder and file in (f"libcublas.so.{major}" for major in _MAJORS):
        companion = os.path.join(folder, file.replace("cublas", "cublasLt"))
        if os.path.isfile(companion):
            ctypes.CDLL(companion)
    # NVRTC opens its built-in headers by a bare name, which the loader finds in a wheel only if it is loaded.
    if folder and file.startswith("libnvrtc.so"):
        for builtins in Path(folder).glob("libnvrtc-builtins.so.*.*"):
            ctypes.CDLL(str(builtins))
    return ctypes.CDLL(candidate)
