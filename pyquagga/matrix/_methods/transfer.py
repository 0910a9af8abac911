"""Matrix methods that copy: to and from the host, between matrices and between devices."""

from __future__ import annotations

import ctypes
import operator
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from pyquagga._base import dtypes, tracing
from pyquagga._base.host_arrays import as_array
from pyquagga._base.layout import Layout
from pyquagga.context import Context
from pyquagga.matrix._core.access import Access, Scalar
from pyquagga.matrix._core.derivation import forget_accesses
from pyquagga.matrix._core.view import Operand, matrix_of


class Transfer(Access):
    def to_host(self, context: Context | None = None) -> NDArray[Any]:
        """Return a new numpy array of this matrix's shape and dtype.

        Without a `context`, this waits for the values. With one it returns at once, and the array is filled
        by the time that the context's next callback runs, or its `synchronize` returns.
        """
        tracing.forbid_replay()
        runner = self._context_for(context)
        host = np.empty(self.shape, dtypes.NUMPY[self.dtype])
        deliver = runner._stream.run(self._backend.download, (host, self._read(runner)))
        forget_accesses()
        if context is None or not isinstance(context, self._context_kind):
            deliver()
            runner.synchronize()
        else:
            context.wait(runner)
            context.add_callback(deliver)
        return host

    def assign_npa(
        self, context: Context, a: Any, nrows: SupportsIndex | None = None, ncols: SupportsIndex | None = None
    ) -> None:
        """Upload an array, and take its shape. The array may be changed as soon as this returns.

        Args:
            context: The Context that queues the work.
            a: A numpy array of this matrix's dtype that fits its capacity, or a ctypes pointer.
            nrows, ncols: The shape, which only a pointer needs.
        """
        tracing.forbid_replay()
        if isinstance(a, ctypes._Pointer):
            if nrows is None or ncols is None:
                raise ValueError("assign_npa needs nrows and ncols to read from a pointer")
            a = np.ctypeslib.as_array(a, (operator.index(nrows), operator.index(ncols)))
        host = as_array(a)
        if host.dtype.newbyteorder("=") != dtypes.NUMPY[self.dtype]:
            raise ValueError(
                f"an array of {host.dtype} cannot be assigned to a matrix of dtype {self.dtype!r}; "
                f"convert it with astype(np.{dtypes.NUMPY[self.dtype]})"
            )
        context = self._context_for(context)
        self._resize(host.shape)
        context._stream.run(self._backend.upload, (self._write(context), host))
        forget_accesses()

    def assign(self, context: Context, a: Operand) -> None:
        """Copy a matrix, and take its shape.

        Args:
            context: The Context that queues the work.
            a: A matrix on any device, which fits this one's capacity.
        """
        source = matrix_of(a)
        source._require("the matrix to copy", self.dtype)
        context = self._context_for(context)
        if source._backend is not self._backend:
            self.assign_npa(context, source.to_host())
            return
        if not self.same_shape(source):
            source = source._with_layout(source._layout())  # Its sizes may derive from ours.
            self._resize(source.shape)
        if source.device_id == self.device_id:
            self._apply(context, "copy", source)
        else:
            self._fetch(context, source)

    def assign_transpose(self, context: Context, a: Operand) -> None:
        """Copy the transpose of a matrix (M, N), and take the shape (N, M).

        Args:
            context: The Context that queues the work.
            a: A matrix on any device, whose transpose fits this one's capacity.
        """
        self.assign(context, matrix_of(a)._transposed())

    def fill(
        self, context: Context, value: Scalar, mask: Operand | None = None, true_value: Scalar = 1.0
    ) -> None:
        """Set every element to a number, or only those where ``mask == true_value``.

        Args:
            context: The Context that queues the work.
            value: The number.
            mask: A matrix that broadcasts to this one's shape, or None.
            true_value: What the mask holds for an element that is to be set.
        """
        if mask is None:
            self._apply(context, "copy", alpha=value)
        else:
            self._apply(context, "select", mask, self, options=(true_value, value))

    def sync_fill(self, value: Scalar) -> None:
        """Set every element to the number `value`, and wait until that is done."""
        context = self._context_for(None)
        self.fill(context, value)
        context.synchronize()

    def _fetch(self, context: Context, source: Access) -> None:
        """Copy from another device. Only contiguous bytes can cross, so each side packs its own."""
        tracing.forbid_replay()
        there, packed = source._context_for(None), Layout.packed(source.shape)
        sent, received = source._scratch(there, "sent", packed), self._scratch(context, "received", packed)
        there._launch(self._backend.elementwise, "copy", sent, (source._read(there),), 1.0, 0.0)
        context.wait(there)
        context._launch(self._backend.copy_across, received, sent)
        there.wait(context)
        context._launch(self._backend.elementwise, "copy", self._write(context), (received,), 1.0, 0.0)
