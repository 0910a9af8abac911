"""Matrix: its method families put together, the ways to make one, and its two backends."""

from __future__ import annotations

import ctypes
from types import ModuleType
from typing import Any, ClassVar, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyquagga._base import dtypes, settings
from pyquagga._base.host_arrays import as_array
from pyquagga.backends import cpu, gpu
from pyquagga.context import Context, CpuContext, GpuContext
from pyquagga.matrix._core.view import Operand, matrix_of
from pyquagga.matrix._methods.arithmetic import Arithmetic
from pyquagga.matrix._methods.masks import Masks
from pyquagga.matrix._methods.pointwise import Pointwise
from pyquagga.matrix._methods.products import Products
from pyquagga.matrix._methods.random import Generator, Random
from pyquagga.matrix._methods.sequences import Sequences
from pyquagga.matrix._methods.stacking import Stacking
from pyquagga.matrix._methods.tiling import Tiling
from pyquagga.matrix._numpy.dlpack_export import DeviceDlpackExport, DlpackExport
from pyquagga.matrix._numpy.matmul import Matmul


class Matrix(
    Matmul, DlpackExport, Arithmetic, Products, Sequences, Masks, Tiling, Stacking, Random, Pointwise
):
    """A strided, row-major array of any rank, whose sizes can shrink and regrow within its capacity.

    The class methods make a CpuMatrix or a GpuMatrix, as ``pyquagga.processor_type`` says.
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise ValueError("a Matrix is made with Matrix.from_npa, Matrix.empty or Matrix.empty_like")

    @classmethod
    def from_npa(cls, a: ArrayLike, dtype: Any = None, device_id: SupportsIndex | None = None) -> Matrix:
        """Return a new matrix that holds a copy of an array.

        Args:
            a: Anything that numpy takes as an array, of up to eight axes.
            dtype: 'float', 'int', 'float64', 'int64', 'bool' or numpy's type for one. None keeps that of `a`.
            device_id: The device; None means the current one.
        """
        host = as_array(a)
        name = dtypes.name_of(host.dtype if dtype is None else dtype)
        kind = cls._kind()
        matrix = kind._allocate(host.shape, name, kind._context_kind._resolve_device(device_id))
        matrix.assign_npa(matrix._context_for(None), host.astype(dtypes.NUMPY[name], copy=False))
        return matrix

    @classmethod
    def empty(
        cls,
        nrows: SupportsIndex,
        ncols: SupportsIndex,
        dtype: Any = None,
        device_id: SupportsIndex | None = None,
    ) -> Matrix:
        """Return a new 2-D matrix of zeros.

        Args:
            nrows, ncols: The sizes. One that is a ShapeElement is shared, so the matrix follows it.
            dtype: 'float', 'int', 'float64', 'int64' or 'bool'. None means ``pyquagga.dtype``.
            device_id: The device; None means the current one.
        """
        kind, name = cls._kind(), dtypes.name_of(settings.dtype() if dtype is None else dtype)
        return kind._zeros((nrows, ncols), name, kind._context_kind._resolve_device(device_id))

    @classmethod
    def empty_like(cls, other: Operand, device_id: SupportsIndex | None = None) -> Matrix:
        """Return a new matrix of zeros, with the dtype of another.

        Args:
            other: The matrix whose sizes it shares, and so follows as they change.
            device_id: The device; None means that of `other`.
        """
        like = matrix_of(other)
        kind = type(like) if cls is Matrix else cls
        device_id = kind._context_kind._resolve_device(like.device_id if device_id is None else device_id)
        return kind._zeros(like._sizes, like.dtype, device_id)

    @classmethod
    def get_random_generator(cls, seed: SupportsIndex, device_id: SupportsIndex | None = None) -> Generator:
        """Return a stream of random numbers, for `dropout` and the methods that add noise.

        Args:
            seed: An integer. Both backends draw the same numbers from it.
            device_id: The device; None means the current one.
        """
        return Generator(seed, cls.empty(1, 1, "int64", device_id))

    @classmethod
    def get_setable_attributes(cls) -> list[str]:
        """The attributes that a Connector assigns through to its matrix."""
        return ["nrows", "ncols", "last_modif_context", "last_usage_context", "npa"]

    @staticmethod
    def str_to_dtype(dtype: Any) -> type[np.generic]:
        """numpy's type for the name of a dtype."""
        scalar_type: type[np.generic] = dtypes.NUMPY[dtypes.name_of(dtype)].type
        return scalar_type

    @staticmethod
    def str_to_dtypes(dtype: Any) -> tuple[type[np.generic], Any]:
        """numpy's and ctypes' types for the name of a dtype."""
        scalar_type: Any = Matrix.str_to_dtype(dtype)
        return scalar_type, np.ctypeslib.as_ctypes_type(scalar_type)

    @classmethod
    def array_to_dtypes(cls, a: NDArray[Any]) -> tuple[Any, ...]:
        """For the numpy array `a`: the name of its dtype, numpy's type and, on the GPU, ctypes' too."""
        name = dtypes.name_of(a.dtype)
        return (
            (name, *cls.str_to_dtypes(name)) if cls._kind() is GpuMatrix else (name, cls.str_to_dtype(name))
        )

    @staticmethod
    def wait_matrices(current_context: Context, *matrices: Operand) -> None:
        """Make raw CUDA calls on `current_context` follow the last writes of `matrices`."""
        for operand in matrices:
            matrix_of(operand)._expose()
            matrix_of(operand)._storage.order_read(current_context)

    @classmethod
    def _kind(cls) -> type[Matrix]:
        if cls is not Matrix:
            return cls
        return GpuMatrix if settings.processor_type() == "gpu" else CpuMatrix


class CpuMatrix(Matrix):
    """A Matrix in host memory, computed by numpy."""

    _backend: ClassVar[ModuleType] = cpu
    _context_kind = CpuContext

    @property
    def npa(self) -> NDArray[Any]:
        """The live part, as an array that shares its memory."""
        array: NDArray[Any] = self._expose()
        return array

    @npa.setter
    def npa(self, a: ArrayLike) -> None:
        self.assign_npa(self._context_for(None), as_array(a).astype(dtypes.NUMPY[self.dtype], copy=False))


class GpuMatrix(Matrix, DeviceDlpackExport):
    """A Matrix in device memory, computed by CUDA kernels and cuBLAS."""

    _backend: ClassVar[ModuleType] = gpu
    _context_kind = GpuContext

    @property
    def data(self) -> Any:
        """The device address of the first element."""
        return ctypes.cast(self._expose().address, ctypes.POINTER(self.c_dtype))

    @property
    def nbytes(self) -> int:
        """The size of the current elements, in bytes."""
        return self.nelems * dtypes.ITEMSIZE[self.dtype]

    @property
    def strides(self) -> tuple[int, ...]:
        """The distance between neighbours along each axis, in bytes. It is set by the capacity."""
        return tuple(stride * dtypes.ITEMSIZE[self.dtype] for stride in self._layout().strides)

    @property
    def np_dtype(self) -> type[np.generic]:
        """numpy's type for an element."""
        return self.str_to_dtype(self.dtype)

    @property
    def c_dtype(self) -> Any:
        """ctypes' type for an element."""
        return self.str_to_dtypes(self.dtype)[1]
