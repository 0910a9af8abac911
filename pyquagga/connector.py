"""Connectors join the block that produces a matrix to the blocks that consume it.

::

               forward matrix  ──►  a replica on each other device
    producer                                                          consumers
               backward_matrix ◄──  one gradient buffer on each device
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, SupportsIndex, cast, overload

from pyquagga._base import dtypes, tracing
from pyquagga.context import Context
from pyquagga.matrix import Matrix, SparseMatrix
from pyquagga.matrix._core.deferred import DeferredStorage

__all__ = ["Connector"]

_VIEW_ATTRIBUTES = ("T", "reshape", "squeeze", "transpose")

_Device = SupportsIndex | Context


class Connector:
    """A matrix and its gradient. Attributes, methods and indexing go through to the matrix.

    A slice or another view of it, such as ``x[:, :4]`` or ``x.T``, is a Matrix through which a built-in block
    passes the gradient back.

    Args:
        f_matrix: The values, of any shape. The gradient has that shape too.
        bu_device_id: The device on which the gradient is gathered; None makes a constant, which has none.
        b_context: For Quagga's form with Contexts, in which ``Connector(m, context)`` has no gradient and
            ``Connector(m, context, b_context)`` has one.
    """

    _defers_gradient = _gradient_follows_values = False

    def __init__(
        self, f_matrix: Matrix, bu_device_id: _Device | None = None, b_context: Context | None = None
    ):
        if not isinstance(f_matrix, Matrix):
            raise TypeError(f"a Connector wraps a Matrix, not {type(f_matrix).__name__}; see Matrix.from_npa")
        if isinstance(bu_device_id, bool):  # False would be device 0, and so give it a gradient.
            raise TypeError(f"a Connector takes a device id, or None for no gradient, not {bu_device_id}")
        self._matrix = f_matrix
        consumer = b_context if b_context is not None or isinstance(bu_device_id, Context) else bu_device_id
        self._gradient_device = None if consumer is None else self._device_id(consumer)
        if self.bpropagable:
            f_matrix._require("a matrix with a gradient", *dtypes.FLOATS)
            f_matrix._storage.is_variable = True
        self._replicas: dict[int, Matrix] = {}
        self._gradients: dict[int, Matrix] = {}
        self._sparse: dict[int | None, SparseMatrix] = {}  # by step, or under None for the whole

    @property
    def bpropagable(self) -> bool:
        """Whether it has a gradient."""
        return self._gradient_device is not None

    @property
    def context(self) -> dict[int, Context]:
        """The context of each device that this connector reaches."""
        devices = {self._matrix.device_id, self._gradient_device, *self._replicas, *self._gradients}
        return {
            device: self._matrix._context_kind._default(device) for device in devices if device is not None
        }

    @property
    def backward_matrix(self) -> Any:
        """The gradient: the sum of what every consumer has added since `fprop`, as `bprop` returns it."""
        return self.bprop()

    @overload
    def register_usage(self, fu_device_id: _Device, bo_device_id: None = None) -> Matrix: ...
    @overload
    def register_usage(self, fu_device_id: _Device, bo_device_id: _Device) -> tuple[Matrix, Matrix]: ...

    def register_usage(self, fu_device_id: _Device, bo_device_id: _Device | None = None) -> Any:
        """The matrix on `fu_device_id` and, given `bo_device_id`, the gradient buffer there.

        Consumers on one device share the buffer, so each must add to it.
        """
        if bo_device_id is not None:
            self._require_gradient()
        self._note_consumer()
        forward = self._forward_on(self._device_id(fu_device_id))
        return (
            forward if bo_device_id is None else (forward, self._gradient_on(self._device_id(bo_device_id)))
        )

    def register_usage_with_sparse_backward_matrix(self) -> tuple[Matrix, SparseMatrix]:
        """The matrix, and a SparseMatrix for its gradient that all such consumers share."""
        if self._require_gradient() != self._matrix.device_id:
            raise ValueError(
                f"a sparse gradient stays on its matrix's device, {self._matrix.device_id}, "
                f"but this Connector's is consumed on device {self._gradient_device}"
            )
        self._note_consumer()
        return self._matrix, self._sparse_of(None)

    def fprop(self) -> None:
        """Announce new values: refresh the replicas and zero the gradient."""
        if self._matrix._storage.dependents and self.bpropagable:
            self._matrix._storage.note_change()
        for replica in self._replicas.values():
            replica.assign(replica._context_for(None), self._matrix)
        for gradient in self._gradients.values():
            gradient._reset_gradient()
        for sparse in self._sparse.values():
            sparse.clear()

    def bprop(self) -> Any:
        """The sum of what every consumer has added since `fprop`: a SparseMatrix if all are sparse."""
        if not self._gradients and self._sparse.keys() == {None}:
            return self._sparse[None]
        return self._dense_gradient

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._view() if name in _VIEW_ATTRIBUTES else self._matrix, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Matrix.get_setable_attributes():
            setattr(self._matrix, name, value)
        else:
            super().__setattr__(name, value)

    def __getitem__(self, key: Any) -> Matrix:
        return self._view()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._matrix[key] = value

    def __iter__(self) -> Iterator[Matrix]:
        return iter(self._view())

    def __repr__(self) -> str:
        return f"<Connector{' with a gradient' if self.bpropagable else ''} of {self._matrix!r}>"

    @property
    def _dense_gradient(self) -> Matrix:
        """The parts are added up afresh and left as they are, so that every reading gives the same."""
        home = self._require_gradient()
        if not self._sparse and self._gradients.keys() <= {home}:
            return self._gradient_on(home)
        total = self._total
        context = total._context_for(None)
        total.fill(context, 0.0)
        for device, gradient in self._gradients.items():
            if device != home:
                self._received_gradient.assign(context, gradient)
            total.add(context, gradient if device == home else self._received_gradient)
        for t, sparse in self._sparse.items():
            if t is None or t < total.shape[0]:
                (total if t is None else total._selected(0, t)).add(context, sparse)
        return total

    def _defer_gradient(self, *, follows_values: bool = False) -> None:
        """Its maker can read a gradient of 16 bits: always, or when the values may have them."""
        self._defers_gradient, self._gradient_follows_values = True, follows_values

    def _gradient_if_any(self) -> Matrix | None:
        """The gradient, or None where no consumer could have added anything."""
        return self._dense_gradient if self._has_gradient_buffer() else None

    def _has_gradient_buffer(self) -> bool:
        return bool(self._gradients or self._sparse)

    def _note_consumer(self) -> None:
        storage = self._matrix._storage
        if self._matrix._generation != storage.generation:
            raise ValueError(
                f"a NonlinearityBlock with inplace=True overwrites {self._matrix!r}, so no other block can "
                "use it; leave inplace out"
            )
        storage.has_consumers = True
        storage.note_exact_consumer()
        if (derivation := storage.derivation) is not None:
            for source in derivation.sources:
                # A matrix with a gradient of its own is a parameter, which may start from any values.
                if derivation not in source.dependents and (source.makers or not storage.is_variable):
                    source.add_dependent(derivation)

    def _view(self) -> Matrix:
        """The matrix, such that a block which is given a view of it can find this gradient."""
        return self._matrix._with(_origin=self if self.bpropagable else None)

    def _can_be_overwritten(self, device_id: int) -> bool:
        """Whether a new consumer on that device would be the only one to need these values."""
        matrix, storage = self._matrix, self._matrix._storage
        return (
            storage.expendable
            and not storage.has_consumers
            and matrix._whole
            and matrix.device_id == device_id
        )

    def _require_gradient(self) -> int:
        if self._gradient_device is None:
            raise ValueError(
                "this Connector has no gradient; make it as Connector(matrix, device_id) for one"
            )
        return self._gradient_device

    def _device_id(self, device: _Device) -> int:
        if isinstance(device, Context):
            return device.device_id
        return self._matrix._context_kind._resolve_device(device)

    def _forward_on(self, device_id: int) -> Matrix:
        if device_id == self._matrix.device_id:
            return self._matrix
        if device_id not in self._replicas:
            self._replicas[device_id] = replica = Matrix.empty_like(self._matrix, device_id)
            replica.assign(replica._context_for(None), self._matrix)
            tracing.rewire()
        return self._replicas[device_id]

    def _gradient_on(self, device_id: int) -> Matrix:
        if device_id not in self._gradients:
            values = self._matrix
            if self._defers_gradient and device_id == values.device_id:
                gradient = values._allocate(values._sizes, values.dtype, device_id, deferred=True)
                if self._gradient_follows_values:
                    cast(DeferredStorage, gradient._storage).source = values._storage
            else:
                gradient = Matrix.empty_like(values, device_id)
            self._gradients[device_id] = gradient
            gradient._storage.pending_zero = tracing.Tracked(True)
            tracing.rewire()
        return self._gradients[device_id]

    def _sparse_of(self, step: int | None) -> SparseMatrix:
        if step not in self._sparse:
            self._sparse[step] = SparseMatrix(self._gradient_device)
            tracing.rewire()
        return self._sparse[step]

    @cached_property
    def _total(self) -> Matrix:
        return Matrix.empty_like(self._matrix, self._gradient_device)

    @cached_property
    def _received_gradient(self) -> Matrix:
        """Where the gradients from other devices land."""
        return Matrix.empty_like(self._matrix, self._gradient_device)

    @cached_property
    def _steps(self) -> list[Connector]:
        """The slices along the first axis, to capacity, as Connectors."""
        return [_Step(self, t) for t in range(self._matrix._sizes[0].capacity)]


class _Step(Connector):
    """Step t of a sequence that lies in one buffer. Its matrix and its gradient are views."""

    def __init__(self, whole: Connector, t: int) -> None:
        self._whole, self._t = whole, t
        self._gradient_device = whole._gradient_device
        self._views: dict[Matrix, Matrix] = {}

    @property
    def _matrix(self) -> Matrix:  # type: ignore[override]
        return self._slice_of(self._whole._matrix)

    @property
    def _replicas(self) -> dict[int, Matrix]:  # type: ignore[override]
        return {device: self._slice_of(replica) for device, replica in self._whole._replicas.items()}

    @property
    def _gradients(self) -> dict[int, Matrix]:  # type: ignore[override]
        return {device: self._slice_of(gradient) for device, gradient in self._whole._gradients.items()}

    @property
    def _sparse(self) -> dict[int | None, SparseMatrix]:  # type: ignore[override]
        return {None: self._whole._sparse[self._t]} if self._t in self._whole._sparse else {}

    def _sparse_of(self, step: int | None) -> SparseMatrix:
        return self._whole._sparse_of(self._t)

    def _forward_on(self, device_id: int) -> Matrix:
        return self._slice_of(self._whole._forward_on(device_id))

    def _gradient_on(self, device_id: int) -> Matrix:
        return self._slice_of(self._whole._gradient_on(device_id))

    def _slice_of(self, whole: Matrix) -> Matrix:
        if whole not in self._views:
            self._views[whole] = whole._selected(0, self._t)
        return self._views[whole]


class _View(Connector):
    """A slice or another view of a Connector. Its gradient is the same view of that one's gradient."""

    def __init__(self, view: Matrix) -> None:
        self._matrix, self._source = view._with(_origin=None), view._origin
        self._gradient_device = self._source._gradient_device
        self._replicas, self._gradients, self._sparse = {}, {}, {}

    def fprop(self) -> None:
        """The source's own `fprop` resets the gradient."""

    def _sparse_of(self, step: int | None) -> SparseMatrix:
        raise ValueError("a view of a Connector cannot have a sparse gradient; ask for a dense one")

    def _forward_on(self, device_id: int) -> Matrix:
        if device_id == self._matrix.device_id:
            return self._matrix
        return self._same_view_of(self._source._forward_on(device_id))

    def _gradient_on(self, device_id: int) -> Matrix:
        if device_id not in self._gradients:
            self._gradients[device_id] = self._same_view_of(self._source._gradient_on(device_id))
        return self._gradients[device_id]

    def _same_view_of(self, other: Matrix) -> Matrix:
        """`other` has the sizes of the source's matrix."""
        view, base = self._matrix, self._source._matrix
        axes = zip(base._capacities, base._strides, other._strides, strict=True)
        if any(capacity > 1 and ours != theirs for capacity, ours, theirs in axes):
            raise ValueError(
                f"the gradient cannot pass through a view of {self._source!r}, whose own matrix is not "
                "contiguous; take the view of a block's output, or wrap it in NoGradientWrapper"
            )
        return view._with(
            _storage=other._storage,
            _offset=view._offset - base._offset + other._offset,
            _whole=view._whole and other._whole,
            _generation=other._generation,
            device_id=other.device_id,
        )


def as_connector(x: Connector | Matrix) -> Connector:
    """A Matrix is a constant, unless it is a view of a Connector that has a gradient."""
    if not isinstance(x, Matrix):
        return x
    if x._origin is None:
        return Connector(x)
    if x._connector is None:  # The steps of a sequence then share its gradient, and its casts.
        x._connector = _View(x)
    view: Connector = x._connector
    return view
