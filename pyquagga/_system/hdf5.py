"""Quagga's parameter files: HDF5, with a float32 dataset for each name and no attributes."""

from __future__ import annotations

import contextlib
import errno
import io
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyquagga._base.errors import missing_extra
from pyquagga._system import atomic
from pyquagga._system.atomic import FilePath


def read(path: FilePath, key: str) -> NDArray[np.float32]:
    """The dataset `key`, whatever its type of number, byte order and compression."""
    h5py = _import_h5py()
    with _reading(path), h5py.File(path, "r") as file:
        dataset = file.get(key) if key else None
        if not isinstance(dataset, h5py.Dataset):
            names: list[str] = []
            file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
            raise KeyError(f"{path} has no dataset {key!r}; it has {', '.join(map(repr, names)) or 'none'}")
        if dataset.shape is None or dataset.dtype.base.kind not in "biuf":
            held = "nothing" if dataset.shape is None else f"dtype {dataset.dtype}"
            raise ValueError(f"{key!r} in {path} must hold real numbers, but holds {held}")
        values = np.asarray(dataset[()])
    with np.errstate(over="ignore"):
        converted = values.astype(np.float32, copy=False)
    if values.dtype.itemsize > 4 and (np.isinf(converted) & np.isfinite(values)).any():
        raise ValueError(f"{key!r} in {path} holds numbers that are too large for float32")
    return converted


def write(path: FilePath, arrays: Iterable[tuple[str, NDArray[Any]]]) -> None:
    """Replace the file as a whole or not at all. Missing folders are made, and links are followed."""
    atomic.write(path, _image(arrays), "parameters")


def check_writable(path: FilePath, names: Iterable[str]) -> None:
    """Raise what `write` would for this place and these names, and change nothing."""
    image = _image((name, np.empty((0, 0))) for name in names)
    atomic.check_writable(path, image, "parameters")


def _import_h5py() -> Any:
    try:
        import h5py
    except ImportError as error:
        raise missing_extra("using HDF5 files", "h5py", "hdf5") from error
    return h5py


def _image(arrays: Iterable[tuple[str, NDArray[Any]]]) -> bytes:
    """The file's bytes. They are put together in memory, since HDF5 does not recover from a full disk."""
    buffer = io.BytesIO()
    with _import_h5py().File(buffer, "w") as file:
        for name, array in arrays:
            try:
                file[name] = array.astype(np.float32, copy=False)
            except (AttributeError, OSError, TypeError, ValueError) as error:
                raise ValueError(f"a parameter cannot be saved under the name {name!r}: {error}") from error
    return buffer.getvalue()


@contextlib.contextmanager
def _reading(path: FilePath) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        code = getattr(error, "errno", None)
        if code:
            cause = "another program is writing it" if code == errno.EAGAIN else os.strerror(code)
            raise OSError(code, f"cannot read parameters from {path}: {cause}") from error
        raise OSError(
            f"cannot read parameters from {path}: it is cut, damaged or not an HDF5 file ({error})"
        ) from error
