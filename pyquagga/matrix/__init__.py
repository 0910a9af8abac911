"""The array type, and the sizes that let it shrink and regrow."""

from pyquagga.matrix._core.shape_element import ShapeElement
from pyquagga.matrix._matrix import CpuMatrix, GpuMatrix, Matrix
from pyquagga.matrix._sparse import SparseMatrix

__all__ = ["CpuMatrix", "GpuMatrix", "Matrix", "ShapeElement", "SparseMatrix"]
