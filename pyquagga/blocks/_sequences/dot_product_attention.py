"""Scaled dot-product attention (Vaswani et al., 2017).

In a (T, B, D) buffer, head h of example b starts ``(b * heads + h) * D / heads`` elements into every step. So
all heads of all examples are one strided batch of matrices, and nothing is transposed.
"""

from __future__ import annotations

import operator
from functools import cached_property
from typing import Any, SupportsIndex

from pyquagga._base import tracing
from pyquagga._base.layout import Layout
from pyquagga.blocks._core.block import call_each
from pyquagga.blocks._sequences.over_steps import ReadsSteps, Steps
from pyquagga.connector import Connector
from pyquagga.context import Context
from pyquagga.matrix import Matrix
from pyquagga.matrix._core.access import read_each
from pyquagga.utils import List


class DotProductAttentionBlock(ReadsSteps):
    """For each query and head, the mean of the values, weighted by ``softmax(query · keys / √(D / heads))``.

    A sequence is a List of (B, width), or one (steps, B, width) Connector. `output` has the form of `queries`
    and the width of `values`. A query without keys gives zeros.

    Args:
        queries: A sequence of T steps and width D, or one (B, D).
        keys: A sequence of S steps and width D.
        values: A sequence of S steps.
        keys_mask: (B, S), or a sequence of (B, 1). Keys and values where it is 0 may hold anything.
        device_id: The block's device; None means the current one.
        heads: Into how many equal parts the columns are cut, each with weights of its own.
        causal: Whether query t sees only the keys 0..t.
    """

    capturable = True
    aligned_arguments = (("keys", "values"),)

    def __init__(
        self,
        queries: Steps,
        keys: Steps,
        values: Steps,
        keys_mask: Steps | None = None,
        device_id: SupportsIndex | None = None,
        *,
        heads: SupportsIndex = 1,
        causal: bool = False,
    ) -> None:
        super().__init__(keys, keys_mask, device_id, "keys")
        self._heads, self._is_causal, dtype = operator.index(heads), bool(causal), self.x.dtype
        (self._queries, self._dL_dqueries), (self._values, self._dL_dvalues) = (
            self._variable(name, self._as_one(self._as_sequence(name, given)), dtype)
            for name, given in (("queries", queries), ("values", values))
        )
        self._check_shapes()
        self._result = self._new_output((*self._queries._sizes[:-1], self._values._sizes[2]), dtype)
        by_step = isinstance(queries, (List, list, tuple))
        self.output: Any = List._of_steps(self._result) if by_step else self._result

        operand, alignment = self.x._operand_format(self._precision)
        self._q, self._k, self._v = (
            self._new_matrix(each._sizes, operand) for each in (self._queries, self.x, self._values)
        )
        sizes = (self._batch, self._heads, _with_steps(self._queries)._sizes[0], self._length)
        self._p = self._matrix_kind._zeros(sizes, operand, self.device_id, packed_to=alignment)
        self._visible = None if self._mask is None else self._new_matrix((self._batch, self._length), dtype)
        self._mean_weights: Connector | None = None

    @cached_property
    def weights(self) -> Connector:
        """Their mean over the heads, (T, B, S) or (B, S), without a gradient, from the next `fprop` on."""
        self._mean_weights = self._new_constant((*self._queries._sizes[:-1], self._length), self.x.dtype)
        tracing.rewire()
        return self._mean_weights

    def fprop(self) -> None:
        self._check_mask()
        self._check_shapes()
        call_each(self._stacks, "fprop")
        context, output = self.x._context_for(self.context), self._result._matrix
        if self._p.nelems:
            self._q._apply(context, "copy", self._queries)
            self._prepare_keys_and_values(context)
            scores = self._like_the_weights(self.x.dtype)
            self._multiply(context, scores, self._q, self._k, "NT", self._scale)
            arrays = scores._modify(context), *read_each(context, self._visible)
            context._launch(
                self.x._backend.attention_softmax, self._p._write(context), *arrays, self._is_causal
            )
            self._multiply(context, output, self._p, self._v, "NN")
        else:
            output.fill(context, 0.0)
        self._result.fprop()
        if self._mean_weights is not None:
            self._average_heads(context, _with_steps(self._mean_weights._matrix))
            self._mean_weights.fprop()

    def bprop(self) -> None:
        """dv += pᵀ @ dy, and with ds from the softmax's dp = dy @ vᵀ: dq += ds @ k, and dk += dsᵀ @ q."""
        if not (self._has_gradients and self._p.nelems):
            return
        context = self.x._context_for(self.context)
        dy = self._v._temporary("attention dy", self._result.shape)
        dy._apply(context, "copy", self._result._dense_gradient)
        self._add_product(context, self._dL_dvalues, self._p, dy, "TN", 1.0)
        if self._dL_dqueries is not None or self.dL_dx is not None:
            dp, ds = (
                self._like_the_weights(self.x.dtype),
                self._like_the_weights(self._p.dtype, "attention ds"),
            )
            self._multiply(context, dp, dy, self._v, "NT")
            inputs = read_each(context, self._p, dp)
            context._launch(self.x._backend.attention_softmax_backward, ds._write(context), *inputs)
            self._add_product(context, self._dL_dqueries, ds, self._k, "NN", self._scale)
            self._add_product(context, self.dL_dx, ds, self._q, "TN", self._scale)
        call_each(self._stacks, "bprop")

    @property
    def _scale(self) -> float:
        return float((self.x.shape[2] / self._heads) ** -0.5)

    def _prepare_keys_and_values(self, context: Context) -> None:
        """A decoder asks at every step, but its keys and values change only once."""
        sources = [self.x, self._values] if self._mask is None else [self.x, self._values, self._mask]
        if all(each._equals(self._k) for each in sources):
            return
        for operand, source in ((self._k, self.x), (self._v, self._values)):
            if self._mask is None:
                operand._apply(context, "copy", source)
            else:  # A weight of 0 would not keep NaN out of a product.
                operand._apply(context, "select", self._mask, source, options=(0, 0))
        if self._mask is not None and self._visible is not None:
            self._visible._apply(context, "copy", self._mask._selected(2, 0)._transposed())
        for each in sources:
            each._mark_cast_valid(self._k)

    def _like_the_weights(self, dtype: str, slot: str = "attention") -> Matrix:
        _, alignment = self.x._operand_format(self._precision)
        return self.x._allocate(self._p.shape, dtype, self.device_id, packed_to=alignment, scratch_slot=slot)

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
        context._launch(self.x._backend.gemm, array, *factors, operations, alpha, beta, self._precision)

    def _add_product(
        self, context: Context, gradient: Matrix | None, a: Matrix, b: Matrix, operations: str, alpha: float
    ) -> None:
        if gradient is None:
            return
        steps, rows, columns = _with_steps(gradient)._layout().strides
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
        offset, (steps, B, width), strides = _with_steps(x)._layout()
        columns = width // self._heads
        return Layout(offset, (B * self._heads, steps, columns), (columns, strides[0], 1))

    def _average_heads(self, context: Context, mean: Matrix) -> None:
        steps, rows, keys = mean._axes()
        by_example = mean._with_axes([rows, steps, keys])
        for head in range(self._heads):
            by_example._apply(context, "copy", self._p[:, head], alpha=1 / self._heads, beta=float(head > 0))

    def _check_shapes(self) -> None:
        (S, B, D), queries, values = self.x.shape, self._queries, self._values
        if queries.ndim not in (2, 3) or queries.shape[-2:] != (B, D):
            raise self._error(f"queries must have steps of shape {(B, D)}, not the shape {queries.shape}")
        if values.ndim != 3 or values.shape[:2] != (S, B):
            raise self._error(f"values must have {S} steps of {B} rows, not the shape {values.shape}")
        for each in (self.x, queries, values):
            width = each.shape[-1]
            if self._heads < 1 or not width or width % self._heads:
                raise self._error(f"{self._heads} heads cannot share a width of {width} equally")
            if width != each._capacities[-1]:
                raise self._error("the widths of its inputs cannot shrink")


def _with_steps(x: Matrix) -> Matrix:
    return x if x.ndim == 3 else x._with_unit_axis(0)
