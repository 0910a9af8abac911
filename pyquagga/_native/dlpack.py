"""DLPack capsules: describing our memory in one, and taking over another library's."""

from __future__ import annotations

import ctypes
import weakref
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from pyquagga._base import dtypes
from pyquagga._base.layout import Layout
from pyquagga._native import libraries

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13  # device types
VERSION = (1, 0)

_READ_ONLY, _IS_COPIED = 1, 2  # flags
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}  # by type code
_DTYPES = {"float32": "float", "float64": "float64", "int32": "int", "int64": "int64", "bool8": "bool"}
_NUMPY_KNOWS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("manager", c_void_p), ("deleter", c_void_p))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


# A capsule keeps only the address of its name, so the names must be constants.
_FORMS = (
    (_Versioned, b"dltensor_versioned", b"used_dltensor_versioned"),
    (_Managed, b"dltensor", b"used_dltensor"),
)
_is_named = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_contents = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_rename = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))
_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)


class SharedArray(NamedTuple):
    """An array that one library shows to another. Its memory lasts for as long as `owner` does."""

    address: int  # of the first element
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    read_only: bool
    owner: object

    def interface(self) -> dict[str, Any]:
        """What numpy's array interface and CUDA's have in common."""
        dtype, is_packed = dtypes.NUMPY[self.dtype], self.strides == Layout.packed(self.shape).strides
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": dtype.str,
            "data": (self.address, self.read_only),
            "strides": None if is_packed else tuple(stride * dtype.itemsize for stride in self.strides),
        }


def has_flags(max_version: tuple[int, int] | None) -> bool:
    """Whether a consumer that takes versions up to this one can be told that memory is read-only."""
    return _NUMPY_KNOWS_VERSIONS and max_version is not None and max_version[0] >= 1


def wrap(
    shared: SharedArray, device: tuple[int, int], max_version: tuple[int, int] | None, is_copy: bool
) -> Any:
    """A capsule that keeps the shared's owner until its consumer lets go.

    A deleter may be called on any thread, while an exception is in flight, or as Python exits, which a ctypes
    callback would not survive. So numpy makes the capsule, from an array that is never read, and only
    the device is put right.
    """
    described = SimpleNamespace(__array_interface__=shared.interface(), owner=shared.owner)
    options: dict[str, Any] = {"max_version": VERSION} if has_flags(max_version) else {}
    capsule = np.asarray(described).__dlpack__(**options)
    managed, _ = _open(capsule)
    managed.tensor.device_type, managed.tensor.device_id = device
    if is_copy and isinstance(managed, _Versioned):
        managed.flags |= _IS_COPIED
    return capsule


class _Lease:
    """Hands a tensor back to its producer once it is dropped."""

    def __init__(self, managed: _Managed | _Versioned) -> None:
        if managed.deleter:
            delete, address = _Deleter(managed.deleter), ctypes.addressof(managed)
            weakref.finalize(self, lambda: None if libraries.forked() else delete(address)).atexit = False


def unwrap(capsule: object) -> SharedArray:
    """Take over what a capsule holds. If this raises, the capsule still owns it."""
    managed, used_name = _open(capsule)
    is_versioned = isinstance(managed, _Versioned)
    if is_versioned and managed.major != VERSION[0]:
        raise BufferError(f"DLPack {managed.major} is not supported, only {VERSION[0]} and earlier")
    tensor = managed.tensor
    kind = f"{_KINDS.get(tensor.code, 'other')}{tensor.bits}"
    if tensor.lanes != 1:
        kind += f"x{tensor.lanes}"
    if kind not in _DTYPES:
        raise BufferError(f"a Matrix cannot have dtype {kind}; convert the array to float32, say, first")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else Layout.packed(shape).strides
    address, read_only = (
        (tensor.data or 0) + tensor.byte_offset,
        is_versioned and bool(managed.flags & _READ_ONLY),
    )
    _rename(capsule, used_name)
    return SharedArray(address, _DTYPES[kind], shape, strides, read_only, _Lease(managed))


def _open(capsule: object) -> tuple[Any, bytes]:
    """The structure in a capsule, and the name that marks it as taken."""
    for form, name, used_name in _FORMS:
        if _is_named(capsule, name):
            return form.from_address(_contents(capsule, name)), used_name
    raise BufferError(f"{capsule!r} is not a DLPack capsule, or has been used already")
