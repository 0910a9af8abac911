"""Loading the library of kernels, and refusing one that does not belong with this Python code."""

from __future__ import annotations

import ctypes
import functools
import hashlib
from pathlib import Path
from typing import Any

from pyquagga._native.libraries import LibraryError

__all__ = ["PATH", "architectures", "error_string", "how_to_build", "load", "source_digest"]

PATH = Path(__file__).resolve().with_name("libquagga.so")
_SOURCES = PATH.parents[2] / "cuda_src"
_RECORDED_DIGEST = PATH.with_name("sources.sha256")  # Written by setup.py: an installation has no sources.

# The functions of library.cu: name -> (result, arguments).
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "quagga_source_digest": (ctypes.c_char_p, []),
    "quagga_architectures": (ctypes.c_char_p, []),
    "quagga_runtime_version": (ctypes.c_int, []),
    "quagga_error_string": (ctypes.c_char_p, [ctypes.c_int]),
    "quagga_probe": (ctypes.c_int, []),
}


@functools.cache
def load() -> ctypes.CDLL:
    """Return the kernel library, or raise `LibraryError` if it is missing or stale. This starts no CUDA."""
    if not PATH.exists():
        raise LibraryError(f"the CUDA kernels are not built ({PATH} is missing); {how_to_build()}")
    try:
        library = ctypes.CDLL(str(PATH))
        for name, (result, arguments) in _SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise LibraryError(f"the CUDA kernels would not load ({error}); {how_to_build()}") from None
    if library.quagga_source_digest().decode() != _expected_digest():
        cause = "cuda_src has changed since" if _in_checkout() else "the Python code is not that with which"
        raise LibraryError(f"the CUDA kernels are stale: {cause} {PATH} was built; {how_to_build()}")
    return library


def architectures() -> list[int]:
    """Return the architectures that the kernels were built for, such as ``[75, 90]``."""
    return [int(arch) for arch in load().quagga_architectures().split()]


def error_string(status: int) -> str:
    """Describe a status that a function of the library returned."""
    return str(load().quagga_error_string(status).decode())


def how_to_build() -> str:
    """Return the remedy for a library that is missing or unfit."""
    if _in_checkout():
        return f"run `make` in {_SOURCES.parent}, with nvcc on PATH"
    return "run `pip install .` in pyquagga's source folder again, with nvcc on PATH"


def source_digest(folder: Path) -> str:
    """Hash the kernels' sources as their Makefile does: the SHA-256 of what ``sha256sum`` prints for them."""
    patterns = [f"{place}[!.]*.{suffix}" for place in ("", "[!.]*/") for suffix in ("cu", "cuh", "h")]
    found = [file.relative_to(folder).as_posix() for pattern in patterns for file in folder.glob(pattern)]
    names = sorted(["Makefile", *found])
    listing = "".join(
        f"{hashlib.sha256((folder / name).read_bytes()).hexdigest()}  {name}\n" for name in names
    )
    return hashlib.sha256(listing.encode()).hexdigest()


def _in_checkout() -> bool:
    return (_SOURCES / "library.cu").exists()


def _expected_digest() -> str | None:
    if _in_checkout():
        return source_digest(_SOURCES)
    return _RECORDED_DIGEST.read_text().strip() if _RECORDED_DIGEST.exists() else None
