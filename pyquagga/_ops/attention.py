"""Scaled dot-product attention, either by batched products or by kernels that never store the weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from pyquagga._base import dtypes
from pyquagga._base.layout import Layout
from pyquagga.context import Context
from pyquagga.matrix._core.access import read_each
from pyquagga.matrix._matrix import Matrix

_VECTOR_BYTES = 16
_MAX_STEP_BYTES = 2**32 - 1  # The fused kernels hold the distance between steps in 32 bits.
_FUSED_HEAD_WIDTHS = range(8, 129, 8)


class Operands(NamedTuple):
    """The factors, in the dtype that the precision gives them. Masked keys and values are zeros."""

    q: Matrix  # (T, B, D): room for what the forward pass keeps of the queries
    k: Matrix  # (S, B, D)
    v: Matrix  # (S, B, E)
    mask: Matrix | None  # (B, S)


class Gradients(NamedTuple):
    """Those that are wanted, shaped as the operands. They may share memory."""

    dq: Matrix | None
    dk: Matrix | None
    dv: Matrix | None


class Attention(ABC):
    """Both passes, at sizes of which none is 0."""

    @abstractmethod
    def forward(self, context: Context, y: Matrix, queries: Matrix) -> None:
        """Assign y, of (T, B, E)."""

    @abstractmethod
    def backward(self, context: Context, gradients: Gradients, dy: Matrix, y: Matrix) -> None:
        """Add to the gradients."""


class FusedAttention(Attention):
    """FlashAttention-2. Of the weights it keeps only each query's log-sum-exp."""

    def __init__(self, operands: Operands, heads: int, causal: bool, has_gradients: bool) -> None:
        self._operands, self._is_causal, self._has_gradients = operands, causal, has_gradients
        q = operands.q
        self._log_sums = q._zeros((q._sizes[1], heads, q._sizes[0]), "float", q.device_id)

    @staticmethod
    def suits(operands: Operands, heads: int) -> bool:
        """A single query would leave most of a tile empty.

        Only capacities count, so that an example gets the same bits in any batch.
        """
        q, k, v, _ = operands
        sizes_fit = all(
            width // heads in _FUSED_HEAD_WIDTHS and B * width * dtypes.ITEMSIZE["float"] <= _MAX_STEP_BYTES
            for _, B, width in (k._capacities, v._capacities)
        )
        return q.dtype == "bfloat16" and q._capacities[0] > 1 and sizes_fit

    def forward(self, context: Context, y: Matrix, queries: Matrix) -> None:
        q, k, v, mask = self._operands
        inputs = read_each(context, _aligned(context, queries), k, v, mask)
        kept = self._log_sums._write(context), q._write(context) if self._has_gradients else None
        context._launch(y._backend.fused_attention, y._write(context), *kept, *inputs, self._is_causal)

    def backward(self, context: Context, gradients: Gradients, dy: Matrix, y: Matrix) -> None:
        inputs = read_each(context, _aligned(context, dy), y, self._log_sums, *self._operands)
        arrays, betas, staged = [], [], []
        for name, gradient in zip(Gradients._fields, gradients, strict=True):
            if gradient is None:
                array, beta = None, 0.0
            elif _is_aligned(gradient) and not (name == "dv" and _would_collide(gradient, gradients.dk)):
                array, beta = gradient._blend(context, 1.0)
            else:
                term = gradient._temporary(f"attention {name}")
                array, beta = term._write(context), 0.0
                staged.append((gradient, term))
            arrays.append(array)
            betas.append(beta)
        context._launch(y._backend.fused_attention_backward, *arrays, *inputs, self._is_causal, tuple(betas))
        for gradient, term in staged:
            gradient.add(context, term)


class UnfusedAttention(Attention):
    """It keeps the weights p, of (B, heads, T, S).

    In a (T, B, D) buffer, head h of example b starts ``(b * heads + h) * D / heads`` elements into every
    step. So all heads of all examples are one strided batch of matrices, and nothing is transposed.
    """

    def __init__(self, operands: Operands, heads: int, causal: bool, precision: str) -> None:
        self._operands, self._heads, self._is_causal, self._precision = operands, heads, causal, precision
        q, k, _, _ = operands
        _, self._alignment = q._operand_format(precision)
        sizes = (q._sizes[1], heads, q._sizes[0], k._sizes[0])
        self._p = q._zeros(sizes, q.dtype, q.device_id, packed_to=self._alignment)
        self._scale = float((k.shape[2] / heads) ** -0.5)

    def forward(self, context: Context, y: Matrix, queries: Matrix) -> None:
        q, k, v, mask = self._operands
        q._apply(context, "copy", queries)
        scores = self._like_the_weights(y.dtype)
        self._multiply(context, scores, q, k, "NT", self._scale)
        arrays = scores._modify(context), *read_each(context, mask)
        context._launch(y._backend.attention_softmax, self._p._write(context), *arrays, self._is_causal)
        self._multiply(context, y, self._p, v, "NN")

    def backward(self, context: Context, gradients: Gradients, dy: Matrix, y: Matrix) -> None:
        """dv += pᵀ @ dy, and with ds from the softmax's dp = dy @ vᵀ: dq += ds @ k, and dk += dsᵀ @ q."""
        (q, k, v, _), (dq, dk, dv) = self._operands, gradients
        rounded_dy = v._temporary("attention dy", dy.shape)
        rounded_dy._apply(context, "copy", dy)
        self._add_product(context, dv, self._p, rounded_dy, "TN", 1.0)
        if dq is None and dk is None:
            return
        dp, ds = self._like_the_weights(y.dtype), self._like_the_weights(self._p.dtype, "attention ds")
        self._multiply(context, dp, rounded_dy, v, "NT")
        inputs = read_each(context, self._p, dp)
        context._launch(y._backend.attention_softmax_backward, ds._write(context), *inputs)
        self._add_product(context, dq, ds, k, "NN", self._scale)
        self._add_product(context, dk, ds, q, "TN", self._scale)

    def average_heads(self, context: Context, mean: Matrix) -> None:
        """Assign the (T, B, S) mean of the weights."""
        steps, rows, keys = mean._axes()
        by_example = mean._with_axes([rows, steps, keys])
        for head in range(self._heads):
            by_example._apply(context, "copy", self._p[:, head], alpha=1 / self._heads, beta=float(head > 0))

    def _like_the_weights(self, dtype: str, slot: str = "attention") -> Matrix:
        p = self._p
        return p._allocate(p.shape, dtype, p.device_id, packed_to=self._alignment, scratch_slot=slot)

    def _multiply(
        self,
        context: Context,
        out: Matrix,
        a: Matrix,
        b: Matrix,
        operations: str,
        alpha: float = 1.0,
        beta: float = 0.0,
    ) -> None:
        factors = [each._read(context, self._by_head(each)) for each in (a, b)]
        array, beta = out._blend(context, beta, self._by_head(out))
        context._launch(out._backend.gemm, array, *factors, operations, alpha, beta, self._precision)

    def _add_product(
        self, context: Context, gradient: Matrix | None, a: Matrix, b: Matrix, operations: str, alpha: float
    ) -> None:
        if gradient is None:
            return
        steps, rows, columns = gradient._layout().strides
        if (rows, columns) == (gradient.shape[-1], 1) and steps > 0:
            self._multiply(context, gradient, a, b, operations, alpha, 1.0)
        else:
            product = gradient._temporary("attention")
            self._multiply(context, product, a, b, operations, alpha)
            gradient.add(context, product)

    def _by_head(self, x: Matrix) -> Layout:
        if x.ndim == 4:
            offset, (B, heads, *shape), strides = x._layout()
            return Layout(offset, (B * heads, *shape), strides[1:])
        offset, (steps, B, width), strides = x._layout()
        columns = width // self._heads
        return Layout(offset, (B * self._heads, steps, columns), (columns, strides[0], 1))


def _is_aligned(x: Matrix) -> bool:
    """Whether its rows are contiguous, distinct, and start where a vector access can."""
    offset, _, strides = x._layout()
    start, step, example, column = (each * dtypes.ITEMSIZE[x.dtype] for each in (offset, *strides))
    if column != dtypes.ITEMSIZE[x.dtype] or example <= 0 or not 0 < step <= _MAX_STEP_BYTES:
        return False
    return all(each % _VECTOR_BYTES == 0 for each in (x._storage.memory.address + start, step, example))


def _aligned(context: Context, x: Matrix) -> Matrix:
    if _is_aligned(x):
        return x
    copy = x._temporary("attention")
    copy._apply(context, "copy", x)
    return copy


def _would_collide(dv: Matrix, dk: Matrix | None) -> bool:
    """One kernel adds to both, so an element that they share must be at the same place in each."""
    if dk is None or not dk._storage.may_share_with(dv._storage):
        return False
    return dk._storage is not dv._storage or dk._layout() != dv._layout()
