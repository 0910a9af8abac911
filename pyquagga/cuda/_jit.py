"""Compiling kernels at run time, with a cache on disk, and loading them."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import warnings
from collections.abc import Callable
from ctypes import c_void_p
from pathlib import Path

from pyquagga import cudart
from pyquagga._native import driver, libraries, nvrtc
from pyquagga._system import atomic

_SHIPPED_HEADERS = Path(__file__).resolve().with_name("include")  # Copied by setup.py.
HEADERS = _SHIPPED_HEADERS if _SHIPPED_HEADERS.is_dir() else _SHIPPED_HEADERS.parents[2] / "cuda_src"
_OPTIONS = (b"--std=c++17", b"--device-as-default-execution-space")
_DIGEST_BYTES = hashlib.sha256().digest_size


@functools.cache
def problem() -> str | None:
    """Why nothing can be compiled, or None."""
    try:
        nvrtc.version()
    except libraries.LibraryError as error:
        return str(error)
    return None


def cache_folder() -> Path:
    if chosen := os.environ.get("PYQUAGGA_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pyquagga")


def compiled(source: str, architecture: int) -> bytes:
    """The code of `source` for an architecture such as 90."""
    options = [*_OPTIONS, b"-I" + os.fsencode(HEADERS)]
    target = (architecture, nvrtc.version(), _OPTIONS)
    return cached(source, target, lambda: nvrtc.compile_source(source, architecture, options))


def cached(source: str, target: object, build: Callable[[], bytes]) -> bytes:
    """What `build` makes of `source` for `target`. An entry starts with the digest of its code."""
    identity = (source, _headers_of(source), target)
    entry = cache_folder() / "kernels" / hashlib.sha256(repr(identity).encode()).hexdigest()
    try:
        saved = entry.read_bytes()
    except OSError:
        saved = b""
    if hashlib.sha256(saved[_DIGEST_BYTES:]).digest() == saved[:_DIGEST_BYTES]:
        return saved[_DIGEST_BYTES:]
    image = build()
    try:
        atomic.write(entry, hashlib.sha256(image).digest() + image, "a compiled kernel")
    except OSError:
        message = f"{cache_folder()} cannot be written, so every process compiles afresh; set PYQUAGGA_CACHE"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return image


@functools.cache
def kernel(source: str, gpu: int, name: str = "run") -> c_void_p:
    """The function of that name, on a GPU whose context is current."""
    return driver.get_function(_module(source, gpu), name)


@functools.cache
def _module(source: str, gpu: int) -> c_void_p:
    major = cudart.cuda_device_get_attribute("compute_capability_major", gpu)
    minor = cudart.cuda_device_get_attribute("compute_capability_minor", gpu)
    return driver.load_module(compiled(source, 10 * major + minor))


def _headers_of(source: str) -> dict[str, str]:
    """The text of each header that it includes, directly or not."""
    headers: dict[str, str] = {}
    unread = [source]
    while unread:
        for name in re.findall(r'^#include "(.+)"', unread.pop(), re.MULTILINE):
            if name not in headers:
                headers[name] = (HEADERS / name).read_text(encoding="utf-8")
                unread.append(headers[name])
    return headers
